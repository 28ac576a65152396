"""An old model and its counterpart, built and compared at whichever arguments are asked for."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property, partial
from typing import Any

from ckptfix.analysis.arguments import given, learning
from ckptfix.analysis.arguments.carrying import carry
from ckptfix.analysis.arguments.form import Form
from ckptfix.analysis.arguments.instance import Instance
from ckptfix.analysis.arguments.representative import representative
from ckptfix.analysis.arguments.starting import Start
from ckptfix.analysis.arguments.trials import Trial, Workshop
from ckptfix.analysis.arguments.values import Path, Values, is_plain
from ckptfix.analysis.program import Program
from ckptfix.errors import CkptfixError, Position
from ckptfix.matching.paths import under
from ckptfix.migrations import wiring
from ckptfix.migrations.learning.links import Links, name_of, own_paths, varied
from ckptfix.migrations.rules.patterns import ANYTHING
from ckptfix.model import Evidence, Model
from ckptfix.plan import Answers, Plan

MOST_EFFORT = 200_000  # Of searching for what the new code calls an old argument.

_INDEX = re.compile(r"(?<![^.])[0-9]+(?![^.])")


@dataclass(frozen=True, eq=False)
class Sample:
    old: Trial
    new: Trial
    arguments: dict[str, Any]  # The old model's, as far as they are plain data.
    shops: tuple[Workshop, Workshop]

    def rebuilt(self) -> Sample | None:
        old, new = (shop.afresh(x.values) for shop, x in zip(self.shops, (self.old, self.new)))
        return replace(self, old=old, new=new) if old and new else None

    def plan(self, answers: Answers) -> Plan:
        """A module that cannot be followed has one key in it, `module.*`."""
        from ckptfix import mapper  # Most edits that the hook sees need no plan.
        from ckptfix.migrations.rules.expansion import BY_HAND

        old, new = self.old.model, self.new.model
        state = {k: tuple(n or 1 for n in each.shape or ()) for k, each in old.tensors.items()}
        state |= {gap.path + ANYTHING: () for gap in old.gaps if gap.identity is not None}
        plan = mapper.align(old, new, answers, Evidence([state]))
        rules = {
            key: replace(rule, reason=BY_HAND)
            for key, rule in plan.rules.items()
            if any(under(key, name) for _, name in answers.map)
        }
        return replace(plan, rules={**plan.rules, **rules})

    @cached_property
    def inferred(self) -> Plan:
        return self.plan(Answers())

    @cached_property
    def is_plainly_same(self) -> bool:
        return self.old is self.new or wiring.is_plainly_same(self.old.model, self.new.model)

    @cached_property
    def failures(self) -> int:
        return sum(len(each.model.dataflow().failures) for each in (self.old, self.new))

    @property
    def root(self) -> str:
        """The new model's class."""
        return self.new.model.modules[""].class_name

    @cached_property
    def parts(self) -> set[str]:
        """The classes of the new model's modules."""
        return {each.class_name for each in self.new.model.modules.values() if each.path}

    def locate(self, path: str) -> Position | None:
        found = self.new.model.modules.get(path) or self.new.model.tensors.get(path)
        return found.where() if found and found.where else None


