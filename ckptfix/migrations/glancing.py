"""A survey with the unchanged parts of each model sealed, so that it costs what the edit reaches.

It is believed only where the insides of those parts cannot change the verdict.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from ckptfix.analysis.python.sealing import SEAL, WHOLE, Seal, Seals
from ckptfix.analysis.python.state import run
from ckptfix.migrations.learning.samples import Sample
from ckptfix.migrations.repository.reach import Reach
from ckptfix.migrations.survey import Finding, Survey
from ckptfix.migrations.wiring import holdings
from ckptfix.model import Model
from ckptfix.plan import Plan
from ckptfix.recipes import Take, sources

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
            seals.wanted.update(_in_question(finding), _moved_in_vain(finding, seals))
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


def _in_question(finding: Finding) -> Iterator[str]:
    """The calls of the sealed parts that are asked about, or that are tied in another way."""
    plan, sample = finding.plan, finding.sample
    old, new = _sealed(sample.old.model), _sealed(sample.new.model)
    asked = {key for each in plan.questions for key in (*each.old_keys, *each.new_keys)}
    if len(plan.old.ties) != len(plan.new.ties) or plan.merged:
        asked.update(*plan.old.ties.items(), *plan.new.ties.items(), *plan.merged)
    return (side[key].call for side in (old, new) for key in asked & side.keys())


def _moved_in_vain(finding: Finding, seals: Seals) -> Iterator[str]:
    """The calls of the sealed parts that have moved, and have no parameters to lose by it."""
    new = _sealed(finding.sample.new.model)
    recipes = ((key, rule.recipe) for key, rule in finding.plan.rules.items() if key in new)
    moved = {key: sources(recipe)[0] for key, recipe in recipes if recipe != Take(key)}
    # Of parts that move along with their list, one that has weights will do.
    named = [key for key, source in moved.items() if key.split(".")[-2:] != source.split(".")[-2:]]
    suspects = named if any(seals.holds_parameters(new[key]) for key in moved) else moved
    kinds = {new[key].call: new[key] for key in suspects}
    return (call for call, seal in kinds.items() if not seals.holds_parameters(seal))


def _is_conclusive(survey: Survey) -> bool:
    models = (each.model for sample in survey.samples for each in (sample.old, sample.new))
    if any(map(_names_its_keys, models)):
        return False
    if survey.findings:
        return all(_is_sure(each.plan) for each in survey.findings)
    return survey.notes.keys().isdisjoint(survey.pairs) and all(
        (not is_judged or sample.is_plainly_same) and _is_built_alike(sample, survey.reach)
        for sample, is_judged in survey.samples.items()
    )


def _names_its_keys(model: Model) -> bool:
    """Whether something but their attributes does. It would treat a sealed part's otherwise."""
    has_hooks = any(each.attributes.get("_state_dict_hooks") for each in model.modules.values())
    return has_hooks or any(key != info.path for key, info in model.tensors.items())


def _is_sure(plan: Plan) -> bool:
    """A new order of parameters is not: the parts that moved may have none."""
    is_moved = any(rule.recipe != Take(key) for key, rule in plan.rules.items())
    return plan.old.shapes != plan.new.shapes or (is_moved and not plan.questions)


def _is_built_alike(sample: Sample, reach: Reach) -> bool:
    """A constructor can change the insides of parts unseen, so in doubt they are built whole."""
    ran = {function for each in (sample.old, sample.new) for function in each.received}
    if reach.is_beyond(set().union(*(each.words() for each in ran))):
        return True
    try:
        old, new = (each and holdings(each.model) for each in sample.rebuilt())
    except Exception:  # The whole survey will make a note of it.
        return False
    return old is not None and old == new
