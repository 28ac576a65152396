"""Output that appears whole or not at all."""

from __future__ import annotations

import errno
import glob
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ckptfix.errors import BadInput

_STAGING = ".ckptfix-partial"


def already_there(dst: Path) -> BadInput:
    return BadInput(str(dst), "it is already there", "give --force to replace it, or another name")


@contextmanager
def staged(dst: Path, replace: bool) -> Iterator[Path]:
    """Give a path to write a file or folder to, which becomes `dst` if nothing goes wrong."""
    try:
        with ExitStack() as stack:
            prefix = f".{dst.name[:50]}."
            _sweep(dst.parent, prefix)
            # It is private, so nobody reads the output before it has its permissions.
            staging = Path(tempfile.mkdtemp(_STAGING, prefix, dst.parent))
            stack.callback(shutil.rmtree, staging, ignore_errors=True)
            stack.enter_context(_claimed(staging))
            yield staging / "new"
            _publish(staging / "new", dst, replace)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "make room, or write elsewhere" if full else "check the path and its permissions"
        raise BadInput(str(dst), f"cannot write it: {error.strerror}", remedy) from error


def check_room(folder: Path, size: int) -> None:
    usage = shutil.disk_usage(folder)
    if usage.total and size > usage.free:  # Some file systems report nothing.
        raise OSError(
            errno.ENOSPC, f"it needs at least {size:,} bytes, and {usage.free:,} are free"
        )


@contextmanager
def _claimed(folder: Path) -> Iterator[bool]:
    """Lock a folder for as long as this process lives, and say whether that worked."""
    if sys.platform == "win32":
        yield False
        return
    import fcntl

    with _opened(folder) as descriptor:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:  # Another run has it, or the file system has no locks.
            claimed = False
        else:
            claimed = True
        yield claimed


def _sweep(folder: Path, prefix: str) -> None:
    """Remove what killed runs have left."""
    for leftover in folder.glob(f"{glob.escape(prefix)}*{_STAGING}"):
        with suppress(OSError), _claimed(leftover) as is_abandoned:
            if is_abandoned:
                shutil.rmtree(leftover)


def _publish(new: Path, dst: Path, replace: bool) -> None:
    if replace and os.path.lexists(dst):
        # What is replaced may be the only copy, so its successor must outlive a power cut.
        for path in (*(new.rglob("*") if new.is_dir() else ()), new):
            _flush(path)
        if new.is_dir():
            _exchange(new, dst)
        else:
            new.replace(dst)
        _flush(dst.parent)
        return
    try:
        if not new.is_dir():
            os.link(new, dst)  # Unlike a rename, it fails if another run came first.
            return
    except OSError:
        pass  # Either that, or a file system without links.
    if os.path.lexists(dst):
        raise already_there(dst)
    new.rename(dst)


def _exchange(new: Path, dst: Path) -> None:
    """Swap two folders: in one step where the system can."""
    if sys.platform == "linux":
        import ctypes

        here, exchange = -100, 2  # AT_FDCWD and RENAME_EXCHANGE.
        rename = getattr(ctypes.CDLL(None), "renameat2", None)
        if rename and rename(here, bytes(new), here, bytes(dst), exchange) == 0:
            return
    aside = Path(tempfile.mkdtemp(".ckptfix-old", f"{dst.name[:50]}.", dst.parent))
    dst.rename(aside / dst.name)
    try:
        new.rename(dst)
    except BaseException:
        if not dst.exists():
            (aside / dst.name).rename(dst)
            aside.rmdir()
        raise
    shutil.rmtree(aside)


def _flush(path: Path) -> None:
    if sys.platform != "win32" or path.is_file():
        with _opened(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY) as descriptor:
            os.fsync(descriptor)


@contextmanager
def _opened(path: Path, flags: int = os.O_RDONLY) -> Iterator[int]:
    descriptor = os.open(path, flags)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def take_permissions(path: Path, source: os.stat_result) -> None:
    """Let nobody read the output who cannot read the source."""
    mode = stat.S_IMODE(source.st_mode) & 0o777
    if sys.platform != "win32" and path.stat().st_gid != source.st_gid:
        try:
            os.chown(path, -1, source.st_gid)
        except OSError:  # The group is another one, so it gets no more than everybody does.
            mode &= 0o707 | (mode & 0o007) << 3
    with suppress(PermissionError):  # Some file systems have no permissions to set.
        path.chmod(mode)
