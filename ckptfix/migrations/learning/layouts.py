"""One layout for several sizes of a model."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache
from itertools import combinations
from typing import Any

from ckptfix.migrations.learning import forms
from ckptfix.migrations.learning.fitting import Unlearnable, multiple
from ckptfix.migrations.learning.grouping import Grouping, Item
from ckptfix.migrations.rules import patterns
from ckptfix.migrations.rules.expressions import Expression
from ckptfix.migrations.rules.layout import Counts, Layout, Line, Misfit, Reading, members_of
from ckptfix.migrations.rules.patterns import POSITIONAL
from ckptfix.plan import Side
from ckptfix.plans.folding import grouped

# The sizes along one axis of a pattern: by sample, and by indices too if they vary with those.
Column = Mapping[Hashable, int]


@dataclass(frozen=True, slots=True)
class Learned:
    layout: Layout
    items: dict[str, list[Item]]  # By pattern.
    readings: list[Reading]  # By sample.
    gaps: dict[str, frozenset[str]]  # The variables along which each pattern is sparse.


class _Disordered(Unlearnable):
    pass


def learn_layout(
    sides: Sequence[Side],
    arguments: Sequence[Mapping[str, int]],
    lists: set[str],
    fate: Callable[[int, str], Hashable],
) -> Learned:
    """`fate` tells apart the keys that need rules of their own."""
    with suppress(_Disordered):
        return _learn(sides, arguments, lists, fate, by_slice=False)
    # Members of two classes may have the same names in another order, and so cannot share lines.
    kinds = [_kinds(side, lists) for side in sides]
    return _learn(sides, arguments, lists, lambda n, k: (fate(n, k), kinds[n][k]), by_slice=True)


def _kinds(side: Side, lists: set[str]) -> dict[str, Hashable]:
    """For each key in a list, all that its member of the innermost list saves, in order."""
    places = {key: patterns.locate(key, lists) for key in side.shapes}
    found: dict[str, Hashable] = {}
    for (names, _), keys in grouped(places, lambda key: places[key][1:]).items():
        found |= dict.fromkeys(keys, names and " ".join(places[key].blanked for key in keys))
    return found


def _learn(
    sides: Sequence[Side],
    arguments: Sequence[Mapping[str, int]],
    lists: set[str],
    fate: Callable[[int, str], Hashable],
    by_slice: bool,
) -> Learned:
    parameters = [set(side.parameters) for side in sides]
    of_any_rank = _of_several_ranks(sides, lists)

    def traits(sample: int, key: str) -> Hashable:
        side = sides[sample]
        is_free = of_any_rank and patterns.locate(key, lists).blanked in of_any_rank
        return None if is_free else len(side.shapes[key]), key in side.ties, fate(sample, key)

    grouping = Grouping([side.shapes for side in sides], lists)
    groups = grouping.patterns(traits)
    items = {pattern: each.items for pattern, each in groups.items()}
    gaps = {pattern: each.gaps for pattern, each in groups.items()}
    places = grouped(filter(gaps.get, gaps), lambda p: frozenset(map(_place, items[p])))
    sparse = {p: number for number, alike in enumerate(places.values(), 1) for p in alike}
    shapes = _shapes(items, sides, arguments)
    lines = {}
    for pattern, alike in items.items():
        side, key = sides[alike[0].sample], alike[0].key
        is_buffer = side.ties.get(key, key) not in parameters[alike[0].sample]
        absent = set(range(len(sides))) - {item.sample for item in alike}
        optional = any(_is_expected(pattern, grouping.counts[sample]) for sample in absent)
        shape, *also = shapes[pattern]
        is_frozen, number = key in side.frozen, sparse.get(pattern, 0)
        lines[pattern] = Line(shape, is_buffer, is_frozen, optional, None, tuple(also), number)
    _check_met([p for p in sparse if not lines[p].buffer], items)
    layout = Layout(sides[0].framework, lines, grouping.least())
    readings = _read(layout, sides)
    for pattern, alike in items.items():
        if alike[0].key in sides[alike[0].sample].ties:
            values = [readings[each.sample].members[each.key].values for each in alike]
            firsts = [sides[each.sample].ties[each.key] for each in alike]
            lines[pattern] = replace(lines[pattern], tied=forms.generalise(firsts, values))
    for interleaved in (False, True):
        layout = Layout(layout.framework, lines, layout.least, interleaved, by_slice)
        readings = _read(layout, sides)
        if all(same_order(each.side(""), side) for each, side in zip(readings, sides)):
            return Learned(layout, items, readings, gaps)
    raise _Disordered("the order of the parameters follows no simple rule")


def same_order(first: Side, second: Side) -> bool:
    """Whether the parameters that both have come in the same order, where that matters."""
    shared = set(first.parameters) & set(second.parameters)
    orders = [[key for key in side.parameters if key in shared] for side in (first, second)]
    return first.framework not in POSITIONAL or orders[0] == orders[1]


def _place(item: Item) -> Hashable:
    return item.sample, item.indices


def _check_met(sparse: list[str], items: dict[str, list[Item]]) -> None:
    """A member may have any two sparse layers, whose order is only known if one was seen to."""
    paths = {pattern: patterns.without_slices(pattern).split(".") for pattern in items}

    @cache
    def holders(*path: str) -> set[Hashable]:
        depth = len(patterns.loops(".".join(path[:-1])))
        inside = (p for p in items if tuple(paths[p][: len(path)]) == path)
        return {(each.sample, each.indices[:depth]) for p in inside for each in items[p]}

    for first, second in combinations(sparse, 2):
        forks = (n for n, (a, b) in enumerate(zip(paths[first], paths[second]), 1) if a != b)
        if (n := next(forks, 0)) and not holders(*paths[first][:n]) & holders(*paths[second][:n]):
            raise Unlearnable(f"the order of {first} and {second} was not seen")


def _of_several_ranks(sides: Sequence[Side], lists: set[str]) -> set[str]:
    """The kinds of key whose number of axes an argument sets, as that of a 2D or 3D network."""
    # Between models with other keys, an index may just have gone to another layer.
    return {
        patterns.locate(key, lists).blanked
        for first, *others in grouped(sides, lambda side: frozenset(side.shapes)).values()
        for other in others
        for key, shape in other.shapes.items()
        if len(shape) != len(first.shapes[key])
    }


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
) -> dict[str, list[tuple[Expression, ...]]]:
    """Write each size as a number, or as a multiple of an argument or of another size."""
    columns: dict[tuple[str, int, int], Column] = {}
    ranks = {p: grouped(x, lambda i: len(sides[i.sample].shapes[i.key])) for p, x in items.items()}
    for pattern, rank, alike in ((p, *each) for p in ranks for each in ranks[p].items()):
        for axis in range(rank):
            sizes = {(i.sample, i.indices): sides[i.sample].shapes[i.key][axis] for i in alike}
            by_sample: dict[Any, int] = {sample: size for (sample, _), size in sizes.items()}
            is_uniform = all(by_sample[sample] == size for (sample, _), size in sizes.items())
            columns[pattern, rank, axis] = by_sample if is_uniform else dict(sizes.items())
    named: dict[str, Column] = {
        name: {number: each[name] for number, each in enumerate(arguments) if name in each}
        for name in arguments[0]
    }
    written: dict[tuple[str, int, int], Expression] = {}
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
    return {
        pattern: [tuple(written[pattern, rank, axis] for axis in range(rank)) for rank in each]
        for pattern, each in ranks.items()
    }


def _factor(column: Column, unit: Column) -> Fraction | None:
    if not column.keys() <= unit.keys() or not all(unit.values()):
        return None
    first = next(iter(column))
    if all(size * unit[first] == column[first] * unit[at] for at, size in column.items()):
        return Fraction(column[first], unit[first])
    return None
