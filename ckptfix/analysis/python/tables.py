"""Nested loops that only fill tables of numbers, which are run once for the same inputs.

Some constructors list every pair of positions, and a search builds them dozens of times.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from copy import copy
from functools import lru_cache
from typing import Any, NamedTuple

import libcst as cst

from ckptfix.analysis.python.branches import Leave, refill
from ckptfix.analysis.python.calls import BUILTINS
from ckptfix.analysis.python.scopes import ABSENT, around
from ckptfix.analysis.python.state import Frame, run

FEWEST_STEPS = 2_000  # Of a loop that is worth remembering.
MOST_REMEMBERED = 64
_PURE = frozenset("abs enumerate int len max min range sum tuple zip".split())
_KEYWORDS = frozenset("and break continue elif else for if in is not or pass".split())
_NAME = re.compile(r"(?<![.\w])[^\W\d]\w*")
_REACHES_OUT = re.compile(r"\b(?:class|def|del|import|pop\w*|return|yield)\b|__|['\"]")


class _Outcome(NamedTuple):
    variables: dict[str, Any]
    steps: int


_outcomes: dict[tuple[str, str], _Outcome] = {}


def once(loop: cst.For, frame: Frame, follow: Callable[[], Leave | None]) -> Leave | None:
    """Follow a loop, or else leave its variables as it did the last time."""
    text, names = _if_nested(loop)
    if not text or (before := _variables(names, frame)) is None:
        return follow()
    key, steps, failures = (text, repr(before)), run.steps, len(run.failures)
    tables = {name: value for name, value in before.items() if not _is_fixed(value)}
    if outcome := _outcomes.get(key):
        run.steps += outcome.steps
        for name, value in outcome.variables.items():
            if name in tables:
                refill(tables[name], value)
            else:
                frame.names[name] = value
        return None
    if leave := follow():
        return leave
    if run.steps - steps >= FEWEST_STEPS and len(_outcomes) < MOST_REMEMBERED:
        after = _variables(names, frame) if len(run.failures) == failures else None
        if after and all(x is tables[k] if k in tables else _is_fixed(x) for k, x in after.items()):
            _outcomes[key] = _Outcome({k: copy(x) for k, x in after.items()}, run.steps - steps)
    return None


@lru_cache(maxsize=4096)
def _if_nested(loop: cst.For) -> tuple[str, list[str]]:
    """Its text, and the names in that."""
    is_nested = any(type(each) is cst.For for each in loop.body.body)
    text = re.sub("#.*", "", cst.Module([]).code_for_node(loop)) if is_nested else ""
    return "" if _REACHES_OUT.search(text) else text, sorted({*_NAME.findall(text)} - _KEYWORDS)


def _variables(names: list[str], frame: Frame) -> dict[str, Any] | None:
    """Those that have values, unless the names reach anything but numbers and flat tables."""
    found = {name: frame.names[name] for name in names if name in frame.names}
    tables = [value for value in found.values() if not _is_fixed(value)]
    if frame.outer or not all(map(_is_table, tables)) or len({*map(id, tables)}) < len(tables):
        return None
    for name in (each for each in names if each not in found):
        if around(name, frame) is not (BUILTINS[name] if name in _PURE else ABSENT):
            return None
    return found


def _is_fixed(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_fixed, value))
    return value is None or type(value) in (int, float, bool, str, range)


def _is_table(value: Any) -> bool:
    members = value.items() if type(value) is dict else value
    return type(value) in (list, dict) and all(map(_is_fixed, members))
