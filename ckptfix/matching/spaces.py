"""Where the elements of one model's axes come from.

Axes whose elements meet one to one form a *space*: the rows of one layer, its bias, the columns
of the next. A space that meets a concatenation, a shuffle or a flattened feature map *follows*
that order.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby, product
from typing import NamedTuple

from ckptfix.dataflow.axes import (
    COPY,
    Axis,
    Cut,
    Digit,
    Mark,
    Source,
    parts_of_channels,
    placed,
)
from ckptfix.dataflow.graph import LAYOUT, RECURRENT, Depends, Node
from ckptfix.dataflow.sizes import resolve, same
from ckptfix.matching.groups import Groups
from ckptfix.matching.rewrites import Graph, sources_of
from ckptfix.matching.stock import Stock


class Strand(NamedTuple):
    """A plain source, as reached through some operands of concatenations."""

    route: tuple[tuple[Source, int], ...]
    source: Source | str  # Positions and copies are named by a word.
    size: int
    weight: Node | None = None  # That it runs along.

    @property
    def operand(self) -> Node | None:
        return self.route[-1][0].members[self.route[-1][1]][0] if self.route else None


Element = tuple[tuple[Strand, int], ...]


class _Numbered:
    """A strand's elements, made on demand: an axis may take a few of very many."""

    def __init__(self, strand: Strand) -> None:
        self._strand = strand

    def __getitem__(self, index: int) -> Element:
        return ((self._strand, range(self._strand.size)[index]),)

    def __iter__(self) -> Iterator[Element]:
        return iter([((self._strand, index),) for index in range(self._strand.size)])


