"""Bringing a checkpoint of any recorded age to another."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ckptfix import usage
from ckptfix.analysis.arguments.sections import flattened
from ckptfix.errors import Refusal
from ckptfix.migrations import ages
from ckptfix.migrations.ages import Sighting, State
from ckptfix.migrations.history import History, Lineage
from ckptfix.migrations.routes import Given, from_source, not_covered, route
from ckptfix.migrations.rules.expansion import whole_numbers
from ckptfix.migrations.rules.layout import Misfit, Reading
from ckptfix.model import Evidence
from ckptfix.plan import PathName, Plan, Rule, Side
from ckptfix.recipes import Take
from ckptfix.rewriting.options import Journey


@dataclass(frozen=True, slots=True)
class Request:
    """What the user has said. Versions are the numbers of migrations."""

    start: int | None = None
    end: int | None = None
    model: str | None = None
    values: Given = field(default_factory=dict)
    config: Given = field(default_factory=dict)


class Facts(NamedTuple):
    """What a checkpoint shows."""

    where: str
    evidence: Evidence
    journey: Journey  # Of the upgrade that wrote it.
    count_tensors: Callable[[], int]  # In the whole file, the optimizer's among them.


class Upgrade(NamedTuple):
    lineage: Lineage
    start: int
    end: int
    plan: Plan | None  # None if there is nothing to do.
    state: State
    given: Given

    @property
    def journey(self) -> Journey:
        known, used = whole_numbers(self.given), self.lineage.arguments() if self.plan else ()
        values = {name: known[name] for name in sorted(used) if name in known}
        return Journey(self.lineage.stamp(self.start), self.lineage.stamp(self.end), values)

    def staying(self) -> Plan:
        """A plan that keeps every key, for options that have work to do where there is no plan."""
        layouts = self.lineage.layouts(self.end)
        found = next(filter(None, (ages.reading(each, self.state) for each in layouts)), None)
        name = self.lineage.names[-1].partition("::")[2]
        plain = Side(name, layouts[0].framework, self.state, parameters=tuple(self.state))
        side = found.side(name) if found else plain
        return Plan(side, side, {key: Rule(Take(key), "") for key in side.shapes})

    def __str__(self) -> str:
        name = self.lineage.names[-1].partition("::")[2]
        start, end = map(self.lineage.version, (self.start, self.end))
        return f"{name} from version {start} to {end}" if self.plan else f"{name} at version {end}"


def find_upgrade(history: History, facts: Facts, request: Request) -> Upgrade:
    """Raises `Refusal` unless everything that the checkpoint might be leads to one result."""
    lineages = history.choose(request.model)
    found = ages.sightings(lineages, facts.evidence.states)
    for lineage in lineages:
        # Keys that were left fresh are missing from an upgraded file, so it may fit nothing.
        is_done = facts.journey.end == lineage.stamp(end := _end(lineage, request))
        if is_done and not any(each.ages for each in found):
            states = [*(each.state for each in found), *facts.evidence.states, {}]
            return Upgrade(lineage, end, end, None, states[0], {})
    if not found:
        known = ", ".join(each.names[-1] for each in lineages) or "none"
        cause = f"it is not a checkpoint of any model that {history.folder} knows ({known})"
        remedy = "a model that no migration names needs no upgrade"
        raise Refusal(facts.where, cause, remedy)
    if any(ages.is_mixed(each, facts.evidence.states) for each in found):
        raise mixed(facts.where)
    upgrades = [_Traveller(each, facts, request).upgrade() for each in found]
    needed = [each for each in upgrades if each.plan]
    rivals = [x for x, seen in zip(upgrades, found) if any(_is_rival(seen, y) for y in found)]
    if len({_effect(each.plan) for each in needed + rivals * bool(needed)}) > 1:
        names = " and ".join(each.lineage.names[-1] for each in upgrades)
        remedy = "name one with --model; if it holds several, upgrade it once for each"
        raise Refusal(facts.where, f"it fits {names}, whose migrations differ", remedy)
    return (needed or upgrades)[0]


def mixed(where: str) -> Refusal:
    cause = "it holds copies of the model that are, or may be, at different versions"
    return Refusal(where, cause, "name each copy with --key, or each file of a folder on its own")


def _is_rival(first: Sighting, second: Sighting) -> bool:
    return first is not second and first.state == second.state


def _end(lineage: Lineage, request: Request) -> int:
    return len(lineage.steps) if request.end is None else lineage.age_at(request.end)


def _effect(plan: Plan | None) -> Hashable:
    """What a plan does to the weights. The order of the parameters has no part in it."""
    if plan is None:
        return frozenset()
    changed = [(key, rule.recipe) for key, rule in plan.rules.items() if rule.recipe != Take(key)]
    return frozenset([*changed, *plan.dropped, *((key,) for key in plan.fresh), *plan.merged])


class _Traveller:
    """One model in one checkpoint."""

    def __init__(self, sighting: Sighting, facts: Facts, request: Request) -> None:
        self.lineage, self.state, self.ages = sighting
        self.facts, self.request, self.end = facts, request, _end(sighting.lineage, request)
        configs = filter(self._agrees, map(flattened, facts.evidence.configs[::-1]))
        self.stated = {**flattened(request.config), **request.values}
        self.given = {k: v for each in (*configs, self.stated) for k, v in each.items()}

    def _agrees(self, config: Given) -> bool:
        """A config that the shapes contradict is another model's."""
        readings = (self._reading(age) for age in self.ages[:1])
        sizes = [each.shared_sizes for each in readings if each]
        numbers = whole_numbers(config)
        return all(numbers.get(name, size) == size for x in sizes for name, size in x.items())

    def _reading(self, age: int) -> Reading | None:
        readings = (ages.reading(layout, self.state) for layout in self.lineage.layouts(age))
        return next(filter(None, readings), None)

    def upgrade(self) -> Upgrade:
        starts = self._starts()
        if len(starts) == 1:
            return self._from(starts[0])
        try:
            options = [self._from(start) for start in starts]
        except Refusal:
            raise self._ask(starts) from None
        if len({_effect(each.plan) for each in options}) > 1:
            raise self._ask(starts)
        return self._by_order(options)

    def _starts(self) -> list[int]:
        lineage, start = self.lineage, self.request.start
        every = range(len(lineage.steps) + 1)
        stamped = [age for age in every if lineage.stamp(age) == self.facts.journey.end]
        if stamped == [self.end]:
            self._check_is_the_same_command()
            return stamped
        if start is None:
            if not (stamped or self.ages):
                raise self._misfit(every)
            return stamped or self.ages
        age = lineage.age_at(start)
        if stamped and stamped != [age]:
            cause = f"an earlier upgrade left it at version {lineage.version(stamped[0])}"
            raise Refusal(self.facts.where, cause, "leave out --from")
        if age not in self.ages:
            raise self._misfit([age])
        return [age]

    def _check_is_the_same_command(self) -> None:
        """A wrong answer is not put right by giving the right one afterwards."""
        earlier, start, stated = self.facts.journey, self.request.start, whole_numbers(self.stated)
        other = [f"{k}={v}" for k, v in earlier.values.items() if stated.get(k, v) != v]
        stamp = earlier.start if start is None else self.lineage.stamp(self.lineage.age_at(start))
        if earlier.start != earlier.end and stamp not in (earlier.start, earlier.end):
            other.append("another --from")
        if other:
            cause = f"it has been upgraded already, with {' and '.join(other)}"
            remedy = "if that was wrong, upgrade the original checkpoint; if not, leave this out"
            raise Refusal(self.facts.where, cause, remedy)

    def _from(self, start: int) -> Upgrade:
        if start == self.end:
            return Upgrade(self.lineage, start, start, None, self.state, self.given)
        plan = route(self.lineage, start, self.end, self.state, self.given, self.facts.where)
        needed = plan if plan.changed else None
        return Upgrade(self.lineage, start, self.end, needed, self.state, self.given)

    def _by_order(self, options: list[Upgrade]) -> Upgrade:
        """Choose among ages that differ at most in the order of the parameters."""
        orders = [self._parameters(each.start) for each in options]
        saved = list(self.state)
        matching = [
            option
            for option, order in zip(options, orders)
            if saved != sorted(saved) and order == list(filter(set(order).__contains__, saved))
        ]
        if matching:
            return matching[-1]
        if all(x == orders[0] for x in orders) or self.facts.count_tensors() <= len(saved):
            return options[-1]
        raise self._ask([each.start for each in options])

    def _parameters(self, age: int) -> list[str]:
        reading = self._reading(age)
        return list(reading.side("").parameters) if reading else []

    def _ask(self, starts: Sequence[int]) -> Refusal:
        versions = list(map(self.lineage.version, starts))
        cause = f"its keys and shapes are the same before and after {', '.join(versions[1:])}"
        choices = " or ".join(f"--from {version}" for version in versions)
        remedy = f"name the last migration that its code had, with {choices}"
        return Refusal(self.facts.where, cause, remedy)

    def _misfit(self, among: Sequence[int]) -> Refusal:
        """Why the layout that is most like the state dict does not fit it."""
        layouts = [(age, layout) for age in among for layout in self.lineage.layouts(age)]
        age, layout = max(layouts, key=lambda each: ages.likeness(each[1], self.state))
        step = (self.lineage.steps[: age + 1] or self.lineage.entries)[-1]
        start = age if age != self.end else max(age - 1, 0)
        where, remedy = self.facts.where, from_source(self.lineage, start, self.end)
        try:
            layout.read(self.state)
        except Misfit as misfit:
            return not_covered(step, misfit, where, remedy)
        return not_covered(step, Misfit("its shapes are those of another age"), where, remedy)


def upgrade_state_dict(
    state: Mapping[str, Any],
    migrations: PathName,
    *,
    since: str | int | None = None,
    to: str | int | None = None,
    model: str | None = None,
    values: Given | None = None,
) -> dict[str, Any]:
    """Bring a state dict in memory up to date, by the migrations in a folder.

    The keywords are `ckptfix upgrade`'s `--from`, `--to`, `--model` and `--config`.
    """
    usage.check_state(state)
    usage.check(migrations=migrations, since=since, to=to, model=model, values=values)
    history = History.load(os.fspath(migrations))
    start, end = (None if each is None else history.number(each) for each in (since, to))
    shapes = {key: tuple(each.shape) for key, each in state.items() if hasattr(each, "shape")}
    facts = Facts("the state dict", Evidence([shapes]), Journey(), lambda: 0)
    request = Request(start, end, model, config=values or {})
    plan = find_upgrade(history, facts, request).plan
    return plan.convert(state) if plan else dict(state)
