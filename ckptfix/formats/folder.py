"""A folder: every checkpoint in it, at any depth, and other files that are only copied."""

from __future__ import annotations

import os
import stat
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ckptfix.errors import BadInput, Refusal
from ckptfix.formats.checkpoint import Adapter, Checkpoint, Member
from ckptfix.formats.detection import (
    EXTENSIONS,
    LFS_POINTER,
    ForeignFile,
    Sources,
    container_at,
    read_file,
    reading,
)
from ckptfix.formats.distributed import INDEX, Distributed
from ckptfix.formats.documents import json_bytes, read_json
from ckptfix.formats.pieces import Piece, SourceFile, version
from ckptfix.formats.shards import Shards

_ADAPTER_CONFIG = "adapter_config.json"


@dataclass
class _Part:
    """One checkpoint, which may take up several files of one folder."""

    checkpoint: Checkpoint
    name: Path  # Of its file or its index, from the top of the folder.
    files: list[Path]
    adapter: Adapter | None = None


@dataclass(eq=False)
class Folder(Checkpoint):
    """Its root is that of its only checkpoint, or else a dict of their roots by file name."""

    format = "folder"

    path: Path = Path()
    listing: dict[Path, os.stat_result] = field(default_factory=dict)
    parts: list[_Part] = field(default_factory=list)

    def stamped_files(self) -> dict[str, Checkpoint]:
        several = len(self.parts) > 1
        return {part.name.as_posix() if several else "": part.checkpoint for part in self.parts}

    def files_unlike(self, other: Path) -> list[str]:
        """The files that a rewrite of another folder would have no successor for."""
        is_single = len(self.parts) == 1 and self.parts[0].name.parent == Path()
        succeeded = (part for part in self.parts if is_single or (other / part.name).exists())
        own = {name for part in succeeded for name in part.files}
        return [
            name.as_posix()
            for name, status in self.listing.items()
            if not (stat.S_ISDIR(status.st_mode) or name in own or (other / name).is_file())
        ]

    def members(self, like: os.stat_result, touched: Collection[str]) -> dict[str, Member]:
        members: dict[str, Member] = {}
        rewritten: set[Path] = set()
        for part in self.parts:
            if len(self.parts) > 1 and part.name.as_posix() not in self.root:  # It was dropped.
                rewritten.update(part.files)
            elif part.name.as_posix() in touched or (touched and len(self.parts) == 1):
                members |= self._rewritten(part)
                rewritten.update(part.files)
        for name, status in self.listing.items():
            if name not in rewritten:
                pieces = None if stat.S_ISDIR(status.st_mode) else _copied(self.path / name)
                members.setdefault(str(name), Member(pieces, status))
        return members | {"": Member(None, like)}

    def _rewritten(self, part: _Part) -> dict[str, Member]:
        own = part.checkpoint.members(self.listing[part.name], ())
        members = {str(part.name.with_name(n) if n else part.name): m for n, m in own.items()}
        if part.adapter:
            name = part.name.with_name(_ADAPTER_CONFIG)
            members[str(name)] = Member([json_bytes(part.adapter.config)], self.listing[name])
        return members


def _copied(path: Path) -> Iterator[Piece]:
    """Open one file at a time, since a folder can hold more than a process may have open."""
    with reading(path):
        file = SourceFile(path)
    with file.stream:
        yield file.whole()
        yield b""  # Not a range, so the range has been written by the time that this is taken.


