"""`ckptfix record`: the migration for the changes in the work tree."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ckptfix.errors import BadInput, CkptfixError, Refusal
from ckptfix.migrations import files, verdicts
from ckptfix.migrations.ages import reading
from ckptfix.migrations.checking import added, recorded
from ckptfix.migrations.coverage import covers
from ckptfix.migrations.history import History, Step
from ckptfix.migrations.learning.fitting import Unlearnable
from ckptfix.migrations.learning.generalising import Generalised, generalise
from ckptfix.migrations.learning.samples import Pair, Sample
from ckptfix.migrations.migration import Entry, Migration
from ckptfix.migrations.repository import git, receipt
from ckptfix.migrations.repository.git import Change, Tree
from ckptfix.migrations.repository.numbering import SUFFIX, check_numbers, number_of
from ckptfix.migrations.repository.reach import Reach, Subject
from ckptfix.migrations.repository.settings import Settings, check_models, read_settings
from ckptfix.migrations.survey import Survey
from ckptfix.plan import Answers, Plan
from ckptfix.plans.summary import summarise
from ckptfix.rewriting.output import staged

# Aligns with more answers until none is open or given, and returns all that were given.
Settle = Callable[[Callable[[Answers], Plan], Answers], Answers]


class Model(NamedTuple):
    """A model that the migration is about."""

    subject: Subject
    pair: Pair
    sample: Sample  # The one that shows the change.
    answers: Answers
    plan: Plan


@dataclass(frozen=True, slots=True)
class Recorded:
    models: list[tuple[Model, Generalised]]
    path: str | None  # None if no checkpoint breaks.
    removed: list[str]


class Recording:
    def __init__(self, top: Path, against: str | None) -> None:
        self.top, self.settings = top, read_settings(top)
        check_models(top, self.settings)
        change = git.change(top, against, None)
        if change is None:
            raise Refusal(str(top), "there is no commit to compare with", "commit the model first")
        self.change, self.replaced = _starting_point(change, self.settings, against)
        kept = [x for x in recorded(change.new, self.settings) if x not in self.replaced]
        check_numbers(self.settings.migrations, kept)
        self.history = History.of(self.settings.migrations, kept, change.new.read)
        self.survey = Survey(Reach(self.change, self.settings, thorough=True), every_factory=True)

    def _changed(self) -> Iterator[tuple[Subject, Pair, Sample]]:
        """Broken models, and those of their parts that have checkpoints of their own."""
        shown = {each.subject: (each.pair, each.sample) for each in self.survey.findings}
        broken = {each.new.text for each in shown}
        for subject, pair in self.survey.pairs.items():
            if pair.base.inferred.changed or pair.base.parts & broken:
                shown.setdefault(subject, (pair, pair.base))
        known = {each.names[-1].partition("::")[2] for each in self.history.lineages}
        backbones = {name for _, sample in shown.values() for name in _backbones(sample)}
        for subject in self.survey.reach.subjects:
            is_wanted = subject.old.text in known or subject.new.text in backbones
            if is_wanted and subject not in shown and (other := self.survey.pair(subject)):
                if verdicts.judge(other.base)[0]:
                    shown[subject] = other, other.base
        return ((subject, *found) for subject, found in shown.items())

    def models(self, answers: Answers, settle: Settle) -> list[Model]:
        found, used = [], set[object]()
        for subject, pair, sample in self._changed():
            own = settle(sample.plan, pair.answers_for(sample, answers))
            used.update(own.map, own.drop, own.fresh)
            found.append(Model(subject, pair, sample, own, sample.plan(own)))
        for answer in (*answers.map, *answers.drop, *answers.fresh):
            if answer not in used:
                where = answer if isinstance(answer, str) else "=".join(answer)
                cause = "this answer matches no key of a model that changed"
                raise BadInput(where, cause, "list the keys with `ckptfix show`")
        return found

    def write(self, models: list[Model], name: str | None, broken: str, as_is: str) -> Recorded:
        """A reason goes to the models with open questions, or to all if there are none."""
        doubtful = [each for each in models if each.plan.questions] or models
        entries, learned = list[Entry](), []
        for model in models:
            reasons = (broken, as_is) if model in doubtful else ("", "")
            if not any(reasons) and self._is_served(model, entries):
                continue
            if found := self._learn(model, *reasons):
                names = str(model.subject.new), str(model.subject.old), self._known_as(model)
                entries.append(Entry(*names, found.rewrite, *reasons))
                learned.append((model, found))
        if not entries:
            self._check_all_was_seen()
        folder, path = self.top / self.settings.migrations, None
        if entries:
            number = max((each.number for each in self.history.migrations), default=0) + 1
            stem = f"{number:04}_{_slug(name or _title(learned[0][0], broken, as_is))}"
            folder.mkdir(parents=True, exist_ok=True)
            with staged(folder / f"{stem}{SUFFIX}", replace=True) as scratch:
                scratch.write_text(files.dumps(Migration(stem, self.change.base, tuple(entries))))
            path = str(folder / f"{stem}{SUFFIX}")
        removed = [p for x in self.replaced if (p := str(folder / f"{x}{SUFFIX}")) != path]
        for each in removed:
            Path(each).unlink()
        if path:
            receipt.write(self.change, self.settings, [Path(path).relative_to(self.top).as_posix()])
        return Recorded(learned, path, removed)

    def _check_all_was_seen(self) -> None:
        """Only then is it known that there is nothing to record."""
        survey, remedy = self.survey, "correct that, or add the file to `exclude` in the settings"
        for position, why in survey.reach.unreadable.items():
            if survey.reach.script(self.change.new, position.path) is None:
                raise BadInput(position, f"it cannot be parsed: {why}", remedy)
            cause = f"its earlier version cannot be parsed: {why}"
            raise Refusal(position.path, cause, "name a sound revision with --against")
        for subject, note in survey.notes.items():
            if subject not in survey.pairs:
                raise Refusal(note.position or subject.new.path, note.message, remedy)

    def _is_served(self, model: Model, entries: list[Entry]) -> bool:
        """A factory needs no entry if that of its class gives its plan."""
        is_known = any(each.names[-1] == self._known_as(model) for each in self.history.lineages)
        steps = (Step(Migration("0", "", ()), x) for x in entries if not (x.broken or x.as_is))
        is_served = (covers([step], model.sample, model.plan) for step in steps)
        return model.subject.is_factory and not is_known and any(is_served)

    def _learn(self, model: Model, broken: str, as_is: str) -> Generalised | None:
        reach, where = self.survey.reach, str(model.subject.new)
        scripts = (reach.script(self.change.new, path) for path in reach.reached)
        thresholds = {each for script in scripts if script for each in script.thresholds()}
        try:
            pair = model.pair.around(model.sample)
            found = generalise(pair, model.answers, thresholds, not (broken or as_is))
        except Unlearnable as error:
            remedy = "record it with --break, and fix checkpoints with `ckptfix OLD NEW SRC DST`"
            raise Refusal(where, f"no migration can state this change: {error}", remedy) from None
        rewrite = found.rewrite
        if as_is and rewrite.before.families.keys() != rewrite.after.families.keys():
            remedy = "answer with --map, --drop and --fresh, or record it with --break"
            raise Refusal(where, "its keys changed, so checkpoints cannot stay as they are", remedy)
        return found if broken or as_is or found.changes_anything else None

    def _known_as(self, model: Model) -> str:
        """Its name in the last migration. It may have moved since, which needs none."""
        was, reach = str(model.subject.old), self.survey.reach
        latest = [each.entries[-1].entry for each in self.history.lineages]
        if any(entry.model == was for entry in latest):
            return was
        fitting = [
            entry.model
            for entry in latest
            if reading(entry.rewrite.after, model.plan.old.shapes)
            and reach.is_gone(entry.model, self.change.old)
        ]
        namesakes = [each for each in fitting if each.endswith(f"::{model.subject.old.text}")]
        return next(iter(namesakes or fitting), was)


def _starting_point(
    change: Change, settings: Settings, against: str | None
) -> tuple[Change, list[str]]:
    """The change that is still to be recorded, and the migrations that the new one replaces."""
    top, names = change.new.top, recorded(change.new, settings)
    if change.merging and set(recorded(Tree(top, change.merging), settings)) - set(
        recorded(change.old, settings)
    ):
        check_numbers(settings.migrations, names)
        change = Change(change.merging, change.new)
    own = [name for name in names if name not in recorded(change.old, settings)]
    if len(set(map(number_of, names))) < len(names):
        check_numbers(settings.migrations, [] if against else names)
        return change, own
    if committed := [name for name in recorded(Tree(top, "HEAD"), settings) if name in own]:
        paths = [f"{settings.migrations}/{name}{SUFFIX}" for name in committed]
        change = Change(git.last_addition(top, paths), change.new)
    elif against is None:
        with suppress(CkptfixError):  # A pending file that is spoilt is replaced all the same.
            change, _ = added(change, settings)
    return change, [name for name in own if name not in committed]


def _backbones(sample: Sample) -> Iterator[str]:
    """The classes that a model has one of, and that hold most of its tensors."""
    model = sample.new.model
    counts = Counter(each.class_name for each in model.modules.values())
    for path, module in model.modules.items():
        if path and counts[module.class_name] == 1 and not module.builtin:
            inside = sum(each.path.startswith(f"{path}.") for each in model.tensors.values())
            if 2 * inside > len(model.tensors):
                yield module.class_name


def _title(model: Model, broken: str, as_is: str) -> str:
    changes = [change for each in summarise(model.plan) for change in each.changes]
    if broken or as_is or not changes:
        return f"{'break' if broken else 'keep'} {model.subject.new.text}"
    subject = re.findall(r"[A-Za-z_]\w*", changes[0].old or changes[0].new)
    return " ".join([changes[0].kind, *subject[:1]])


def _slug(title: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", title.lower()).strip("_")[:40] or "change"
