"""Other values for a model's arguments, one argument at a time."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from ckptfix.analysis.arguments import options
from ckptfix.analysis.arguments.dials import Dial, Length, dials
from ckptfix.analysis.arguments.values import Values, is_integer, is_plain
from ckptfix.migrations.learning.samples import Pair

SIZES_EACH = 2  # Besides the base. Two points fit any line, and the third tests it.
MOST_WORDS = 4


class Size(NamedTuple):
    """A whole number among the arguments, with other values at which the model can be built."""

    dial: Dial
    usual: list[int]
    spare: list[int]  # Kept for the sizes that test the rules.
    edges: list[int]  # Where rules may stop holding: the smallest, and those that code compares.


def sizes(pair: Pair, thresholds: Collection[tuple[str, int]]) -> Iterator[Size]:
    """Those of single numbers come first, and then the lengths of lists."""
    form, values = pair.form, pair.old.trial.values
    every = dials(form, values, [each.path for each in form.leaves(values) if not each.inherited])
    for dial in sorted(every, key=lambda each: isinstance(each, Length)):
        if is_integer(was := dial.read(form, values)) and was > 0:

            def valid(
                candidates: Iterable[int], dial: Dial = dial, was: int = was
            ) -> Iterator[int]:
                for to in dict.fromkeys(candidates):
                    trial = 0 < to != was and pair.old_with(dial.turned(form, values, to))
                    if trial and 0 not in trial.measures.values():
                        yield to

            probe = pair.old_with(dial.turned(form, values, was + 1)) if was < 256 else None
            is_count = probe and len(probe.shapes) != len(pair.old.trial.shapes)
            steps = [was + 1, was + 3, was + 2, was + 4] if is_count else []
            scaled = [2 * was, 3 * was, was // 2, 4 * was, 5 * was, was // 3, was + 1, was + 2, 1]
            found = list(islice(valid(steps + scaled), SIZES_EACH + 2))
            limits = [number for word, number in sorted(thresholds) if word == dial.paths[0][-1]]
            beyond = [n for at in limits for n in (at - 1, at, at + 1, was * (at // was + 1))]
            edges = [x for x in valid([2, 1] * bool(is_count) + beyond) if x not in found]
            yield Size(dial, found[:SIZES_EACH], found[SIZES_EACH:], edges)


def switches(pair: Pair, among: Collection[str] | None = None) -> Iterator[Values]:
    """Flags flipped, rates turned on and off, and the strings that the script suggests."""
    form, values = pair.form, pair.old.trial.values
    for argument in form.leaves(values):
        value = form.value(values, argument.path)
        is_wanted = among is None or argument.name in among
        if argument.inherited or not (is_wanted and is_plain(value)):
            continue
        others: Sequence[Any] = options.switches(argument, value)
        if isinstance(value, str):
            others = options.words(form, argument, value)[:MOST_WORDS]
        elif isinstance(value, float):
            others = [*others, options.nudged(value)]
        elif is_integer(value):
            others = [each for each in others if each != 1]
        yield from ({argument.path: each} for each in {repr(x): x for x in others}.values())
