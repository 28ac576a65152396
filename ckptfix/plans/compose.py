"""One plan for the work of two, so that a checkpoint is rewritten in one pass."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from ckptfix.errors import Refusal
from ckptfix.plan import Plan, Rule
from ckptfix.plans.simplify import Simplifier
from ckptfix.plans.soundness import unused
from ckptfix.recipes import Recipe, Take, sources, substitute

_ONE_BY_ONE = "apply the plans one after the other"


def compose(first: Plan, second: Plan) -> Plan:
    first.require_complete()
    second.require_complete()
    _check_that_they_meet(first, second)
    middle = {key: rule.recipe for key, rule in first.rules.items()}
    simplifier = Simplifier(first.old.shapes)
    rules, fresh = {}, set(second.fresh)
    for key, rule in second.rules.items():
        read = sources(rule.recipe)
        absent = [source for source in read if source not in middle]
        if absent and len(absent) < len(read):
            raise Refusal(
                key,
                f"it is made partly from {absent[0]!r}, which the first plan leaves out",
                "apply the first plan, load and save with that model, then apply the second",
            )
        if absent:
            fresh.add(key)
        elif rule.recipe == Take(key):
            rules[key] = first.rules[key]
        else:
            recipe = simplifier.simplify(substitute(rule.recipe, middle))
            reasons = [first.rules[k].reason for k in read if middle[k] != Take(k)]
            reason = ", then ".join(dict.fromkeys([*reasons[:1], rule.reason]))
            rules[key] = Rule(recipe, reason, None if recipe == Take(key) else rule.position)
    merged = (*first.merged, *_merged_earlier(second, middle))
    why = {old: why for key, why in second.dropped.items() for old in _read_for(key, middle)}
    why.update(first.dropped)
    return Plan(
        old=first.old,
        new=second.new,
        rules=rules,
        dropped={key: why.get(key, "dropped") for key in unused(first.old, rules, merged)},
        fresh=tuple(key for key in second.new.shapes if key in fresh),
        merged=merged,
        notes=first.notes + second.notes,
        backwards=first.backwards,
    )


def _check_that_they_meet(first: Plan, second: Plan) -> None:
    made, wanted = first.new, second.old
    remedy = "compose plans in order, with no change left out between them"
    if made.framework != wanted.framework:
        cause = f"the first plan ends in {made.framework}, and the second starts in another"
        raise Refusal(wanted.name, cause, remedy)
    for key in (*made.shapes, *wanted.shapes):
        if made.shapes.get(key) != wanted.shapes.get(key):
            cause = "the first plan does not end with this tensor as the second starts with it"
            raise Refusal(key, cause, remedy)


def _read_for(key: str, middle: Mapping[str, Recipe]) -> tuple[str, ...]:
    return sources(middle[key]) if key in middle else ()


def _merged_earlier(second: Plan, middle: Mapping[str, Recipe]) -> Iterator[tuple[str, ...]]:
    """The tensors that the second plan needs to be equal, under their first names."""
    for keys in second.merged:
        recipes = dict.fromkeys(middle.get(key) for key in keys)
        if len(recipes) > 1:
            if not all(isinstance(recipe, Take) for recipe in recipes):
                cause = "the second plan ties it to another tensor, and the first changes them"
                raise Refusal(keys[0], cause, _ONE_BY_ONE)
            yield tuple(recipe.key for recipe in recipes if isinstance(recipe, Take))