class Spaces:
    def __init__(self, graph: Graph) -> None:
        self.graph, self._groups = graph, Groups[Source]()
        orders: list[tuple[Source, Axis]] = []
        self.tables: set[Axis] = set()  # Of fixed values that are mixed in, such as angles.
        sources: set[Source] = set()
        for pair in graph.aliases:
            self._groups.join(*pair)
        joins = [(pair, node.pointwise) for node in graph.recorded for pair in node.joins]
        for (a, b), pointwise in (*joins, *((pair, False) for pair in graph.joins)):
            first, second = self._whole(a), self._whole(b)
            sources.update(each for each in (first, second) if each)
            if first and second:
                self._groups.join(first, second)
            elif leader := first or second:
                orders.append((leader, b if first else a))
                if pointwise and not _is_learned(orders[-1][1]):
                    self.tables.add(orders[-1][1])
            elif pointwise and a.like(b):
                for x, y in zip(a.digits, b.digits, strict=True):
                    if self._plain(x.source) and self._plain(y.source):
                        self._groups.join(x.source, y.source)
        self.fixed = {self.find(source) for source in sources if source.fixed}
        self.learned = {self.find(source) for source in sources if source.learned}
        self.follows: dict[Source, list[Axis]] = defaultdict(list)
        for source, axis in orders:
            known = self.follows[self.find(source)]
            if not any(axis.equals(each) for each in known[-8:]):
                known.append(axis)
        outputs = [node for entry in graph.flow.entries[:1] for _, node in entry.outputs]
        returned = [mark for node in outputs[:2] for mark in placed(node.axes)]
        seen = {mark.source for mark in returned}
        for node in outputs[2:]:  # Some only repeat others, as a list of hidden states does.
            fresh = [mark for mark in placed(node.axes) if mark.source not in seen]
            returned += fresh
            seen.update(mark.source for mark in fresh)
        self.marks: dict[Source, set[Mark]] = defaultdict(set)
        for mark in (
            *graph.marks,
            *returned,
            *(mark for node in graph.recorded for mark in node.marks),
        ):
            if mark.role != "halves" or mark.source.folded:
                self.marks[self.find(mark.source)].add(mark._replace(source=self.find(mark.source)))

    @cached_property
    def summed(self) -> set[Source]:
        """The axes of weights that a product sums over, whatever they are combined with first."""
        groups, summed = Groups[Source](), list[Source]()
        sources: set[Source] = set()
        for node in self.graph.recorded:
            if node.op == "product":
                for operand, axes in zip(node.inputs, node.detail.summed, strict=True):
                    if operand.depends is Depends.WEIGHTS and node.depends is Depends.INPUTS:
                        summed += [d.source for at in axes for d in operand.axes[at].digits]
            elif node.depends is Depends.WEIGHTS:
                for a, b in node.joins:
                    if a.whole and b.whole:
                        groups.join(a.whole, b.whole)
                        sources |= {a.whole, b.whole}
        roots = set(map(groups.find, summed))
        return {*summed, *(each for each in sources if groups.find(each) in roots)}

    @cached_property
    def divided(self) -> set[Source]:
        """The spaces that are used in slices, even after a reshape that cannot be followed."""
        found: set[Source] = set()
        for node in (each for each in self.graph.recorded if each.op == "slice"):
            above = node.inputs[0]
            while above.op in LAYOUT and above.pointwise:
                above = above.inputs[0]
            if above.op == "reshape":
                found.update(above.detail or ())
            if isinstance(node.detail, Cut):
                found.add(node.detail.parent)
        return set(map(self.find, found))

    @cached_property
    def layouts(self) -> dict[tuple[Source, bool], set[tuple[int, int]]]:
        """The digits of each space where it is sliced, or (True) given to an unknown call."""
        found = defaultdict(set)
        for node in self.graph.recorded:
            for operand in node.inputs if node.is_opaque or isinstance(node.detail, Cut) else ():
                for mark in (x for axis in operand.axes for x in parts_of_channels(axis, "")):
                    found[self.find(mark.source), node.is_opaque].add((mark.size, mark.stride))
        return found

    @cached_property
    def _lost(self) -> dict[Source, set[tuple[object, ...]]]:
        lost = defaultdict(set)
        for node in self.graph.recorded:
            if node.op == "reshape" and not node.pointwise:
                shape = tuple(size for size, _ in groupby(x for x in node.arguments if x != 1))
                for source in node.detail or ():
                    lost[self.find(source)].add(shape)
        return lost

    def blindly_regrouped(self, space: Source) -> set[tuple[object, ...]]:
        """The shapes that its channels are given where they cannot be followed any further."""
        return self._lost.get(space, set())

    def find(self, source: Source) -> Source:
        return self._groups.find(source)

    def of(self, stock: Stock) -> list[Source]:
        """Those along a tensor's axes."""
        leaf = self._leaves.get(stock)
        return [self.find(each) for each in sources_of(leaf).values()] if leaf else []

    @cached_property
    def _leaves(self) -> dict[Stock, Node]:
        return {stock: node for node, stock in self.graph.stocks.items()}

    @cached_property
    def _weights(self) -> dict[Source, Node]:
        return {source: leaf for leaf in self.graph.stocks for source in sources_of(leaf).values()}

    @cached_property
    def _states(self) -> set[Source | None]:
        """The channels of recurrent layers, along which no one axis of a weight runs."""
        return {node.axes[-1].whole for node in self.graph.recorded if node.op in RECURRENT}

    def _plain(self, source: Source) -> bool:
        return source.plain or source in self.graph.freed

    def _whole(self, axis: Axis) -> Source | None:
        source = axis.whole
        return source if source and self._plain(source) else None

    def _is_channel(self, source: Source) -> bool:
        space = self.find(source)
        known = source.learned or space in self.learned or space in self.follows
        known = known or source in self._states
        return known and not source.tag if self._plain(source) else source.has_channels

    def spell(
        self, axis: Axis, size: int, route: tuple[tuple[Source, int], ...] = ()
    ) -> list[Element]:
        """Say where each element comes from. Raises `LookupError` if sizes are lacking."""
        digits = _with_sizes(axis.digits, size)
        strides: dict[Digit, tuple[Source | str, int]] = {}
        totals = {"position": 1, COPY: 1}
        for digit in sorted(digits, key=significance, reverse=True):
            if self._is_channel(digit.source) and isinstance(resolve(digit.stride), int):
                strides[digit] = digit.source, int(digit.stride)
            else:
                word = COPY if digit.source.tag == COPY else "position"
                strides[digit] = word, totals[word]
                totals[word] *= digits[digit]
        tables: dict[Source | str, list[Element] | _Numbered] = {}
        # Whole sources come first; then positions; then parts of sources, as a head's width is.
        in_part = {d: not same(digits[d], resolve(d.source.size)) for d in digits}
        for digit in sorted(
            digits, key=lambda d: 1 if isinstance(strides[d][0], str) else 2 * in_part[d]
        ):
            source = strides[digit][0]
            if isinstance(source, str):
                tables[source] = _Numbered(Strand(route, source, totals[source]))
            elif source not in tables:
                length = digits[digit] if axis.whole else _known(source.size)
                tables[source] = self._spell_source(source, length, route)
        if len(tables) == 1 and axis.whole:
            return list(*tables.values())
        spelt = []
        for values in product(*map(range, digits.values())):
            at = dict.fromkeys(tables, 0)
            for digit, value in zip(digits, values, strict=True):
                at[strides[digit][0]] += value * strides[digit][1]
            spelt.append(tuple(pair for key, table in tables.items() for pair in table[at[key]]))
        return spelt

    def _spell_source(
        self, source: Source, size: int, route: tuple[tuple[Source, int], ...]
    ) -> list[Element] | _Numbered:
        if self._plain(source):
            return _Numbered(Strand(route, source, size, self._weights.get(source)))
        if source.picked:
            axis, indices = source.picked
            whole = self.spell(axis, _known(axis.size), route)
            return [whole[index] for index in indices]
        sizes = [axis.size for _, axis in source.members]
        lacking = sum(not isinstance(each, int) for each in sizes)
        rest = size - sum(each for each in sizes if isinstance(each, int))
        if lacking > 1 or (rest and not lacking):
            orders = (order_of(axis.digits) for _, axis in source.members)
            raise LookupError(*sorted({each for each in orders if list(each) != sorted(each)}))
        spelt: list[Element] = []
        for number, ((_, axis), length) in enumerate(zip(source.members, sizes, strict=True)):
            inner, length = (*route, (source, number)), length if isinstance(length, int) else rest
            spelt += (
                self.spell(axis, length, inner) if axis.digits else _Numbered(Strand(inner, "", 1))
            )
        return spelt


