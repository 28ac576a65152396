"""Moving a model's arguments until it has a checkpoint's keys and shapes.

Each kind of move is tried on every argument, the cheapest kind first, and a move is kept if it
brings the model nearer. Nothing here is trusted: the result counts only if it fits.
"""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import chain
from typing import Any

from ckptfix.analysis.arguments import options
from ckptfix.analysis.arguments.dials import Dial, Length, Number, dials, places
from ckptfix.analysis.arguments.estimates import Sight, estimates
from ckptfix.analysis.arguments.fit import Fit, Saved
from ckptfix.analysis.arguments.mending import mended, turned
from ckptfix.analysis.arguments.naming import named_values
from ckptfix.analysis.arguments.trials import COUNT, Budget, Change, Trial, Workshop, template
from ckptfix.analysis.arguments.values import Path, Values, is_integer, is_number, spell

MOST_PROPOSALS = 3

Moves = Callable[[], Iterator[object]]  # Yields after each move, so that the search can stop there.


class Search:
    def __init__(
        self,
        shop: Workshop,
        saved: Saved,
        start: Trial,
        held: Collection[Path] = (),
        others: Collection[Saved] = (),
    ) -> None:
        """`held` arguments stay as they are. A fit to any of `others` ends the search too."""
        self.shop, self.form, self.saved, self.best = shop, shop.form, saved, start
        self._held = held
        self._others = [each for each in others if each is not saved]
        self._budget = Budget(shop)
        self._fits: dict[Trial, Fit] = {}
        self._ends: dict[Trial, bool] = {}
        self._tried: set[tuple[Dial, int, int]] = set()
        # The templates of the keys that a move was seen to touch. None of them, if it failed.
        self._reach: dict[Dial | tuple[Path, str], set[str]] = {}

    def run(self) -> Trial:
        """The nearest model that was found."""
        cheap = self._substitute, self._solve, self._switch, self._name
        stuck = None
        while self.best is not stuck and not self._is_over:
            stuck = self.best
            self._descend(
                *cheap, self._trade, self._choose, self._resize, self._divide, self._escape
            )
            self._reach.clear()  # What a move does may depend on the moves made since.
        return self.best

    def sketch(self) -> Trial:
        """As near as the quickest moves get."""
        self._descend(self._substitute, self._solve, self._switch)
        return self.best

    def refit(self) -> Trial | None:
        """Make up for a held argument with the other numbers alone."""
        self._descend(self._solve, self._trade)
        return self.best if self._fit(self.best).is_exact else None

    def _descend(self, *stages: Moves) -> None:
        stage = 0
        while stage < len(stages) and not self._is_over:
            before = self.best
            for _ in stages[stage]():
                if self._is_over or (
                    stage > 1 and self.best is not before and self._is_resized(before)
                ):
                    break
            stage = 0 if self.best is not before else stage + 1

    def _is_resized(self, before: Trial) -> bool:
        """Whether a move brought up new sizes, which are the quickest to put right."""
        return not set(self._fit(self.best).misshapen) <= set(self._fit(before).misshapen)

    def _fit(self, trial: Trial) -> Fit:
        if trial not in self._fits:
            self._fits[trial] = self.saved.fit(trial.model)
        return self._fits[trial]

    @property
    def _is_over(self) -> bool:
        best = self.best
        if best not in self._ends:
            fit = self._fit(best)
            others = (each.fit(best.model) for each in self._others if not fit.misshapen)
            self._ends[best] = fit.is_exact or any(each.is_exact for each in others)
        return self._ends[best] or self._budget.is_spent

    @property
    def _free(self) -> list[Path]:
        leaves = sorted(self.form.leaves(self.best.values), key=lambda each: each.inherited)
        return [each.path for each in leaves if each.path not in self._held]

    def _value(self, path: Path) -> Any:
        return self.form.value(self.best.values, path)

    def _offer(self, trial: Trial | None) -> bool:
        if trial and self._fit(trial).distance < self._fit(self.best).distance - 1e-9:
            self.best = trial
            return True
        return False

    def _turn(self, base: Trial, dial: Dial, to: Any) -> bool:
        return any(map(self._offer, mended(self.shop, base, dial, to, self._free)))

    def _may_help(self, move: Dial | tuple[Path, str]) -> bool:
        reach = self._reach.get(move)
        return reach is None or not reach.isdisjoint(self._fit(self.best).templates)

    def _note(self, move: Dial | tuple[Path, str], base: Trial, trial: Trial | None) -> None:
        if trial is None or trial.shapes != base.shapes:
            changed = trial.shapes.items() ^ base.shapes.items() if trial else ()
            self._reach[move] = {template(key) for key, _ in changed}

    # Numbers.

    def _substitute(self) -> Iterator[object]:
        """Most arguments show as they are: if 768 should be 16, try that for each 768."""
        for counting in (True, False):
            seen, votes = None, Counter[tuple[int, int]]()
            for dial in dials(self.form, self.best.values, self._free):
                if seen is not self.best:
                    seen, gaps = self.best, self.saved.gaps(self.best).items()
                    kinds = {(template(key), axis, gap): 0 for (key, axis), gap in gaps}
                    votes = Counter(gap for _, axis, gap in kinds if (axis == COUNT) == counting)
                was = dial.read(self.form, seen.values)
                if is_integer(was) and (counting or isinstance(dial, Number)):
                    wanted = [want for (have, want), _ in votes.most_common() if have == was]
                    for to in wanted[:MOST_PROPOSALS]:
                        if (dial, was, to) not in self._tried and self._may_help(dial):
                            self._tried.add((dial, was, to))
                            yield self._turn(seen, dial, to)

    def _solve(self) -> Iterator[object]:
        """See what each number moves, and work out where it would have to stand."""
        for dial in self._telling_dials():
            yield self._solve_for(self.best, dial, gently=True)

    def _trade(self) -> Iterator[object]:
        """The same, even at the price of sizes that were right."""
        for dial in self._telling_dials():
            yield self._solve_for(self.best, dial)

    def _divide(self) -> Iterator[object]:
        """A ratio whose default is whole, as in `mlp_ratio=4`."""
        for dial in self._telling_dials():
            if isinstance(dial, Number) and "int" not in self.form.arguments[dial.path].annotation:
                yield self._solve_for(self.best, dial, as_ratio=True)

    def _telling_dials(self) -> Iterator[Dial]:
        base = self.best
        if not self.saved.gaps(base):
            return
        every = [x for x in dials(self.form, base.values, self._free) if self._may_help(x)]
        numbers = [each for each in every if isinstance(each, Number)]
        # A number that stands in the checkpoint as it is surely tells, and is probably right.
        plain = {x.path for x in numbers if x.read(self.form, base.values) in self.saved.numbers}
        known = {each.path for each in numbers if each in self._reach}
        yield from (each for each in every if isinstance(each, Length))
        # Where either would do, a guess is to move before a default does.
        guesses = [each for each in numbers if self.form.arguments[each.path].required]
        yield from guesses
        numbers = [each for each in numbers if each not in guesses]
        unknown = dict.fromkeys(each.path for each in numbers if each.path not in plain | known)
        nudges = [(path, options.nudged(self._value(path))) for path in unknown]
        for path, _ in self.shop.telling(self.best, nudges):
            yield from (each for each in numbers if each.path == path)
        for each in sorted(numbers, key=lambda each: each.path in base.values):
            if each.path in plain | known and self._may_help(each):
                yield each

    def _solve_for(
        self, base: Trial, dial: Dial, as_ratio: bool = False, gently: bool = False
    ) -> bool:
        was, gaps = dial.read(self.form, base.values), self.saved.gaps(base)
        if not is_number(was) or not gaps:
            return False
        steps = (was + 1, was - 1) if isinstance(dial, Length) else options.neighbours(was)
        # Only code that rounds its sizes still builds with a fraction like this one.
        probes = (
            (x, turned(self.shop, base, dial, x)) for x in ([was * 1.37] if as_ratio else steps)
        )
        others = (
            (x, y)
            for x in steps[:1]
            for y in mended(self.shop, base, dial, x, self._free)
            if not as_ratio
        )
        step, probe = next((each for each in chain(probes, others) if each[1]), (was, None))
        if not probe or (as_ratio and len(probe.measures) < len(base.measures)):
            return False
        self._note(dial, base, probe)
        sights = {
            (template(measure[0]), Sight(have, probe.measures[measure], want)): 0
            for measure, (have, want) in gaps.items()
            if probe.measures.get(measure, have) != have
        }
        whole = is_integer(was) and not as_ratio
        found = estimates(was, step, (sight for _, sight in sights), whole)
        found = [each for each in found if not (as_ratio and each == round(each))]
        before = self.best
        for to in found if as_ratio else (*found, step):
            for trial in mended(self.shop, base, dial, to, self._free) if not self._is_over else ():
                spoils = (
                    gently
                    and not self.saved.gaps(trial).keys() & base.measures.keys() <= gaps.keys()
                )
                if not spoils and self._offer(trial):
                    break
        return self.best is not before

    # Parts that come and go.

    def _switch(self) -> Iterator[object]:
        """Flags, and values such as None and 0.0 that turn a part on or off."""
        free = [path for path in self._free if not is_integer(self._value(path))]
        every = {p: options.switches(self.form.arguments[p], self._value(p)) for p in free}
        for turn in range(max(map(len, every.values()), default=0)):
            base = self.best
            changes = [(path, each[turn]) for path, each in every.items() if turn < len(each)]
            known = [each for each in changes if (each[0], spell(each[1])) in self._reach]
            # A guess at what may stand for None often fails, which would spoil the flags' group.
            for is_none in (False, True):
                group = [
                    x for x in changes if x not in known and (self._value(x[0]) is None) == is_none
                ]
                yield from map(self._switch_to, self.shop.telling(base, group))
            yield from map(self._switch_to, known)
            if self.best is not base:
                return

    def _resize(self) -> Iterator[object]:
        """Counts and sizes of 0 or 1, for which a part is left out."""
        fit = self._fit(self.best)
        for path in self._free if fit.strays or fit.unsaved else ():
            if is_integer(value := self._value(path)):
                for to in options.switches(self.form.arguments[path], value):
                    yield self._switch_to((path, to))

    def _switch_to(self, change: Change) -> bool:
        (path, to), base = change, self.best
        if not self._may_help((path, spell(to))):
            return False
        trial = self.shop.vary(base, {path: to})
        self._note((path, spell(to)), base, trial)
        self._offer(trial)
        if trial and trial.shapes != base.shapes and not self.form.value(base.values, path):
            for dial in dials(self.form, trial.values, [path]):  # It was off, and is a size now.
                self._solve_for(trial, dial)
        return self.best is not base

    def _name(self) -> Iterator[object]:
        for path in self._free if self._fit(self.best).strays else ():
            if not self.form.arguments[path].inherited and self._may_help((path, "")):
                self._reach[path, ""] = set()
                for to in named_values(self.shop, self.best, path, self.saved.shapes):
                    yield self._offer(self.shop.vary(self.best, {path: to}))
                yield None

    def _choose(self) -> Iterator[object]:
        """Strings and classes, of which there are too many to try any sooner."""
        for path in sorted(self._free, key=lambda path: self._value(path) is None):
            argument = self.form.arguments[path]
            for place, each in places(path, self._value(path)) if not argument.inherited else ():
                for to in options.choices(self.form, argument, each):
                    change = place.turned(self.form, self.best.values, to)
                    yield self._switch_to((path, change[path]))

    def _escape(self) -> Iterator[object]:
        """Make a move that does not help by itself, and see whether the numbers then follow."""
        stuck = self.best
        for changes in self._kicks():
            trial = self.shop.vary(stuck, changes)
            if trial and not trial.is_hollow:
                inner = copy.copy(self)
                inner.best, inner._held = trial, {*self._held, *changes}
                inner._tried, inner._reach = set(), dict(self._reach)
                inner._descend(inner._substitute, inner._solve, inner._trade)
                if self._offer(inner.best):
                    return
            yield None

    def _kicks(self) -> Iterator[Values]:
        values = self.best.values
        every: Sequence[Dial] = dials(self.form, values, self._free)
        for dial in sorted(every, key=lambda each: each.paths[0] not in values):
            was = dial.read(self.form, values)
            is_suspect = dial in self._reach or dial.paths[0] in values
            if isinstance(dial, Number) and is_integer(was) and is_suspect and self._may_help(dial):
                for to in dict.fromkeys((*options.neighbours(was), 2, 1)):
                    if to != was:
                        yield dial.turned(self.form, values, to)
        for path in self._free:
            for to in options.switches(self.form.arguments[path], self._value(path))[:1]:
                if (path, spell(to)) in self._reach and self._may_help((path, spell(to))):
                    yield {path: to}
