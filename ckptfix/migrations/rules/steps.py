"""Recipes with holes: those of a plan's file, whose keys are templates and sizes expressions.

Two forms are added. Among runs, `{"repeat": N, "every": STRIDE, "runs": [...]}` gives its runs N
times, each time further on. Among parts, `{"each": "e", "count": N, "part": ...}` gives N parts.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from ckptfix.migrations.rules import expressions, patterns
from ckptfix.migrations.rules.expressions import Expression, Values
from ckptfix.plans import recipe_json
from ckptfix.plans.strict import list_of, record, text
from ckptfix.recipes import Recipe

MOST_REPEATS = 1 << 20

_FIXED = frozenset({"op", "axis", "axes", "eps", "each"})
_NUMERIC = frozenset({"shape", "runs", "count", "repeat", "every"})


def mapped(step: Any, key: Callable[[str], Any], number: Callable[[Expression], Any]) -> Any:
    """The same step with each of its keys and sizes replaced, always in the same order."""

    def visit(node: Any, leaf: Callable[[Any], Any]) -> Any:
        if isinstance(node, list):
            return [visit(each, leaf) for each in node]
        if isinstance(node, dict):
            return {
                name: each if name in _FIXED else visit(each, number if name in _NUMERIC else key)
                for name, each in node.items()
            }
        return None if node is None else leaf(node)

    return visit(step, key)


def holes(step: Any) -> tuple[list[str], list[Expression]]:
    """A step's keys, and its sizes."""
    keys: list[str] = []
    sizes: list[Expression] = []
    mapped(step, keys.append, sizes.append)
    return keys, sizes


def check(step: Any) -> Any:
    """Raise ValueError unless this is a step, by making a recipe of it with ones for its sizes."""
    plain = mapped(step, lambda key: patterns.check_template(text(key)) and "key", _checked_size)
    recipe(plain, {})
    return step


def _checked_size(size: Expression) -> int:
    expressions.parse(str(size) if type(size) is int else text(size))
    return 1


def sources(step: Any, values: Values) -> list[str]:
    """The keys that a step reads, which are known before its sizes are."""
    return holes(_with_keys(step, values))[0]


def recipe(step: Any, values: Values) -> Recipe:
    return recipe_json.decode(_with_sizes(_with_keys(step, values), values))


def _times(count: Expression, values: Values) -> range:
    if (times := expressions.whole(count, values)) > MOST_REPEATS:
        raise ValueError(f"something is repeated more than {MOST_REPEATS:,} times")
    return range(times)


def _with_keys(node: Any, values: Values) -> Any:
    if isinstance(node, str):
        return patterns.fill(node, values)
    if isinstance(node, list):
        return [_with_keys(each, values) for each in node]
    if not isinstance(node, dict):
        return node
    if "each" in node:
        loop = record(node, {"each": text, "count": _as_it_is, "part": _as_it_is}, {})
        turns = _times(loop["count"], values)
        return [_with_keys(loop["part"], {**values, loop["each"]: turn}) for turn in turns]
    plain = _FIXED | _NUMERIC
    return {name: v if name in plain else _with_keys(v, values) for name, v in node.items()}


def _with_sizes(node: Any, values: Values) -> Any:
    if isinstance(node, list):
        return [_with_sizes(each, values) for each in node]
    if not isinstance(node, dict):
        return node
    filled = {k: v if k in _NUMERIC else _with_sizes(v, values) for k, v in node.items()}
    if "shape" in node:
        filled["shape"] = _numbers(node["shape"], values)
    if "runs" in node:
        filled["runs"] = list(_runs(node["runs"], values, [MOST_REPEATS]))
    return filled


def _numbers(data: Any, values: Values) -> list[int]:
    return list(list_of(lambda size: expressions.whole(_size(size), values))(data))


def _size(data: Any) -> Expression:
    return data if type(data) is int else text(data)


def _runs(data: Any, values: Values, budget: list[int], offset: int = 0) -> Iterator[list[int]]:
    for run in list_of(_as_it_is)(data):
        if isinstance(run, dict):
            record(run, {"repeat": _size, "every": _size, "runs": _as_it_is}, {})
            stride = expressions.whole(run["every"], values)
            for turn in _times(run["repeat"], values):
                budget[0] -= 1
                if budget[0] < 0:
                    raise ValueError(f"a slice has more than {MOST_REPEATS:,} runs")
                yield from _runs(run["runs"], values, budget, offset + turn * stride)
        else:
            numbers = _numbers(run, values)
            yield [*(each + offset for each in numbers[:2]), *numbers[2:]]


def _as_it_is(data: Any) -> Any:
    return data