def sources_in(axis: Axis) -> Iterator[Source]:
    for source in (digit.source for digit in axis.digits):
        yield source
        for inner in [source.picked[0]] if source.picked else (x for _, x in source.members):
            yield from sources_in(inner)


def _is_learned(axis: Axis) -> bool:
    return any(source.learned for source in sources_in(axis))


def _known(size: object) -> int:
    if not isinstance(size := resolve(size), int):
        raise LookupError
    return size


def significance(digit: Digit) -> tuple[object, ...]:
    """An order of digits that does not depend on how the code has arranged them."""
    stride = resolve(digit.stride)
    weight = (0, -stride) if isinstance(stride, int) else (-len(stride.powers), -stride.factor)
    return (digit.source.tag, digit.source.serial, *weight)


def order_of(digits: Sequence[Digit]) -> tuple[int, ...]:
    """Their positions, from the most significant on."""
    return tuple(sorted(range(len(digits)), key=lambda at: significance(digits[at])))


def _with_sizes(digits: Sequence[Digit], size: int) -> dict[Digit, int]:
    """Size each digit. A run of unknown ones, such as height and width, counts as one."""
    sizes = {digit: resolve(digit.size) for digit in digits}
    unknown = [digit for digit, each in sizes.items() if not isinstance(each, int)]
    rest, remainder = divmod(size, math.prod(x for x in sizes.values() if isinstance(x, int)) or 1)
    if remainder or (not unknown and rest != 1):
        raise LookupError
    if unknown:
        start = list(digits).index(unknown[0])
        if list(digits[start : start + len(unknown)]) != sorted(unknown, key=significance):
            raise LookupError(order_of(digits))
    return {d: x if isinstance(x, int) else rest for d, x in sizes.items() if d not in unknown[1:]}
