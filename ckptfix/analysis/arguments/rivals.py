"""A default is not evidence: finding the arguments that are only assumed, and that a plan needs.

A rival is a pair of models that differs in such an argument, and that the checkpoint fits as well.
Each rival costs an alignment, so many arguments are varied at once, and only those that can matter
to a plan of its kind.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

from ckptfix.analysis.arguments import options
from ckptfix.analysis.arguments.accounting import Tally
from ckptfix.analysis.arguments.coupling import other_fits
from ckptfix.analysis.arguments.fit import Saved
from ckptfix.analysis.arguments.form import Argument
from ckptfix.analysis.arguments.instance import Instance
from ckptfix.analysis.arguments.tidying import LARGEST_COUNT, flaws
from ckptfix.analysis.arguments.trials import Trial, groups
from ckptfix.analysis.arguments.values import UNKNOWN, Path, Source, is_integer, is_list, spell
from ckptfix.model import Judge, Reach, Verdict
from ckptfix.plan import Question

MOST_QUESTIONS = 3

Suggest = Callable[[Instance, Argument, Any], list[Any]]


@dataclass(frozen=True, eq=False)
class Variation:
    """Another value for one argument: the old model's, or one that only the new model has."""

    path: Path
    value: Any
    is_new: bool = False


def ask(old: Instance, new: Instance, judge: Judge, reach: Reach) -> list[Question]:
    """One question for each assumed argument with which the plan would be another."""
    rivals = _Rivals(old, new, judge)
    found = islice(rivals.disagreeing(reach), MOST_QUESTIONS)
    return [_question(new if each.is_new else old, each) for each in found]


def _question(side: Instance, variation: Variation) -> Question:
    path = variation.path
    values = " than with ".join(
        f"{path[-1]}={spell(x)}" for x in (variation.value, side.value(path))
    )
    example = side.form.spell({**side.trial.values, path: UNKNOWN})
    return Question(
        f"no key or shape shows the argument '{'.'.join(path)}', and the plan would be another "
        f"with {values}; pass it, as in '{side.form.program.spec.file}::{example}', or in --config",
        side.form.position(),
    )


