"""`ckptfix check`. The interpreter is imported only once a model is known to be touched."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ckptfix.errors import BadInput, Position
from ckptfix.migrations.repository import git
from ckptfix.migrations.repository.git import Change, Tree
from ckptfix.migrations.repository.numbering import SUFFIX, check_numbers, migration_names
from ckptfix.migrations.repository.reach import Reach
from ckptfix.migrations.repository.settings import Settings, check_models, read_settings

if TYPE_CHECKING:
    from ckptfix.migrations.history import History
    from ckptfix.migrations.survey import Finding, Survey


class Verdict(NamedTuple):
    breaks: tuple[Finding, ...] = ()  # That no migration covers.
    notes: tuple[tuple[Position | None, str], ...] = ()
    pending: tuple[str, ...] = ()  # The files of the migrations that come with the change.
    needless: tuple[str, ...] = ()  # Models that those rewrite, though the code does not ask it.
    unstaged: tuple[str, ...] = ()  # Migrations that are on disk, and not part of the change.

    @property
    def passed(self) -> bool:
        return not (self.breaks or self.needless)


def check(
    top: Path, against: str | None, to: str | None, files: Collection[str] = (), whole: bool = False
) -> Verdict:
    """Judge the change from `against` to a revision, to `git.INDEX`, or to the work tree.

    `whole` seals no part and trusts no receipt, so the plans of breaks have every key.
    """
    settings, change = read_settings(top), git.change(top, against, to)
    check_models(top, settings)
    if change is None:
        return Verdict()
    for path in files:
        is_there = (top / path).exists() or change.old.read(path) or change.new.read(path)
        if path.split("/")[0] == ".." or not is_there:
            raise BadInput(path, "the repository has no such file or folder", "check the path")
    files = () if "." in files else files
    verdict = _check(change, settings, files, whole)
    if change.merging and not verdict.passed:  # What the other branch brings was judged there.
        other = _check(Change(change.merging, change.new), settings, files, whole)
        return other if other.passed else verdict
    return verdict


def recorded(tree: Tree, settings: Settings) -> list[str]:
    return migration_names(tree.names_in(settings.migrations))


def added(change: Change, settings: Settings) -> tuple[Change, History]:
    """The migrations that a change adds. If they were recorded late, it starts where they do."""
    from ckptfix.migrations.history import History

    def since(base: str) -> History:
        earlier = recorded(Tree(change.new.top, base), settings)
        names = [name for name in recorded(change.new, settings) if name not in earlier]
        return History.of(settings.migrations, names, change.new.read)

    history, top = since(change.base), change.new.top
    for migration in history.migrations[:1]:
        parent = git.commit(top, migration.parent)
        if parent and parent != change.base and git.is_ancestor(top, parent, change.base):
            return change._replace(base=parent), since(parent)
    return change, history


def _check(change: Change, settings: Settings, files: Collection[str], whole: bool) -> Verdict:
    names = recorded(change.new, settings)
    check_numbers(settings.migrations, names)
    history, pending = None, tuple[str, ...]()
    if names and not set(names) <= set(recorded(change.old, settings)):
        from ckptfix.migrations.repository import receipt

        change, history = added(change, settings)
        pending = _paths(settings, [each.name for each in history.migrations])
        if not whole and receipt.vouches_for(change, settings, pending):
            return Verdict(pending=pending)
    reach = Reach(change, settings, history is not None, files)
    if not (reach.subjects or history):
        return Verdict(notes=_unreadable(reach))

    from ckptfix.migrations.glancing import glance
    from ckptfix.migrations.survey import Survey

    survey = Survey(reach, reach.thorough) if reach.thorough or whole else glance(reach)
    if not reach.is_complete and any(each.may_be_guessed for each in survey.findings):
        survey = Survey(Reach(change, settings, True, files), every_factory=False)
    notes = _unreadable(reach) + tuple((x.position, x.message) for x in survey.notes.values())
    on_disk = recorded(Tree(change.new.top, None), settings) if change.new.revision == "" else []
    unstaged = _paths(settings, [name for name in on_disk if name not in names])
    if history is None:
        return Verdict(tuple(survey.findings), notes, unstaged=unstaged)
    breaks = tuple(each for each in survey.findings if not _is_covered(each, history))
    return Verdict(breaks, notes, pending, () if files else _needless(history, survey), unstaged)


def _paths(settings: Settings, names: list[str]) -> tuple[str, ...]:
    return tuple(f"{settings.migrations}/{name}{SUFFIX}" for name in names)


def _unreadable(reach: Reach) -> tuple[tuple[Position | None, str], ...]:
    return tuple((at, f"not checked: {why}") for at, why in reach.unreadable.items())[:1]


def _is_covered(finding: Finding, history: History) -> bool:
    """One model's rules may serve another, as a class's serve the factories that build it."""
    from ckptfix.migrations.coverage import covers

    names = {str(finding.subject.old), str(finding.subject.new)}
    own = [each for each in history.lineages if not names.isdisjoint(each.names)]
    others = [each for each in history.lineages if finding.subject.is_factory]
    return any(covers(each.entries, finding.sample, finding.plan) for each in own or others)


def _needless(history: History, survey: Survey) -> tuple[str, ...]:
    """Models whose migration has outlived its change, and would spoil good checkpoints."""
    from ckptfix.migrations.coverage import covers

    broken = {str(each.subject.new) for each in survey.findings}
    subjects = {str(each.new): each for each in survey.reach.subjects}
    found = []
    for lineage in history.lineages:
        name = lineage.names[-1]
        if name in broken or not lineage.steps:
            continue
        if name not in subjects:
            reach = survey.reach
            came_or_went = reach.is_gone(name) or reach.is_gone(name, reach.change.old)
            found += [name] * (len(lineage.steps) == 1 and not came_or_went)
        elif pair := survey.pairs.get(subjects[name]) or survey.pair(subjects[name]):
            found += [name] * (not covers(lineage.entries, pair.base, pair.base.inferred))
    return tuple(found)
