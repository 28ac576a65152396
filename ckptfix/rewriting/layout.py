"""Cutting, joining and permuting, bit for bit.

A tensor is seen as rows: one for each index of the axes before the one in question. A few long
rows become byte ranges, which are copied without being looked at. Many short ones go through
numpy, a block at a time.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ckptfix.formats.checkpoint import Unsupported
from ckptfix.formats.tensor import WIDTHS, Reader, Tensor, by_rows, elements, joined, size_of
from ckptfix.recipes import Shape, resized

if TYPE_CHECKING:
    from numpy.typing import NDArray

_LONG_RANGE = 16 << 10  # From this length on, a range is cheaper than a trip through memory.
_TILE = 256  # The side of a square that is transposed within the processor's cache.


def derived(source: Tensor, shape: Shape, read: Reader) -> Tensor:
    return replace(source, shape=shape, size=size_of(source.dtype, shape), read=read, record=None)


def sliced(source: Tensor, axis: int, runs: Sequence[range]) -> Tensor:
    shape = resized(source.shape, axis, sum(map(len, runs)))
    rows, step = math.prod(shape[:axis]), size_of(source.dtype, shape[axis + 1 :])
    row, new_row = source.shape[axis] * step, shape[axis] * step
    ranges = [
        (start * step, stop * step)
        for run in runs
        for start, stop in ([(run.start, run.stop)] if run.step == 1 else ((i, i + 1) for i in run))
        if stop > start
    ]
    if rows == 1 or new_row >= len(ranges) * _LONG_RANGE:
        segments = [(source.read, i * row + a, i * row + b) for i in range(rows) for a, b in ranges]
        return derived(source, shape, joined(segments))

    def make(first: int, last: int) -> NDArray[Any]:
        import numpy as np

        block = source.load(first * row, last * row).reshape(last - first, row)
        return np.concatenate([block[:, start:stop] for start, stop in ranges], axis=1)

    return derived(source, shape, by_rows(rows, new_row, max(row, new_row), make))


def concatenated(parts: Sequence[Tensor], axis: int) -> Tensor:
    head = parts[0]
    if dtypes := {part.dtype for part in parts} - {head.dtype}:
        raise Unsupported(
            f"its parts are {head.dtype} and {dtypes.pop()}, and one tensor has one dtype",
            "cast them to the same dtype first",
        )
    shape = resized(head.shape, axis, sum(part.shape[axis] for part in parts))
    rows, new_row = math.prod(shape[:axis]), size_of(head.dtype, shape[axis:])
    sized = [(part, size_of(part.dtype, part.shape[axis:])) for part in parts]
    if rows == 1:
        return derived(head, shape, joined([(part.read, 0, row) for part, row in sized]))

    def make(first: int, last: int) -> NDArray[Any]:
        import numpy as np

        blocks = [p.load(first * row, last * row).reshape(last - first, row) for p, row in sized]
        return np.concatenate(blocks, axis=1)

    return derived(head, shape, by_rows(rows, new_row, new_row, make))


def stacked(parts: Sequence[Tensor], axis: int) -> Tensor:
    shape = (*parts[0].shape[:axis], 1, *parts[0].shape[axis:])
    return concatenated([replace(part, shape=shape) for part in parts], axis)


def permuted(source: Tensor, axes: Sequence[int]) -> Tensor:
    shape = tuple(source.shape[axis] for axis in axes)
    long_axes = [axis for axis in axes if source.shape[axis] != 1]
    if long_axes == sorted(long_axes) or not source.size:
        return derived(source, shape, source.read)
    leading = long_axes[0]
    rows = source.shape[leading]

    def make(first: int, last: int) -> NDArray[Any]:
        part = source if last - first == rows else sliced(source, leading, [range(first, last)])
        block = elements(part.load(0, part.size), WIDTHS[source.dtype]).reshape(part.shape)
        return _in_c_order(block.transpose(axes))

    return derived(source, shape, by_rows(rows, source.size // rows, source.size // rows, make))


def _in_c_order(array: NDArray[Any]) -> NDArray[Any]:
    """Copy through a small, padded tile. Rows a power of two apart would evict one another."""
    import numpy as np

    inner = min(range(array.ndim), key=lambda axis: (array.shape[axis] == 1, array.strides[axis]))
    if inner == array.ndim - 1 or min(array.shape[inner], array.shape[-1]) < _TILE // 4:
        return np.ascontiguousarray(array)
    result = np.empty(array.shape, array.dtype)
    source, target = (np.moveaxis(each, inner, -1) for each in (array, result))
    padded = np.empty((_TILE, _TILE + 16), array.dtype)
    rows, columns = (range(0, size, _TILE) for size in source.shape[-2:])
    for plane, column, row in itertools.product(np.ndindex(source.shape[:-2]), columns, rows):
        index = (*plane, slice(row, row + _TILE), slice(column, column + _TILE))
        part = source[index]
        tile = padded[: part.shape[0], : part.shape[1]]
        tile[...] = part
        target[index] = tile
    return result