class Pair:
    """Raises `CkptfixError` if either model cannot be built."""

    def __init__(
        self, old: Program, old_text: str, new: Program, new_text: str, *configs: Mapping[str, Any]
    ) -> None:
        self.anew = partial(Pair, old, old_text, new, new_text, *configs)
        if "(" in old_text:
            self.old, self._new = _typed(old, old_text), _typed(new, new_text)
        else:
            self.old = representative(learning.begin(old, old_text, Evidence(configs=configs)))
            self._new = carry(self.old, new, new_text, Evidence())
        self.form, self._effort = self.old.form, MOST_EFFORT
        self._samples: dict[str, Sample | None] = {}
        self.base = self._sample(self.old.trial, self._new.trial)

    def around(self, sample: Sample) -> Pair:
        """The same pair, with one of its samples as the base."""
        other = copy(self)
        vars(other).pop("_base_names", None)
        vars(other).pop("_typed_links", None)
        other.old = replace(self.old, trial=sample.old)
        other._new, other.base = replace(self._new, trial=sample.new), sample
        return other

    def _sample(self, old: Trial, new: Trial) -> Sample:
        values = {
            p: self.form.value(old.values, p) for p in own_paths(replace(self.old, trial=old))
        }
        plain = {name_of(path): value for path, value in values.items() if is_plain(value)}
        return Sample(old, new, plain, (self.old.shop, self._new.shop))

    @cached_property
    def _links(self) -> dict[Path, Path]:
        """The new model's argument for each of the old one's."""
        return {old: new for new, old in self._new.namesakes.items()}

    @cached_property
    def _typed_links(self) -> Links:
        return Links(self.old, self._new)

    def old_with(self, changes: Values) -> Trial | None:
        return varied(self.old, changes)

    def at(self, changes: Values) -> Sample | None:
        """Both models with other arguments, unless either fails with those."""
        sample = self.untraced(changes)
        with suppress(CkptfixError):
            return sample if sample and sample.failures <= self.base.failures else None
        return None

    def untraced(self, changes: Values) -> Sample | None:
        if (key := repr((self.old.trial.values, changes))) not in self._samples:
            self._samples[key] = self._build(changes)
        return self._samples[key]

    def _build(self, changes: Values) -> Sample | None:
        if (old := self.old_with(changes)) is None:
            return None
        if self._new.is_typed:
            linked, may_miss = self._typed_links.carry(changes), self._typed_links.may_miss(changes)
        else:
            linked = {self._links[path]: to for path, to in changes.items() if path in self._links}
            may_miss = bool(changes.keys() - self._links.keys()) and self._may_be_renamed
        new = varied(self._new, linked)
        try:
            if may_miss and self._effort > 0:
                form = self._new.form
                found = carry(replace(self.old, trial=old), form.program, form.name, Evidence())
                new, self._effort = found.trial, self._effort - found.shop.effort
            return self._sample(old, new) if new else None
        except CkptfixError:
            return None

    @cached_property
    def _may_be_renamed(self) -> bool:
        linked = set(self._links.values())
        return any(each.path not in linked for each in self._new.form.leaves({}))

    def answers_for(self, sample: Sample, answers: Answers) -> Answers:
        """What the answers for the base mean at another size."""
        old, new = _names(sample.old.model), _names(sample.new.model)
        pairs = [
            (name, _INDEX.sub(lambda _: next(indices), target))  # noqa: B023
            for source, target in answers.map
            for name in _analogues(source, [x for x, _ in answers.map], self._base_names[0], old)
            if name == source or _INDEX.findall(source) == _INDEX.findall(target)
            for indices in [iter(_INDEX.findall(target if name == source else name))]
        ]
        return Answers(
            tuple(dict.fromkeys(pair for pair in pairs if pair[0] in old and pair[1] in new)),
            tuple(_globs(answers.drop, self._base_names[0], old)),
            tuple(_globs(answers.fresh, self._base_names[1], new)),
        )

    @cached_property
    def _base_names(self) -> tuple[set[str], set[str]]:
        return _names(self.base.old.model), _names(self.base.new.model)


def _typed(program: Program, expression: str) -> Instance:
    shop = Workshop(Form(program, given.callee(expression) or f"(lambda: {expression})"))
    values = given.typed(shop.form, expression) if given.callee(expression) else {}
    return Instance(shop, Start(shop).find(values), is_typed=True)


def _names(model: Model) -> set[str]:
    paths = {gap.path for gap in model.gaps if gap.identity is not None}
    keys = {*model.tensors, *(path + ANYTHING for path in paths)}
    starts = {key.rsplit(".", n)[0] for key in keys for n in range(1, key.count(".") + 1)}
    return keys | starts | model.modules.keys()


def _analogues(name: str, named: list[str], base: set[str], other: set[str]) -> list[str]:
    """A name; and if it was said of every member of its list, the members of a longer list."""
    kind = _INDEX.sub("0", name)
    if {each for each in base if _INDEX.sub("0", each) == kind} <= set(named):
        return [name, *sorted(each for each in other - base if _INDEX.sub("0", each) == kind)]
    return [name]


def _globs(globs: tuple[str, ...], base: set[str], other: set[str]) -> Iterator[str]:
    def matches(names: set[str], glob: str) -> list[str]:
        leaves = names - {name.rpartition(".")[0] for name in names}
        return [name for name in leaves if name == glob or fnmatchcase(name, glob)]

    named = [key for glob in globs for key in matches(base, glob)]
    yield from (glob for glob in globs if matches(other, glob))
    for key in {_INDEX.sub("0", key): key for key in named}.values():
        yield from _analogues(key, named, base, other)[1:]
