"""Giving the new model the old one's arguments, and working out those that only it has."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ckptfix.analysis.arguments import given, options
from ckptfix.analysis.arguments.dials import Length, dials
from ckptfix.analysis.arguments.form import Form
from ckptfix.analysis.arguments.learning import Instance, with_harmless_guesses
from ckptfix.analysis.arguments.mending import mended
from ckptfix.analysis.arguments.starting import Start
from ckptfix.analysis.arguments.trials import COUNT, Budget, Trial, Workshop
from ckptfix.analysis.arguments.values import (
    Path,
    Source,
    Values,
    is_integer,
    is_list,
    is_number,
    is_plain,
    same,
)
from ckptfix.analysis.program import Program
from ckptfix.model import Evidence, Model

MOST_SIZES = 12


@dataclass(eq=False)
class Tally:
    """A model's tensors without their names."""

    model: Model

    @cached_property
    def shapes(self) -> Counter[tuple[int, ...]]:
        once = {info.identity: info for info in self.model.tensors.values() if info.parameter}
        known = (info.shape for info in once.values() if info.shape and None not in info.shape)
        return Counter(tuple(size for size in shape if size and size != 1) for shape in known)

    @cached_property
    def sizes(self) -> Counter[int]:
        return Counter(size for shape in self.shapes.elements() for size in shape)

    @cached_property
    def elements(self) -> int:
        return sum(map(math.prod, self.shapes.elements()))

    def distance(self, other: Tally) -> float:
        unlike = _unlike(self.shapes, other.shapes) + _unlike(self.sizes, other.sizes)
        ratio = abs(math.log((self.elements + 1) / (other.elements + 1)))
        # Splitting or fusing changes shapes, but never the number of elements.
        return unlike / 2 + (ratio > 0) + ratio / (1 + ratio) / 2


def _unlike(one: Counter[Any], other: Counter[Any]) -> float:
    return 1 - (one & other).total() / max(1, (one | other).total())


def _kind(value: Any) -> str | None:
    if value is None:
        return None
    if is_list(value):
        return _kind(value[0]) if value else None
    return "number" if is_number(value) else type(value).__name__ if is_plain(value) else "class"


def namesakes(old: Form, values: Values, new: Form) -> dict[Path, Path]:
    """For each new argument, the old one of that name, even if one of them is in a config."""
    had = dict.fromkeys([*(x.path for x in old.leaves(values)), *values])
    links = {path: path for path in had if path in new.arguments}
    for length in (2, 1):
        olds = [path for path in had if path not in links.values()]
        news = [x.path for x in new.leaves({}) if x.path not in links and not x.inherited]
        counts = Counter(path[-length:] for path in olds), Counter(path[-length:] for path in news)
        ends = {path[-length:]: path for path in olds if counts[0][path[-length:]] == 1}
        links |= {
            p: ends[p[-length:]]
            for p in news
            if p[-length:] in ends and counts[1][p[-length:]] == 1
        }

    def agree(to: Path, source: Path) -> bool:
        argument = new.arguments[to]
        if to in new.calls or source in old.calls:
            return to in new.calls and source in values
        kinds = {_kind(old.value(values, source)), _kind(argument.default)} - {None}
        return argument.required or len(kinds) < 2 or kinds == {"number", "bool"}

    return {to: source for to, source in links.items() if agree(to, source)}


def is_unusual(form: Form, values: Values, path: Path) -> bool:
    argument = form.arguments.get(path)
    if argument is None or (argument.required and path not in form.calls):
        return True
    return path in values and not same(values[path], argument.default)


def _portable(form: Form, value: Any) -> Any:
    """A class as its name, so that the new script's class of that name is meant."""
    return Source(value.__name__) if value in form.program.classes.values() else value


def by_name(old: Form, values: Values, new: Form, links: dict[Path, Path]) -> Values:
    """The old values, except defaults: there the new code's own default holds."""
    carried = {}
    for to, source in links.items():
        if new.arguments[to].required or is_unusual(old, values, source):
            value = old.value(values, source)
            carried[to] = _portable(old, value) if isinstance(value, type) else value
    return carried


def carry(old: Instance, program: Program, name: str, evidence: Evidence) -> Instance:
    """The new model for an old one."""
    shop = Workshop(Form(program, name), len(old.trial.model.tensors))
    form, values, tally = shop.form, old.trial.values, Tally(old.trial.model)
    start = Start(shop, [size for size, _ in tally.sizes.most_common()])
    start.explore(by_name(old.form, values, form, namesakes(old.form, values, form)))
    links = namesakes(old.form, values, form)
    carried = by_name(old.form, values, form, links)
    stated: Values = {}
    for config in reversed(evidence.configs if old.stated or not evidence.states else ()):
        found = given.configured(form, config).items()
        stated = {**stated, **{path: value for path, value in found if path not in links}}
    extra = {path: value for path, value in stated.items() if is_unusual(form, stated, path)}
    trial = start.attempt({**extra, **carried}) if extra else None
    if trial is None:
        stated, trial = {}, _with_most(start, carried, links)
    free = [x.path for x in form.leaves(trial.values) if x.path not in {*links, *stated}]
    orphans = [
        path
        for path in dict.fromkeys([*(x.path for x in old.form.leaves(values)), *values])
        if path not in links.values() and is_unusual(old.form, values, path)
    ]
    trial = _Accounting(shop, old, trial, free).settle([old.form.value(values, p) for p in orphans])
    fixed = frozenset({*links, *stated})
    return Instance(
        shop, with_harmless_guesses(shop, trial, fixed), frozenset(stated), namesakes=links
    )


