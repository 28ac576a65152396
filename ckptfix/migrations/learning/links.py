"""Which arguments of a typed new model must change with each of the old model's."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from typing import Any

from ckptfix.analysis.arguments.accounting import Tally
from ckptfix.analysis.arguments.instance import Instance
from ckptfix.analysis.arguments.trials import Trial
from ckptfix.analysis.arguments.values import Path, Source, Values, is_list, is_number, same
from ckptfix.dataflow.unknown import Undecided

Followers = dict[Path, int]  # New arguments: 1 if it grows with the old one, -1 if it shrinks.


def name_of(path: Path) -> str:
    """What `--set` calls an argument. A config object's own name is left out, as in its file."""
    return re.sub(r"\W", "_", "_".join(path[1:] or path))


def own_paths(instance: Instance, inherited: bool = True) -> list[Path]:
    """A model's arguments. A sub-config that is passed as a dict counts as one."""
    form, values = instance.form, instance.trial.values
    leaves = [each.path for each in form.leaves(values) if inherited or not each.inherited]
    return leaves + [path for path in form.calls if type(values.get(path)) is dict]


def varied(instance: Instance, changes: Values) -> Trial | None:
    with suppress(Undecided):
        return instance.shop.vary(instance.trial, changes)
    return None


class Links:
    """By name, or else by what they do to the shapes. The plans then show if that was right."""

    def __init__(self, old: Instance, new: Instance) -> None:
        self._old, self._new = old, new
        by_name = {name_of(path): path for path in own_paths(new)}
        self._followers: dict[Path, Followers] = {
            path: {by_name[name_of(path)]: 1}
            for path in old.form.arguments
            if name_of(path) in by_name
        }
        self._named = set(self._followers)
        taken = {path for each in self._followers.values() for path in each}
        self._free = [path for path in own_paths(new, inherited=False) if path not in taken]

    def may_miss(self, changes: Values) -> bool:
        """Whether one of these may be inside an object that the new expression builds."""
        values = map(self._new.value, self._free)
        has_object = any(isinstance(each, Source) and "(" in each.text for each in values)
        return has_object and not changes.keys() <= self._named

    def carry(self, changes: Values) -> Values:
        carried: dict[Path, Any] = {}
        for path, to in changes.items():
            if path not in self._followers:
                self._followers[path] = self._find(path, to)
            carried = self._follow(path, to, self._followers[path], carried)
        return carried

    def _follow(self, path: Path, to: Any, followers: Followers, so_far: Values) -> dict[Path, Any]:
        was, carried = self._old.value(path), dict(so_far)
        for each, power in followers.items():
            now = carried.get(each, self._new.value(each))
            if type(now) is type(to) is type(was) is dict:
                carried[each] = now | {k: x for k, x in to.items() if not same(x, was.get(k))}
            elif (
                path not in self._named
                and all(map(is_number, (was, to, now)))
                and (to or power > 0)
            ):
                exact = Fraction(now) * (Fraction(to) / Fraction(was)) ** power
                carried[each] = round(exact) if isinstance(now, int) else float(exact)
            else:
                carried[each] = to
        return carried

    def _find(self, path: Path, to: Any) -> Followers:
        was, typed = self._old.value(path), self._new.trial.values
        if not (was and (is_number(was) or is_list(was))):
            return {}
        probes = (2 * was, to) if is_number(was) else (to,)
        to, old = next(((x, t) for x in probes if (t := varied(self._old, {path: x}))), (to, None))
        equal = [each for each in self._free if same(self._new.value(each), was)]

        def built(followers: Followers) -> Trial | None:
            return varied(self._new, self._follow(path, to, followers, {}))

        if old is None or old.shapes == self._old.trial.shapes:
            # No shape tells which it is. Turning too many can only show a dependence too many.
            unseen = [x for x in equal if not (t := built({x: 1})) or t.shapes == self._shapes]
            return dict.fromkeys([each for each in unseen if each in typed] or unseen, 1)
        # By growth, since either model may have tensors that the other has not.
        growth = Tally(old.model).elements - Tally(self._old.trial.model).elements
        goal = Tally(self._new.trial.model).elements + growth
        trials = ((each, built(each)) for each in self._candidates(was, equal))
        distances = [(abs(Tally(t.model).elements - goal), each) for each, t in trials if t]
        return min(distances, key=lambda each: each[0], default=(0, {}))[1]

    @property
    def _shapes(self) -> Any:
        return self._new.trial.shapes

    def _candidates(self, was: Any, equal: list[Path]) -> Iterator[Followers]:
        """A width may become one, and also be the divisor of a ratio or a factor of another."""
        typed = [x for x in self._free if x in self._new.trial.values]
        numbers = [x for x in typed if is_number(was) and is_number(self._new.value(x))]
        ratios = [x for x in self._new.trial.values if isinstance(self._new.value(x), float)]
        yield {}
        yield from ({each: 1} for each in dict.fromkeys([*equal, *numbers]))
        for first in equal if is_number(was) else ():
            yield from ({first: 1, each: 1} for each in numbers if each != first)
            yield from ({first: 1, each: -1} for each in ratios if each != first)
