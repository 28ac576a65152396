"""Comparing the old and new versions of the models that a change reaches."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice

from ckptfix.errors import CkptfixError
from ckptfix.migrations import verdicts
from ckptfix.migrations.learning import variations
from ckptfix.migrations.learning.samples import Pair, Sample
from ckptfix.migrations.lens import Lens
from ckptfix.migrations.pairing import Versions
from ckptfix.migrations.repository.reach import Reach, Subject
from ckptfix.migrations.rules.patterns import family
from ckptfix.migrations.variants import Variants
from ckptfix.plan import Note, Plan
from ckptfix.plans.folding import grouped

LONG_FILE = 500  # Lines.
FEW_CLASSES = 4
FEW_FACTORIES = 3  # That a quick look builds, besides those that were edited.


@dataclass(frozen=True, eq=False)
class Finding:
    """A model whose checkpoints the change breaks."""

    subject: Subject
    pair: Pair
    sample: Sample  # With the arguments at which it shows.
    plan: Plan  # Without what is only in doubt because code cannot be followed.

    @property
    def may_be_guessed(self) -> bool:
        """Whether only sizes differ, which other arguments for the new class might put right."""
        return (
            bool(self.plan.questions) and self.plan.old.shapes.keys() == self.plan.new.shapes.keys()
        )


class Survey:
    def __init__(self, reach: Reach, every_factory: bool, lens: Lens | None = None) -> None:
        self.reach, self._every_factory, self._lens = reach, every_factory, lens or Lens(reach)
        self.findings: list[Finding] = []
        self.notes: dict[Subject, Note] = {}
        self.pairs: dict[Subject, Pair] = {}  # Those that were compared, broken or not.
        self._built: set[str] = set()  # Classes that were compared as parts of others.
        self._roots: set[str] = set()  # Those compared as models.
        self._variants = Variants(self._lens)
        self._versions, self.pair = Versions(reach.change), cache(self._pair)
        classes = [each for each in reach.subjects if not each.is_factory]
        if not self._is_settled_by_parts(classes):
            self._look_at_classes(classes)
            if every_factory or not self._has_sure_break:
                self._look_at_factories([each for each in reach.subjects if each.is_factory])

    @property
    def _has_sure_break(self) -> bool:
        return bool(self.findings) and not any(each.may_be_guessed for each in self.findings)

    def _is_settled_by_parts(self, classes: list[Subject]) -> bool:
        """The edited classes are often far less to look at than all that uses them."""
        reach = self.reach
        parts = [each for each in classes if each.new in reach.edited]
        is_much = reach.edited_lines > LONG_FILE or len(classes) > FEW_CLASSES
        is_worth_it = parts and len(parts) < len(classes) and is_much
        is_one_file = len({name.path for name in reach.edited}) == 1
        if reach.thorough or reach.settings.models or not (is_worth_it and is_one_file):
            return False
        for subject in parts:
            self._look_at_model(subject, is_used=True)
        if self._has_sure_break:
            return True
        is_each_seen = all(each in self.pairs or each.new.text in self._roots for each in parts)
        if is_each_seen and not (self.findings or self.notes):
            names = {each.new.text for each in parts}
            if reach.differences.are_local_to(names, self._lens.only_traced()):
                return True
        self.findings, self.pairs, self._built, self._roots = [], {}, set(), set()
        self._variants = Variants(self._lens)
        return False

    def _pair(self, subject: Subject) -> Pair | None:
        """Both models; or nothing, and a note if they are models that cannot be followed."""
        is_model = False
        try:
            is_model = bool(self.reach.settings.models) or self._versions.is_model(subject)
            if is_model or subject.is_factory:
                return self._versions.pair(subject)
        except Exception as error:
            if is_model or not (subject.is_factory or self.pairs):
                self._note(subject, error)
        return None

    def _note(self, subject: Subject, error: Exception) -> None:
        """Not even a fault of the analysis may stand in the way of a commit."""
        where, cause = None, f"a bug in ckptfix, which `ckptfix diff` will show ({error!r})"
        if isinstance(error, CkptfixError):
            where, cause = None if isinstance(error.where, str) else error.where, error.cause
        self.notes[subject] = Note(f"{subject.new} was not checked: {cause}", where)

    def _look_at_classes(self, subjects: list[Subject]) -> None:
        """Whole models first: a part is judged as they build it, not with guessed arguments."""
        words = {each: self.reach.words(each.new) for each in subjects}
        waiting = list(subjects)
        while waiting:
            used = set().union(*(words[each] for each in waiting))
            outermost = [each for each in waiting if each.new.text not in used] or waiting[-1:]
            for subject in outermost:
                waiting.remove(subject)
                is_part = subject.new.text in self._built and not self.reach.settings.models
                is_used = any(subject.new.text in words.get(each, ()) for each in self.pairs)
                is_told = any(subject.new.text in each.sample.parts for each in self.findings)
                if not (is_part or is_used):
                    self._look_at_model(subject, is_used)
                elif not is_part or (subject.new in self.reach.edited and not is_told):
                    self._look_at(subject, is_part, is_used)

    def _look_at_model(self, subject: Subject, is_used: bool) -> None:
        """A factory knows what a class's arguments look like, where guesses may fail."""
        reach, found = self.reach, len(self.findings)
        bases = () if reach.thorough else reach.bases_of(subject)
        if reach.needs_factory(subject) and (pair := self._look_at_factory_of(subject, bases)):
            if not reach.thorough and (self.findings[found:] or self._stands_for(pair, subject)):
                return
        self._look_at(subject, is_part=False, is_used=is_used)
        pair = self.pairs.get(subject)
        if not self.findings[found:] and (pair is None or pair.base.old.faults):
            if self._look_at_factory_of(subject):
                self.notes.pop(subject, None)

    def _stands_for(self, factory: Pair, subject: Subject) -> bool:
        """Whether a class cannot show more than its factory has, by its flags or its defaults."""
        edit = self.reach.edited.get(subject.new)
        if edit and edit.has_other_defaults:
            return False
        is_varied = self._lens.flags() or self._lens.may_build_otherwise()
        return not is_varied or variations.reaches_every_option(factory, subject.new.text)

    def _look_at_factory_of(self, subject: Subject, bases: Collection[str] = ()) -> Pair | None:
        """The first that builds a class, unless one before it builds one of these bases."""
        for factory in islice(self.reach.factories_of(subject), FEW_FACTORIES):
            modules = pair.base.new.model.modules.values() if (pair := self.pair(factory)) else ()
            if any(each.class_name == subject.new.text for each in modules):
                if factory not in self.pairs:
                    self._look_at(factory, is_part=False)
                return self.pairs.get(factory)
            if pair and pair.base.root in bases:  # The class can borrow what its base was given.
                break
        return None

    def _look_at(self, subject: Subject, is_part: bool, is_used: bool = False) -> None:
        if (pair := self.pair(subject)) is None:
            return
        try:
            is_first = pair.base.root not in self._built | self._roots
            sample = self._lens.to_judge(pair, pair.base, is_first) or pair.base
            plan, notes = verdicts.judge(sample)
            if subject.old.text != subject.new.text and not verdicts.is_same_model(sample):
                return
            if is_used and not verdicts.can_run(sample):  # A base class, say.
                return
            self.pairs[subject] = pair
            self._built |= pair.base.parts
            self._roots.add(pair.base.root)
            self.notes.update((subject, each) for each in notes if not is_part)
            whole = [Finding(subject, pair, sample, plan)] if plan else []
            for finding in whole or islice(self._in_variants(subject, pair), 1):
                if not (is_part and finding.may_be_guessed):
                    self.findings.append(finding)
        except Exception as error:
            self._note(subject, error)

    def _in_variants(self, subject: Subject, pair: Pair) -> Iterator[Finding]:
        pair = self._lens.current(pair)
        for changes in chain(self._variants.named(pair), self._variants.telling(pair)):
            built = pair.at(changes)
            sample = built and self._lens.to_judge(pair, built, is_first=False)
            if sample and (plan := verdicts.judge(sample)[0]):
                yield Finding(subject, pair, sample, plan)

    def _look_at_factories(self, subjects: list[Subject]) -> None:
        """A factory's arguments can change, and it may build what its class's defaults do not."""
        reach, thorough = self.reach, self._every_factory
        edited = [each for each in subjects if each.new in reach.edited]
        flagged = {name.path for name, each in self._lens.conditions() if each.holds}
        takes_all = thorough and bool(self.findings)
        near = (x for x in subjects if takes_all or x.new.path in flagged or reach.is_near(x))
        others = [each for each in near if each not in edited]
        # A shared helper reaches the factories of every file, and a few of all must do.
        by_file = grouped(others, lambda x: x.new.path in flagged and x.new.path).values()
        kinds = {_kinds(pair.base) for pair in self.pairs.values()}
        for subject in chain(edited, *(x[: None if thorough else FEW_FACTORIES] for x in by_file)):
            if subject in self.pairs or (pair := self.pair(subject)) is None:
                continue
            is_untold = not (reach.distance(subject) and self.findings)
            is_new_kind = _kinds(pair.base) not in kinds
            if is_new_kind or (is_untold and self._differs_somewhere(pair)):
                kinds.add(_kinds(pair.base))
                self._look_at(subject, is_part=False)

    def _differs_somewhere(self, pair: Pair) -> bool:
        if not self._lens.holds_alike(pair.base):
            return True
        has_flags = not self.findings and any(each.holds for _, each in self._lens.conditions())
        return has_flags and any(self._variants.telling(self._lens.current(pair)))


def _kinds(sample: Sample) -> tuple[frozenset[str], ...]:
    return tuple(frozenset(map(family, each.shapes)) for each in (sample.old, sample.new))
