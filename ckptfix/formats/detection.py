"""Telling formats apart: a source by its content, an output by its extension."""

from __future__ import annotations

import os
import struct
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path

from ckptfix.errors import BadInput, Refusal
from ckptfix.formats.checkpoint import Checkpoint, FileCheckpoint, Unsupported
from ckptfix.formats.pieces import SourceFile, Span, changed, damaged

# Modules are imported when a file needs them, to keep start-up short.
_CLASSES = {
    "safetensors": "safetensors.Safetensors",
    "MindSpore": "mindspore.MindSpore",
    "torch": "torch_zip.TorchZip",
    "torch (legacy)": "torch_legacy.TorchLegacy",
    "Paddle": "paddle.Paddle",
    "pickle": "arrays.PickledArrays",
    "npz": "npz.Npz",
}
EXTENSIONS = {
    ".safetensors": "safetensors",
    **dict.fromkeys((".pt", ".pth", ".bin", ".ckpt"), "torch"),
    **dict.fromkeys((".pdparams", ".pdopt"), "Paddle"),
    **dict.fromkeys((".pkl", ".pickle"), "pickle"),
    ".npz": "npz",
}
LFS_POINTER = b"version https://git-lfs"
_LEGACY_MAGIC = b"\x8a\x0a\x6c\xfc\x9c\x46"
_ENCRYPTED = tuple(bytes([mode]) + b"\x5e\x3a\x7f" for mode in (0xD8, 0xD9, 0xDA))
# What a scrambled index leads to, wherever it is first relied on.
_DAMAGE = (ValueError, LookupError, TypeError, AttributeError, StopIteration, OverflowError)


def format_class(name: str) -> type[FileCheckpoint]:
    module, _, class_name = _CLASSES[name].partition(".")
    found: type[FileCheckpoint] = getattr(import_module(f"ckptfix.formats.{module}"), class_name)
    return found


def container_of(head: bytes) -> str | None:
    """What the first bytes of a file show it to be."""
    if head[8:9] == b"{" and head[5:8] == b"\0\0\0":
        return "safetensors"
    if head.startswith(b"PK\3\4"):
        return "zip"
    if head.startswith(_ENCRYPTED):
        return "encrypted"
    if head[:2] in (b"\x80\2", b"\x80\3", b"\x80\4", b"\x80\5"):
        return "torch (legacy)" if _LEGACY_MAGIC in head[:20] else "pickle"
    if head.startswith(b"\n") and import_module("ckptfix.formats.mindspore").opens_a_record(head):
        return "MindSpore"
    return None


def container_at(path: Path) -> str | None:
    with path.open("rb") as stream:
        return container_of(stream.read(4096))


class Sources(ExitStack):
    """The files that one run reads. They stay open, as tensors are read only when written."""

    def __init__(self) -> None:
        super().__init__()
        self.files: list[SourceFile] = []
        self._watched: dict[Path, Callable[[], bool]] = {}

    def watch(self, is_unchanged: Callable[[], bool], path: Path) -> None:
        self._watched[path] = is_unchanged

    def open(self, path: Path) -> Span:
        with reading(path):
            file = SourceFile(path)
        self.enter_context(file.stream)
        self.files.append(file)
        return file.whole()

    def size(self) -> int:
        return sum(file.status.st_size for file in self.files)

    def status_for(self, path: Path, output: Checkpoint) -> os.stat_result:
        """Whose permissions the output takes: a file made of many takes the narrowest."""
        if not output.is_file:
            return path.stat()
        return min((file.status for file in self.files), key=lambda status: status.st_mode & 0o077)

    def check_unchanged(self) -> None:
        for file in self.files:
            with reading(file.path):
                file.check_unchanged()
        for path, is_unchanged in self._watched.items():
            with reading(path):
                if not is_unchanged():
                    raise changed(path)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Give whatever goes wrong in reading an index its place and a remedy."""
    try:
        yield
    except Unsupported as error:
        raise Refusal(str(path), error.cause, error.remedy) from error
    except OSError as error:
        where = str(error.filename or path)
        raise BadInput(where, f"cannot read it: {error.strerror}", "check the path") from error
    except (*_DAMAGE, RecursionError, struct.error) as error:
        detail = error if type(error) is ValueError else "its index is scrambled"
        raise damaged(path, detail) from error


def read_file(data: Span) -> FileCheckpoint:
    with reading(data.file.path):
        head = data.head(4096)
        match container_of(head):
            case None:
                raise _foreign(data.file.path, head)
            case "encrypted":
                raise Unsupported(
                    "it is an encrypted MindSpore checkpoint",
                    "load it with load_checkpoint(PATH, dec_key=KEY) and save it without a key",
                )
            case "zip":
                return _read_zip(data)
            case "pickle":
                from ckptfix.formats.paddle import read_pickle

                return read_pickle(data)
            case name:
                return format_class(name).read(data)


def _read_zip(data: Span) -> FileCheckpoint:
    from ckptfix.formats.archive import read_archive

    entries, comment = read_archive(data)
    if any(name.partition("/")[2] == "data.pkl" for name in entries):
        from ckptfix.formats.torch_zip import TorchZip

        return TorchZip.from_archive(entries)
    if entries and all(name.endswith(".npy") for name in entries):
        from ckptfix.formats.npz import Npz

        return Npz.from_archive(entries, comment)
    raise ForeignFile(
        str(data.file.path), "it is a zip archive, not a checkpoint", "unpack it first"
    )


class ForeignFile(BadInput):
    """A file in none of the formats."""


def _foreign(path: Path, head: bytes) -> ForeignFile:
    if path.name.endswith((".index.json", "adapter_config.json")):
        return ForeignFile(str(path), "it only describes a checkpoint", "give its folder instead")
    if head.startswith(LFS_POINTER):
        return ForeignFile(str(path), "it is a Git LFS pointer", "fetch the file with git lfs pull")
    return ForeignFile(
        str(path),
        "it is not a checkpoint in a known format" if head else "it is empty",
        "give a torch, safetensors, MindSpore, Paddle, pickle or npz file",
    )
