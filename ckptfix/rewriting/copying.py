"""Writing pieces to files. Ranges of a source go to the kernel where it may share their blocks."""

from __future__ import annotations

import errno
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO

from ckptfix.formats.checkpoint import Checkpoint, Member
from ckptfix.formats.detection import Sources
from ckptfix.formats.pieces import PAGE, Piece, Span
from ckptfix.rewriting.options import Options
from ckptfix.rewriting.output import check_room, staged, take_permissions
from ckptfix.rewriting.tree import all_tensors

Progress = Callable[[int, int], None]

_WORTH_A_CALL = 32 << 10  # Shorter ranges go through the write buffer.
_WORTH_RESERVING = 1 << 20
_BLOCK = 256 << 10  # It stays in the processor's cache between the read and the write.
_STEP = 64 << 20  # Between two reports of progress.
_NO_KERNEL_COPY = (errno.EXDEV, errno.ENOSYS, errno.EINVAL, errno.EOPNOTSUPP, errno.EPERM)


class Meter:
    """Counts written bytes from any thread, and stops the others once one has failed."""

    def __init__(self, total: int, progress: Progress | None) -> None:
        self.total, self.done, self.stopped = total, 0, False
        self._progress, self._shown, self._lock = progress, 0, threading.Lock()

    def add(self, size: int) -> None:
        if self.stopped:
            raise InterruptedError
        with self._lock:
            self.done += size
            if self._progress and self.done - self._shown >= 1 << 20:
                self._shown = self.done
                self._progress(min(self.done, self.total), self.total)

    def finish(self) -> None:
        if self._progress:
            self._progress(self.total, self.total)


def estimated_size(checkpoint: Checkpoint, sources: Sources) -> int:
    """The bytes of its tensors. Untouched views can add up to more than their storage."""
    tensors = {tensor for _, tensor in all_tensors(checkpoint.root)}
    untouched = sum(tensor.size for tensor in tensors if tensor.record is not None)
    return min(untouched, sources.size()) + sum(t.size for t in tensors if t.record is None)


def write(
    dst: Path,
    members: Mapping[str, Member],
    size: int,
    sources: Sources,
    options: Options,
    progress: Progress | None,
) -> int:
    """Write about `size` bytes, which become `dst` only if all goes well. Return how many."""
    meter = Meter(size, progress)
    with staged(dst, replace=options.force or options.in_place) as staging:
        check_room(staging.parent, size - sources.size())  # The rest may share blocks.
        _write_members(staging, members, meter, options.jobs)
        if options.check:
            options.check(staging)
        sources.check_unchanged()
    meter.finish()
    return meter.done


def _write_members(root: Path, members: Mapping[str, Member], meter: Meter, jobs: int) -> None:
    """Write files and folders under `root`, which the name "" stands for."""
    folders = {root / name: each for name, each in members.items() if each.pieces is None}
    files = {root / name: each for name, each in members.items() if each.pieces is not None}
    for path in sorted(folders):
        path.mkdir()
    if jobs > 1 and len(files) > 1:
        _side_by_side(files, meter, jobs)
    else:
        for path, member in files.items():
            _write_file(path, member, meter)
    for path, member in folders.items():
        take_permissions(path, member.like)
        path.chmod(path.stat().st_mode | 0o700)  # Or it could be neither moved nor cleared away.


def _side_by_side(files: Mapping[Path, Member], meter: Meter, jobs: int) -> None:
    from concurrent.futures import ThreadPoolExecutor, as_completed

    with ThreadPoolExecutor(jobs) as pool:
        try:
            for job in as_completed([pool.submit(_write_file, *f, meter) for f in files.items()]):
                job.result()
        except BaseException:
            meter.stopped = True
            raise


def _write_file(path: Path, member: Member, meter: Meter) -> None:
    with path.open("xb", buffering=_WORTH_A_CALL) as output:
        on_ext4, unreported = _is_ext4(os.fstat(output.fileno()).st_dev), 0
        in_kernel = hasattr(os, "copy_file_range") and not on_ext4
        block = memoryview(bytearray(_BLOCK))
        for piece in _merged(member.pieces or ()):
            if len(piece) < _WORTH_A_CALL:
                unreported += output.write(piece.load() if isinstance(piece, Span) else piece)
            else:
                if on_ext4 and len(piece) >= _WORTH_RESERVING:
                    os.posix_fallocate(output.fileno(), output.tell(), len(piece))
                if in_kernel and isinstance(piece, Span):
                    piece = _copy_in_kernel(piece, output, meter)
                    in_kernel = not piece.size
                for buffer in _in_blocks(piece, output.tell(), block):
                    meter.add(output.write(buffer))
            if unreported >= _WORTH_A_CALL:
                meter.add(unreported)
                unreported = 0
        meter.add(unreported)
    take_permissions(path, member.like)


def _in_blocks(piece: Piece, position: int, block: memoryview) -> Iterator[memoryview]:
    """Cut a piece at the output's multiples of a block. The page cache takes those fastest."""
    source = piece if isinstance(piece, Span) else memoryview(piece).cast("B")
    edges = range(-position % _BLOCK or _BLOCK, len(source), _BLOCK)
    for start, stop in pairwise((0, *edges, len(source))):
        if isinstance(source, Span):
            source.file.read_into(source.offset + start, block[: stop - start])
            yield block[: stop - start]
        else:
            yield source[start:stop]


def _merged(pieces: Iterable[Piece]) -> Iterator[Piece]:
    """Join ranges that follow one another in their source."""
    run: Span | None = None
    for piece in pieces:
        if not isinstance(piece, Span):
            if run is not None:
                yield run
            yield piece
            run = None
        elif run is None:
            run = piece
        elif run.file is piece.file and run.offset + run.size == piece.offset:
            run = Span(run.file, run.offset, run.size + piece.size)
        else:
            yield run
            run = piece
    if run is not None:
        yield run


@cache
def _is_ext4(device: int) -> bool:
    """It cannot share blocks, and fills reserved ones from memory faster than it copies a file."""
    try:
        mounts = Path("/proc/self/mountinfo").read_bytes().splitlines()
    except OSError:
        return False
    number = b"%d:%d" % (os.major(device), os.minor(device))
    return any(line.split()[2] == number and b" - ext4 " in line for line in mounts)


def _copy_in_kernel(span: Span, output: BinaryIO, meter: Meter) -> Span:
    """Return what is left, which is nothing unless the kernel cannot copy between these files."""
    output.flush()
    while span.size:
        # Blocks are shared only by a call that starts on the edge of one.
        count = min(span.size, -span.offset % PAGE or _STEP)
        try:
            copied = os.copy_file_range(
                span.file.stream.fileno(), output.fileno(), count, span.offset
            )
        except OSError as error:
            if error.errno not in _NO_KERNEL_COPY:
                raise
            copied = 0
        if not copied:
            break
        meter.add(copied)
        span = span.cut(copied, span.size)
    return span
