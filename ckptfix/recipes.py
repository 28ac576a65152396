"""Recipes: how one new tensor is made from old ones, as plain data."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from math import prod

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


def inputs(recipe: Recipe) -> tuple[Recipe, ...]:
    """The recipes that this one is directly made of."""
    match recipe:
        case Slice() | Reshape() | Permute() | Length():
            return (recipe.source,)
        case Concat(parts) | Stack(parts):
            return parts
        case WeightNorm(length, direction):
            return length, direction
        case Fold():
            return tuple(_fold_inputs(recipe).values())
    return ()


def map_inputs(recipe: Recipe, change: Callable[[Recipe], Recipe]) -> Recipe:
    """The same operation, with `change` applied to each of its `inputs`."""
    match recipe:
        case Take() | Counter():
            return recipe
        case Concat(parts) | Stack(parts):
            return replace(recipe, parts=tuple(map(change, parts)))
        case WeightNorm(length, direction, axis):
            return WeightNorm(change(length), change(direction), axis)
        case Fold():
            changed = {name: change(part) for name, part in _fold_inputs(recipe).items()}
            return Fold(changed.pop("source", None), recipe.axis, eps=recipe.eps, **changed)
    return replace(recipe, source=change(recipe.source))


def _fold_inputs(fold: Fold) -> dict[str, Recipe]:
    names = ("source", "variance", "scale", "mean", "shift")
    return {name: part for name in names if (part := getattr(fold, name)) is not None}


def sources(recipe: Recipe) -> tuple[str, ...]:
    """The old keys that a recipe reads, in order, each once."""
    if isinstance(recipe, Take):
        return (recipe.key,)
    if isinstance(recipe, (Slice, Reshape, Permute)):
        return sources(recipe.source)
    return tuple(dict.fromkeys(key for part in inputs(recipe) for key in sources(part)))


def substitute(recipe: Recipe, recipes: Mapping[str, Recipe]) -> Recipe:
    """Put each of `recipes` where its key is taken. Other keys stay."""
    if isinstance(recipe, Take):
        return recipes.get(recipe.key, recipe)
    return map_inputs(recipe, lambda part: substitute(part, recipes))


def shape_of(recipe: Recipe, shapes: Mapping[str, Shape]) -> Shape:
    """The shape of what a recipe makes from tensors of the given shapes.

    Raises ValueError if the recipe does not fit them. Axes count from zero, never from the end.
    """
    if isinstance(recipe, Take):
        if recipe.key not in shapes:
            raise ValueError(f"there is no tensor {recipe.key!r}")
        return tuple(shapes[recipe.key])
    given = [shape_of(part, shapes) for part in inputs(recipe)]
    shape = _result_shape(recipe, given)
    if shape is None:
        listed = ", ".join(str(list(shape)) for shape in given) or "nothing"
        raise ValueError(f"its {type(recipe).__name__} step does not fit {listed}")
    return shape


def _result_shape(recipe: Recipe, given: list[Shape]) -> Shape | None:
    if not given:
        return () if isinstance(recipe, Counter) else None
    first = given[0]
    axes = range(len(first))
    match recipe:
        case Reshape(_, shape) if min(shape, default=0) >= 0 and prod(shape) == prod(first):
            return shape
        case Permute(_, order) if sorted(order) == list(axes):
            return tuple(first[axis] for axis in order)
        case Slice(_, axis, runs) if axis in axes:
            if all(0 <= run[end] < first[axis] for run in runs if run for end in (0, -1)):
                return resized(first, axis, sum(map(len, runs)))
        case Concat(_, axis) if all(0 <= axis < len(shape) for shape in given):
            if len({resized(shape, axis, 0) for shape in given}) == 1:
                return resized(first, axis, sum(shape[axis] for shape in given))
        case Stack(_, axis) if 0 <= axis <= len(first) and len(set(given)) == 1:
            return (*first[:axis], len(given), *first[axis:])
        case Length(_, axis):
            return _length_shape(first, axis)
        case WeightNorm(_, _, axis):
            length = _length_shape(given[1], axis)
            if length is not None and prod(length) == prod(first):
                return given[1]
        case Fold(_, axis) if axis in axes and set(given[1:]) <= {(first[axis],)}:
            return first
    return None


def _length_shape(shape: Shape, axis: int | None) -> Shape | None:
    if axis is None:
        return ()
    return (shape[axis],) if 0 <= axis < len(shape) else None


def resized(shape: Shape, axis: int, size: int) -> Shape:
    """`shape` with another size along one axis."""
    return (*shape[:axis], size, *shape[axis + 1 :])
