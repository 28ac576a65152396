"""Making a new parameter's optimizer state from that of the parameters it is made of."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ckptfix.formats.checkpoint import Unsupported
from ckptfix.formats.tensor import WIDTHS, Tensor
from ckptfix.recipes import Fold, Length, Recipe, Take, WeightNorm, inputs
from ckptfix.rewriting.changes import Changes
from ckptfix.rewriting.evaluation import Evaluator, same_bytes

State = Mapping[Any, Any]  # One parameter's: moments, a step count.


def uncertain(why: str) -> Unsupported:
    return Unsupported(
        f"the optimizer state cannot be carried over for certain: {why}",
        "give --drop-optimizer to fix the weights and start the optimizer afresh",
    )


def _computes(recipe: Recipe) -> bool:
    return isinstance(recipe, Length | WeightNorm | Fold) or any(map(_computes, inputs(recipe)))


def carry_states(states: Mapping[str, State], changes: Changes) -> dict[str, dict[Any, Any]]:
    """The state of each new parameter whose sources have some, from states by old parameter."""
    plan = changes.plan
    states = {changes.first(key): state for key, state in states.items()}
    for group in plan.merged:
        if len({changes.first(key) for key in group} & states.keys()) > 1:
            raise uncertain(f"'{group[0]}' and '{group[1]}' each have some, and are now tied")
    carried: dict[str, dict[Any, Any]] = {}
    used: set[str] = set()
    for key in plan.new.parameters:
        parts = {old: states.get(changes.first(old)) for old in changes.sources.get(key, ())}
        present = {old: state for old, state in parts.items() if state}
        if not present:
            continue
        recipe = plan.rules[key].recipe
        if _computes(recipe):
            raise uncertain(f"'{key}' is computed from other weights, which changes its gradient")
        head = next(iter(present.values()))
        if len(present) < len(parts) or any(s.keys() != head.keys() for s in present.values()):
            raise uncertain(f"only some of the parts of '{key}' have been trained")
        if isinstance(recipe, Take):
            # Optimizers update their state in place, so no two parameters may share any.
            again = changes.first(recipe.key) in used
            used.add(changes.first(recipe.key))
            carried[key] = {name: _apart(v) if again else v for name, v in head.items()}
        else:
            carried[key] = {
                name: _combined(key, name, {old: s[name] for old, s in present.items()}, changes)
                for name in head
            }
    return carried


def _combined(key: str, name: Any, values: dict[str, Any], changes: Changes) -> Any:
    plan = changes.plan
    first, *others = values.values()
    if name != "step" and all(
        type(value) is Tensor and value.shape == tuple(plan.old.shapes[old])
        for old, value in values.items()
    ):
        return Evaluator(values).checked(key, plan.rules[key].recipe, plan.new.shapes.get(key))
    if type(first) is Tensor and first.size == WIDTHS.get(first.dtype):
        agree = all(type(other) is Tensor and same_bytes(first, other) for other in others)
    elif first is None or isinstance(first, int | float | str):
        agree = all(other == first for other in others)
    else:
        raise uncertain(f"'{name}' is factored or flattened, and '{key}' is rearranged")
    if not agree:
        raise uncertain(f"the parts of '{key}' differ in '{name}'")
    return _apart(first)


def _apart(value: Any) -> Any:
    return replace(value, record=None) if type(value) is Tensor else value
