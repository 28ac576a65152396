"""Widening one plan into a rewrite, as far as other sizes of the model bear it out.

Each argument is varied on its own, and joins the samples if one set of rules explains them all.
The rules must then give the plan for a size that they have not seen. A sample that is left out
either does not fit the layouts, or makes its argument a condition of the rewrite.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from ckptfix.analysis.arguments.values import Values
from ckptfix.errors import Refusal
from ckptfix.migrations.learning import variations
from ckptfix.migrations.learning.fitting import Unlearnable
from ckptfix.migrations.learning.rules import gives, learn, learn_layouts
from ckptfix.migrations.learning.samples import Pair, Sample, name_of
from ckptfix.migrations.learning.variations import Size
from ckptfix.migrations.rules import steps
from ckptfix.migrations.rules.expansion import Rewrite, whole_numbers
from ckptfix.plan import Answers, Plan


class Case(NamedTuple):
    changes: Values
    sample: Sample
    plan: Plan

    @property
    def numbers(self) -> dict[str, int]:
        return whole_numbers(self.sample.arguments)


class Generalised(NamedTuple):
    rewrite: Rewrite
    tried: int  # Sizes and variants whose plans the rules give.
    fixed: list[str]  # Sizes that it covers only at the values that were tried.
    has_sizes: bool  # Whether the model has whole numbers among its arguments at all.
    has_rules: bool
    changes_anything: bool


def generalise(
    pair: Pair,
    answers: Answers,
    thresholds: Collection[tuple[str, int]] = (),
    with_rules: bool = True,
) -> Generalised:
    """Without rules, it only learns to tell old checkpoints from new ones."""
    return _Widening(pair, answers, with_rules).run(list(variations.sizes(pair, thresholds)))


class _Widening:
    def __init__(self, pair: Pair, answers: Answers, with_rules: bool) -> None:
        self.pair, self.answers = pair, answers
        self.learn: Callable[..., Rewrite] = learn if with_rules else learn_layouts
        self.with_rules = with_rules
        self.base = Case({}, pair.base, pair.base.plan(answers))
        self.seen, self.training, self.tests = [self.base], [self.base], list[Case]()
        self.rewrite = self._learned(self.training)

    def _learned(self, cases: Sequence[Case], **options: bool) -> Rewrite:
        return self.learn([x.plan for x in cases], [x.numbers for x in cases], **options)

    def _cases(self, changes: Iterable[Values]) -> list[Case]:
        found = []
        for each in changes:
            if sample := self.pair.at(each):
                plan = sample.plan(self.pair.answers_for(sample, self.answers))
                found.append(Case(each, sample, plan))
        self.seen += found
        return found

    def _turned(self, size: Size, to: int, values: Values | None = None) -> Values:
        return size.dial.turned(
            self.pair.form, {**self.pair.old.trial.values, **(values or {})}, to
        )

    def run(self, sizes: list[Size]) -> Generalised:
        shown = [each for each in sizes if each.usual and self._shows(self._first(each))]
        hidden = [each for each in sizes if each.usual and each not in shown]
        switches = list(variations.switches(self.pair))
        quiet = [x for x in switches if self.pair.old_with(x) and not self._shows(x)]
        telling = list(self._telling([*map(self._first, hidden), *quiet]))
        shown += [each for each in hidden if self._first(each) in telling]
        varied = self._vary(shown)
        other_size = self.training[-1].changes if varied else {}
        # At two sizes, or else the shapes of the keys that a flag adds would seem constant.
        flags = [x for x in switches if x in telling or x not in quiet]
        self._accept([self._cases([x, {**other_size, **x}][: 1 + bool(varied)]) for x in flags])
        edges = (self._turned(size, to) for size in sizes for to in size.edges)
        self._accept([self._cases([each]) for each in edges])
        fixed = [each for each in sizes if each in shown and each not in varied]
        rewrite = self._with_conditions(self._with_undo(), [x for x in sizes if not x.usual])
        names = dict.fromkeys(name_of(each.dial.paths[0]) for each in fixed)
        changes = any(case.plan.changed for case in self.training)
        tried = len(self.training + self.tests)
        return Generalised(rewrite, tried, list(names), bool(shown), self.with_rules, changes)

    def _first(self, size: Size) -> Values:
        return self._turned(size, size.usual[0])

    def _shows(self, changes: Values) -> bool:
        trial = self.pair.old_with(changes)
        return trial is not None and trial.shapes != self.base.sample.old.shapes

    def _telling(self, changes: list[Values]) -> Iterator[Values]:
        """The changes that alter no shape, but the plan. Most do not, so they are tried together."""
        together = {path: to for each in changes for path, to in each.items()}
        if not (changes and self.with_rules):
            return
        if len(together) == len(changes) or len(changes) == 1:
            found = self._cases([together])
            del self.seen[len(self.seen) - len(found) :]
            if found and gives(self.rewrite, found[0].plan, found[0].numbers):
                return
        if len(changes) == 1:
            yield changes[0]
        else:  # Those of one argument are neighbours, and so get into different halves.
            yield from self._telling(changes[::2])
            yield from self._telling(changes[1::2])

    def _vary(self, sizes: list[Size]) -> list[Size]:
        """Accept what can be of these sizes, and test the result on all of them at once."""
        groups = [self._cases(self._turned(x, to) for to in self._values(x)) for x in sizes]
        enough = [each * (len(each) >= variations.SIZES_EACH) for each in groups]
        accepted = self._accept(enough)
        varied = [size for size, group in zip(sizes, groups) if group and group in accepted]
        if varied:
            both, self.tests = self._mixed(varied, 0), self._mixed(varied, -1)
            if not (self.tests and self._try(both)):
                self.training, self.tests, varied = [self.base], [], []
                self.rewrite = self._learned(self.training)
        return varied

    def _values(self, size: Size) -> list[int]:
        """A constructor may accept a size with which `forward` then fails."""
        works = (to for to in size.usual + size.spare if self.pair.at(self._turned(size, to)))
        return [to for to, _ in zip(works, range(variations.SIZES_EACH))]

    def _mixed(self, sizes: list[Size], which: int) -> list[Case]:
        """A case with as many of the sizes changed as go together."""
        for is_valid in (self.pair.old_with, self.pair.at):
            changes: Values = {}
            for size in sizes:
                values = (size.usual + size.spare)[:: which or 1]
                tries = ({**changes, **self._turned(size, to, changes)} for to in values)
                changes = next(filter(is_valid, tries), changes)
            if changes and (found := self._cases([changes])):
                return found
        return []

    def _accept(self, groups: list[list[Case]]) -> list[list[Case]]:
        """Add whole groups to the samples. One may only be explained once another is there."""
        waiting = [each for each in groups if each]
        if self.with_rules:
            waiting = [each for each in waiting if not any(x.plan.questions for x in each)]
        if not waiting or self._try([case for group in waiting for case in group]):
            return waiting
        accepted = [group for group in waiting if self._try(group)]
        return accepted + [x for x in waiting if accepted and x not in accepted and self._try(x)]

    def _try(self, cases: list[Case]) -> bool:
        with suppress(Unlearnable):
            rewrite = self._learned(self.training + cases)
            if not self.with_rules or all(gives(rewrite, x.plan, x.numbers) for x in self.tests):
                self.training, self.rewrite = self.training + cases, rewrite
                return True
        return False

    def _with_undo(self) -> Rewrite:
        with suppress(Unlearnable, Refusal):
            rewrite = self._learned(self.training, undo=True) if self.with_rules else self.rewrite
            if (back := rewrite.reverse()) and all(
                gives(rewrite, x.plan, x.numbers) and gives(back, x.plan.reverse(), x.numbers)
                for x in self.tests
            ):
                return rewrite
        return self.rewrite

    def _with_conditions(self, rewrite: Rewrite, untried: list[Size]) -> Rewrite:
        """Make a condition of each argument with which the rules would apply, and be wrong."""
        paths = []
        if any(steps.holes(make.step)[1] for make in rewrite.rules.makes):
            paths += [each.dial.paths[0] for each in untried if len(each.dial.paths) == 1]
        for case in sorted(self.seen, key=lambda each: len(each.changes)) * self.with_rules:
            if case.changes.keys().isdisjoint(paths) and _misleads(rewrite, case):
                paths += case.changes
        arguments = self.base.sample.arguments
        names = (name for name in map(name_of, paths) if name in arguments)
        return replace(rewrite, only_if={name: arguments[name] for name in names})


def _misleads(rewrite: Rewrite, case: Case) -> bool:
    try:
        rewrite.plan(case.plan.old.shapes, case.numbers)
    except ValueError:
        return False
    return not gives(rewrite, case.plan, case.numbers)
