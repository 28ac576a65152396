"""A tensor as a dtype, a shape and a way to get at its bytes."""

from __future__ import annotations

import bisect
import functools
import itertools
import math
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ckptfix.formats.pieces import Piece, Span, damaged

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ckptfix.recipes import Shape

# Bytes an element. Any other dtype is quantised, packed or sparse, and can only be renamed.
WIDTHS = {
    **dict.fromkeys(("bool", "int8", "uint8", "float8_e8m0fnu"), 1),
    **dict.fromkeys(("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"), 1),
    **dict.fromkeys(("int16", "uint16", "float16", "bfloat16"), 2),
    **dict.fromkeys(("int32", "uint32", "float32", "complex32"), 4),
    **dict.fromkeys(("int64", "uint64", "float64", "complex64"), 8),
    "complex128": 16,
}
BLOCK = 32 << 20  # About this many bytes of a tensor are worked on at once.
_MAX_AXES = 32

Reader = Callable[[int, int], Iterable[Piece]]


@dataclass(eq=False, slots=True)
class Tensor:
    """Nothing is read until `read` is called."""

    dtype: str
    shape: Shape
    size: int  # In bytes.
    read: Reader  # Gives a range of the bytes, in C order and little-endian.
    home: Span | None = None  # Where it, or the first thing that it is made of, is stored.
    label: str | None = None  # torch's device, or Paddle's internal name.
    record: Any = None  # How its own format spelled it, for as long as it is untouched.

    def pieces(self) -> Iterable[Piece]:
        return self.read(0, self.size) if self.size else ()

    def load(self, start: int, stop: int) -> NDArray[Any]:
        """Bring a range of the bytes into memory."""
        import numpy as np

        array = np.empty(stop - start, np.uint8)
        view, position = array.data, 0
        for piece in self.read(start, stop) if stop > start else ():
            end = position + len(piece)
            if isinstance(piece, Span):
                piece.file.read_into(piece.offset, view[position:end])
            else:
                view[position:end] = piece
            position = end
        return array


def size_of(dtype: str, shape: Sequence[int]) -> int:
    return WIDTHS[dtype] * math.prod(shape)


def checked_shape(sizes: Sequence[Any]) -> Shape:
    """Accept a shape that a file states."""
    if len(sizes) > _MAX_AXES:
        raise ValueError("a tensor has an impossible shape")
    for size in sizes:
        if type(size) is not int or not 0 <= size < 1 << 63:
            raise ValueError("a tensor has an impossible shape")
    return tuple(sizes)


def stored(dtype: str, shape: Shape, size: int, read: Reader, home: Span | None) -> Tensor:
    """Accept a tensor that a file holds in C order."""
    if dtype in WIDTHS and size != size_of(dtype, shape):
        raise ValueError(f"a {dtype} tensor of shape {list(shape)} has {size} bytes")
    return Tensor(dtype, shape, size, read, home)


def in_memory(data: bytes | memoryview) -> Reader:
    return lambda start, stop: (data[start:stop],)


def joined(segments: Sequence[tuple[Reader, int, int]]) -> Reader:
    """Read ranges of other readers, end to end."""
    if len(segments) == 1 and segments[0][1] == 0:
        return segments[0][0]
    ends = list(itertools.accumulate(stop - start for _, start, stop in segments))

    def read(start: int, stop: int) -> Iterator[Piece]:
        while start < stop:
            index = bisect.bisect_right(ends, start)
            source, _, last = segments[index]
            shift, end = last - ends[index], min(stop, ends[index])
            yield from source(start + shift, end + shift)
            start = end

    return read


def by_rows(rows: int, row_size: int, cost: int, make: Callable[[int, int], Any]) -> Reader:
    """Read what `make(first, last)` works out in blocks. A row takes `cost` bytes to make."""
    step = max(1, BLOCK // max(cost, 1))

    def read(start: int, stop: int) -> Iterator[Piece]:
        while start < stop:
            first = start // row_size // step * step
            piece = _block(make, first, min(first + step, rows))[start - first * row_size :]
            yield piece[: stop - start]
            start += len(piece)

    return read


@functools.lru_cache(maxsize=2)  # The parts of a split come to the same block one after another.
def _block(make: Callable[[int, int], Any], first: int, last: int) -> memoryview:
    import numpy as np

    return np.ascontiguousarray(make(first, last)).reshape(-1).view(np.uint8).data


forget_blocks = _block.cache_clear


def streamed(stream: Callable[[], Iterable[bytes]], size: int, source: Span) -> Reader:
    """Read bytes that can only be decoded from their beginning."""

    def make(first: int, last: int) -> bytearray:
        return decoded_range(stream(), first, last, source)

    return by_rows(size, 1, 1, make)


def decoded_range(stream: Iterable[bytes], start: int, stop: int, source: Span) -> bytearray:
    data, position = bytearray(), 0
    try:
        for buffer in stream:
            data += buffer[max(start - position, 0) : stop - position]
            position += len(buffer)
            if position >= stop:
                break
    except (zlib.error, UnicodeError) as error:
        raise damaged(source.file.path, error) from error
    if position < stop:
        raise damaged(source.file.path, "it ends before the data that it lists")
    return data


def elements(data: NDArray[Any], width: int) -> NDArray[Any]:
    """View bytes as elements that are only ever moved, so that every bit survives."""
    return data.view(f"u{width}" if width <= 8 else f"V{width}")


@functools.lru_cache(maxsize=1024)
def c_strides(shape: Shape) -> Shape:
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(step)
        step *= max(size, 1)
    return tuple(reversed(strides))


def view(storage: Tensor, dtype: str, shape: Shape, strides: Shape, offset: int) -> Tensor:
    """A tensor that lies in `storage`, with its strides and offset counted in elements."""
    width, size = WIDTHS[dtype], size_of(dtype, shape)
    start = offset * width
    if not size:
        return Tensor(dtype, shape, 0, storage.read, storage.home)

    def reach(sizes: Shape) -> int:
        return width * (1 + sum((n - 1) * step for n, step in zip(sizes, strides, strict=True)))

    in_order = strides == c_strides(shape)
    if start + (size if in_order else reach(shape)) > storage.size:
        raise ValueError("a tensor reaches beyond its storage")
    if in_order:
        read = joined([(storage.read, start, start + size)])
        return Tensor(dtype, shape, size, read, storage.home)

    def make(first: int, last: int) -> NDArray[Any]:
        from numpy.lib.stride_tricks import as_strided

        part, begin = (last - first, *shape[1:]), start + first * strides[0] * width
        flat = elements(storage.load(begin, begin + reach(part)), width)
        return as_strided(flat, part, [step * width for step in strides])

    row = size // shape[0]
    return Tensor(dtype, shape, size, by_rows(shape[0], row, row, make), storage.home)
