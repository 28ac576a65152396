"""Recipes: how one new tensor is made from old ones, as plain data."""

from __future__ import annotations

from dataclasses import dataclass

Shape = tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Take:
    """An old tensor as it is."""

    key: str


@dataclass(frozen=True, slots=True)
class Reshape:
    """The same elements in the same order, under another shape."""

    source: Recipe
    shape: Shape


@dataclass(frozen=True, slots=True)
class Permute:
    """Axes in another order, as in `numpy.transpose`."""

    source: Recipe
    axes: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Slice:
    """The indices in `runs` along one axis, run after run. The axis is kept."""

    source: Recipe
    axis: int
    runs: tuple[range, ...]


@dataclass(frozen=True, slots=True)
class Concat:
    """Tensors joined end to end along an axis that they have."""

    parts: tuple[Recipe, ...]
    axis: int


@dataclass(frozen=True, slots=True)
class Stack:
    """Tensors of one shape joined along a new axis."""

    parts: tuple[Recipe, ...]
    axis: int


@dataclass(frozen=True, slots=True)
class Length:
    """The Euclidean norm over all axes but `axis`: a vector, or a scalar when `axis` is None."""

    source: Recipe
    axis: int | None


@dataclass(frozen=True, slots=True)
class WeightNorm:
    """`length * direction / Length(direction, axis)`. Unit axes of `length` do not matter."""

    length: Recipe
    direction: Recipe
    axis: int | None


@dataclass(frozen=True, slots=True)
class Fold:
    """A batch norm applied to a weight or bias: `(source - mean) * scale / std + shift`.

    `std` is `sqrt(variance + eps)`, and the vectors run along `axis` of `source`. A missing
    `scale` counts as one, and any other missing part as zero.
    """

    source: Recipe | None
    axis: int
    variance: Recipe
    eps: float
    scale: Recipe | None = None
    mean: Recipe | None = None
    shift: Recipe | None = None


@dataclass(frozen=True, slots=True)
class Counter:
    """An int64 zero: a step counter that only the new framework keeps."""


Recipe = Take | Reshape | Permute | Slice | Concat | Stack | Length | WeightNorm | Fold | Counter
