"""One layout for several sizes of a model."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from ckptfix.migrations.learning import forms
from ckptfix.migrations.learning.fitting import Unlearnable, multiple
from ckptfix.migrations.learning.grouping import Grouping, Item
from ckptfix.migrations.rules import patterns
from ckptfix.migrations.rules.expressions import Expression
from ckptfix.migrations.rules.layout import Counts, Layout, Line, Misfit, Reading, members_of
from ckptfix.plan import Side

# The sizes along one axis of a pattern: by sample, and by indices too if they vary with those.
Column = Mapping[Hashable, int]

POSITIONAL = ("torch", "paddle")  # Whose optimizer state goes by the order of parameters.


@dataclass(frozen=True, slots=True)
class Learned:
    layout: Layout
    items: dict[str, list[Item]]  # By pattern.
    readings: list[Reading]  # By sample.


def learn_layout(
    sides: Sequence[Side],
    arguments: Sequence[Mapping[str, int]],
    lists: set[str],
    fate: Callable[[int, str], Hashable],
) -> Learned:
    """`fate` tells apart the keys that need rules of their own."""
    parameters = [set(side.parameters) for side in sides]

    def traits(sample: int, key: str) -> Hashable:
        side = sides[sample]
        return len(side.shapes[key]), key in side.ties, fate(sample, key)

    grouping = Grouping([side.shapes for side in sides], lists)
    items = grouping.patterns(traits)
    shapes = _shapes(items, sides, arguments)
    lines = {}
    for pattern, alike in items.items():
        side, key = sides[alike[0].sample], alike[0].key
        is_buffer = side.ties.get(key, key) not in parameters[alike[0].sample]
        absent = set(range(len(sides))) - {item.sample for item in alike}
        optional = any(_is_expected(pattern, grouping.counts[sample]) for sample in absent)
        lines[pattern] = Line(shapes[pattern], is_buffer, key in side.frozen, optional)
    layout = Layout(sides[0].framework, lines, grouping.least())
    readings = _read(layout, sides)
    for pattern, alike in items.items():
        if alike[0].key in sides[alike[0].sample].ties:
            values = [readings[each.sample].members[each.key].values for each in alike]
            firsts = [sides[each.sample].ties[each.key] for each in alike]
            lines[pattern] = replace(lines[pattern], tied=forms.generalise(firsts, values))
    for interleaved in (False, True):
        layout = Layout(layout.framework, lines, layout.least, interleaved)
        readings = _read(layout, sides)
        if all(same_order(each.side(""), side) for each, side in zip(readings, sides)):
            return Learned(layout, items, readings)
    raise Unlearnable("the order of the parameters follows no simple rule")


def same_order(first: Side, second: Side) -> bool:
    """Whether the parameters that both have come in the same order, where that matters."""
    shared = set(first.parameters) & set(second.parameters)
    orders = [[key for key in side.parameters if key in shared] for side in (first, second)]
    return first.framework not in POSITIONAL or orders[0] == orders[1]


def _is_expected(pattern: str, counts: Counts) -> bool:
    """A slice of a short list can be empty, but a list that is not there at all is missed."""
    outermost = patterns.loops(pattern)[:1]
    if any((loop.list, ()) not in counts for loop in outermost):
        return True
    return any(members_of(pattern, counts, {}))


def _read(layout: Layout, sides: Sequence[Side]) -> list[Reading]:
    try:
        return [layout.read(side.shapes) for side in sides]
    except Misfit as misfit:
        raise Unlearnable(str(misfit)) from None


def _shapes(
    items: dict[str, list[Item]], sides: Sequence[Side], arguments: Sequence[Mapping[str, int]]
) -> dict[str, tuple[Expression, ...]]:
    """Write each size as a number, or as a multiple of an argument or of another size."""
    columns: dict[tuple[str, int], Column] = {}
    ranks = {p: len(sides[each[0].sample].shapes[each[0].key]) for p, each in items.items()}
    for pattern, alike in items.items():
        for axis in range(ranks[pattern]):
            sizes = {(i.sample, i.indices): sides[i.sample].shapes[i.key][axis] for i in alike}
            by_sample: dict[Any, int] = {sample: size for (sample, _), size in sizes.items()}
            is_uniform = all(by_sample[sample] == size for (sample, _), size in sizes.items())
            columns[pattern, axis] = by_sample if is_uniform else dict(sizes.items())
    named: dict[str, Column] = {
        name: {number: each[name] for number, each in enumerate(arguments) if name in each}
        for name in arguments[0]
    }
    written: dict[tuple[str, int], Expression] = {}
    # Small sizes first, so that large ones are written as their multiples.
    widest = sorted(columns, key=lambda at: (-len(columns[at]), sum(columns[at].values())))
    for place in widest:
        column = columns[place]
        if len(set(column.values())) == 1:
            written[place] = next(iter(column.values()))
            continue
        found = (multiple(f, name) for name, each in named.items() if (f := _factor(column, each)))
        written[place] = name = next(found, None) or f"size{len(named) - len(arguments[0]) + 1}"
        if name.isidentifier():
            named.setdefault(name, column)
    return {p: tuple(written[p, axis] for axis in range(rank)) for p, rank in ranks.items()}


def _factor(column: Column, unit: Column) -> Fraction | None:
    if not column.keys() <= unit.keys() or not all(unit.values()):
        return None
    first = next(iter(column))
    if all(size * unit[first] == column[first] * unit[at] for at, size in column.items()):
        return Fraction(column[first], unit[first])
    return None
