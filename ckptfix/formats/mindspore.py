"""MindSpore's .ckpt: a protobuf message of named tensors, and an optional CRC trailer."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from ckptfix.formats.checkpoint import FileCheckpoint, spell_dtype
from ckptfix.formats.pieces import PAGE, WORTH_SHARING, Checksum, Piece, Span, damaged
from ckptfix.formats.tensor import Tensor, checked_shape, joined, stored

_DTYPES = {
    "Bool": "bool",
    **{f"UInt{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"Int{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"Float{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "BFloat16": "bfloat16",
}
_SPELLINGS = {dtype: spelling for spelling, dtype in _DTYPES.items()}
_SLICE = 512 << 20  # A longer tensor is saved as several records.
_CRC_MARK, _CRC_SIZE = b"crc_num", 17
_MAX_NAME = 1 << 16
_LONGEST_OPENING = 20  # Two varints.
_FOREIGN = "it has fields that MindSpore's checkpoints do not have"

# Field numbers. Protobuf skips fields that it does not know, which makes room for two of ours.
_VALUE, _STAMP, _PADDING = 1, 14, 15
_TAG, _TENSOR, _MAP = 1, 2, 3
_DIMS, _TYPE, _CONTENT = 1, 2, 3


class _Record(NamedTuple):
    """One record without its name: a tensor, a slice of one, or part of a MapParameter."""

    field: int
    body: Span


@dataclass(eq=False)
class MindSpore(FileCheckpoint):
    format = "MindSpore"

    checked: Span | None = None  # The source, if it ends with a CRC.

    @classmethod
    def read(cls, data: Span) -> MindSpore:
        has_crc = data.cut(max(data.size - _CRC_SIZE, 0), data.size).load().startswith(_CRC_MARK)
        records: dict[str, list[_Record]] = {}
        stamp, name = None, ""
        for number, value in _fields(data.cut(0, data.size - has_crc * _CRC_SIZE)):
            if number == _STAMP:
                stamp = _text(value)
            elif number == _VALUE:
                previous, (name, record) = name, _named_record(_as_span(value))
                if name in records and name != previous:
                    raise ValueError(f"it holds '{name}' twice")
                records.setdefault(name, []).append(record)
            elif number != _PADDING:
                raise ValueError(_FOREIGN)
        tensors = {name: _tensor(each) for name, each in records.items()}
        return cls(tensors, stamp, checked=data if has_crc else None)

    def encode(self) -> Iterator[Piece]:
        if self.checked is None:
            yield from self._message()
            return
        from concurrent.futures import ThreadPoolExecutor

        # A new CRC would vouch for damaged data, so the old one is checked meanwhile.
        with ThreadPoolExecutor(1) as pool:
            check = pool.submit(_check_crc, self.checked)
            checksum = Checksum()
            yield from checksum.over(self._message())
            check.result()
        yield _trailer(checksum)

    def _message(self) -> Iterator[Piece]:
        position = 0
        for name, tensor in self.root.items():
            tag = _field(_TAG, name.encode())
            for number, size, pieces in _bodies(tensor):
                start = tag + _opening(number, size)
                start = _opening(_VALUE, len(start) + size) + start
                # A file must open with a record to be recognised.
                if position and tensor.record and size >= WORTH_SHARING:
                    (body,) = pieces = list(pieces)
                    assert isinstance(body, Span)
                    start = _padding((body.offset - position - len(start)) % PAGE) + start
                yield start
                yield from pieces
                position += len(start) + size
        if self.stamp is not None:
            yield _field(_STAMP, self.stamp.encode())


def _trailer(checksum: Checksum) -> bytes:
    return _CRC_MARK + checksum.value.to_bytes(_CRC_SIZE - len(_CRC_MARK), "big")


def _check_crc(data: Span) -> None:
    checksum, end = Checksum(), data.size - _CRC_SIZE
    checksum.add([data.cut(0, end)])
    if _trailer(checksum) != data.cut(end, data.size).load():
        raise damaged(data.file.path, "its CRC does not match")


def _bodies(tensor: Tensor) -> Iterator[tuple[int, int, Iterable[Piece]]]:
    """The field number, size and bytes of each record that holds a tensor."""
    if tensor.record:
        for number, body in tensor.record:
            yield number, body.size, [body]
        return
    head = b"".join(_varint(_DIMS << 3) + _varint(size) for size in tensor.shape)
    head += _field(_TYPE, spell_dtype(_SPELLINGS, tensor, MindSpore.format).encode())
    for start in range(0, tensor.size, _SLICE):
        stop = min(start + _SLICE, tensor.size)
        opening = head + _opening(_CONTENT, stop - start)
        yield _TENSOR, len(opening) + stop - start, chain([opening], tensor.read(start, stop))


def _named_record(value: Span) -> tuple[str, _Record]:
    fields = dict(_fields(value))
    name = _text(fields.pop(_TAG))
    if fields.keys() not in ({_TENSOR}, {_MAP}):
        raise ValueError(f"'{name}' is not a tensor")
    number, body = fields.popitem()
    return name, _Record(number, _as_span(body))


def _tensor(records: list[_Record]) -> Tensor:
    dims: list[int] = []
    dtype, contents = "map", []
    for record in records:
        if record.field == _MAP:
            continue
        dims = []
        for number, value in _fields(record.body):
            if isinstance(value, int):
                dims.append(value)
            elif number == _TYPE:
                spelling = _text(value)
                dtype = _DTYPES.get(spelling, spelling.lower())
            elif number == _CONTENT:
                contents.append(value)
    shape, size = checked_shape(dims), sum([span.size for span in contents])
    if shape == (0,) and size:  # Scalars and strings can be saved so.
        shape = ()
    read = joined([(span.pieces, 0, span.size) for span in contents])
    tensor = stored(dtype, shape, size, read, contents[0] if contents else None)
    tensor.record = records
    return tensor


def _fields(message: Span) -> Iterator[tuple[int, int | Span]]:
    file, position, end = message.file, message.offset, message.offset + message.size
    head, start = b"", position  # One read serves the fields that lie close together.
    while position < end:
        if start + len(head) < min(position + _LONGEST_OPENING, end):
            head, start = file.read(position, min(256, end - position)), position
        key, used = _read_varint(head, position - start)
        value, used = _read_varint(head, used)
        position = start + used
        if key & 7 == 0:
            yield key >> 3, value
        elif key & 7 != 2:
            raise ValueError(_FOREIGN)
        elif position + value > end:
            raise ValueError("it ends before the data that it lists")
        else:
            yield key >> 3, Span(file, position, value)
            position += value


def _as_span(value: int | Span) -> Span:
    if isinstance(value, int):
        raise ValueError(_FOREIGN)
    return value


def _text(value: int | Span) -> str:
    span = _as_span(value)
    if span.size > _MAX_NAME:
        raise ValueError(f"a name is {span.size:,} bytes long")
    return span.load().decode()


def _read_varint(data: bytes, position: int) -> tuple[int, int]:
    value = shift = 0
    while shift < 70 and position < len(data):
        byte = data[position]
        position += 1
        if byte < 0x80:
            return value | byte << shift, position
        value |= (byte & 0x7F) << shift
        shift += 7
    raise ValueError("it ends in the middle of a number")


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])


@lru_cache(maxsize=1024)
def _opening(number: int, size: int) -> bytes:
    return _varint(number << 3 | 2) + _varint(size)


def _field(number: int, content: bytes) -> bytes:
    return _opening(number, len(content)) + content


def _padding(size: int) -> bytes:
    """A field of `size` bytes, modulo a page. From 128 bytes of content on, three more open it."""
    return _field(_PADDING, bytes((size - 3 - 128) % PAGE + 128)) if size else b""


def opens_a_record(head: bytes) -> bool:
    """Whether a file starts with a name and then a tensor. The format has no magic number."""
    try:
        _, position = _read_varint(head, 1)
        size, start = _read_varint(head, position + 1)
        return head[position] == _TAG << 3 | 2 and head[start + size] in b"\x12\x1a"
    except (ValueError, IndexError):
        return False
