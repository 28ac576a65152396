"""Moving a model's arguments until it has a checkpoint's keys and shapes.

Each kind of move is tried on every argument, the cheapest kind first, and a move is kept if it
brings the model nearer. Nothing here is trusted: the result counts only if it fits exactly.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from ckptfix.analysis.arguments import options
from ckptfix.analysis.arguments.dials import Dial, Length, Number, dials, places
from ckptfix.analysis.arguments.fit import Fit, Saved
from ckptfix.analysis.arguments.trials import COUNT, Measure, Trial, Workshop, template
from ckptfix.analysis.arguments.values import Path, Values, is_integer, is_list, is_number, is_plain

MOST_EFFORT = 400_000
FEWEST_BUILDS = 40  # That the budget allows, however large the model is.
MOST_PROPOSALS = 3
MOST_MENDS = 6
_MARK = "\N{SECTION SIGN}"


def mended(
    shop: Workshop, base: Trial, dial: Dial, to: Any, free: Iterable[Path]
) -> Iterator[Trial]:
    """Turn a dial together with others that divided its value, or that it divided, and would not."""
    form, was = shop.form, dial.read(shop.form, base.values)
    if not (isinstance(dial, Number) and is_integer(was) and is_integer(to) and was > 0 < to):
        return

    def mend(value: Any) -> Any:
        if is_list(value):
            return type(value)(map(mend, value))
        if is_integer(value) and value > 1:
            if was % value == 0 and to % value:
                return math.gcd(value, to)
            if value % was == 0 and value % to:
                return value // was * to
        return value

    current = {path: form.value(base.values, path) for path in free if path != dial.path}
    mends = {p: mend(x) for p, x in current.items() if is_plain(x) and mend(x) != x}
    # Those that no earlier move has settled come first, and among them those of the same config.
    order = sorted(mends, key=lambda p: (p in base.values, p[:-1] != dial.path[:-1]))[:MOST_MENDS]
    unsettled = [path for path in order if path not in base.values]
    for paths in (*([path] for path in order), unsettled, order):
        changes = {**dial.turned(form, base.values, to), **{path: mends[path] for path in paths}}
        if paths and (trial := shop.vary(base, changes)):
            yield trial


class Search:
    def __init__(
        self,
        shop: Workshop,
        saved: Saved,
        start: Trial,
        held: Collection[Path] = (),
        others: Collection[Saved] = (),
    ) -> None:
        self.shop, self.form, self.saved, self.best = shop, shop.form, saved, start
        self._held = held
        self._others = [each for each in others if each is not saved]  # A fit to these ends it too.
        self._ends: dict[Trial, bool] = {}
        self._fits: dict[Trial, Fit] = {}
        self._tried: set[tuple[Dial, Any, Any]] = set()
        self._influence: dict[Dial, set[Measure]] = {}
        enough = FEWEST_BUILDS * start.steps * len(saved.shapes) // max(1, len(start.shapes))
        self._limit = shop.effort + max(MOST_EFFORT, enough)

    def run(self) -> Trial:
        """The nearest model that was found."""
        self._descend(self._substitute, self._solve, self._switch, self._name, self._choose)
        while not self._is_over and self._escape():
            self._descend(self._substitute, self._solve, self._switch, self._choose)
        return self.best

    def fit(self, trial: Trial) -> Fit:
        if trial not in self._fits:
            self._fits[trial] = self.saved.fit(trial.model)
        return self._fits[trial]

    @property
    def _is_over(self) -> bool:
        best = self.best
        if best not in self._ends:
            others = (each.fit(best.model) for each in self._others if not self.fit(best).misshapen)
            self._ends[best] = self.fit(best).is_exact or any(each.is_exact for each in others)
        return self._ends[best] or self.shop.effort > self._limit

    @property
    def _free(self) -> list[Path]:
        leaves = sorted(self.form.leaves(self.best.values), key=lambda each: each.inherited)
        return [each.path for each in leaves if each.path not in self._held]

    def _descend(self, *moves: Any) -> None:
        stage = 0
        while stage < len(moves) and not self._is_over:
            before = self.best
            for _ in moves[stage]():
                if self._is_over:
                    return
            stage = 0 if self.best is not before else stage + 1

    def _offer(self, trial: Trial | None) -> bool:
        if trial and self.fit(trial).distance < self.fit(self.best).distance - 1e-9:
            self.best = trial
            return True
        return False

    def _vary(self, base: Trial, dial: Dial, to: Any) -> Trial | None:
        changes = dial.turned(self.form, base.values, to)
        return self.shop.vary(base, changes) if changes else None

    def _turn(self, base: Trial, dial: Dial, to: Any) -> bool:
        trial = self._vary(base, dial, to)
        vanished = trial and 0 in trial.measures.values() and 0 not in base.measures.values()
        if trial and not vanished:
            return self._offer(trial)
        return any(map(self._offer, mended(self.shop, base, dial, to, self._free))) or self._offer(
            trial
        )

    def _substitute(self) -> Iterator[None]:
        """Most arguments show as they are: if 768 should be 16, try that for each 768."""
        for counting in (True, False):
            seen, votes = None, Counter[tuple[int, int]]()
            for dial in dials(self.form, self.best.values, self._free):
                if seen is not self.best:
                    seen, gaps = self.best, self.saved.gaps(self.best).items()
                    kinds = {(template(m[0]), m[1], x): 0 for m, x in gaps}
                    votes = Counter(x for _, axis, x in kinds if (axis == COUNT) == counting)
                was = dial.read(self.form, self.best.values)
                if is_integer(was) and (counting or isinstance(dial, Number)):
                    wanted = [want for (have, want), _ in votes.most_common() if have == was]
                    for to in wanted[:MOST_PROPOSALS]:
                        if (dial, was, to) not in self._tried:
                            self._tried.add((dial, was, to))
                            self._turn(seen, dial, to)
                            yield

    def _solve(self) -> Iterator[None]:
        """See what each number moves, and work out where it would have to stand."""
        if not self.saved.gaps(self.best):
            return
        base = self.best
        numeric = {
            d.path: 0 for d in dials(self.form, base.values, self._free) if type(d) is Number
        }
        nudges = [(path, options.nudged(self.form.value(base.values, path))) for path in numeric]
        telling = {path for path, _ in self.shop.telling(base, nudges)}
        for dial in dials(self.form, base.values, self._free):
            if isinstance(dial, Length) or dial.path in telling:
                self._solve_for(self.best, dial)
                yield

    def _solve_for(self, base: Trial, dial: Dial) -> None:
        was, gaps = dial.read(self.form, base.values), self.saved.gaps(base)
        known = self._influence.get(dial)
        if not is_number(was) or not gaps or (known and known.isdisjoint(gaps)):
            return
        steps = (was + 1, was - 1) if isinstance(dial, Length) else (options.nudged(was), was // 2)
        for step in steps:
            if step and (probe := self._vary(base, dial, step)):
                break
        else:
            return
        moved = {m for m, x in base.measures.items() if probe.measures.get(m, x) != x}
        self._influence[dial] = moved
        votes: Counter[Any] = Counter()
        sights = {(template(m[0]), *gaps[m], probe.measures[m]): 0 for m in gaps if m in moved}
        for _, have, want, then in sights:
            for rank, to in enumerate(_estimates(was, have, step, then, want)):
                votes[to] += 1 / (1 + rank)
        self._offer(probe)
        for to, _ in votes.most_common(MOST_PROPOSALS + 1):
            if to != was and not self._is_over:
                self._turn(base, dial, to)

    def _switch(self) -> Iterator[None]:
        """Flags, and values such as None and 0 that turn a part on or off."""
        base, arguments = self.best, self.form.arguments
        every = {
            p: options.switches(arguments[p], self.form.value(base.values, p)) for p in self._free
        }
        for turn in range(max(map(len, every.values()), default=0)):
            base = self.best
            changes = [(p, x[turn]) for p, x in every.items() if turn < len(x)]
            # Sizes are many, and nearly all of them tell, so they would spoil the groups.
            sizes = [each for each in changes if is_integer(self.form.value(base.values, each[0]))]
            others = [each for each in changes if each not in sizes]
            for path, to in self.shop.telling(base, others):
                self._switch_to(path, to)
                yield
            if self.best is not base:
                return
            fit = self.fit(base)
            for path, to in sizes if fit.strays or fit.unsaved else ():
                self._switch_to(path, to)
                yield

    def _switch_to(self, path: Path, to: Any) -> None:
        base = self.best
        if trial := self.shop.vary(base, {path: to}):
            self._offer(trial)
            if self.form.value(base.values, path) is None and trial.shapes != base.shapes:
                for dial in dials(self.form, trial.values, [path]):
                    self._solve_for(trial, dial)

    def _name(self) -> Iterator[None]:
        """Strings that become parts of keys: mark where they go, and read what stands there."""
        for path in self._free if self.fit(self.best).strays else ():
            value = self.form.value(self.best.values, path)
            guessed = self.form.arguments[path].required or value is None
            if isinstance(value, str):
                marks: list[Any] = [_MARK]
            elif type(value) is dict:
                marks = [{_MARK: next(iter(value.values()), options.SMALL)}]
            elif is_list(value) and (guessed or all(isinstance(each, str) for each in value)):
                marks = [type(value)([_MARK]), {_MARK: options.SMALL}]
            else:
                continue
            for mark in marks:
                marked = self.shop.vary(self.best, {path: mark})
                if marked and (names := _names_at_mark(marked, self.saved.shapes)):
                    for named in _filled(mark, names):
                        self._offer(self.shop.vary(self.best, {path: named}))
                yield

    def _choose(self) -> Iterator[None]:
        """Strings and classes, of which there are too many to try any sooner."""
        for path in self._free:
            argument, value = self.form.arguments[path], self.form.value(self.best.values, path)
            for place, each in places(path, value) if not argument.inherited else ():
                if isinstance(each, bool) and place.indices:
                    self._offer(self._vary(self.best, place, not each))
                for to in options.choices(self.form, argument, each):
                    self._offer(self._vary(self.best, place, to))
                    yield

    def _escape(self) -> bool:
        """Make a move that does not help by itself, and see whether the other numbers follow."""
        stuck = self.best
        for changes in self._kicks():
            if self._is_over:
                break
            if trial := self.shop.vary(stuck, changes):
                inner = Search(self.shop, self.saved, trial, {*self._held, *changes})
                inner._limit, inner._influence = self._limit, dict(self._influence)
                inner._descend(inner._substitute, inner._solve)
                if self._offer(inner.best):
                    return True
        return False

    def _kicks(self) -> Iterator[Values]:
        values, gaps = self.best.values, self.saved.gaps(self.best)
        every = [d for d in dials(self.form, values, self._free) if isinstance(d, Number)]
        for dial in sorted(every, key=lambda each: each.path not in values):
            was = dial.read(self.form, values)
            relevant = not self._influence.get(dial, set()).isdisjoint(gaps)
            if is_integer(was) and (relevant or dial.path in values):
                for to in dict.fromkeys((2 * was, was // 2, 2, 1)):
                    if to and to != was:
                        yield dial.turned(self.form, values, to)

    def refit(self) -> Trial | None:
        """Make up for a held argument with the other numbers alone."""
        self._descend(self._solve)
        return self.best if self.fit(self.best).is_exact else None


def _estimates(x0: float, y0: int, x1: float, y1: int, want: int) -> list[float]:
    """Where `want` lies on a line through two points, and on power laws through them."""
    found = [x0 + (want - y0) * (x1 - x0) / (y1 - y0)]
    for offset in (0, 1, 2):  # Such as a class token beside the patches.
        if min(x0, x1, y0 - offset, y1 - offset, want - offset) > 0:
            power = math.log((y1 - offset) / (y0 - offset)) / math.log(x1 / x0)
            if abs(power) > 0.25:
                found.append(x0 * ((want - offset) / (y0 - offset)) ** (1 / power))
    found = [each for each in found if 0 <= each < 2**40]
    whole = [round(each) for each in found if abs(each - round(each)) < 1e-6]
    # A ratio is rounded up, since sizes are rounded down.
    ratios = [math.ceil(each * 1e6 - 1e-3) / 1e6 for each in found[:1]]
    if isinstance(x0, float):
        return list(dict.fromkeys([*(round(each, 2) for each in found[:2]), *ratios]))
    return list(dict.fromkeys(whole or [*(max(1, round(each)) for each in found), *ratios]))


def _names_at_mark(marked: Trial, keys: Collection[str]) -> list[str]:
    """The names that complete every marked key."""
    patterns = [key for key in marked.shapes if _MARK in key]
    if not patterns:
        return []
    before, _, after = patterns[0].partition(_MARK)
    pattern = re.compile(f"{re.escape(before)}([^.]+){re.escape(after)}")
    found = (
        match[1] for key in keys if key not in marked.shapes and (match := pattern.fullmatch(key))
    )
    return [name for name in found if all(x.replace(_MARK, name) in keys for x in patterns)]


def _filled(mark: Any, names: list[str]) -> list[Any]:
    if isinstance(mark, str):
        return names[:MOST_PROPOSALS]
    return [dict.fromkeys(names, mark[_MARK]) if isinstance(mark, dict) else type(mark)(names)]
