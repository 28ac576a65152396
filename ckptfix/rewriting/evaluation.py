"""Turning recipes into tensors whose bytes are made as they are written."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from ckptfix import recipes
from ckptfix.formats.checkpoint import Unsupported
from ckptfix.formats.pieces import Span, buffers
from ckptfix.formats.tensor import WIDTHS, Tensor, in_memory
from ckptfix.recipes import Recipe, Shape
from ckptfix.rewriting import arithmetic, layout

_COMPARED = 1 << 20


class Evaluator:
    """Evaluates recipes over some tensors. A step that several recipes share is made once."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self._tensors = tensors
        self._shapes = {key: tensor.shape for key, tensor in tensors.items()}
        self._made: dict[Recipe, Tensor] = {}

    def checked(self, key: str, recipe: Recipe, wanted: Shape | None) -> Tensor:
        """Make the tensor for `key`, and refuse a recipe that does not give the wanted shape."""
        try:
            shape = recipes.shape_of(recipe, self._shapes)
            if wanted is not None and shape != tuple(wanted):
                raise ValueError(f"it would have the shape {list(shape)}, not {list(wanted)}")
        except ValueError as error:
            cause = f"the plan cannot make '{key}': {error}"
            raise Unsupported(cause, "make the plan again, with this checkpoint") from error
        try:
            return self._make(recipe)
        except Unsupported as error:
            raise Unsupported(f"cannot make '{key}': {error.cause}", error.remedy) from error

    def _make(self, recipe: Recipe) -> Tensor:
        if isinstance(recipe, recipes.Take):
            return self._tensors[recipe.key]
        if recipe not in self._made:
            self._made[recipe] = self._step(recipe)
        return self._made[recipe]

    def _step(self, recipe: Recipe) -> Tensor:
        match recipe:
            case recipes.Reshape(source, shape):
                return replace(self._plain(source), shape=tuple(shape), record=None)
            case recipes.Permute(source, axes):
                return layout.permuted(self._plain(source), axes)
            case recipes.Slice(source, axis, runs):
                return layout.sliced(self._plain(source), axis, runs)
            case recipes.Concat(parts, axis):
                return layout.concatenated([self._plain(part) for part in parts], axis)
            case recipes.Stack(parts, axis):
                return layout.stacked([self._plain(part) for part in parts], axis)
            case recipes.Length(source, axis):
                return arithmetic.length(self._plain(source), axis)
            case recipes.WeightNorm(length, direction, axis):
                return arithmetic.weight_norm(self._plain(length), self._plain(direction), axis)
            case recipes.Fold(source, axis, variance, eps, scale, mean, shift):
                given = (source, scale, mean, shift)
                optional = [None if part is None else self._plain(part) for part in given]
                return arithmetic.folded(self._plain(variance), eps, axis, *optional)
        assert isinstance(recipe, recipes.Counter)
        return Tensor("int64", (), 8, in_memory(bytes(8)))

    def _plain(self, recipe: Recipe) -> Tensor:
        tensor = self._make(recipe)
        if tensor.dtype not in WIDTHS:
            raise Unsupported(
                f"'{recipes.sources(recipe)[0]}' is quantised, packed or sparse ({tensor.dtype}), "
                "so it can be renamed but not cut or rearranged",
                "fix the dense checkpoint that it was made from",
            )
        return tensor


def same_bytes(first: Tensor, second: Tensor) -> bool:
    if first is second:
        return True
    if (first.dtype, first.shape) != (second.dtype, second.shape) or first.dtype not in WIDTHS:
        return False
    for start in range(0, first.size, _COMPARED):
        stop = min(start + _COMPARED, first.size)
        one, other = list(first.read(start, stop)), list(second.read(start, stop))
        if all(isinstance(piece, Span) for piece in one) and one == other:
            continue
        if b"".join(buffers(one)) != b"".join(buffers(other)):
            return False
    return True