def read_folder(path: Path, sources: Sources) -> Folder:
    with reading(path):
        listing = dict(_listing(path))
    sources.watch(lambda: _versions(dict(_listing(path))) == _versions(listing), path)
    parts: list[_Part] = []
    taken: set[Path] = set()
    for name in sorted(filter(_may_be_checkpoint, listing), key=lambda n: n.suffix in EXTENSIONS):
        if name not in taken and (part := _read_part(path, name, sources)):
            parts.append(part)
            taken.update(part.files)
    if not parts:
        raise BadInput(str(path), "there is no checkpoint in this folder", "check the path")
    folder = Folder(parts[0].checkpoint.root, path=path, listing=listing, parts=parts)
    if parts[1:]:
        folder.root = {part.name.as_posix(): part.checkpoint.root for part in parts}
    # An optimizer's file can be the largest, and most plans leave it alone.
    main = max(
        parts,
        key=lambda part: (
            part.checkpoint.stamp is not None,
            not _is_optimizer(part),
            sum(listing[name].st_size for name in part.files),
        ),
    )
    folder.stamp, folder.metadata = main.checkpoint.stamp, main.checkpoint.metadata
    folder.adapters = tuple(part.adapter for part in parts if part.adapter)
    return folder


def _is_optimizer(part: _Part) -> bool:
    root = part.checkpoint.root
    return part.name.suffix == ".pdopt" or (isinstance(root, dict) and "param_groups" in root)


def _read_part(folder: Path, name: Path, sources: Sources) -> _Part | None:
    path = folder / name
    if not path.is_file():
        return None
    if name.name.endswith(".json"):
        with reading(path):
            index = read_json(sources.open(path))
        if not _is_index_of_checkpoints(index):
            return None
        shards = Shards.read(path, index, sources)
        return _Part(shards, name, [name.with_name(each) for each in shards.files()])
    with reading(path):
        container = container_at(path)
    if name.name == INDEX:
        if container != "pickle":
            return None
        distributed = Distributed.read(path, sources)
        return _Part(distributed, name, [name.with_name(each) for each in distributed.files()])
    try:
        part = _Part(read_file(sources.open(path)), name, [name])
    except BadInput as error:
        # Much else is called .bin or .pkl, but a file that should hold weights must be readable.
        is_other = isinstance(error, ForeignFile) and name.suffix != ".safetensors"
        if (is_other or name.suffix in (".pkl", ".pickle")) and not _is_pointer(path):
            return None
        raise
    config = path.with_name(_ADAPTER_CONFIG)
    if name.stem == "adapter_model" and config.exists():
        with reading(config):
            part.adapter = Adapter(part.checkpoint.root, read_json(sources.open(config)))
    return part


def _is_pointer(path: Path) -> bool:
    with reading(path), path.open("rb") as stream:
        return stream.read(len(LFS_POINTER)) == LFS_POINTER


def _is_index_of_checkpoints(index: dict[str, Any]) -> bool:
    """TensorFlow's and Flax's shards have the same kind of index."""
    places = index.get("weight_map")
    return isinstance(places, dict) and not all(
        str(name).endswith((".h5", ".msgpack")) for name in places.values()
    )


def _may_be_checkpoint(name: Path) -> bool:
    if any(part.startswith(".") for part in name.parts[:-1]):  # Such as .git and .cache.
        return False
    is_index = ".index." in name.name and name.suffix == ".json"
    return is_index or name.name == INDEX or not EXTENSIONS.keys().isdisjoint(name.suffixes)


def _versions(listing: dict[Path, os.stat_result]) -> dict[Path, tuple[int, ...]]:
    return {name: version(status) for name, status in listing.items()}


def _listing(folder: Path) -> Iterator[tuple[Path, os.stat_result]]:
    def fail(error: OSError) -> None:
        raise error

    for parent, folders, files in os.walk(folder, onerror=fail):
        folders.sort()
        for name in (*folders, *sorted(files)):
            path = Path(parent, name)
            if name in folders and path.is_symlink():
                raise Refusal(
                    str(path),
                    "it is a link to a folder",
                    "fix that folder itself, or move the link",
                )
            yield path.relative_to(folder), path.stat()


def holds_checkpoints(folder: Path) -> bool:
    """Whether one stands at the top of it, or in a folder there."""
    names = (path.relative_to(folder) for pattern in ("*", "*/*") for path in folder.glob(pattern))
    paths = (folder / name for name in names if _may_be_checkpoint(name))
    return any(path.is_file() and container_at(path) for path in paths)
