"""Whether a plan would differ under other values of the arguments that were only assumed."""

from __future__ import annotations

from collections.abc import Mapping

from ckptfix.matching.alignment import Alignment
from ckptfix.model import Reach, Verdict
from ckptfix.plan import Plan
from ckptfix.recipes import Counter, Shape, Take, sources


def reach(alignment: Alignment, plan: Plan) -> Reach:
    if any(not isinstance(rule.recipe, Take | Counter) for rule in plan.rules.values()):
        return Reach.VALUES
    parts = (part for view in (alignment.old, alignment.new) for part in view.sites.of_part)
    return Reach.SLICES if any(part.selection for part in parts) else Reach.NAMES


def compare(plan: Plan, other: Plan, state: Mapping[str, Shape] | None) -> Verdict:
    ours, theirs = (
        {
            key: rule.recipe
            for key, rule in each.rules.items()
            if state is None or all(source in state for source in sources(rule.recipe))
        }
        for each in (plan, other)
    )
    if other.questions:
        return Verdict.INCOMPLETE if theirs.items() <= ours.items() else Verdict.WORSE
    if ours == theirs:
        return Verdict.SAME
    return Verdict.WORSE if _remarks(other) > _remarks(plan) else Verdict.DIFFERENT


def _remarks(plan: Plan) -> int:
    return sum(len(note.keys) or 1 for note in plan.notes)
