"""The plan of two long models, from that of the same models with a few members in each list."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import TypeVar

from ckptfix.abridging.lists import lengths, member_of
from ckptfix.matching import answers as user
from ckptfix.matching.holdings import Holdings
from ckptfix.model import Model, ModuleInfo
from ckptfix.plan import Answers, Plan, Rule, Side
from ckptfix.recipes import Recipe, Stack, Take, map_inputs, shape_of, sources

T = TypeVar("T")
_SETTINGS = (bool, int, float, str, tuple, type(None))


class Irregular(Exception):
    """What holds for a few members may not hold for all."""


def lengthened(plan: Plan, old: Model, new: Model, answers: Answers, short: int, long: int) -> Plan:
    """`plan` is for lists of `short` members, and the models have lists of `long` ones."""
    before, after = Holdings.of(old), Holdings.of(new)
    olds, news = _Lists(plan.old, old, short, long), _Lists(plan.new, new, short, long)
    rules = news.spread(plan.rules, olds.rule_for)
    dropped = olds.spread(plan.dropped, lambda reason, _: reason)
    fresh = news.each_of(plan.fresh)
    read = {key for rule in rules.values() for key in sources(rule.recipe)}
    given = user.resolve(replace(answers, map=()), before, after)
    answered = {key for key, reason in dropped.items() if reason == "--drop"}
    if (
        plan.merged
        or {*read, *dropped} != before.shapes.keys()
        or {*rules, *fresh} != after.shapes.keys()
        or given.dropped - read != answered
        or given.fresh != set(fresh)
        or not all(_gives(x.recipe, before, after.shapes[key]) for key, x in rules.items())
    ):
        raise Irregular
    return Plan(
        old=before.side(set()),
        new=after.side(set()),
        rules={key: rules[key] for key in after.shapes if key in rules},
        dropped={key: dropped[key] for key in before.shapes if key in dropped},
        fresh=tuple(key for key in after.shapes if key in given.fresh),
        notes=tuple(replace(each, keys=news.each_of(each.keys)) for each in plan.notes),
    )


def _gives(recipe: Recipe, old: Holdings, shape: tuple[int, ...]) -> bool:
    try:
        return shape_of(recipe, old.shapes) == shape
    except ValueError:
        return False


class _Lists:
    """The lists that are longer in a model than on its side of the plan."""

    def __init__(self, side: Side, model: Model, short: int, long: int) -> None:
        self.short, self.long = short, long
        candidates = {name for name, n in lengths(side.shapes).items() if n == short}
        members = filter(None, (member_of(candidates, key) for key in side.shapes))
        self.names = {x.list for x in members if x.numbered(long - 1) in model.tensors}
        self._member = cache(lambda key: member_of(self.names, key))
        identities = {each.identity for each in model.tensors.values()}
        if len(model.tensors) - len(identities) != len(side.ties):  # Members share tensors.
            raise Irregular
        self._check_built_alike(model.modules)

    def _check_built_alike(self, modules: Mapping[str, ModuleInfo]) -> None:
        """A member that knows its number, or has other settings, may use its weights otherwise."""
        firsts: dict[tuple[str, str], object] = {}
        for path, module in modules.items():
            if member := member_of(self.names, path):
                build = _build(module)
                if firsts.setdefault((member.list, member.rest), build) != build:
                    raise Irregular
        if self.names and not firsts:  # Its keys are not its paths, so that cannot be told.
            raise Irregular

    def spread(
        self, few: Mapping[str, T], for_member: Callable[[T, int | None], T]
    ) -> dict[str, T]:
        """Say of every member what is said of the first, if that is how it is for the few."""

        def up_to(count: int) -> Iterator[tuple[str, T]]:
            for key, value in few.items():
                if (member := self._member(key)) and member.number == 0:
                    yield from ((member.numbered(n), for_member(value, n)) for n in range(count))

        outside = {key: value for key, value in few.items() if not self._member(key)}
        if {**outside, **dict(up_to(self.short))} != few:
            raise Irregular
        return {k: for_member(v, None) for k, v in outside.items()} | dict(up_to(self.long))

    def each_of(self, keys: Iterable[str]) -> tuple[str, ...]:
        return tuple(self.spread(dict.fromkeys(keys), lambda *_: None))

    def rule_for(self, rule: Rule, number: int | None) -> Rule:
        return Rule(self._recipe_for(rule.recipe, number), rule.reason, rule.position)

    def _recipe_for(self, recipe: Recipe, number: int | None) -> Recipe:
        """The first member's recipe for another member, or with None for all of them stacked."""
        if isinstance(recipe, Take):
            if (member := self._member(recipe.key)) is None:
                return recipe
            if number is None or member.number:
                raise Irregular
            return Take(member.numbered(number))
        if number is None and isinstance(recipe, Stack) and self._reads_members(recipe.parts):
            parts = tuple(self._recipe_for(recipe.parts[0], n) for n in range(self.long))
            if parts[: self.short] != recipe.parts:
                raise Irregular
            return Stack(parts, recipe.axis)
        return map_inputs(recipe, lambda part: self._recipe_for(part, number))

    def _reads_members(self, parts: Collection[Recipe]) -> bool:
        keys = (key for part in parts for key in sources(part))
        return len(parts) == self.short and any(map(self._member, keys))


def _build(module: ModuleInfo) -> tuple[object, ...]:
    settings = module.attributes.items()
    return module.class_name, [each for each in settings if type(each[1]) in _SETTINGS]
