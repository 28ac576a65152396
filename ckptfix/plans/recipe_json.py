"""Recipes as JSON: a string takes that old tensor, and an object is one step."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import MISSING, fields
from math import isfinite
from typing import Any, get_args

from ckptfix.plans.strict import integer, list_of, record, text
from ckptfix.recipes import Recipe, Take

MAX_DEPTH = 64

_STEPS: dict[str, Any] = {step.__name__: step for step in get_args(Recipe) if step is not Take}


def encode(value: Any) -> Any:
    """A recipe, or one of its fields, as plain data."""
    if type(value) is Take:
        return value.key
    match value:
        case range(start=start, stop=stop, step=step):
            return [start, stop] if step == 1 else [start, stop, step]
        case tuple():
            return [encode(item) for item in value]
        case int() | float() | None:
            return value
    given = {
        field.name: encode(item)
        for field in fields(value)
        if (item := getattr(value, field.name)) != field.default
    }
    return {"op": type(value).__name__, **given}


def decode(data: Any, depth: int = 0) -> Recipe:
    """The recipe that `encode` wrote. Raises ValueError for anything else."""
    if isinstance(data, str):
        return Take(text(data))
    if depth == MAX_DEPTH:
        raise ValueError(f"a recipe is nested more than {MAX_DEPTH} steps deep")
    if not isinstance(data, dict) or (name := text(data.get("op"))) not in _STEPS:
        raise ValueError(f"expected an old key, or a step with an 'op' among {', '.join(_STEPS)}")

    def part(data: Any) -> Recipe:
        return decode(data, depth + 1)

    readers: dict[str, Callable[[Any], Any]] = {
        "Recipe": part,
        "Recipe | None": lambda data: None if data is None else part(data),
        "tuple[Recipe, ...]": list_of(part),
        **_PLAIN_READERS,
    }
    declared = fields(_STEPS[name])
    required = {field.name: readers[str(field.type)] for field in declared}
    optional = {f.name: required.pop(f.name) for f in declared if f.default is not MISSING}
    arguments = record(data, {"op": text, **required}, optional)
    recipe: Recipe = _STEPS[arguments.pop("op")](**arguments)
    return recipe


def _run(data: Any) -> range:
    match data:
        case [start, stop]:
            return range(integer(start), integer(stop))
        case [start, stop, step] if step:
            return range(integer(start), integer(stop, -1), integer(step, -(2**62)))
    raise ValueError("expected [start, stop] or [start, stop, step]")


def _eps(data: Any) -> float:
    if not isinstance(data, float):
        return float(integer(data))
    if not isfinite(data) or data < 0:
        raise ValueError("expected a finite number that is not negative")
    return data


# By the annotation of a recipe's field, so that a new kind of step needs no code here.
_PLAIN_READERS: dict[str, Callable[[Any], Any]] = {
    "int": integer,
    "int | None": lambda data: None if data is None else integer(data),
    "float": _eps,
    "Shape": list_of(integer),
    "tuple[int, ...]": list_of(integer),
    "tuple[range, ...]": list_of(_run),
}
