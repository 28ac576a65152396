"""The plan that undoes another.

Each rule says that a recipe over old tensors equals a new tensor. Undoing the recipe's last step on
both sides gives a simpler equation, until an old tensor stands alone. A slice is undone once the
other slices of the same source have supplied the rest of it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import chain

from ckptfix.errors import Refusal
from ckptfix.plan import Plan, Rule
from ckptfix.plans import runs as arithmetic
from ckptfix.plans.runs import Runs
from ckptfix.plans.simplify import Simplifier
from ckptfix.recipes import (
    Concat,
    Counter,
    Permute,
    Recipe,
    Reshape,
    Shape,
    Slice,
    Take,
    shape_of,
    sources,
    substitute,
)

_UNCOVERED = "the new tensors are not known to hold each of its elements exactly once"
_FROM_SOURCE = "go back from the source code instead, with `ckptfix NEW OLD SRC DST`"


def reverse(plan: Plan) -> Plan:
    plan.require_complete()
    for key in plan.dropped:
        raise _cannot(key, "the plan drops it")
    same = _representatives(plan)
    values = _solve(plan, same)
    taken_by = {
        rule.recipe.key: key
        for key, rule in reversed(list(plan.rules.items()))
        if isinstance(rule.recipe, Take)
    }
    simplifier = Simplifier(plan.new.shapes)
    rules = {}
    for key in plan.old.shapes:
        if not (found := values[same[key]]):
            raise _cannot(key, _UNCOVERED)
        recipe = Take(taken_by[key]) if key in taken_by else simplifier.simplify(found[0])
        reason = plan.rules[sources(recipe)[0]].reason
        rules[key] = Rule(recipe, reason)
    counters = [key for key, rule in plan.rules.items() if isinstance(rule.recipe, Counter)]
    return Plan(
        old=plan.new,
        new=plan.old,
        rules=rules,
        dropped=dict.fromkeys([*plan.fresh, *counters], "only the later model has it"),
        merged=tuple(_copies(values, simplifier)),
        backwards=not plan.backwards,
    )


def _cannot(key: str, why: str) -> Refusal:
    return Refusal(key, f"this tensor cannot be restored, because {why}", _FROM_SOURCE)


def _representatives(plan: Plan) -> dict[str, str]:
    """For each old key, one key that stands for all with the same bytes."""
    same = {key: plan.old.ties.get(key, key) for key in plan.old.shapes}
    for keys in plan.merged:
        group = {same[key] for key in keys}
        same = {key: min(group) if first in group else first for key, first in same.items()}
    return same


def _solve(plan: Plan, same: Mapping[str, str]) -> dict[str, list[Recipe]]:
    """For each old tensor, every way to make it from the new ones."""
    aliases = {key: Take(first) for key, first in same.items() if key != first}
    simplifier = Simplifier(plan.old.shapes)
    solver = _Solver(plan.old.shapes)
    for key, rule in plan.rules.items():
        first = plan.new.ties.get(key, key)
        if (first == key or first not in plan.rules) and not isinstance(rule.recipe, Counter):
            solver.equate(simplifier.normalise(substitute(rule.recipe, aliases)), Take(key))
    for source, _ in solver.pieces:
        for key in sources(source):
            raise _cannot(key, _UNCOVERED)
    return solver.values


class _Solver:
    def __init__(self, shapes: Mapping[str, Shape]) -> None:
        self.shapes = shapes
        self.values: dict[str, list[Recipe]] = defaultdict(list)
        # Slices that wait for the rest of their source, by that source and the axis.
        self.pieces: dict[tuple[Recipe, int], list[tuple[Runs, Recipe]]] = defaultdict(list)

    def equate(self, recipe: Recipe, value: Recipe) -> None:
        """Learn that `recipe`, over the old tensors, equals `value`, over the new ones."""
        match recipe:
            case Take(key):
                self.values[key].append(value)
            case Reshape(source):
                self.equate(source, Reshape(value, shape_of(source, self.shapes)))
            case Permute(source, axes):
                self.equate(source, Permute(value, tuple(map(axes.index, range(len(axes))))))
            case Concat(parts, axis):
                start = 0
                for part in parts:
                    stop = start + shape_of(part, self.shapes)[axis]
                    self.equate(part, Slice(value, axis, (range(start, stop),)))
                    start = stop
            case Slice(source, axis, runs):
                self._add_piece(source, axis, runs, value)
            case _:
                key = next(chain(sources(recipe), sources(value)))
                raise _cannot(key, "the plan computes new values from it")

    def _add_piece(self, source: Recipe, axis: int, runs: Runs, value: Recipe) -> None:
        pieces = self.pieces[source, axis]
        pieces.append((runs, value))
        held = tuple(run for runs, _ in pieces for run in runs)
        size = shape_of(source, self.shapes)[axis]
        if sum(map(len, held)) == size and (order := arithmetic.inverse(held, size)) is not None:
            del self.pieces[source, axis]
            self.equate(source, Slice(Concat(tuple(v for _, v in pieces), axis), axis, order))


def _copies(
    values: Mapping[str, list[Recipe]], simplifier: Simplifier
) -> Iterator[tuple[str, ...]]:
    """New tensors that began as one. They can be one again only if they have stayed equal."""
    for key, found in values.items():
        if len(found) > 1:
            recipes = [simplifier.simplify(recipe) for recipe in found]
            if not all(isinstance(recipe, Take) for recipe in recipes):
                raise _cannot(key, "the plan makes several rearranged copies of it")
            yield tuple(sources(recipe)[0] for recipe in recipes)
