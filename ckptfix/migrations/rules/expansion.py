"""Rules over a layout's patterns, and the plan that they make for one checkpoint."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from keyword import iskeyword
from typing import Any, NamedTuple

from ckptfix.migrations.rules import patterns, steps
from ckptfix.migrations.rules.expressions import Unbound, Values
from ckptfix.migrations.rules.layout import Layout, Misfit, Reading
from ckptfix.plan import Plan, Rule
from ckptfix.plans.files import UNCHANGED
from ckptfix.plans.soundness import faults, unused
from ckptfix.recipes import Counter, Shape, Take, shape_of, sources

BY_HAND = "answered with --map"


class Move(NamedTuple):
    """Every key that starts with some whole segments. The longest start wins."""

    old: str
    new: str
    reason: str


class Make(NamedTuple):
    """One new tensor for each key of a pattern. What it reads is not carried over."""

    pattern: str
    key: str
    step: Any
    reason: str


class Merge(NamedTuple):
    """Old tensors that became one, for each key of a pattern."""

    pattern: str
    keys: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Rules:
    moves: tuple[Move, ...] = ()
    makes: tuple[Make, ...] = ()
    merges: tuple[Merge, ...] = ()
    dropped: Mapping[str, str] = field(default_factory=dict)  # Old patterns, with the reason.
    fresh: tuple[str, ...] = ()  # New patterns that are left out.
    counters: tuple[str, ...] = ()  # New patterns that start at zero.


def whole_numbers(arguments: Mapping[str, Any]) -> dict[str, int]:
    """The values that expressions can name. The second of the list `heads` is `heads_1`."""
    found: dict[str, int] = {}
    for name, value in arguments.items():
        if isinstance(value, list | tuple):
            found |= whole_numbers({f"{name}_{index}": each for index, each in enumerate(value)})
        elif type(value) is int and name.isidentifier() and not iskeyword(name):
            found[name] = value
    return found


def moved(pattern: str, moves: Mapping[str, Move]) -> tuple[str, str]:
    """The template that a pattern moves to, and the reason."""
    segments = pattern.split(".")
    for depth in range(len(segments), -1, -1):
        if move := moves.get(".".join(segments[:depth])):
            rest = [patterns.without_slices(each) for each in segments[depth:]]
            return ".".join([move.new, *rest] if move.new else rest), move.reason
    return patterns.without_slices(pattern), UNCHANGED


def expand(rules: Rules, old: Reading, target: Layout, given: Values, name: str) -> Plan:
    """Raises `Misfit` where the rules do not hold, and `Unbound` for a value that they need."""
    try:
        plan = _expand(rules, old, target, given, name)
    except (Misfit, Unbound):
        raise
    except ValueError as error:
        raise Misfit(str(error)) from None
    if fault := next(faults(plan), None):
        raise Misfit(fault)
    return plan


def _expand(rules: Rules, old: Reading, target: Layout, given: Values, name: str) -> Plan:
    keys = defaultdict(list)
    for key in old.shapes:
        keys[old.members[key].pattern].append(key)
    merged = tuple(
        tuple(patterns.fill(each, old.members[key].values) for each in merge.keys)
        for merge in rules.merges
        for key in keys[merge.pattern]
    )
    pairs = [made(make, old, key, given) for make in rules.makes for key in keys[make.pattern]]
    read = {key for _, rule in pairs for key in sources(rule.recipe)}
    pairs += _carried(rules, old, read.union(*(each[1:] for each in merged)))
    found: dict[str, Rule] = {}
    for key, rule in pairs:
        if found.setdefault(key, rule) is not rule:
            raise Misfit(f"two rules make {key!r}")
    shapes = {key: shape_of(rule.recipe, old.shapes) for key, rule in found.items()}
    new = target.read(shapes, {*rules.fresh, *rules.counters})
    for key, (pattern, *_) in new.members.items():
        if pattern in rules.counters:
            found[key] = Rule(Counter(), "a step counter starts at zero")
    plan = Plan(
        old=old.side(name),
        new=new.side(name),
        rules={key: found[key] for key in new.shapes if key in found},
        fresh=tuple(key for key, each in new.members.items() if each.pattern in rules.fresh),
        merged=merged,
    )
    left = ((key, old.members[key].pattern) for key in unused(plan.old, plan.rules, merged))
    return replace(plan, dropped={k: rules.dropped[p] for k, p in left if p in rules.dropped})


def made(make: Make, old: Reading, key: str, given: Values) -> tuple[str, Rule]:
    """What a rule makes for one key of its pattern."""
    values: Values = old.members[key].values
    read = steps.sources(make.step, values)
    if absent := [each for each in read if each not in old.members]:
        raise Misfit(f"it lacks {absent[0]!r}")
    if steps.holes(make.step)[1]:  # Its cuts are right only for the proportions that were tried.
        values = {**given, **old.shared_sizes, **old.sizes_in(read), **values}
    return patterns.fill(make.key, values), Rule(steps.recipe(make.step, values), make.reason)


def _carried(rules: Rules, old: Reading, used: set[str]) -> Iterator[tuple[str, Rule]]:
    moves = {move.old: move for move in rules.moves}
    targets = {pattern: moved(pattern, moves) for pattern in old.layout.lines}
    for key, (pattern, values, rest) in old.members.items():
        if key not in used and pattern not in rules.dropped:
            template, reason = targets[pattern]
            target = patterns.fill(template, values)
            yield target[:-1] + rest if rest else target, Rule(Take(key), reason)


@dataclass(frozen=True, slots=True)
class Rewrite:
    """One change to one model's checkpoints, at every size that it was shown to cover."""

    before: Layout
    after: Layout
    rules: Rules
    undo: Rules | None = None  # From `after` to `before`, if that could be shown too.
    # Arguments that no shape shows, with the only value for which the rules are known to hold.
    only_if: Mapping[str, Any] = field(default_factory=dict)

    def plan(self, shapes: Mapping[str, Shape], given: Values, name: str = "") -> Plan:
        return expand(self.rules, self.before.read(shapes), self.after, given, name)

    def arguments(self) -> set[str]:
        """The names that its cuts and conditions use."""
        makes = (*self.rules.makes, *(self.undo.makes if self.undo else ()))
        sizes = (size for make in makes for size in steps.holes(make.step)[1])
        return {*self.only_if, *re.findall(r"[^\W\d]\w*", " ".join(map(str, sizes)))}

    def reverse(self) -> Rewrite | None:
        if self.undo is None:
            return None
        return Rewrite(self.after, self.before, self.undo, self.rules, self.only_if)
