"""Bytes on their way from one file to another: in memory, or still on disk."""

from __future__ import annotations

import os
import stat
import threading
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ckptfix.errors import BadInput

PAGE = 4096  # File systems share blocks between offsets that are equal modulo this.
WORTH_SHARING = 1 << 20  # Fewer bytes than this do not repay a page of padding.
_READ_SIZE = 1 << 20


def damaged(path: Path, detail: object) -> BadInput:
    cause = f"the checkpoint is damaged or truncated: {detail}"
    return BadInput(str(path), cause, "download, copy or save it again")


def changed(path: Path) -> BadInput:
    return BadInput(str(path), "it changed while it was being read", "run again once it is at rest")


def version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns


class SourceFile:
    """A file that is open for reading, from any thread."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if not stat.S_ISREG(path.stat().st_mode):  # Opening a pipe would wait for ever.
            raise BadInput(str(path), "it is not a regular file", "save it to disk first")
        self.stream = path.open("rb")
        self.status = os.fstat(self.stream.fileno())
        self.lock = threading.RLock()  # Held by whoever moves about in `stream`.

    def whole(self) -> Span:
        return Span(self, 0, self.status.st_size)

    def read(self, offset: int, size: int) -> bytes:
        with self.lock:
            self.stream.seek(offset)
            data = self.stream.read(size)
        if len(data) != size:
            raise changed(self.path)
        return data

    def read_into(self, offset: int, buffer: memoryview) -> None:
        with self.lock:
            self.stream.seek(offset)
            if self.stream.readinto(buffer) != len(buffer):
                raise changed(self.path)

    def check_unchanged(self) -> None:
        if version(self.path.stat()) != version(self.status):
            raise changed(self.path)


@dataclass(slots=True)
class Span:
    """A range of bytes in a source file."""

    file: SourceFile
    offset: int
    size: int

    def __len__(self) -> int:
        return self.size

    def cut(self, start: int, stop: int) -> Span:
        if not 0 <= start <= stop <= self.size:
            raise ValueError("it ends before the data that it lists")
        return Span(self.file, self.offset + start, stop - start)

    def pieces(self, start: int, stop: int) -> tuple[Span]:
        return (self.cut(start, stop),)

    def load(self) -> bytes:
        return self.file.read(self.offset, self.size)

    def head(self, size: int) -> bytes:
        return self.file.read(self.offset, min(size, self.size))


Buffer = bytes | bytearray | memoryview
Piece = Span | Buffer


def buffers(pieces: Iterable[Piece]) -> Iterator[Buffer]:
    """Bring pieces into memory, a little at a time."""
    for piece in pieces:
        if isinstance(piece, Span):
            for start in range(0, piece.size, _READ_SIZE):
                yield piece.file.read(piece.offset + start, min(_READ_SIZE, piece.size - start))
        else:
            yield piece


class Checksum:
    """The CRC-32 of the pieces that have passed through."""

    def __init__(self) -> None:
        self.value = 0

    def over(self, pieces: Iterable[Piece]) -> Iterator[Buffer]:
        for buffer in buffers(pieces):
            self.value = zlib.crc32(buffer, self.value)
            yield buffer

    def add(self, pieces: Iterable[Piece]) -> None:
        deque(self.over(pieces), maxlen=0)