class _Rivals:
    def __init__(self, old: Instance, new: Instance, judge: Judge) -> None:
        self.old, self.new, self._judge = old, new, judge
        shapes = old.trial.shapes.items()
        self._saved = old.saved or Saved({k: tuple(n or 0 for n in x or ()) for k, x in shapes})
        self._verdicts: dict[tuple[Variation, ...], Verdict | None] = {}
        self._found: set[tuple[Path, bool]] = set()

    def disagreeing(self, reach: Reach) -> Iterator[Variation]:
        for each in self._candidates(reach):
            if (each.path, each.is_new) not in self._found:
                self._found.add((each.path, each.is_new))
                yield each

    def _candidates(self, reach: Reach) -> Iterator[Variation]:
        outside: list[Suggest] = [self._flags, self._rates, self._optional_layers]
        for suggest in outside:
            for turn in self._turns(suggest):
                yield from filter(self._disagrees, self._moving_keys(turn))
        inside: list[Suggest] = [self._counts if reach is Reach.VALUES else self._degenerate]
        inside += [self._flags, self._words] if reach is not Reach.NAMES else []
        for suggest in inside:
            for turn in self._turns(suggest):
                suspects = groups(self._unseen(turn), lambda x: self._verdict(x) is Verdict.SAME)
                yield from filter(self._disagrees, suspects)
        may_hide = any(
            is_integer(x := self.old.value(each.path)) and x == 1 for each in self.old.assumed
        )
        if not self._found and (reach is Reach.VALUES or (may_hide and reach is Reach.SLICES)):
            for path, other in other_fits(self.old, self._saved):
                if self._verdict([Variation(*each) for each in other.values.items()]) in (
                    Verdict.DIFFERENT,
                    Verdict.WORSE,
                ):
                    yield Variation(path, other.values[path])
                    return

    def _disagrees(self, variation: Variation) -> bool:
        verdict = self._verdict([variation])
        if variation.is_new:  # A value with which the new code computes something else is no rival.
            return verdict is Verdict.DIFFERENT
        if verdict is Verdict.INCOMPLETE:  # It may be the assumed value that hides the difficulty.
            code = self.new.form.program.module.script.text
            is_shared = variation.path in self.new.namesakes.values() and variation.path[-1] in code
            return is_shared and self._is_degenerate(self.old.value(variation.path))
        return verdict in (Verdict.DIFFERENT, Verdict.WORSE)

    # Which values to try.

    def _turns(self, suggest: Suggest) -> Iterator[list[Variation]]:
        """Lists with at most one value for each assumed argument."""
        every = [
            [Variation(x.path, to, side is self.new) for to in suggest(side, x, side.value(x.path))]
            for side in (self.old, self.new)
            for x in side.assumed
        ]
        for turn in range(max(map(len, every), default=0)):
            values = (each[turn] for each in every if turn < len(each))
            yield [each for each in values if (each.path, each.is_new) not in self._found]

    def _flags(self, side: Instance, argument: Argument, value: Any) -> list[Any]:
        return [not value] if isinstance(value, bool) else []

    def _rates(self, side: Instance, argument: Argument, value: Any) -> list[Any]:
        is_rate = (isinstance(value, float) and value < 1) or (is_integer(value) and value == 0)
        if is_rate or (argument.required and is_integer(value) and value == 1):
            return [0.0 if value else 0.25 if isinstance(value, float) else 1]
        return []

    def _optional_layers(self, side: Instance, argument: Argument, value: Any) -> list[Any]:
        """Whatever else may add a layer without weights, where that would shift others."""
        if not self._has_sequences or isinstance(value, bool | float) or is_list(value):
            return []
        condition = rf"\bif\b.*\b{re.escape(argument.name)}\b"
        if not re.search(condition, self.new.form.program.module.script.text):
            return []
        if is_integer(value):
            return [2 if value == 1 else 1] * (
                0 < value <= 4 and argument.path not in side.trial.values
            )
        if value is None:
            named = options.choices(side.form, argument, None)
            layers = [x for x in named if isinstance(x, Source) and x.text.endswith("Identity")]
            return [*layers, *options.switches(argument, None)[:1], *named[:1]][:2]
        return (
            [None, *options.words(side.form, argument, value)[:1]]
            if isinstance(value, str)
            else [None]
        )

    def _words(self, side: Instance, argument: Argument, value: Any) -> list[Any]:
        return options.words(side.form, argument, value)[:2] if isinstance(value, str) else []

    def _counts(self, side: Instance, argument: Argument, value: Any) -> list[Any]:
        """Values that may cut the same channels into other groups."""
        if is_integer(value) and 0 < value <= LARGEST_COUNT:
            return self._divisors(value)
        if is_list(value) and value and all(map(is_integer, value)):
            return [type(value)(each) for each in zip(*map(self._divisors, value))]
        return [2] if value is None and 2 in options.switches(argument, None) else []

    def _degenerate(self, side: Instance, argument: Argument, value: Any) -> list[Any]:
        return self._counts(side, argument, value)[:1] if self._is_degenerate(value) else []

    def _is_degenerate(self, value: Any) -> bool:
        """One group, groups of one, or a count that cannot be: each hides any regrouping."""
        if is_list(value):
            return any(map(self._is_degenerate, value))
        if not (is_integer(value) and 0 < value <= LARGEST_COUNT and self._widths):
            return False
        is_impossible = self._widths[0] % value and self._is_flawed
        return bool(value == 1 or value in self._widths or is_impossible)

    @cached_property
    def _is_flawed(self) -> bool:
        return bool(flaws(self.old.trial) or flaws(self.new.trial))

    def _divisors(self, value: int) -> list[int]:
        """Other counts into which the commonest width divides, so that `forward` still works."""
        width = self._widths[0] if self._widths else 0
        proper = [x for x in (value // 2, 2, 3, 4, 5, 7) if 1 < x < width and width % x == 0]
        return [each for each in dict.fromkeys([*proper, 1, 2]) if each != value][:2]

    @cached_property
    def _widths(self) -> list[int]:
        sizes = Counter(size for shape in self._saved.shapes.values() for size in shape[:2])
        return [size for size, _ in sizes.most_common(3) if size > 1]

    @cached_property
    def _has_sequences(self) -> bool:
        """Whether the new model numbers anything but the blocks of a list."""
        modules = self.new.trial.model.modules
        numbered = (each for path, each in modules.items() if path.rpartition(".")[2].isdigit())
        return any(
            each.builtin or not modules[each.path.rpartition(".")[0]].class_name.endswith("List")
            for each in numbered
        )

    # Building rivals.

    def _build(self, side: Instance, variations: Sequence[Variation]) -> Trial | None:
        changes = {each.path: each.value for each in variations if not each.is_new}
        if side is self.new:
            changes = {to: changes[x] for to, x in side.namesakes.items() if x in changes}
            changes |= {each.path: each.value for each in variations if each.is_new}
        return side.shop.vary(side.trial, changes) if changes else side.trial

    def _telling(self, side: Instance, variations: Sequence[Variation]) -> list[Variation]:
        def is_silent(group: Sequence[Variation]) -> bool:
            trial = self._build(side, group)
            return trial is not None and trial.shapes == side.trial.shapes

        return list(groups(variations, is_silent))

    def _moving_keys(self, turn: list[Variation]) -> Iterator[Variation]:
        """Those that give the new model's tensors other names."""
        shapes = Counter(self.new.trial.shapes.values())
        elements = Tally(self.new.trial.model).elements
        for each in self._telling(self.new, turn):
            if new := self._build(self.new, [each]):
                if each.is_new:  # Its default holds against a value that gives other shapes.
                    is_rival = Counter(new.shapes.values()) == shapes
                else:
                    is_rival = self._saved.partial or Tally(new.model).elements == elements
                if is_rival:
                    yield each

    def _unseen(self, turn: list[Variation]) -> list[Variation]:
        """Those that change no key and no shape on either side."""
        for side in (self.new, self.old):
            telling = self._telling(side, turn)
            turn = [each for each in turn if each not in telling]
        return turn

    def _verdict(self, variations: Sequence[Variation]) -> Verdict | None:
        """None if there is no such rival."""
        if (key := tuple(variations)) not in self._verdicts:
            old = self._build(self.old, variations)
            fits = old and (
                old.shapes == self.old.trial.shapes or self._saved.fit(old.model).is_exact
            )
            new = self._build(self.new, variations) if fits else None
            self._verdicts[key] = self._judge(old.model, new.model) if old and new else None
        return self._verdicts[key]
