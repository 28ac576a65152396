"""Nested loops that only fill tables of numbers, which are run once for the same inputs.

Some constructors list every pair of positions, and a search builds them dozens of times.
"""

from __future__ import annotations

from copy import copy
from functools import lru_cache
from typing import Any, NamedTuple

import libcst as cst

from ckptfix.analysis.python.branches import refill
from ckptfix.analysis.python.calls import BUILTINS, as_called
from ckptfix.analysis.python.plain import PURE, Loop, Names, NotPlain
from ckptfix.analysis.python.scopes import ABSENT, around
from ckptfix.analysis.python.state import Frame, run

MOST_REMEMBERED = 64


class _Outcome(NamedTuple):
    variables: Names
    steps: int


_outcomes: dict[tuple[str, str], _Outcome | None] = {}


def fill(node: cst.For, frame: Frame) -> bool:
    """Leave the variables as the loop does, if it is of this kind."""
    text, loop = _prepared(node)
    if loop is None or (before := _variables(loop.names, frame)) is None:
        return False
    key, steps, run.place = (text, repr(before)), run.steps, (frame.chunk, node)
    if key not in _outcomes:
        if len(_outcomes) >= MOST_REMEMBERED:
            del _outcomes[next(iter(_outcomes))]
        _outcomes[key] = _follow(loop, before)
    if (outcome := _outcomes[key]) is None:
        run.steps = steps
        return False
    run.steps = steps + outcome.steps
    for name, value in outcome.variables.items():
        if _is_fixed(value):
            frame.names[name] = value
        else:
            refill(before[name], value)
    return True


@lru_cache(maxsize=4096)
def _prepared(node: cst.For) -> tuple[str, Loop | None]:
    if not any(type(each) is cst.For for each in node.body.body):
        return "", None
    try:
        loop = Loop(node)
    except NotPlain:
        return "", None
    return cst.Module([]).code_for_node(node), loop


def _follow(loop: Loop, before: Names) -> _Outcome | None:
    """Nothing if it fails, or if it leaves more than numbers in the tables that it was given."""
    tables = {name: copy(value) for name, value in before.items() if not _is_fixed(value)}
    functions = {name: as_called(BUILTINS[name]) for name in PURE}
    names, steps = functions | before | tables, run.steps
    try:
        loop.follow(names)
    except Exception:  # The interpreter will say where.
        return None
    after = {name: x for name, x in names.items() if x is not functions.get(name, ABSENT)}
    is_flat = (
        x is tables[k] and _is_table(x) if k in tables else _is_fixed(x) for k, x in after.items()
    )
    return _Outcome(after, run.steps - steps) if all(is_flat) else None


def _variables(names: set[str], frame: Frame) -> Names | None:
    """Those that have values, unless the names reach anything but numbers and flat tables."""
    found = {name: frame.names[name] for name in sorted(names) if name in frame.names}
    tables = [value for value in found.values() if not _is_fixed(value)]
    if frame.outer or not all(map(_is_table, tables)) or len({*map(id, tables)}) < len(tables):
        return None
    for name in names - found.keys():
        if around(name, frame) is not (BUILTINS[name] if name in PURE else ABSENT):
            return None
    return found


def _is_fixed(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_fixed, value))
    return value is None or type(value) in (int, float, bool, str, range)


def _is_table(value: Any) -> bool:
    members = value.items() if type(value) is dict else value
    return type(value) in (list, dict) and all(map(_is_fixed, members))
