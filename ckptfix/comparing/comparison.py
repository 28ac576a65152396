"""Two models that have been read, and the plans between them."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from ckptfix import mapper, stale
from ckptfix.digest import digest
from ckptfix.errors import Position
from ckptfix.model import Evidence, Model
from ckptfix.plan import Answers, Plan, Question, Side


@dataclass(frozen=True)
class Comparison:
    """An old model and its counterpart, read once and aligned as often as answers arrive."""

    old: Model
    new: Model
    evidence: Evidence
    stale_keys: stale.Stale = field(default_factory=dict)

    def plan(self, answers: Answers) -> Plan:
        """The plan for reading. Without a checkpoint, it lacks keys that the code hides."""
        answers = stale.for_matching(answers, self.stale_keys, self.old)
        plan = mapper.align(self.old, self.new, answers, self.evidence)
        return stale.dropping(plan, self.stale_keys)

    def plan_to_apply(self, answers: Answers) -> Plan:
        """The plan for saving or applying, which must know every key."""
        plan = self.plan(answers)
        if plan.old.shapes == {**plan.new.shapes, **self.stale_keys} and plan.changed:
            plan = replace(plan, old=replace(plan.old, digest=digest(self.old)))
        if not self.evidence.states and (hidden := _first_hidden(self.old, plan.old)):
            plan = replace(plan, questions=(*plan.questions, hidden))
        return plan

    def locate(self, path: str) -> Position | None:
        """The code that builds a module or tensor of the new model."""
        found = self.new.modules.get(path) or self.new.tensors.get(path)
        return found.where() if found and found.where else None


def _first_hidden(model: Model, side: Side) -> Question | None:
    hidden = [(key, each.where) for key, each in model.tensors.items() if key not in side.shapes]
    hidden += [(gap.path, gap.where) for gap in model.gaps if gap.identity is not None]
    for path, where in hidden:
        message = f"the code does not show the keys and shapes of {path}; give a --checkpoint"
        return Question(message, where() if where else None, old_keys=(path,))
    return None
