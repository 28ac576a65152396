"""Whether a change breaks a model's checkpoints."""

from __future__ import annotations

from dataclasses import replace

from ckptfix.matching.paths import under
from ckptfix.migrations.learning.samples import Sample
from ckptfix.migrations.rules.patterns import ANYTHING, POSITIONAL
from ckptfix.plan import Note, Plan, Question
from ckptfix.recipes import Take, sources


def judge(sample: Sample) -> tuple[Plan | None, list[Note]]:
    """The plan if it shows a break, and a note for what could not be followed."""
    if sample.is_plainly_same:
        return None, []
    plan = sample.inferred
    doubts = [each for each in plan.questions if _is_unfollowed(each, sample)]
    questions = tuple(each for each in plan.questions if each not in doubts)
    moved = [key for key, rule in plan.rules.items() if rule.recipe != Take(key)]
    notes = [Note(f"not checked: {each.message}", each.position) for each in doubts]
    for key in [each for each in moved if each.endswith(ANYTHING)]:
        moved.remove(key)
        rule = plan.rules[key]
        message = f"{sources(rule.recipe)[0]} is now {key}, and cannot be followed"
        notes.append(Note(f"{message}; if it holds weights, run `ckptfix record`", rule.position))
    shared = plan.old.shapes.keys() & plan.new.shapes.keys()
    old, new = ([x for x in side.parameters if x in shared] for side in (plan.old, plan.new))
    is_reordered = old != new and plan.old.framework in POSITIONAL
    is_break = moved or questions or plan.dropped or plan.merged or is_reordered
    return replace(plan, questions=questions, notes=()) if is_break else None, notes[:1]


def _is_unfollowed(question: Question, sample: Sample) -> bool:
    """Whether the keys might be as they were, if only all the code could be followed."""
    old, new = sample.old.model, sample.new.model
    keys = {*question.old_keys, *question.new_keys}
    calls = [{gap.call for gap in model.gaps} for model in (old, new)]
    gaps = [
        g
        for g in old.gaps + new.gaps
        if g.identity is not None or g.call not in calls[0] & calls[1]
    ]
    tensors = [model.tensors.get(key) for model in (old, new) for key in keys]
    if all(any(under(key, gap.path) for gap in gaps) for key in keys):
        return True
    if any(x and (x.doubt or x.shape is None or None in x.shape) for x in tensors):
        return True
    is_same = all(sample.old.shapes.get(key) == sample.new.shapes.get(key) for key in keys)
    return is_same and (sample.failures > 0 or calls[0] != calls[1])


def is_same_model(sample: Sample) -> bool:
    """Whether a class with another name is the old one, and not a new model in its place."""
    plan = sample.inferred
    return 2 * len(plan.rules) >= max(len(plan.old.shapes), len(plan.new.shapes))


def can_run(sample: Sample) -> bool:
    flows = (each.model.dataflow() for each in (sample.old, sample.new))
    return all(any(x.outputs and x.name == "forward" for x in flow.entries) for flow in flows)
