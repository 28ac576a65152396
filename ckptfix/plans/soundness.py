"""Whether a plan agrees with itself: its recipes fit, and every tensor is accounted for."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from math import prod

from ckptfix.plan import Plan, Rule, Side
from ckptfix.recipes import Recipe, Shape, Take, inputs, shape_of, sources

FRAMEWORKS = ("torch", "mindspore", "paddle", "caffe2")
MAX_GROWTH = 1024  # Repeated slices could otherwise fill any disk from a tiny tensor.


def faults(plan: Plan) -> Iterator[str]:
    """What is wrong with a plan. A later fault may be a mere consequence of an earlier one."""
    old, new = plan.old, plan.new
    yield from _side_faults("old", old)
    yield from _side_faults("new", new)
    yield from _strangers("new", new, [*plan.rules, *plan.fresh])
    yield from _strangers("old", old, [*plan.dropped, *(k for keys in plan.merged for k in keys)])
    fresh = set(plan.fresh)
    for key, shape in new.shapes.items():
        if (key in fresh) == (key in plan.rules):
            yield f"the new key {key!r} must either have a rule or be fresh"
        elif key in plan.rules:
            try:
                _check_recipe(plan.rules[key].recipe, old.shapes, shape)
            except ValueError as error:
                yield f"the rule for {key!r}: {error}"
    for key in unused(old, plan.rules, plan.merged):
        if key not in plan.dropped:
            yield f"the old key {key!r} is neither used nor dropped"


def unused(old: Side, rules: Mapping[str, Rule], merged: Iterable[Iterable[str]]) -> list[str]:
    """The old keys whose tensor reaches no new key."""
    read = [key for rule in rules.values() for key in sources(rule.recipe)]
    used = {old.ties.get(key, key) for keys in (read, *merged) for key in keys}
    return [key for key in old.shapes if old.ties.get(key, key) not in used]


def _side_faults(label: str, side: Side) -> Iterator[str]:
    if side.framework not in FRAMEWORKS:
        yield f"the {label} framework is none of {', '.join(FRAMEWORKS)}"
    named = [*side.ties, *side.ties.values(), *side.parameters, *side.frozen, *side.paths]
    yield from _strangers(label, side, named)
    if len(set(side.parameters)) != len(side.parameters):
        yield f"the {label} model lists a parameter twice"
    for key, first in side.ties.items():
        if side.ties.get(first, first) != first or side.shapes.get(key) != side.shapes.get(first):
            yield f"the {label} key {key!r} cannot be tied to {first!r}"


def _strangers(label: str, side: Side, keys: Iterable[str]) -> Iterator[str]:
    return (f"{key!r} is no key of the {label} model" for key in keys if key not in side.shapes)


def _check_recipe(recipe: Recipe, shapes: Mapping[str, Shape], wanted: Shape) -> None:
    made = shape_of(recipe, shapes)
    if made != wanted:
        raise ValueError(f"it makes {list(made)}, but the new model has {list(wanted)}")
    if not isinstance(recipe, Take):
        read = 1 + sum(prod(shapes[key]) for key in sources(recipe))
        if _largest_step(recipe, shapes) > MAX_GROWTH * read:
            raise ValueError(f"it makes more than {MAX_GROWTH} times the elements that it reads")


def _largest_step(recipe: Recipe, shapes: Mapping[str, Shape]) -> int:
    earlier = (_largest_step(part, shapes) for part in inputs(recipe))
    return max([prod(shape_of(recipe, shapes)), *earlier])
