"""Recipes in words and in the notation that their readers write every day."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from math import prod

from ckptfix import recipes as r
from ckptfix.plans.folding import abridged


def kind_of(recipe: r.Recipe, shapes: Mapping[str, r.Shape]) -> str:
    """One verb for what a recipe does."""
    if isinstance(recipe, r.Take):
        return "rename"
    steps, read = set(_steps(recipe)), r.sources(recipe)
    if not read:
        return "add"
    if steps & {r.Length, r.WeightNorm, r.Fold}:
        return "compute"
    if len(read) > 1:
        return "fuse"
    if steps & {r.Slice, r.Concat, r.Stack}:
        return "split" if prod(r.shape_of(recipe, shapes)) < prod(shapes[read[0]]) else "shuffle"
    return "transpose" if r.Permute in steps else "reshape"


def _steps(recipe: r.Recipe) -> Iterator[type]:
    yield type(recipe)
    for part in r.inputs(recipe):
        if not isinstance(part, r.Take):
            yield from _steps(part)


def formula(recipe: r.Recipe, name: Callable[[str], str]) -> str:
    """A recipe as an expression, in which `name` spells the keys. Long lists are cut short."""
    if isinstance(recipe, r.Take):
        return name(recipe.key)
    parts = [formula(part, name) for part in r.inputs(recipe)]
    match recipe:
        case r.Reshape(_, shape):
            return f"{parts[0]}.reshape({', '.join(map(str, shape))})"
        case r.Permute(_, axes):
            return parts[0] + (".T" if axes == (1, 0) else f".permute{axes}")
        case r.Slice(_, axis, runs):
            return f"{parts[0]}[{':, ' * axis}{'|'.join(abridged([_run(run) for run in runs]))}]"
        case r.Concat(_, axis) | r.Stack(_, axis):
            function = "cat" if isinstance(recipe, r.Concat) else "stack"
            return f"{function}({', '.join(abridged(parts, 3))}{f', dim={axis}' if axis else ''})"
        case r.Length():
            return f"norm({parts[0]})"
        case r.WeightNorm():
            return f"weight_norm({', '.join(parts)})"
        case r.Fold():
            return f"fold({', '.join(parts[:2])}, ...)"
    return "0"


def _run(run: range) -> str:
    if len(run) == 1:
        return f"{run.start}:{run.start + 1}"
    return f"{run.start}:{run.stop}" + ("" if run.step == 1 else f":{run.step}")
