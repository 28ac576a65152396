"""A survey with the unchanged parts of each model sealed, so that it costs what the edit reaches.

It is believed only where the insides of those parts cannot change the verdict.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from ckptfix.analysis.python.sealing import SEAL, WHOLE, Seal, Seals
from ckptfix.analysis.python.state import run
from ckptfix.migrations.glancing.walks import builds_alike
from ckptfix.migrations.repository.reach import Reach
from ckptfix.migrations.survey import Finding, Survey
from ckptfix.model import Model
from ckptfix.recipes import Take

MOST_ROUNDS = 3


def glance(reach: Reach) -> Survey | None:
    """Nothing, if it takes the whole models to tell."""
    top = f"{reach.change.new.top.as_posix()}/"

    def is_unchanged(path: Path, name: str) -> bool:
        return reach.is_unchanged(path.as_posix().removeprefix(top), name)

    seals = Seals(is_unchanged)
    for _ in range(MOST_ROUNDS):
        opened = len(seals.wanted) + len(seals.entered)
        with run.sealing(seals):
            survey = Survey(reach, every_factory=False)
        if not seals.is_used:
            return survey
        for sample in survey.samples:
            old, new = (
                Counter(seal.call for seal in _sealed(each.model).values())
                for each in (sample.old, sample.new)
            )
            seals.wanted.update((old - new) + (new - old))
        for finding in survey.findings:
            seals.wanted.update(_in_question(finding, seals))
        if opened == len(seals.wanted) + len(seals.entered):
            return survey if _is_conclusive(survey) else None
    return None


def is_partial(finding: Finding) -> bool:
    """Whether its plan has one key for some whole part."""
    return bool(_sealed(finding.sample.new.model))


def _sealed(model: Model) -> dict[str, Seal]:
    """Each sealed part, by its one key."""
    return {
        f"{path}.{WHOLE}".lstrip("."): module.attributes[SEAL]
        for path, module in model.modules.items()
        if SEAL in module.attributes
    }


def _in_question(finding: Finding, seals: Seals) -> Iterator[str]:
    """The calls of sealed parts that are asked about, or that may have no weights to lose."""
    plan, sample = finding.plan, finding.sample
    old, new = _sealed(sample.old.model), _sealed(sample.new.model)
    for question in plan.questions:
        yield from (old[key].call for key in question.old_keys if key in old)
        yield from (new[key].call for key in question.new_keys if key in new)
    moved = [key for key, rule in plan.rules.items() if rule.recipe != Take(key)]
    if not moved and plan.old.shapes == plan.new.shapes:
        moved = [a for a, b in zip(plan.new.parameters, plan.old.parameters) if a != b]
    if all(key in new and not seals.holds_parameters(new[key]) for key in moved):
        yield from (new[key].call for key in moved)


def _is_conclusive(survey: Survey) -> bool:
    if survey.findings:
        plans = (each.plan for each in survey.findings)
        return all(plan.old.shapes != plan.new.shapes or not plan.questions for plan in plans)
    changed = {name for names in survey.reach.reached.values() for name in names}
    return survey.notes.keys().isdisjoint(survey.pairs) and all(
        (not is_judged or sample.is_plainly_same) and builds_alike(sample, changed)
        for sample, is_judged in survey.samples.items()
    )
