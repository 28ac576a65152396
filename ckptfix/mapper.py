"""Stage two: align two models by how their weights are used, and write the plan."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from ckptfix.errors import BadInput
from ckptfix.matching import answers as user
from ckptfix.matching import assumptions
from ckptfix.matching.alignment import Alignment
from ckptfix.matching.constants import rebuilt_buffers
from ckptfix.matching.holdings import Holdings, saved_state
from ckptfix.matching.planning import set_aside, write_plan
from ckptfix.matching.view import Reading
from ckptfix.model import Evidence, Model, Verdict
from ckptfix.plan import Answers, Plan
from ckptfix.recipes import Shape


def align(
    old: Model, new: Model, answers: Answers | None = None, evidence: Evidence | None = None
) -> Plan:
    """Return the plan that gives each new weight the old one that did its job."""
    answers, state = answers or Answers(), saved_state(old, evidence or Evidence())
    alignment, plan = _align(old, new, answers, state, Reading())
    if plan.questions or not new.assumed:
        return plan

    def judge(other_old: Model, other_new: Model) -> Verdict:
        try:
            _, other = _align(other_old, other_new, answers, state, alignment.reading)
        except BadInput:  # An answer names a key that these models lack.
            return Verdict.DIFFERENT
        return assumptions.compare(plan, other, state)

    return replace(plan, questions=tuple(new.assumed(judge, assumptions.reach(alignment, plan))))


def _align(
    old: Model, new: Model, answers: Answers, state: Mapping[str, Shape] | None, first: Reading
) -> tuple[Alignment, Plan]:
    """Read the graphs one way, and in other ways for as long as that leaves fewer questions."""
    before, after = Holdings.of(old, state), Holdings.of(new)
    if not after.has_unknown_sizes:  # Otherwise unknown sizes pair with unknown ones.
        before.take_sizes_from_checkpoint()
    given = user.resolve(answers, before, after)
    mapped = {stock for pair in given.mapped for stock in pair}
    rebuilt = set(rebuilt_buffers(before, after)) - mapped
    left_out = {*rebuilt, *set_aside(before, after, given)}

    def attempt(reading: Reading) -> tuple[Alignment, Plan]:
        alignment = Alignment(before, after, given, left_out, reading)
        return alignment, write_plan(alignment, rebuilt)

    alignment, plan = attempt(first)
    tried = {first}
    waiting = [*alignment.other_readings(), Reading()] if plan.questions else []
    while waiting and plan.questions:
        if (reading := waiting.pop(0)) not in tried:
            tried.add(reading)
            alignment, other = attempt(reading)
            if len(other.questions) < len(plan.questions):
                plan, waiting = other, [*alignment.other_readings(), *waiting]
    return alignment, plan