def _with_most(start: Start, carried: Values, links: dict[Path, Path]) -> Trial:
    """Leave out a value whose name means something else to the new code, if there is one."""
    trial = start.attempt(carried)
    for path in carried if not trial or trial.faults else ():
        other = start.attempt({other: value for other, value in carried.items() if other != path})
        if other and (not trial or other.faults < trial.faults):
            del links[path]
            return other
    return trial or start.find(carried)


class _Accounting:
    """Moves the arguments that only the new model has, until it has the old one's tensors.

    A default holds unless an old argument is left over that the new one may stand for. Otherwise
    a layer that was added behind a new flag would be explained away by turning the flag off.
    """

    def __init__(self, shop: Workshop, old: Instance, start: Trial, free: Sequence[Path]) -> None:
        self.shop, self.form, self.best = shop, shop.form, start
        self._old, self._goal = old.trial, Tally(old.trial.model)
        self._distance = Tally(start.model).distance(self._goal)
        self._free = [path for path in free if not self.form.arguments[path].inherited]
        self._budget = Budget(shop)

    @property
    def _is_over(self) -> bool:
        return self._distance == 0 or self._budget.is_spent

    def settle(self, orphans: list[Any]) -> Trial:
        required = [path for path in self._free if self.form.arguments[path].required]
        if not (required or orphans) or (not required and self._distance < 1):
            return self.best
        renamed = self._rename(orphans)
        self._solve(required)
        if self._distance >= 1 and orphans:
            kept, kinds = (self.best, self._distance), {_kind(each) for each in orphans}
            families = {"number"} & kinds | (
                {"bool", "str", "class"} if kinds - {"number"} else set()
            )
            others = [
                p for p in self._free if _kind(self.form.arguments[p].default) in {*families, None}
            ]
            self._solve([*renamed, *required, *others])
            moved = [p for p in others if p in self.best.values and p not in (*required, *renamed)]
            if self._distance >= 1 or len(moved) > len(orphans) + len(renamed):
                self.best, self._distance = kept
        return self.best

    def _offer(self, trial: Trial | None) -> bool:
        distance = Tally(trial.model).distance(self._goal) if trial else math.inf
        if trial and distance < self._distance - 1e-9:
            self.best, self._distance = trial, distance
            return True
        return False

    def _set(self, base: Trial, path: Path, to: Any) -> bool:
        """Offer a value, with the others that it needs if it does not build alone."""
        if trial := self.shop.vary(base, {path: to}):
            return self._offer(trial)
        found = (dial for dial in dials(self.form, base.values, [path]) if not is_list(to))
        return any(
            self._offer(x) for d in found for x in mended(self.shop, base, d, to, self._free)
        )

    def _rename(self, orphans: list[Any]) -> list[Path]:
        """Give each old value that is left over to the argument where it does the most good."""
        taken: list[Path] = []
        for _ in range(2):  # A depth may only show its worth once the width is right.
            for value in list(orphans):
                base, chosen = self.best, None
                for path in self._telling():
                    usual = self.form.value(base.values, path)
                    fits = _kind(usual) in (_kind(value), None) and is_list(usual) == is_list(value)
                    if (
                        path not in taken
                        and fits
                        and not self._is_over
                        and self._set(base, path, value)
                    ):
                        chosen = path
                if chosen:
                    taken.append(chosen)
                    orphans.remove(value)
        return taken

    def _telling(self) -> list[Path]:
        """The free arguments, less the numbers that change no tensor."""
        now = {path: self.form.value(self.best.values, path) for path in self._free}
        nudges = [(p, options.nudged(x)) for p, x in now.items() if _kind(x) == "number"]
        silent = {path for path, _ in nudges} - {p for p, _ in self.shop.telling(self.best, nudges)}
        return [path for path in self._free if path not in silent]

    def _solve(self, paths: Sequence[Path]) -> None:
        before = None
        while paths and self.best is not before and not self._is_over:
            before, telling = self.best, self._telling()
            for path in dict.fromkeys(paths):
                base = self.best
                for to in self._candidates(path, path in telling):
                    if self._is_over:
                        return
                    self._set(base, path, to)
                for dial in (
                    dials(self.form, base.values, [path])
                    if is_list(self.form.value(base.values, path))
                    else ()
                ):
                    base = self.best
                    for to in range(1, 9) if isinstance(dial, Length) else self._numbers:
                        if is_number(dial.read(self.form, base.values)) and not self._is_over:
                            self._offer(
                                self.shop.vary(base, dial.turned(self.form, base.values, to))
                            )

    @cached_property
    def _numbers(self) -> list[int]:
        sizes = [size for size, _ in self._goal.sizes.most_common(MOST_SIZES)]
        counts = {count for (_, axis), count in self._old.measures.items() if axis == COUNT}
        return list(dict.fromkeys([*sizes, *sorted(counts)[:MOST_SIZES], 1, 2, 3, 4]))

    def _candidates(self, path: Path, is_telling: bool) -> Iterator[Any]:
        argument, value = self.form.arguments[path], self.form.value(self.best.values, path)
        if is_telling and is_number(value):
            yield from self._numbers if is_integer(value) else ()
            # The ratio of two sizes, or the factor by which this one is off.
            unwanted = Tally(self.best.model).sizes.keys() - self._goal.sizes.keys()
            lacking = self._goal.sizes.keys() - Tally(self.best.model).sizes.keys()
            scaled = (
                value * want / have for have in sorted(unwanted)[:4] for want in sorted(lacking)[:4]
            )
            yield from (
                round(x) if is_integer(value) and x == round(x) else x
                for x in scaled
                if not is_integer(value) or x * 4 == round(x * 4)
            )
        yield from options.switches(argument, value) if is_telling else ()
        yield from options.choices(self.form, argument, value) if value is not None else ()
