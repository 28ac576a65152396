"""Zip archives, read by offset and written in exactly the layout that torch predicts."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from ckptfix.formats.pieces import Checksum, Piece, Span, buffers
from ckptfix.formats.tensor import Reader, decoded_range, streamed

_LOCAL = struct.Struct("<4sHHHHHIIIHH")
_LENGTHS = struct.Struct("<4s22xHH")  # All that a reader needs of the same header.
_CENTRAL = struct.Struct("<4sHHHHHHIIIHHHHHII")
_WIDE = 0xFFFFFFFF  # From here on, a size or an offset needs zip64.
_UTF8, _HAS_DESCRIPTOR = 1 << 11, 1 << 3
_VERSION, _DATE = 45, 0x21  # zip64, and the first day that zip can name.
_DEFLATED = 8


@dataclass(slots=True)
class Entry:
    """One member of an archive."""

    span: Span
    size: int  # Once inflated.
    crc: int
    deflated: bool

    def pieces(self) -> Iterable[Piece]:
        return self.reader()(0, self.size)

    def reader(self) -> Reader:
        return streamed(self._inflate, self.size, self.span) if self.deflated else self.span.pieces

    def head(self, size: int) -> bytes:
        if not self.deflated:
            return self.span.head(size)
        return bytes(decoded_range(self._inflate(), 0, min(size, self.size), self.span))

    def _inflate(self) -> Iterator[bytes]:
        inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        for buffer in buffers([self.span]):
            while inflated := inflater.decompress(buffer, 1 << 20):
                yield inflated
                buffer = inflater.unconsumed_tail


class _Stream:
    """A span as the file that `zipfile` wants: an archive can lie inside another file."""

    def __init__(self, span: Span) -> None:
        self._span, self._position = span, 0

    def seek(self, offset: int, whence: int = 0) -> None:
        position = offset + (0, self._position, self._span.size)[whence]
        if position < 0:
            raise OSError("before the start of the archive")
        self._position = min(position, self._span.size)

    def tell(self) -> int:
        return self._position

    def read(self, size: int = -1) -> bytes:
        start, end = self._position, self._span.size
        self._position = end if size < 0 else min(start + size, end)
        return self._span.cut(start, self._position).load()


def read_archive(data: Span) -> tuple[dict[str, Entry], str]:
    """The members by name, and the archive's comment."""
    import zipfile

    stream: Any = _Stream(data)
    try:
        archive = zipfile.ZipFile(stream)
    except (zipfile.BadZipFile, NotImplementedError, OSError) as error:
        raise ValueError("its zip directory is missing or scrambled") from error
    entries = {}
    for info in archive.infolist():
        if info.compress_type not in (0, _DEFLATED) or info.flag_bits & 1:
            raise ValueError(f"'{info.filename}' is encrypted or compressed in an unusual way")
        start = info.header_offset + _LOCAL.size
        magic, name_size, extra_size = _LENGTHS.unpack(data.cut(info.header_offset, start).load())
        deflated = info.compress_type == _DEFLATED
        if magic != b"PK\3\4" or not (deflated or info.file_size == info.compress_size):
            raise ValueError(f"'{info.filename}' is not where its zip directory says")
        start += name_size + extra_size
        span = data.cut(start, start + info.compress_size)
        entries[info.filename] = Entry(span, info.file_size, info.CRC, deflated)
    return entries, archive.comment.decode(errors="replace")


class ArchiveWriter:
    """Gives the bytes of uncompressed members, one after another, and then the directory."""

    def __init__(self, alignment: int = 64) -> None:
        self.alignment = alignment
        self.position = 0
        self._directory: list[bytes] = []

    def payload_offset(self, name: str, size: int, position: int) -> int:
        """Where the data of a member would start if its header stood at `position`."""
        start = position + _LOCAL.size + len(name.encode()) + len(_zip64(size, position)) + 4
        return start + -start % self.alignment

    def end_of(self, name: str, size: int, position: int) -> int:
        return (
            self.payload_offset(name, size, position) + size + len(_descriptor(0, size, position))
        )

    def member(
        self, name: str, size: int, pieces: Iterable[Piece], crc: int | None = None
    ) -> Iterator[Piece]:
        """With a known `crc`, the bytes need not pass through memory."""
        position, encoded = self.position, name.encode()
        wide = _zip64(size, position)
        start = self.payload_offset(name, size, position)
        padding = start - (position + _LOCAL.size + len(encoded) + len(wide) + 4)
        extra = wide + b"FB" + struct.pack("<H", padding) + b"Z" * padding
        common = (_VERSION, _UTF8 | (_HAS_DESCRIPTOR if size else 0), 0, 0, _DATE)
        yield _LOCAL.pack(b"PK\3\4", *common, 0, 0, 0, len(encoded), len(extra)) + encoded + extra
        if crc is None:
            checksum = Checksum()
            yield from checksum.over(pieces)
            crc = checksum.value
        else:
            yield from pieces
        descriptor = _descriptor(crc, size, position)
        yield descriptor
        self.position = start + size + len(descriptor)
        sizes = (min(size, _WIDE), min(size, _WIDE), len(encoded), len(wide))
        place = (0, 0, 0, 0, min(position, _WIDE))
        header = _CENTRAL.pack(b"PK\1\2", _VERSION, *common, crc, *sizes, *place)
        self._directory.append(header + encoded + wide)

    def finish(self, comment: str = "") -> bytes:
        directory, count, start = b"".join(self._directory), len(self._directory), self.position
        size, text, few = len(directory), comment.encode(), min(count, 0xFFFF)
        wide = (count, count, size, start)
        narrow = (few, few, min(size, _WIDE), min(start, _WIDE))
        return (
            directory
            + struct.pack("<4sQHHIIQQQQ", b"PK\6\6", 44, _VERSION, _VERSION, 0, 0, *wide)
            + struct.pack("<4sIQI", b"PK\6\7", 0, start + size, 1)
            + struct.pack("<4sHHHHIIH", b"PK\5\6", 0, 0, *narrow, len(text))
            + text
        )


def _zip64(size: int, position: int) -> bytes:
    if size < _WIDE and position < _WIDE:
        return b""
    values = [value for value in (size, size, position) if value >= _WIDE]
    return struct.pack(f"<HH{len(values)}Q", 1, 8 * len(values), *values)


def _descriptor(crc: int, size: int, position: int) -> bytes:
    layout = "<4sIQQ" if max(size, position) >= _WIDE else "<4sIII"
    return struct.pack(layout, b"PK\7\x08", crc, size, size) if size else b""
