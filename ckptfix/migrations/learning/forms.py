"""Steps of concrete plans, brought into one form so that only their numbers differ."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from ckptfix.migrations.learning.fitting import Unlearnable, fit
from ckptfix.migrations.rules import patterns, steps
from ckptfix.migrations.rules.expressions import Expression, Values
from ckptfix.plans import recipe_json
from ckptfix.plans import runs as arithmetic
from ckptfix.plans.runs import Runs
from ckptfix.recipes import Concat, Recipe, Slice, Stack, inputs, map_inputs

_TURN = "e"
_MARK = 987_654_321  # Stands in a key for the index that runs over the parts of a step.


def canonical(recipe: Recipe) -> Recipe:
    """The same recipe, spelled as any other that takes the same indices."""
    recipe = map_inputs(recipe, canonical)
    if isinstance(recipe, Slice):
        return Slice(recipe.source, recipe.axis, _neighbours(recipe.runs))
    return recipe


@lru_cache(maxsize=1024)
def _neighbours(runs: Runs) -> Runs:
    return arithmetic.as_runs(arithmetic.indices(runs))


def outline(recipe: Recipe) -> frozenset[str]:
    """The kinds of step in a recipe, which do not depend on any size."""
    return frozenset({type(recipe).__name__}).union(*map(outline, inputs(recipe)))


def encode(recipe: Recipe, repeats: bool) -> Any:
    """As in a plan's file. With `repeats`, regular runs and parts are given once, with a count."""
    data = recipe_json.encode(canonical(recipe))
    return _with_repeats(data) if repeats else data


def _with_repeats(data: Any) -> Any:
    if isinstance(data, list):
        return list(map(_with_repeats, data))
    if not isinstance(data, dict):
        return data
    data = {name: each if name == "runs" else _with_repeats(each) for name, each in data.items()}
    if "runs" in data:
        data["runs"] = strided(tuple(range(*run) for run in data["runs"])) or data["runs"]
    if data["op"] in (Concat.__name__, Stack.__name__):
        data["parts"] = _each(data["parts"]) or data["parts"]
    return data


@lru_cache(maxsize=1024)
def strided(runs: Runs) -> list[Any] | None:
    """The indices as evenly spaced copies of evenly spaced copies of one run, if they are."""
    starts = arithmetic.indices(runs)
    folded: list[Any] | None = None
    while len(starts) > 1:
        stride = starts[1] - starts[0]
        uneven = (n for n in range(2, len(starts)) if starts[n] - starts[n - 1] != stride)
        times = next(uneven, len(starts))
        if starts != [start + turn * stride for start in starts[::times] for turn in range(times)]:
            return None
        if folded is None and stride > 0:
            folded = [[starts[0], starts[0] + times * stride, stride][: 2 if stride == 1 else 3]]
        else:
            inner = folded or [[starts[0], starts[0] + 1]]
            folded = [{"repeat": times, "every": stride, "runs": inner}]
        starts = starts[::times]
    return folded


def _each(parts: list[Any]) -> dict[str, Any] | None:
    """Parts that differ only in an index that counts them."""
    numbers = [_numbers(part) for part in parts]
    if len(parts) < 2 or len(set(map(_frame, parts))) > 1:
        return None
    columns = list(zip(*numbers))
    if not all(len(set(c)) == 1 or c == tuple(range(len(parts))) for c in columns):
        return None
    marked = [column[0] if len(set(column)) == 1 else _MARK for column in columns]
    part = steps.mapped(_written(parts[0], iter(marked)), str.format, lambda size: size)
    return {"each": _TURN, "count": len(parts), "part": part}


def _frame(step: Any) -> str:
    return json.dumps(steps.mapped(step, patterns.family, lambda _: 0))


def _numbers(step: Any) -> list[int]:
    return [number for number, _ in _numbers_and_kinds(step)]


def _numbers_and_kinds(step: Any) -> list[tuple[int, bool]]:
    """Each number in a step, and whether it is a size rather than part of a key."""
    found: list[tuple[int, bool]] = []
    steps.mapped(
        step,
        lambda key: found.extend((n, False) for n in patterns.split_numbers(key)[1]),
        lambda size: found.append((int(size), True)),
    )
    return found


def _written(step: Any, numbers: Iterator[Expression]) -> Any:
    def key(text: str) -> str:
        first, *rest = patterns.split_numbers(text)[0]
        spelled = ((next(numbers), after) for after in rest)
        return first + "".join(
            f"{{{n}}}{t}" if isinstance(n, str) else f"{n}{t}" for n, t in spelled
        )

    return steps.mapped(step, key, lambda _: next(numbers))


def generalise(
    examples: Sequence[Any],
    indices: Sequence[Values],
    sizes: Sequence[Values] = (),
    size_terms: Sequence[str] = (),
) -> Any:
    """One step with holes for the examples of the commonest form. The others need checking."""
    frames = list(map(_frame, examples))
    frame = max(dict.fromkeys(frames), key=frames.count)
    chosen = [number for number, each in enumerate(frames) if each == frame]
    if not sizes and len(chosen) < len(examples):
        raise Unlearnable("keys of one pattern have unlike counterparts")
    shared = [name for name in indices[0] if all(name in each for each in indices)]
    index_terms = sorted(shared, key=lambda name: name.startswith(patterns.count_of("")))
    written: list[Expression] = []
    for column in zip(*(_numbers_and_kinds(examples[number]) for number in chosen)):
        values, terms = (sizes, size_terms) if column[0][1] else (indices, index_terms)
        found = fit([(values[at], number) for at, (number, _) in zip(chosen, column)], terms)
        written.append(_TURN if found == _MARK else found)
    return _written(examples[chosen[0]], iter(written))
