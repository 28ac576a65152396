"""Shorter recipes for the same tensors, so that steps which undo one another cost nothing."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from ckptfix.plans import runs as arithmetic
from ckptfix.plans.runs import Runs
from ckptfix.recipes import (
    Concat,
    Permute,
    Recipe,
    Reshape,
    Shape,
    Slice,
    Stack,
    map_inputs,
    shape_of,
)


@dataclass(frozen=True, slots=True)
class Simplifier:
    """Simplifies recipes over tensors of the given shapes."""

    shapes: Mapping[str, Shape]

    def simplify(self, recipe: Recipe) -> Recipe:
        return self._with_stacks(self.normalise(recipe))

    def normalise(self, recipe: Recipe) -> Recipe:
        """An equal recipe without `Stack`, whose slices stand as near their sources as they can."""
        match recipe := map_inputs(recipe, self.normalise):
            case Reshape(source, shape):
                return self._reshape(source, shape)
            case Permute(source, axes):
                return self._permute(source, axes)
            case Slice(source, axis, runs):
                return self._slice(source, axis, runs)
            case Concat(parts, axis):
                return self._concat(parts, axis)
            case Stack(parts, axis):
                shape = _with_unit_axis(self._shape(parts[0]), axis)
                return self._concat((self._reshape(part, shape) for part in parts), axis)
        return recipe

    def _shape(self, recipe: Recipe) -> Shape:
        return shape_of(recipe, self.shapes)

    def _reshape(self, source: Recipe, shape: Shape) -> Recipe:
        if isinstance(source, Reshape):
            source = source.source
        return source if self._shape(source) == shape else Reshape(source, shape)

    def _permute(self, source: Recipe, axes: tuple[int, ...]) -> Recipe:
        if isinstance(source, Permute):
            axes = tuple(source.axes[axis] for axis in axes)
            source = source.source
        return source if list(axes) == sorted(axes) else Permute(source, axes)

    def _slice(self, source: Recipe, axis: int, runs: Runs) -> Recipe:
        runs = arithmetic.joined(runs)
        if runs == (range(self._shape(source)[axis]),):
            return source
        match source:
            case Slice(inner, inner_axis, inner_runs) if inner_axis == axis:
                return self._slice(inner, axis, arithmetic.within(runs, inner_runs))
            case Permute(inner, axes):
                return self._permute(self._slice(inner, axes[axis], runs), axes)
            case Concat(parts, along) if along != axis:
                return self._concat((self._slice(part, axis, runs) for part in parts), along)
            case Concat(parts) if runs:
                return self._slice_of_parts(parts, axis, runs)
        return Slice(source, axis, runs)

    def _slice_of_parts(self, parts: tuple[Recipe, ...], axis: int, runs: Runs) -> Recipe:
        cuts, order = arithmetic.by_part(runs, tuple(self._shape(part)[axis] for part in parts))
        gathered = self._concat((self._slice(parts[i], axis, cut) for i, cut in cuts), axis)
        if isinstance(gathered, Concat) and len(order) > 1:
            return Slice(gathered, axis, order)
        return self._slice(gathered, axis, order)

    def _concat(self, parts: Iterable[Recipe], axis: int) -> Recipe:
        kept: list[Recipe] = []
        for part in parts:
            for piece in part.parts if isinstance(part, Concat) and part.axis == axis else [part]:
                both = self._as_one_slice(kept[-1], piece, axis) if kept else None
                if both:
                    kept[-1] = both
                else:
                    kept.append(piece)
        return kept[0] if len(kept) == 1 else Concat(tuple(kept), axis)

    def _as_one_slice(self, first: Recipe, second: Recipe, axis: int) -> Recipe | None:
        match first, second:
            case Slice(a, a_axis, a_runs), Slice(b, b_axis, b_runs):
                if a == b and a_axis == b_axis == axis:
                    return self._slice(a, axis, a_runs + b_runs)
            case Permute(a, axes), Permute(b, b_axes) if axes == b_axes:
                if both := self._as_one_slice(a, b, axes[axis]):
                    return self._permute(both, axes)
        return None

    def _with_stacks(self, recipe: Recipe) -> Recipe:
        recipe = map_inputs(recipe, self._with_stacks)
        if isinstance(recipe, Concat):
            stacked = tuple(
                part.source
                for part in recipe.parts
                if isinstance(part, Reshape)
                and part.shape == _with_unit_axis(self._shape(part.source), recipe.axis)
            )
            if len(stacked) == len(recipe.parts):
                return Stack(stacked, recipe.axis)
        return recipe


def _with_unit_axis(shape: Shape, axis: int) -> Shape:
    return (*shape[:axis], 1, *shape[axis:])
