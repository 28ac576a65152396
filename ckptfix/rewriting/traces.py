"""Which modules a plan changes, in few enough bytes for a stamp.

Keys and shapes do not show a swap or a shuffle, and one plan may hold another's among other work.
So two plans that both change a module may be making the same change twice.
"""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterator

from ckptfix.recipes import Take
from ckptfix.rewriting.changes import Changes
from ckptfix.rewriting.keys import parent

ORDER = "the order of the parameters"
_MOST_TRACES = 1000

# For each kind of change, the kinds that it may hold or be a part of.
_CLASHES = {
    "move": ("swap",),
    "cut": ("swap", "shuffle"),
    "shuffle": ("swap", "shuffle", "cut"),
    "swap": ("swap", "shuffle", "cut", "move"),
}


def added(traces: str, changes: Changes) -> str:
    """The traces once the plan is applied. A bare kind stands for every module."""
    found = {*traces.split(), *(_trace(kind, key) for kind, key, _ in _changed(changes))}
    if len(found) > _MOST_TRACES:
        found = {each.partition(":")[0] for each in found}
    return " ".join(sorted(found))


def clash(traces: str, changes: Changes, has_optimizer: bool) -> str | None:
    """An old key whose change may have been made already."""
    known = set(traces.split())
    for kind, _, olds in _changed(changes) if known else ():
        for key in olds if has_optimizer or olds != (ORDER,) else ():
            if any(each in known or _trace(each, key) in known for each in _CLASHES[kind]):
                return key
    return None


def _trace(kind: str, key: str) -> str:
    module = re.sub(r"\d+", "", parent(key) or key)
    return f"{kind}:{zlib.crc32(module.encode(errors='replace')):x}"


def _changed(changes: Changes) -> Iterator[tuple[str, str, tuple[str, ...]]]:
    """The kind of each change, with its new key and its old ones."""
    plan, moves = changes.plan, {}
    for key, rule in plan.rules.items():
        olds = changes.sources[key]
        if not isinstance(rule.recipe, Take):
            is_alike = any(plan.old.shapes.get(x) == plan.new.shapes.get(key) for x in olds)
            yield "shuffle" if is_alike else "cut", key, olds
        elif olds != (key,) and changes.first(olds[0]) != changes.first(key):
            moves[key] = olds[0]
    in_cycles = _in_cycles(moves)
    for key, old in moves.items():
        yield "swap" if key in in_cycles else "move", key, (old,)
    if not changes.keeps_positions:
        is_alike = set(plan.old.parameters) == set(plan.new.parameters)
        yield "swap" if is_alike else "move", ORDER, (ORDER,)


def _in_cycles(moves: dict[str, str]) -> set[str]:
    """The keys that trade tensors among themselves."""
    keys = set(moves)
    while (fewer := keys.intersection(map(moves.get, keys))) != keys:
        keys = fewer
    return keys
