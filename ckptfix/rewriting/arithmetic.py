"""Weight norm and batch-norm folding: worked out in float64, and stored in the weight's dtype."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from ckptfix.formats.checkpoint import Unsupported
from ckptfix.formats.tensor import BLOCK, WIDTHS, Tensor, by_rows
from ckptfix.recipes import Shape
from ckptfix.rewriting.layout import derived

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array = NDArray[Any]

_FLOATS = ("float16", "bfloat16", "float32", "float64")
_COST = 32  # Bytes of float64 temporaries for an element.


def length(source: Tensor, axis: int | None) -> Tensor:
    _require_floats(source)
    return _vector(
        source, () if axis is None else (source.shape[axis],), lambda: _norm(source, axis)
    )


def weight_norm(lengths: Tensor, direction: Tensor, axis: int | None) -> Tensor:
    _require_floats(lengths, direction)
    return _affine(direction, axis, lambda: (_values(lengths) / _norm(direction, axis), None))


def folded(
    variance: Tensor,
    eps: float,
    axis: int,
    source: Tensor | None,
    scale: Tensor | None,
    mean: Tensor | None,
    shift: Tensor | None,
) -> Tensor:
    _require_floats(variance, source, scale, mean, shift)

    def coefficients() -> tuple[Array, Array]:
        factor = (_values(scale) if scale else 1) / (_values(variance) + eps) ** 0.5
        return factor, (_values(shift) if shift else 0) - (_values(mean) if mean else 0) * factor

    if source is None:
        return _vector(shift or variance, variance.shape, lambda: coefficients()[1])
    return _affine(source, axis, coefficients)


def _require_floats(*tensors: Tensor | None) -> None:
    for tensor in tensors:
        if tensor and tensor.dtype not in _FLOATS:
            raise Unsupported(
                f"it takes arithmetic on {tensor.dtype} values, which count as quantised",
                "fix the full-precision checkpoint that they were made from",
            )


def _vector(like: Tensor, shape: Shape, make: Callable[[], Array]) -> Tensor:
    size = math.prod(shape) * WIDTHS[like.dtype]
    return derived(like, shape, by_rows(1, size, size, lambda *_: _rounded(make(), like.dtype)))


def _affine(
    source: Tensor, axis: int | None, coefficients: Callable[[], tuple[Array, Array | None]]
) -> Tensor:
    """`source * factor + offset`, with vectors that run along `axis`."""
    rows, row, channels = _rows(source, axis)
    coefficients = functools.cache(coefficients)

    def make(first: int, last: int) -> Array:
        import numpy as np

        factor, offset = coefficients()
        channel = np.arange(first, last)[:, None] % channels
        block = _values(source, first * row, last * row).reshape(-1, row) * factor[channel]
        return _rounded(block if offset is None else block + offset[channel], source.dtype)

    return derived(
        source, source.shape, by_rows(rows, row * WIDTHS[source.dtype], row * _COST, make)
    )


def _rows(source: Tensor, axis: int | None) -> tuple[int, int, int]:
    """The count and length of rows that each lie in one channel, and the count of channels."""
    split = 1 if axis is None else axis + 1
    rows, row = math.prod(source.shape[:split]), math.prod(source.shape[split:])
    return rows, row, 1 if axis is None else source.shape[axis]


def _norm(source: Tensor, axis: int | None) -> Array:
    import numpy as np

    rows, row, channels = _rows(source, axis)
    squares = np.zeros(channels)
    for first, last in _blocks(rows, row):
        block = _values(source, first * row, last * row).reshape(last - first, row)
        sums = np.einsum("ij,ij->i", block, block)
        squares += np.bincount(np.arange(first, last) % channels, sums, channels)
    return np.sqrt(squares)


def _blocks(rows: int, row: int) -> Iterator[tuple[int, int]]:
    step = max(1, BLOCK // max(row * _COST, 1))
    return ((first, min(first + step, rows)) for first in range(0, rows, step))


def _values(tensor: Tensor, start: int = 0, stop: int | None = None) -> Array:
    width = WIDTHS[tensor.dtype]
    data = tensor.load(start * width, tensor.size if stop is None else stop * width)
    if tensor.dtype == "bfloat16":  # The upper half of a float32.
        data, width = data.view("<u2").astype("<u4") << 16, 4
    return data.view(f"<f{width}").astype("f8")


def _rounded(values: Array, dtype: str) -> Array:
    import numpy as np

    if dtype != "bfloat16":
        return values.astype(f"<f{WIDTHS[dtype]}")
    bits = values.astype("<f4").view("<u4")
    nearest_even = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    return np.where(np.isnan(values), 0x7FC0, nearest_even).astype("<u2")
