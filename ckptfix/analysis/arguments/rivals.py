"""A default is not evidence: finding the arguments that are only assumed, and that a plan needs.

A rival is a pair of models that differs in such an argument, and that the checkpoint fits as well.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ckptfix.analysis.arguments import options
from ckptfix.analysis.arguments.carrying import Tally
from ckptfix.analysis.arguments.dials import Number, dials
from ckptfix.analysis.arguments.fit import Saved
from ckptfix.analysis.arguments.form import Argument
from ckptfix.analysis.arguments.learning import Instance
from ckptfix.analysis.arguments.search import Search
from ckptfix.analysis.arguments.trials import Measure, Trial, groups
from ckptfix.analysis.arguments.values import Path, Source, Values, is_integer, is_list, spell
from ckptfix.model import Agrees
from ckptfix.plan import Question

MOST_QUESTIONS = 3
MOST_VALUES = 3


@dataclass(frozen=True, slots=True)
class Variation:
    """Another value for one argument: the old model's, or one that only the new model has."""

    path: Path
    value: Any
    is_new: bool = False


class Rivals:
    def __init__(self, old: Instance, new: Instance) -> None:
        self.old, self.new = old, new
        own = {key: shape for key, shape in old.trial.shapes.items() if shape is not None}
        self._saved = old.saved or Saved(own)  # type: ignore[arg-type]
        self._sizes = Counter(self._saved.measures.values())

    def questions(self, agrees: Agrees, rearranges: bool) -> list[Question]:
        """Without `rearranges`, only an argument that moves keys is worth another alignment."""
        found: dict[tuple[Path, bool], Variation] = {}
        for each in self._disagreeing(agrees, rearranges):
            found.setdefault((each.path, each.is_new), each)
            if len(found) == MOST_QUESTIONS:
                break
        return [self._question(each) for each in found.values()]

    def _disagreeing(self, agrees: Agrees, rearranges: bool) -> Iterator[Variation]:
        for turn in self._turns(self._switched):
            yield from (each for each in self._moving_keys(turn) if self._differs([each], agrees))
        for turn in self._turns(self._regrouped if rearranges else self._degenerate):
            yield from self._among(self._unseen(turn), agrees)
        for each, old in self._made_up_for() if rearranges else ():
            changes = [Variation(path, value) for path, value in old.values.items()]
            if self._differs(changes, agrees):
                yield each

    # Which values to try.

    def _turns(
        self, values: Callable[[Instance, Argument], list[Any]]
    ) -> Iterator[list[Variation]]:
        """Lists with one value for each assumed argument."""
        every = [
            [Variation(argument.path, value, side is self.new) for value in values(side, argument)]
            for side in (self.old, self.new)
            for argument in side.form.leaves(side.trial.values)
            if not (side.is_typed or argument.inherited or argument.path in side.stated)
            and argument.path not in side.namesakes
        ]
        for turn in range(max(map(len, every), default=0)):
            yield [each[turn] for each in every if turn < len(each)]

    def _switched(self, side: Instance, argument: Argument) -> list[Any]:
        value = side.value(argument.path)
        if is_list(value) or (is_integer(value) and value > 8 and value in self._sizes):
            return []  # A size in plain sight.
        if isinstance(value, float) and value >= 1:
            return []
        if isinstance(value, str | type | Source) or (value is None and not argument.annotation):
            return [
                *options.switches(argument, value)[:1],
                *options.words(side.form, argument, value)[:2],
                *[None] * (value is not None),
            ][:MOST_VALUES]
        return options.switches(argument, value)[:2]

    def _regrouped(self, side: Instance, argument: Argument) -> list[Any]:
        """Values that may cut the same channels differently."""
        value = side.value(argument.path)
        if is_integer(value):
            return self._divisors(value)
        if is_list(value) and value and all(map(is_integer, value)):
            return [type(value)(each) for each in zip(*map(self._divisors, value))]
        if value is None:
            return options.switches(argument, value)[:1]
        if isinstance(value, str):
            return list(options.words(side.form, argument, value)[:MOST_VALUES])
        return [not value] if isinstance(value, bool) else []

    def _degenerate(self, side: Instance, argument: Argument) -> list[Any]:
        """One group, or groups of one, make any regrouping look like none."""
        value = side.value(argument.path)
        ends = value if is_list(value) else [value]
        if any(is_integer(x) and (x == 1 or (x in self._widths and x <= 32)) for x in ends):
            return self._regrouped(side, argument)[:1]
        return []

    @cached_property
    def _widths(self) -> list[int]:
        sizes = Counter(size for shape in self._saved.shapes.values() for size in shape[:2])
        return [size for size, _ in sizes.most_common(3) if size > 1]

    def _divisors(self, value: int) -> list[int]:
        """Other counts into which the commonest width divides, so that `forward` still works."""
        width = self._widths[0] if self._widths else 0
        near = [value // 2] if value % 2 == 0 and value > 2 else []
        proper = [each for each in (2, 3, 4, 5, 7) if width % each == 0 and each < width]
        found = dict.fromkeys([*near, *proper, 1, 2])
        return [each for each in found if each != value and each > 0][:2]

    # Building rivals.

    def _changes(self, variations: Sequence[Variation]) -> tuple[Values, Values]:
        old = {each.path: each.value for each in variations if not each.is_new}
        new = {each.path: each.value for each in variations if each.is_new}
        return old, new | {to: old[x] for to, x in self.new.namesakes.items() if x in old}

    def _build(self, side: Instance, variations: Sequence[Variation]) -> Trial | None:
        changes = self._changes(variations)[side is self.new]
        return side.shop.vary(side.trial, changes) if changes else side.trial

    def _telling(self, side: Instance, variations: Sequence[Variation]) -> list[Variation]:
        def is_silent(group: Sequence[Variation]) -> bool:
            trial = self._build(side, group)
            return trial is not None and trial.shapes == side.trial.shapes

        return list(groups(variations, is_silent))

    def _moving_keys(self, turn: list[Variation]) -> Iterator[Variation]:
        """Those that give the same tensors other names."""
        elements = Tally(self.new.trial.model).elements
        for each in self._telling(self.new, turn):
            new = self._build(self.new, [each])
            if new and (self._saved.partial or Tally(new.model).elements == elements):
                yield each

    def _unseen(self, turn: list[Variation]) -> list[Variation]:
        """Those that change no key and no shape on either side."""
        for side in (self.old, self.new):
            telling = self._telling(side, turn)
            turn = [each for each in turn if each not in telling]
        return turn

    def _fits(self, old: Trial) -> bool:
        return old.shapes == self.old.trial.shapes or self._saved.fit(old.model).is_exact

    def _verdict(self, variations: Sequence[Variation], agrees: Agrees) -> bool | None:
        old = self._build(self.old, variations)
        new = self._build(self.new, variations) if old and self._fits(old) else None
        return agrees(old.model, new.model) if old and new else None

    def _differs(self, variations: Sequence[Variation], agrees: Agrees) -> bool:
        return self._verdict(variations, agrees) is False

    def _among(self, turn: list[Variation], agrees: Agrees) -> Iterator[Variation]:
        verdicts: dict[tuple[int, ...], bool | None] = {}

        def verdict(group: Sequence[Variation]) -> bool | None:
            if (key := tuple(map(id, group))) not in verdicts:
                verdicts[key] = self._verdict(group, agrees)
            return verdicts[key]

        suspects = groups(turn, lambda group: verdict(group) is True)
        return (each for each in suspects if verdict([each]) is False)

    def _made_up_for(self) -> Iterator[tuple[Variation, Trial]]:
        """Numbers of which shapes show only a product, such as a count of heads and their width."""
        old = self.old
        if old.is_typed:
            return
        form, base = old.form, old.trial
        free = [
            x.path for x in form.leaves(base.values) if x.path not in old.stated and not x.inherited
        ]
        numbers = [x for x in dials(form, base.values, free) if isinstance(x, Number)]
        numbers = [x for x in numbers if is_integer(x.read(form, base.values))]
        nudges = [(p, options.nudged(old.value(p))) for p in dict.fromkeys(x.path for x in numbers)]
        telling = {path for path, _ in old.shop.telling(base, nudges)}
        moves: dict[Number, set[Measure]] = {}
        for dial in (each for each in numbers if each.path in telling):
            was = dial.read(form, base.values)
            for to in (options.nudged(was), was // 2):
                if probe := old.shop.vary(base, dial.turned(form, base.values, to)):
                    moves[dial] = {
                        m for m, x in base.measures.items() if probe.measures.get(m) != x
                    }
                    break
        # Whatever alone moves some size is settled by it, which may in turn settle others.
        while True:
            movers = Counter(measure for moved in moves.values() for measure in moved)
            shared = {d: x for d, x in moves.items() if x and all(movers[m] > 1 for m in x)}
            if len(shared) == len(moves):
                break
            moves = shared
        for dial in moves:
            was = dial.read(form, base.values)
            held = {
                path for path in form.arguments if all(path != x.path for x in moves if x != dial)
            }
            for to in dict.fromkeys((2 * was, was // 2, 3 * was, was // 3)):
                changes = dial.turned(form, base.values, to)
                trial = old.shop.vary(base, changes) if to else None
                if trial and (refitted := Search(old.shop, self._saved, trial, held).refit()):
                    yield Variation(dial.path, changes[dial.path]), refitted
                    break

    def _question(self, variation: Variation) -> Question:
        side, path = self.new if variation.is_new else self.old, variation.path
        example = side.form.spell({**side.trial.values, path: Source("...")})
        source = "the checkpoint does not show" if self.old.saved else "no shape shows"
        return Question(
            f"the plan depends on the argument '{'.'.join(path)}', which {source}: it is different "
            f"for {path[-1]}={spell(side.value(path))} and {path[-1]}={spell(variation.value)}; "
            f"pass it, as in '{side.form.program.spec.file}::{example}', or in --config",
            side.form.position(),
        )
