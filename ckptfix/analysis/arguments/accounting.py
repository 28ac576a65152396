"""Working out the arguments that only the new model has, from the old model's tensors.

A default holds unless an old argument is left over for which the new one may stand. Otherwise a
layer that was added behind a new flag would be explained away by turning the flag off.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from typing import Any

from ckptfix.analysis.arguments import options
from ckptfix.analysis.arguments.dials import Dial, Length, Number, dials
from ckptfix.analysis.arguments.instance import Instance
from ckptfix.analysis.arguments.mending import mended
from ckptfix.analysis.arguments.trials import COUNT, Budget, Trial, Workshop
from ckptfix.analysis.arguments.values import Path, is_integer, is_list, is_number, kind_of
from ckptfix.model import Model
from ckptfix.recipes import Shape

MOST_SIZES = 12
LONGEST_LIST = 8


@dataclass(eq=False)
class Tally:
    """A model's tensors without their names."""

    model: Model
    saved: Mapping[str, Shape] = field(default_factory=dict)  # For sizes that code leaves open.

    @classmethod
    def of(cls, found: Instance) -> Tally:
        return cls(found.trial.model, found.saved.shapes if found.saved else {})

    @cached_property
    def shapes(self) -> Counter[tuple[int, ...]]:
        once = {info.identity: info for info in self.model.tensors.values() if info.parameter}
        shapes = (self.saved.get(info.key, info.shape) for info in once.values())
        known = (shape for shape in shapes if shape and None not in shape)
        return Counter(tuple(size for size in shape if size and size != 1) for shape in known)

    @cached_property
    def sizes(self) -> Counter[int]:
        return Counter(size for shape in self.shapes.elements() for size in shape)

    @cached_property
    def elements(self) -> int:
        return sum(abs(math.prod(shape)) for shape in self.shapes.elements())

    def distance(self, other: Tally) -> float:
        unlike = _unlike(self.shapes, other.shapes) + _unlike(self.sizes, other.sizes)
        ratio = abs(math.log((self.elements + 1) / (other.elements + 1)))
        pairs = zip(self.model.tensors.values(), other.model.tensors.values())
        disorder = sum(a.shape != b.shape for a, b in pairs) / (1 + len(other.model.tensors))
        unlike += disorder / 1000 if unlike else 0  # Order only decides between equals.
        # Splitting or fusing changes shapes, but never the number of elements.
        return unlike / 2 + (ratio > 0) + ratio / (1 + ratio) / 2


def _unlike(one: Counter[Any], other: Counter[Any]) -> float:
    return 1 - (one & other).total() / max(1, (one | other).total())


def account_for(
    old: Instance, shop: Workshop, new: Trial, free: Sequence[Path], orphans: Sequence[Any]
) -> Trial:
    """Move `free` arguments. `orphans` are the old values that no new argument is named for."""
    books = _Books(old, shop, new, [x for x in free if not shop.form.arguments[x].inherited])
    required = [path for path in books.free if shop.form.arguments[path].required]
    if not required and (books.is_balanced or not orphans):
        return new
    left = list(orphans)
    renamed = books.rename(left)
    books.solve(required)
    if left and not books.is_balanced:
        kept, kinds = books.best, {kind_of(each) == "number" for each in left}
        usual = {path: kind_of(shop.form.arguments[path].default) for path in books.free}
        others = [path for path, kind in usual.items() if not kind or (kind == "number") in kinds]
        books.solve([*renamed, *required, *others])
        moved = books.best.values.keys() - new.values.keys() - {*required}
        if not books.is_balanced or len(moved) > len(orphans):
            return kept
    return books.best


