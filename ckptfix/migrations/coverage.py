"""Whether recorded migrations make up for a change."""

from __future__ import annotations

from collections.abc import Sequence

from ckptfix.errors import Refusal
from ckptfix.migrations.ages import reading
from ckptfix.migrations.history import Step
from ckptfix.migrations.learning.forms import canonical
from ckptfix.migrations.learning.layouts import same_order
from ckptfix.migrations.learning.samples import Sample
from ckptfix.migrations.routes import along
from ckptfix.migrations.rules.expansion import BY_HAND
from ckptfix.plan import Plan
from ckptfix.recipes import Take, sources


def covers(steps: Sequence[Step], sample: Sample, plan: Plan) -> bool:
    """Whether these steps of one model do what the code calls for, or say why they do not."""
    if any(step.entry.broken or step.entry.as_is for step in steps):
        return reading(steps[-1].entry.rewrite.after, plan.new.shapes) is not None
    try:
        recorded = along(steps, plan.old.shapes, sample.arguments, "", backwards=False)
    except Refusal:
        return False
    made = {key: recorded.new.shapes[key] for key in recorded.rules}
    wanted = {key: shape for key, shape in plan.new.shapes.items() if key not in recorded.fresh}
    if made != wanted or not same_order(recorded.new, plan.new):
        return False
    by_hand = {key for key, rule in recorded.rules.items() if BY_HAND in rule.reason}
    for key in plan.rules.keys() & recorded.rules.keys() - by_hand:
        ours, theirs = (canonical(each.rules[key].recipe) for each in (recorded, plan))
        # Composed steps can spell the same tensor in another way.
        is_alike = len(steps) > 1 and Take not in (type(ours), type(theirs))
        if ours != theirs and not (is_alike and set(sources(ours)) == set(sources(theirs))):
            return False
    untouched = {key for key, rule in recorded.rules.items() if rule.recipe == Take(key)} - by_hand
    return not any(each.new_keys and untouched >= set(each.new_keys) for each in plan.questions)
