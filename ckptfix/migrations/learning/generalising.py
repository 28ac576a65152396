"""Widening one plan into a rewrite, as far as other sizes of the model bear it out.

Each argument is varied on its own, and joins the samples if one set of rules explains them all.
The rules must then give the plan for a size that they have not seen. A sample that is left out
either does not fit the layouts, or makes its argument a condition of the rewrite.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple

from ckptfix.analysis.arguments.values import Values
from ckptfix.errors import BadInput, Refusal
from ckptfix.migrations.learning import variations
from ckptfix.migrations.learning.fitting import Unlearnable
from ckptfix.migrations.learning.links import name_of
from ckptfix.migrations.learning.rules import gives, learn, learn_layouts
from ckptfix.migrations.learning.samples import Pair, Sample
from ckptfix.migrations.learning.variations import Size
from ckptfix.migrations.rules import steps
from ckptfix.migrations.rules.expansion import Rewrite, whole_numbers
from ckptfix.plan import Answers, Plan, Question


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
    return _Widening(pair, answers, with_rules).run(variations.sizes(pair, thresholds))


class _Widening:
    def __init__(self, pair: Pair, answers: Answers, with_rules: bool) -> None:
        self.pair, self.answers = pair, answers
        self.learn: Callable[..., Rewrite] = learn if with_rules else learn_layouts
        self.with_rules, self.works = with_rules, partial(variations.works, pair)
        self.base = Case({}, pair.base, pair.base.plan(answers))
        self.seen, self.training, self.tests = [self.base], [self.base], list[Case]()
        self.rewrite = self._learned(self.training)

    def _learned(self, cases: Sequence[Case], **options: bool) -> Rewrite:
        return self.learn([x.plan for x in cases], [x.numbers for x in cases], **options)

    def _cases(self, changes: Iterable[Values]) -> list[Case]:
        found = []
        for each in changes:
            if sample := self.pair.at(each):
                try:
                    plan = sample.plan(self.pair.answers_for(sample, self.answers))
                except BadInput as error:  # The answers make no sense at this size.
                    plan = replace(sample.inferred, questions=(Question(error.cause),))
                found.append(Case(each, sample, plan))
        self.seen += found
        return found

    def run(self, sizes: list[Size]) -> Generalised:
        shown = [each for each in sizes if each.effect]
        hidden = {x: x.turned(to) for x in sizes if not x.effect for to in x.values(1)}
        switches = list(variations.switches(self.pair))
        quiet = [each for each in switches if not self._shows(each)]
        telling = list(self._telling([*hidden.values(), *quiet]))
        shown += [size for size, x in hidden.items() if x in telling and self._matters(size, x)]
        varied = self._vary(shown)
        varied += self._with_others([each for each in shown if each not in varied], varied)
        self._switch([each for each in switches if each in telling or each not in quiet])
        self._accept([self._cases([size.turned(to)]) for size in sizes for to in size.edges()])
        untried = [
            x for x in sizes if not (x.effect or x in varied) and (x in shown or x not in hidden)
        ]
        rewrite = self._with_conditions(self._with_undo(), untried)
        fixed = dict.fromkeys(name_of(x.dial.paths[0]) for x in shown if x not in varied)
        changes = any(case.plan.changed for case in self.training)
        tried = len(self.training + self.tests)
        return Generalised(rewrite, tried, list(fixed), bool(shown), self.with_rules, changes)

    def _switch(self, flags: list[Values]) -> None:
        # At two sizes, or else the shapes of the keys that a flag adds would seem constant.
        sizes = [{}, *(each.changes for each in self.training[1:][-1:])]
        accepted = self._accept([self._cases({**x, **flag} for x in sizes) for flag in flags])
        # Only together do they show in which order their keys come.
        keys = self.base.plan.old.shapes.keys()
        adding = [x.changes for x, *_ in accepted if x.plan.old.shapes.keys() > keys]
        if adding[1:]:
            self._accept([self._cases([{k: v for each in adding for k, v in each.items()}])])

    def _shows(self, changes: Values) -> bool:
        trial = self.pair.old_with(changes)
        return trial is not None and trial.shapes != self.base.sample.old.shapes

    def _telling(self, changes: list[Values]) -> Iterator[Values]:
        """Those of the changes that alter the plan. Most do not, so they are tried together."""
        together = {path: to for each in changes for path, to in each.items()}
        if not (changes and self.with_rules):
            return
        if all(each.items() <= together.items() for each in changes):
            found = self._cases([together])
            del self.seen[len(self.seen) - len(found) :]
            if found and gives(self.rewrite, found[0].plan, found[0].numbers):
                return
        if len(changes) == 1:
            yield changes[0]
        else:  # Those of one argument are neighbours, and so get into different halves.
            yield from self._telling(changes[::2])
            yield from self._telling(changes[1::2])

    def _matters(self, size: Size, tried: Values) -> bool:
        """That there is no model with one value does not show that the plan depends on a size."""
        if self.works(tried):
            return True
        others = size.working()
        if size.is_derived():  # A value that gives the new model other layers contradicts the rest.
            keys = self.base.sample.new.shapes.keys()
            others = (x for x in others if (at := self.pair.at(x)) and at.new.shapes.keys() == keys)
        found = list(islice(others, variations.SIZES_EACH))
        return not found or any(self._telling(found))

    def _with_others(self, left: list[Size], varied: list[Size]) -> list[Size]:
        """The lists that grow only with others, if the rules hold at the few lengths left."""
        parts = [x for x in left if any(map(x.is_part_of, varied))]
        groups = [self._cases(islice(each.working(), variations.SIZES_EACH)) for each in parts]
        accepted = self._accept(groups)
        return [size for size, group in zip(parts, groups) if not group or group in accepted]

    def _vary(self, sizes: list[Size]) -> list[Size]:
        """Accept what can be of these sizes, and test the result on all of them at once."""
        groups = [self._cases(islice(each.working(), variations.SIZES_EACH)) for each in sizes]
        enough = [each * (len(each) >= variations.SIZES_EACH) for each in groups]
        accepted = self._accept(enough)
        varied = [size for size, group in zip(sizes, groups) if group and group in accepted]
        for size, group in zip(sizes, enough):
            if group and size not in varied and self._with_cycles(size, group, varied):
                varied.append(size)
        if varied and not self._passes([x for x in varied if not any(map(x.is_part_of, varied))]):
            self.training, self.tests, varied = [self.base], [], []
            self.rewrite = self._learned(self.training)
        return varied

    def _passes(self, sizes: list[Size]) -> bool:
        """A test that fails becomes a sample, and then one that is still unseen must pass."""
        known = self._mixed(sizes, 0)
        for turn in (2, 3):
            self.tests = self._mixed(sizes, turn)
            if not self.tests or (turn > 2 and self.tests[0].changes in (x.changes for x in known)):
                return False
            if self._try(known):
                return True
            known += self.tests
        return False

    def _with_cycles(self, size: Size, group: list[Case], varied: list[Size]) -> bool:
        """Lists of unlike members may only be explained once those are seen in other places."""
        if any(each.plan.questions for each in group):
            return False
        # With one member of another width, and more layers in each.
        widths = [x for x in varied if x.dial.paths[0] in size.dial.paths and not x.is_count]
        start: Values = {}
        for each in (*widths[:1], *(x for x in varied if x.is_count and not x.is_part_of(size))):
            start = each.turned([*each.values(3)][-1], start)
        more = self._cases(filter(self.works, size.cycled(start)))
        return bool(more and self._accept([group + more]))

    def _mixed(self, sizes: list[Size], turn: int) -> list[Case]:
        """A case with as many of the sizes changed as go together. Each turn has other values."""
        for is_valid in (self.pair.old_with, self.works):
            changes: Values = {}
            for size in sizes:
                values = [*size.values(turn + 1)][::-1] if turn else size.values()
                changes = next(filter(is_valid, (size.turned(x, changes) for x in values)), changes)
            if changes and self.works(changes) and (found := self._cases([changes])):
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
        paths, general = [], {path for case in self.tests for path in case.changes}
        if any(steps.holes(make.step)[1] for make in rewrite.rules.makes):
            paths += [each.dial.paths[0] for each in untried if len(each.dial.paths) == 1]
            paths += variations.tables(self.pair)
        for case in sorted(self.seen, key=lambda each: len(each.changes)) * self.with_rules:
            if case.changes.keys().isdisjoint(paths) and _misleads(rewrite, case):
                # A width that was only made larger for the sake of another number is not to blame.
                paths += [x for x in case.changes if x not in general] or case.changes
        arguments = self.base.sample.arguments
        names = (name for name in map(name_of, paths) if name in arguments)
        return replace(rewrite, only_if={name: arguments[name] for name in names})


def _misleads(rewrite: Rewrite, case: Case) -> bool:
    try:
        rewrite.plan(case.plan.old.shapes, case.numbers)
    except ValueError:
        return False
    return not gives(rewrite, case.plan, case.numbers)