class _Books:
    def __init__(self, old: Instance, shop: Workshop, start: Trial, free: Sequence[Path]) -> None:
        self.best, self.free = start, free
        self._shop, self._form = shop, shop.form
        self._old, self._goal = old.trial, Tally.of(old)
        self._distance = Tally(start.model).distance(self._goal)
        self._budget = Budget(shop)

    @property
    def is_balanced(self) -> bool:
        return Tally(self.best.model).elements == self._goal.elements

    @property
    def _is_over(self) -> bool:
        return self._distance == 0 or self._budget.is_spent

    def _value(self, path: Path) -> Any:
        return self._form.value(self.best.values, path)

    def _turn(self, base: Trial, dial: Dial, to: Any) -> bool:
        trials = () if self._is_over else mended(self._shop, base, dial, to, self.free)
        return any(map(self._offer, trials))

    def _offer(self, trial: Trial | None) -> bool:
        distance = Tally(trial.model).distance(self._goal) if trial else math.inf
        if trial and distance < self._distance - 1e-9:
            self.best, self._distance = trial, distance
            return True
        return False

    def _telling(self) -> list[Path]:
        """The free arguments, less the numbers that change no tensor."""
        numbers = [path for path in self.free if kind_of(self._value(path)) == "number"]
        nudges = [(path, options.nudged(self._value(path))) for path in numbers]
        telling = {path for path, _ in self._shop.telling(self.best, nudges)}
        return [path for path in self.free if path in telling or path not in numbers]

    def rename(self, orphans: list[Any]) -> list[Path]:
        """Give old values to the arguments where they do most good, and take them off the list."""
        taken: list[Path] = []
        telling = self._telling() if orphans else []
        for _ in range(2):  # A depth may only show its worth once the width is right.
            for value in list(orphans):
                base, chosen = self.best, None
                for path in (each for each in telling if each not in taken):
                    usual = self._form.value(base.values, path)
                    suits = kind_of(usual) == kind_of(value) and is_list(usual) == is_list(value)
                    if (suits or usual is None) and self._turn(base, Number(path), value):
                        chosen = path
                if chosen:
                    taken.append(chosen)
                    orphans.remove(value)
        self._swap([Number(path) for path in taken])
        return taken

    def solve(self, paths: Sequence[Path]) -> None:
        before = None
        while paths and self.best is not before and not self._is_over:
            before, telling = self.best, self._telling()
            for path in dict.fromkeys(each for each in paths if each in telling):
                for dial, values in self._candidates(path):
                    base = self.best
                    for to in values:
                        self._turn(base, dial, to)
            self._swap(dials(self._form, self.best.values, paths))

    def _swap(self, every: Sequence[Dial]) -> None:
        """Two right numbers may each have landed in the other's place."""
        moved = [x for x in every if isinstance(x, Number) and x.path in self.best.values]
        for one, other in combinations(moved, 2):
            values = self.best.values
            first, second = one.read(self._form, values), other.read(self._form, values)
            if is_number(first) and is_number(second) and not self._is_over:
                values = {**values, **one.turned(self._form, values, second)}
                changes = {**values, **other.turned(self._form, values, first)}
                self._offer(self._shop.vary(self.best, changes))

    def _candidates(self, path: Path) -> Iterator[tuple[Dial, Sequence[Any]]]:
        argument, value = self._form.arguments[path], self._value(path)
        if not is_number(value) and not is_list(value):
            named = options.choices(self._form, argument, value) if value is not None else []
            yield Number(path), [*options.switches(argument, value), *named]
        for dial in dials(self._form, self.best.values, [path]):
            if isinstance(dial, Length):
                yield dial, range(1, LONGEST_LIST + 1)
            elif is_number(was := dial.read(self._form, self.best.values)):
                yield dial, [*(self._numbers if is_integer(was) else ()), *self._scaled(was)]

    @cached_property
    def _numbers(self) -> list[int]:
        sizes = [size for size, _ in self._goal.sizes.most_common(MOST_SIZES)]
        counts = {count for (_, axis), count in self._old.measures.items() if axis == COUNT}
        return list(dict.fromkeys([*sizes, *sorted(counts)[:MOST_SIZES], 1, 2, 3, 4]))

    def _scaled(self, was: float) -> list[float]:
        """A number times each factor that would turn a size that is too many into a lacking one."""
        have, want = Tally(self.best.model).sizes.keys(), self._goal.sizes.keys()
        factors = [b / a for a in sorted(have - want)[:4] for b in sorted(want - have)[:4]]
        if not is_integer(was):
            return [was * each for each in factors]
        scaled = (was * each**power for each in factors for power in (1, 0.5))
        return [round(each) for each in scaled if abs(each - round(each)) < 1e-9]
