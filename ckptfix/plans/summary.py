"""What a plan changes, class by class, with repeats folded."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ckptfix.errors import Position
from ckptfix.plan import Plan
from ckptfix.plans.folding import fold, fold_all, grouped, skeleton
from ckptfix.plans.formulas import kind_of
from ckptfix.plans.outline import Edit, edits
from ckptfix.recipes import Take

Locate = Callable[[str], Position | None]

_FEWEST_FOLDED = 3  # Two lines, such as those of a swap, read better apart.


@dataclass(frozen=True, slots=True)
class Change:
    kind: str
    old: str
    new: str
    reason: str
    position: Position | None
    modules: tuple[str, ...]  # The instances that it concerns, folded.

    def __str__(self) -> str:
        return " -> ".join(filter(None, (self.old, self.new)))


@dataclass(frozen=True, slots=True)
class Section:
    """The changes within one class. Their names are relative to its instances."""

    old_class: str
    new_class: str
    modules: tuple[str, ...]  # The instances that changed, folded. The root is "".
    changes: tuple[Change, ...]


def summarise(plan: Plan, locate: Locate | None = None) -> list[Section]:
    """`locate` gives the position of a new module or key, where the source code is at hand."""
    if not plan.changed:
        return []
    by_class = grouped(edits(plan), lambda edit: _new_class(plan, edit))
    sections = [
        Section(
            old_class=_old_class(plan, found) or name,
            new_class=name,
            modules=_instances(found),
            changes=tuple(_changes(plan, found, locate)),
        )
        for (_, name), found in by_class.items()
    ]
    return sorted(sections, key=lambda section: section.modules != ("",))


def count_tensors(plan: Plan) -> dict[str, int]:
    """How many keys each kind of change makes or drops."""
    counts = Counter(
        "keep" if rule.recipe == Take(key) else kind_of(rule.recipe, plan.old.shapes)
        for key, rule in plan.rules.items()
    )
    return dict(counts + Counter(drop=len(plan.dropped), fresh=len(plan.fresh)))


def _new_class(plan: Plan, edit: Edit) -> tuple[bool, str]:
    path = ".".join(edit.owner.new)
    return not path, plan.new.classes.get(path, "" if path else plan.new.name)


def _old_class(plan: Plan, found: list[Edit]) -> str | None:
    # An edit to the order does not know which old module it belongs to.
    owners = (".".join(edit.owner.old) for edit in found if edit.kind != "order")
    return next((plan.old.classes.get(owner) for owner in owners), None)


def _instances(found: list[Edit]) -> tuple[str, ...]:
    return tuple(fold_all(map(".".join, dict.fromkeys(edit.owner.new for edit in found))))


def _changes(plan: Plan, found: list[Edit], locate: Locate | None) -> Iterator[Change]:
    repeats = grouped(found, lambda edit: (edit.kind, edit.old, edit.new)).values()
    for similar in grouped(repeats, lambda same: _pattern(same[0])).values():
        for lines in [similar] if len(similar) >= _FEWEST_FOLDED else [[s] for s in similar]:
            first = lines[0][0]
            position = locate(first.subject) if locate and first.subject else None
            if position is None and first.key in plan.rules:
                position = plan.rules[first.key].position
            yield Change(
                first.kind,
                fold([same[0].old for same in lines]),
                fold([same[0].new for same in lines]),
                first.reason,
                position,
                _instances([edit for same in lines for edit in same]),
            )


def _pattern(edit: Edit) -> tuple[object, ...]:
    return edit.kind, skeleton(f"{edit.old}\n{edit.new}\n{edit.reason}")
