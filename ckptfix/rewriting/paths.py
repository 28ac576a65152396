"""Where a checkpoint comes from and where it goes."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from ckptfix.errors import BadInput, CkptfixError
from ckptfix.formats.checkpoint import Checkpoint, Unsupported
from ckptfix.formats.detection import Sources, container_at, read_file, reading
from ckptfix.rewriting import stamps
from ckptfix.rewriting.options import Options
from ckptfix.rewriting.output import already_there
from ckptfix.rewriting.recognition import check_not_one_rank
from ckptfix.rewriting.tree import all_tensors, listed

if TYPE_CHECKING:
    from ckptfix.plan import PathName

_COMPANIONS = {".pdparams": ".pdopt", ".pdopt": ".pdparams"}


def is_on_hub(src: PathName) -> bool:
    return os.fspath(src).startswith("hf:/")  # A Path keeps only one of the two slashes.


def local(src: PathName) -> Path:
    if is_on_hub(src):
        from ckptfix.rewriting.hub import download

        return download(os.fspath(src))
    return Path(src)


def read(path: Path, sources: Sources) -> Checkpoint:
    checkpoint = _read(path, sources)
    with reading(path):
        for each in filter(None, (*checkpoint.stamped_files().values(), checkpoint.companion)):
            stamps.decode(each.stamp)  # In some formats it is all that a cut at the end spoils.
    return checkpoint


def _read(path: Path, sources: Sources) -> Checkpoint:
    if os.path.isdir(path):
        from ckptfix.formats.folder import read_folder

        for file in path.glob("rank_*/*"):
            check_not_one_rank(file)
        return read_folder(path, sources)
    checkpoint = read_file(sources.open(path))
    check_not_one_rank(path)
    other = _COMPANIONS.get(path.suffix)
    if other and checkpoint.format == "Paddle" and path.with_suffix(other).is_file():
        checkpoint.companion = read_file(sources.open(path.with_suffix(other)))
    return checkpoint


def is_checkpoint(path: PathName) -> bool:
    """Whether a path holds a checkpoint, sound or not, rather than a script or a plan."""
    if is_on_hub(path):
        return True
    try:
        if os.path.isdir(path):
            from ckptfix.formats.folder import holds_checkpoints

            return holds_checkpoints(Path(path))
        return os.path.isfile(path) and container_at(Path(path)) is not None
    except OSError:
        return False


def destination(src: PathName, dst: PathName | None, options: Options) -> Path:
    """The path to write, once it is sure that writing there loses nothing unasked."""
    source = Path(src)
    if not is_on_hub(src):
        with reading(source):
            source.stat()
    if options.in_place:
        if is_on_hub(src):
            raise BadInput(str(src), "the hub cannot be changed in place", "name an output")
        if dst is not None and Path(dst) != source:
            raise BadInput(str(dst), "--in-place takes the place of an output", "give only one")
        # A link to a file is replaced, not followed: others may share its target, as in a cache.
        return source.resolve() if source.is_dir() else source
    if dst is None:
        if options.dry_run:
            return source
        raise BadInput(str(src), "there is no output", "name one, or give --in-place")
    target = Path(dst)
    if not is_on_hub(src):
        _check_apart(source, target)
    if not os.path.isdir(target.parent):
        raise BadInput(str(dst), f"there is no folder '{target.parent}'", "create it first")
    is_folder = os.path.isdir(target) or os.fspath(dst).endswith(("/", os.sep))
    if is_folder and not local(src).is_dir():
        raise BadInput(str(dst), "it is a folder", f"name a file, such as {target / source.name}")
    if os.path.lexists(target):
        if loss := _loss(src, target):
            raise BadInput(str(target), f"{loss}, so it is never replaced", "name another output")
        if not options.force:
            raise already_there(target)
    return target


def _check_apart(source: Path, target: Path) -> None:
    if os.path.exists(target) and target.samefile(source):
        raise BadInput(
            str(target), "it is the source itself", "name another output, or give --in-place"
        )
    inner, outer = Path(os.path.realpath(target)), Path(os.path.realpath(source))
    if source.is_dir() and (inner.is_relative_to(outer) or outer.is_relative_to(inner)):
        raise BadInput(
            str(target), "one of it and the source is inside the other", "name an output beside it"
        )


def _loss(src: PathName, target: Path) -> str | None:
    """What replacing `target` would destroy that the user is unlikely to mean."""
    if not target.exists():  # A dangling link.
        return None
    if not (target.is_file() or target.is_dir()):
        return "it is not a regular file"
    if target.is_file():
        return "it is a script" if target.suffix == ".py" else None
    if not any(target.iterdir()):
        return None
    try:
        with Sources() as sources:
            there = read(target, sources)
            has_tensors = any(all_tensors(there.root))
    except (CkptfixError, Unsupported):
        has_tensors = False
    if not has_tensors:
        return "it holds no checkpoint that can be read"
    from ckptfix.formats.folder import Folder

    if isinstance(there, Folder) and (others := there.files_unlike(local(src))):
        return f"it holds {listed(others)}, which the source does not"
    return None
