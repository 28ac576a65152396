"""Plans for tests: written out, or drawn at random. numpy says what their recipes mean."""

from itertools import count, pairwise
from math import prod

import numpy as np
from hypothesis import strategies as st

from ckptfix.plan import Plan, Rule, Side
from ckptfix.recipes import Concat, Permute, Reshape, Slice, Stack, Take, shape_of


def plan_of(old, recipes, *, old_side=(), new_side=(), fresh=(), **extras):
    """A plan from old shapes and each new key's recipe. A string stands for taking that key."""
    recipes = {k: Take(r) if isinstance(r, str) else r for k, r in recipes.items()}
    new = {key: shape_of(recipe, old) for key, recipe in recipes.items()} | dict(fresh)
    return Plan(
        Side("Old()", "torch", old, **dict(old_side)),
        Side("New()", "torch", new, **dict(new_side)),
        {key: Rule(r, "unchanged" if r == Take(key) else "same job") for key, r in recipes.items()},
        fresh=tuple(dict(fresh)),
        **extras,
    )


def recipes_of(plan):
    return {key: rule.recipe for key, rule in plan.rules.items()}


def rows(key, start, stop, axis=0):
    return Slice(Take(key), axis, (range(start, stop),))


def numbered(shapes):
    """Tensors in which no two elements are equal."""
    numbers = count()
    return {key: np.fromiter(numbers, int, prod(s)).reshape(s) for key, s in shapes.items()}


def evaluate(recipe, tensors):
    match recipe:
        case Take(key):
            return tensors[key]
        case Reshape(source, shape):
            return evaluate(source, tensors).reshape(shape)
        case Permute(source, axes):
            return evaluate(source, tensors).transpose(axes)
        case Slice(source, axis, runs):
            return evaluate(source, tensors).take([i for run in runs for i in run], axis)
        case Concat(parts, axis):
            return np.concatenate([evaluate(part, tensors) for part in parts], axis)
        case Stack(parts, axis):
            return np.stack([evaluate(part, tensors) for part in parts], axis)


def run(plan, tensors):
    return {key: evaluate(recipe, tensors) for key, recipe in recipes_of(plan).items()}


def as_lists(tensors):
    return {key: tensor.tolist() for key, tensor in tensors.items()}


@st.composite
def models(draw):
    shapes = draw(
        st.lists(st.lists(st.sampled_from([1, 2, 3, 4]), max_size=3), min_size=1, max_size=2)
    )
    return {f"t{n}": tuple(shape) for n, shape in enumerate(shapes * 2)}


@st.composite
def rearrangements(draw, shapes):
    """A plan of up to three edits that each keep every element, under shuffled names."""
    recipes = [Take(key) for key in shapes]
    for _ in range(draw(st.integers(1, 3))):
        recipe = recipes.pop(draw(st.integers(0, len(recipes) - 1)))
        recipes += _edit(draw, recipe, recipes, shapes)
    return plan_of(shapes, {f"t{n}": r for n, r in enumerate(draw(st.permutations(recipes)))})


def _edit(draw, recipe, others, shapes):
    shape = shape_of(recipe, shapes)
    edit = draw(
        st.sampled_from(["split", "shuffle", "stride", "permute", "reshape", "join", "stack"])
    )
    twin = next((other for other in others if shape_of(other, shapes) == shape), None)
    if edit == "stack" and twin:
        others.remove(twin)
        return [Stack((recipe, twin), draw(st.integers(0, len(shape))))]
    if edit == "reshape" or not shape:
        size = prod(shape)
        first = draw(st.sampled_from([n for n in range(1, size + 1) if size % n == 0]))
        return [Reshape(recipe, (first, size // first))]
    axis = draw(st.integers(0, len(shape) - 1))
    size = shape[axis]
    if edit == "join" and twin:
        others.remove(twin)
        return [Concat((recipe, twin), axis)]
    if edit == "permute":
        return [Permute(recipe, tuple(draw(st.permutations(range(len(shape))))))]
    if edit == "stride" and size > 1:
        return [Slice(recipe, axis, (range(start, size, 2),)) for start in (0, 1)]
    order = draw(st.permutations(range(size))) if edit == "shuffle" else range(size)
    cuts = sorted({0, size, *draw(st.lists(st.integers(0, size), max_size=2))})
    return [
        Slice(recipe, axis, tuple(range(i, i + 1) for i in order[start:stop]))
        for start, stop in pairwise(cuts)
    ]


@st.composite
def histories(draw, length):
    """Plans of which each starts where the last one ended."""
    plans = [draw(rearrangements(draw(models())))]
    while len(plans) < length:
        plans.append(draw(rearrangements(plans[-1].new.shapes)))
    return plans
