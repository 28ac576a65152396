"""What a plan means for a checkpoint's parts, each worked out once and only when asked."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from operator import eq

from ckptfix.plan import Plan, Rule
from ckptfix.recipes import Shape, Take, sources
from ckptfix.rewriting.keys import parent


class Changes:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.known = plan.old.shapes.keys() | plan.dropped.keys()
        self.sources = {key: sources(rule.recipe) for key, rule in plan.rules.items()}
        self.trainable = [key for key in plan.old.parameters if key not in plan.old.frozen]

    def already_made(self) -> Changes:
        """No changes at all, to a checkpoint of the new model."""
        new = self.plan.new
        rules = {key: Rule(Take(key), "") for key in self.plan.rules}
        shapes = {key: new.shapes[key] for key in rules}
        saved = replace(
            new, shapes=shapes, parameters=tuple(k for k in new.parameters if k in rules)
        )
        return Changes(Plan(saved, saved, rules))

    def first(self, key: str) -> str:
        """The first old key of the same tensor."""
        return self.plan.old.ties.get(key, key)

    def missing(self, present: Collection[str], among: Collection[str] | None = None) -> list[str]:
        """The old keys that are needed, and that no tie makes up for."""
        have = {self.first(key) for key in present}
        wanted = self.plan.old.shapes if among is None else among
        return [k for k in wanted if self.first(k) not in have and k not in self.plan.dropped]

    def covers_trainable(self, present: Collection[str]) -> bool:
        wanted = self._kept_trainable or self.plan.old.shapes
        return len(present) >= len(self._kept_trainable) and not self.missing(present, wanted)

    @cached_property
    def _kept_trainable(self) -> list[str]:
        return [key for key in self.trainable if key not in self.plan.dropped]

    def parameters_like(self, shapes: list[Shape]) -> list[str]:
        """All parameters, or the trainable ones, if they have these shapes."""
        old = self.plan.old
        for keys in (old.parameters, self.trainable):
            if len(keys) == len(shapes) and [tuple(old.shapes[key]) for key in keys] == shapes:
                return list(keys)
        return []

    @cached_property
    def moved(self) -> set[str]:
        """The old keys that do not stay as they are."""
        rules = self.plan.rules
        return {k for k in self.known if k not in rules or rules[k].recipe != Take(k)}

    @cached_property
    def keeps_positions(self) -> bool:
        """Whether each parameter stands where it stood, under whatever name."""
        plan = self.plan
        taken = [
            plan.rules[key].recipe if key in plan.rules else None for key in plan.new.parameters
        ]
        before = [self.first(each.key) if isinstance(each, Take) else None for each in taken]
        return before == list(plan.old.parameters)

    @cached_property
    def unseen(self) -> list[str]:
        """Old keys of modules whose code was not followed: their place in the order is unknown."""
        old = self.plan.old
        return [key for key in old.shapes if old.classes and parent(key) not in old.classes]

    @cached_property
    def modules(self) -> dict[str, str]:
        """For each old module with tensors, the new module that holds them."""
        around: dict[str, list[str]] = {}  # The deepest new module with all of an old one.
        pairs = ((parent(old), parent(new)) for new, olds in self.sources.items() for old in olds)
        for old, new in dict.fromkeys(pairs):
            path = new.split(".") if new else []
            while old:
                known = around.get(old)
                if known is not None:
                    path = [a for a, _ in takewhile(lambda pair: eq(*pair), zip(known, path))]
                    if path == known:
                        break
                around[old], old = path, parent(old)
        return {"": ""} | {old: self._counterpart(old, path) for old, path in around.items()}

    def _counterpart(self, old: str, deepest: list[str]) -> str:
        """A module with only one child holds the same tensors as that child: choose a level."""
        levels = [".".join(deepest[:depth]) for depth in range(len(deepest), 0, -1)]
        if old in levels:
            return old
        if name := self.plan.old.classes.get(old):
            for level in levels:
                if self.plan.new.classes.get(level) == name:
                    return level
        if old in self._leaves:
            return ".".join(deepest)
        return ".".join(deepest[: old.count(".") + 1])

    @cached_property
    def _leaves(self) -> set[str]:
        return {parent(key) for key in self.plan.old.shapes}
