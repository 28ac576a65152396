"""Working out whether a weight's rows or columns must change their order.

Axes whose elements meet one to one form a *space*: the rows of one layer, its bias, the columns
of the next. A space that meets a concatenation, a shuffle or a flattened feature map *follows*
that order. If the order differs between the models, every weight in the space is permuted alike.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from itertools import product
from typing import NamedTuple

from ckptfix.dataflow.axes import COPY, PLACED, Axis, Digit, Mark, Source, along, parts_of_channels
from ckptfix.dataflow.graph import Depends, Node
from ckptfix.dataflow.sizes import resolve, same
from ckptfix.matching.groups import Groups
from ckptfix.matching.pairing import unique_pairs
from ckptfix.matching.rewrites import Graph

Order = list[int] | None  # For each new index, the old one. None where nothing moves.
Origins = Callable[[Node | None], Sequence[Hashable]]  # What tells an operand, finest first.


class Unclear(Exception):
    """The order of some channels changed in a way that cannot be followed."""


class Strand(NamedTuple):
    """A plain source, as reached through some operands of concatenations."""

    route: tuple[tuple[Source, int], ...]
    source: Source | str  # Positions and copies are named by a word.
    size: int

    @property
    def operand(self) -> Node | None:
        return self.route[-1][0].members[self.route[-1][1]][0] if self.route else None


Element = tuple[tuple[Strand, int], ...]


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
        outputs = [each for entry in graph.flow.entries[:1] for each in entry.outputs[:2]]
        placed = [mark for _, node in outputs for mark in _placed(node)]
        self.marks: dict[Source, set[Mark]] = defaultdict(set)
        for mark in (
            *graph.marks,
            *placed,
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

    def find(self, source: Source) -> Source:
        return self._groups.find(source)

    def _plain(self, source: Source) -> bool:
        return source.plain or source in self.graph.freed

    def _whole(self, axis: Axis) -> Source | None:
        source = axis.whole
        return source if source and self._plain(source) else None

    def _is_channel(self, source: Source) -> bool:
        space = self.find(source)
        known = source.learned or space in self.learned or space in self.follows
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
        tables: dict[Source | str, list[Element]] = {}
        # Whole sources come first; then positions; then parts of sources, as a head's width is.
        in_part = {d: not same(digits[d], resolve(d.source.size)) for d in digits}
        for digit in sorted(
            digits, key=lambda d: 1 if isinstance(strides[d][0], str) else 2 * in_part[d]
        ):
            source = strides[digit][0]
            if isinstance(source, str):
                tables[source] = _numbered(Strand(route, source, totals[source]))
            elif source not in tables:
                length = digits[digit] if axis.whole else _known(source.size)
                tables[source] = self._spell_source(source, length, route)
        if len(tables) == 1 and axis.whole:
            return next(iter(tables.values()))
        spelt = []
        for values in product(*map(range, digits.values())):
            at = dict.fromkeys(tables, 0)
            for digit, value in zip(digits, values, strict=True):
                at[strides[digit][0]] += value * strides[digit][1]
            spelt.append(tuple(pair for key, table in tables.items() for pair in table[at[key]]))
        return spelt

    def _spell_source(
        self, source: Source, size: int, route: tuple[tuple[Source, int], ...]
    ) -> list[Element]:
        if self._plain(source):
            return _numbered(Strand(route, source, size))
        if source.picked:
            axis, indices = source.picked
            whole = self.spell(axis, _known(axis.size), route)
            return [whole[index] for index in indices]
        sizes = [axis.size for _, axis in source.members]
        lacking = sum(not isinstance(each, int) for each in sizes)
        rest = size - sum(each for each in sizes if isinstance(each, int))
        if lacking > 1 or (rest and not lacking):
            raise LookupError
        spelt: list[Element] = []
        for number, ((_, axis), length) in enumerate(zip(source.members, sizes, strict=True)):
            inner, length = (*route, (source, number)), length if isinstance(length, int) else rest
            spelt += (
                self.spell(axis, length, inner) if axis.digits else _numbered(Strand(inner, "", 1))
            )
        return spelt


def _placed(output: Node) -> Iterator[Mark]:
    """Where the digits of a layer's channels end up in an output, as in a pixel shuffle."""
    for at, axis in enumerate(reversed(output.axes)):
        for number, mark in enumerate(parts_of_channels(axis, "")):
            yield mark._replace(role=f"{PLACED} {at} {number}")


def _count_operands(axis: Axis) -> int:
    return len(axis.whole.members) if axis.whole else 0


def _is_learned(axis: Axis) -> bool:
    sources = [digit.source for digit in axis.digits]
    inner = [each for source in sources for _, each in source.members]
    inner += [source.picked[0] for source in sources if source.picked]
    return any(source.learned for source in sources) or any(map(_is_learned, inner))


def _known(size: object) -> int:
    if not isinstance(size := resolve(size), int):
        raise LookupError
    return size


def _numbered(strand: Strand) -> list[Element]:
    return [((strand, index),) for index in range(strand.size)]


def significance(digit: Digit) -> tuple[object, ...]:
    """An order of digits that does not depend on how the code has arranged them."""
    stride = resolve(digit.stride)
    weight = (0, -stride) if isinstance(stride, int) else (-len(stride.powers), -stride.factor)
    return (digit.source.tag, digit.source.serial, *weight)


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
            raise LookupError(
                tuple(sorted(range(len(digits)), key=lambda n: significance(digits[n])))
            )
    return {d: x if isinstance(x, int) else rest for d, x in sizes.items() if d not in unknown[1:]}


def _reunited(elements: list[Element]) -> list[Element]:
    """Different slices of one source are one strand, by whichever operands they came."""
    strands = _strands(elements)
    if len({each.source for each in strands}) == len(strands):
        return elements
    places = [(s.source, at) for each in elements for s, at in each if isinstance(s.source, Source)]
    repeated = {source for (source, _), count in Counter(places).items() if count > 1}
    first: dict[Source | str, Strand] = {}
    joined = {
        s: s if s.source in repeated or isinstance(s.source, str) else first.setdefault(s.source, s)
        for s in strands
    }
    return [tuple((joined[strand], at) for strand, at in each) for each in elements]


def _orderly(elements: list[Element]) -> bool:
    """Whether nothing shows any rearranging: channels count in order, and positions fastest."""
    rank = {strand: n for n, strand in enumerate(_strands(elements))}
    keys = [tuple((rank[s], at) for s, at in each if s.source != COPY) for each in elements]
    keys = list(dict.fromkeys(keys))
    starts = {strand: at for each in reversed(keys) for strand, at in each}
    return keys == sorted(keys) and not any(starts.values())


def _strands(elements: list[Element]) -> list[Strand]:
    return list(dict.fromkeys(strand for element in elements for strand, _ in element))


def _moved(order: list[int]) -> Order:
    return None if order == list(range(len(order))) else order


class Channels:
    """Compares the spaces of two models."""

    def __init__(self, old: Graph, new: Graph, origins: tuple[Origins, Origins]) -> None:
        self.old, self.new, self._origins = Spaces(old), Spaces(new), origins
        self.explained: set[Source] = set()  # New concatenations whose order has been allowed for.
        self._orders: dict[tuple[Source, Source], Order | Unclear] = {}
        self._compared: dict[Hashable, tuple[Order, bool] | Unclear] = {}

    def order(self, old: Source, new: Source, size: int) -> Order:
        key = self.old.find(old), self.new.find(new)
        if key not in self._orders:
            self._orders[key] = None  # A space that follows itself does not move on that account.
            try:
                self._orders[key] = self._work_out(*key, size)
            except Unclear as unclear:
                self._orders[key] = unclear
        if isinstance(found := self._orders[key], Unclear):
            raise found
        return found

    def _work_out(self, old: Source, new: Source, size: int) -> Order:
        olds, news = self.old.follows.get(old), self.new.follows.get(new)
        marked = _by_marks(self.old.marks.get(old, set()), self.new.marks.get(new, set()), size)
        order = marked
        if olds or news:
            order = self._followed(olds or [along(old)], news or [along(new)], size)
            if marked and order != marked:
                raise Unclear("its heads are laid out differently, and it follows another order")
        if order and (old in self.old.fixed or new in self.new.fixed):
            raise Unclear("its channels arrive in another order, which grouping or an input fixes")
        return order

    def _followed(self, olds: list[Axis], news: list[Axis], size: int) -> Order:
        """The one order that suits everything that the space follows."""
        suits: list[Order] | None = None
        for number, new in enumerate(news):
            near = olds[max(0, number - 2) : number + 3] or olds[-3:]
            results = [self._compare(old, new, size) for old in near]
            found = [each for each in results if not isinstance(each, Unclear)]
            if not found and new not in self.new.tables and self.old.tables.isdisjoint(near):
                raise next(each for each in results if isinstance(each, Unclear))
            orders = [order for order, sure in found if sure]
            if orders:
                suits = orders if suits is None else [each for each in suits if each in orders]
        if suits == []:
            raise Unclear("it meets channels in two orders, and only one of them changed")
        return None if suits is None or None in suits else suits[0]

    def _compare(self, old: Axis, new: Axis, size: int) -> tuple[Order, bool] | Unclear:
        """The order that turns one axis into the other, and whether the two surely correspond."""
        key = (old.whole or old, new.whole or new)
        if key not in self._compared:
            self._compared[key] = None, False
            try:
                self._compared[key] = self._compare_anew(old, new, size)
            except Unclear as unclear:
                self._compared[key] = unclear
        return self._compared[key]

    def _compare_anew(self, old: Axis, new: Axis, size: int) -> tuple[Order, bool]:
        spelt, failures = [], []
        for spaces, axis in ((self.old, old), (self.new, new)):
            try:
                spelt.append(_reunited(spaces.spell(axis, size)))
            except LookupError as failure:
                failures.append(failure.args)
        if failures and 1 < _count_operands(old) != _count_operands(new) > 1:
            raise Unclear("what it reads is concatenated from other pieces, of unknown sizes")
        if len(failures) == 2 and failures[0] == failures[1]:
            return None, False
        if any(failures):
            raise Unclear("the positions that it reads are flattened in another order")
        twins = None if failures else self._twins(_strands(spelt[0]), _strands(spelt[1]))
        if twins is None:
            if len(spelt) == 2 and all(sum(bool(x.route) for x in _strands(s)) > 1 for s in spelt):
                raise Unclear("what it reads is concatenated from other pieces")
            if all(map(_orderly, spelt)) or (
                not failures and _pattern(spelt[0]) == _pattern(spelt[1])
            ):
                return None, False
            raise Unclear("its channels are rearranged on the way, and not as they were")
        inner = {ours: self._inner_order(theirs, ours) for ours, theirs in twins.items()}
        places = {frozenset(element): index for index, element in enumerate(spelt[0])}
        wanted = [
            frozenset((twins[s], order[i] if (order := inner[s]) else i) for s, i in element)
            for element in spelt[1]
        ]
        self.explained.update(source for strand in twins for source, _ in strand.route)
        if wanted == list(map(frozenset, spelt[0])):
            return None, True
        if len(places) != size or places.keys() != set(wanted):
            raise Unclear("it reads other channels than it did")
        if any(strand.source == COPY for strand in twins):
            raise Unclear("the channels that it reads are repeated in another way")
        return [places[element] for element in wanted], True

    def _inner_order(self, old: Strand, new: Strand) -> Order:
        if isinstance(old.source, Source) and isinstance(new.source, Source):
            return self.order(old.source, new.source, new.size)
        return None

    def _twins(self, olds: list[Strand], news: list[Strand]) -> dict[Strand, Strand] | None:
        """For each new strand, the old one: by where they come from, or else by their order."""
        if sorted(each.size for each in olds) != sorted(each.size for each in news):
            return None
        twins: dict[Strand, Strand] = {}
        known = [
            {strand: origins(strand.operand) for strand in side}
            for side, origins in zip((olds, news), self._origins, strict=True)
        ]
        for level in range(len(known[0][olds[0]])):
            keyed = ([((_sort(s), k[level]), s) for s, k in side.items()] for side in known)
            for old, new in list(unique_pairs(*keyed)):
                twins[new] = old
                del known[0][old], known[1][new]
        for new in known[1]:
            alike = [each for each in known[0] if each.size == new.size]
            twins[new] = min(alike, key=lambda each: _sort(each) != _sort(new))
            del known[0][twins[new]]
        return twins


def _sort(strand: Strand) -> tuple[int, str]:
    return strand.size, strand.source if isinstance(strand.source, str) else "channel"


def _pattern(elements: list[Element]) -> list[int]:
    return sorted(range(len(elements)), key=lambda n: [index for _, index in elements[n]])


def _by_marks(olds: set[Mark], news: set[Mark], size: int) -> Order:
    """The order that keeps each channel in its head, and in its half of a rotation."""
    strides: list[dict[tuple[str, int], set[int]]] = [defaultdict(set), defaultdict(set)]
    for found, marks in zip(strides, (olds, news), strict=True):
        for mark in marks:
            found[mark.role, mark.size].add(mark.stride)
    placed = [{key for key in side if key[0].startswith(PLACED)} for side in strides]
    for side, keys in zip(strides, placed) if placed[0] != placed[1] else ():
        for key in keys:  # They end up in other places altogether, which is no mere reordering.
            del side[key]
    shared = sorted(strides[0].keys() & strides[1].keys())
    if all(strides[0][key] & strides[1][key] for key in shared):
        return None
    if any(len(side[key]) > 1 for side in strides for key in shared):
        raise Unclear("its channels are grouped differently")

    def ranked(side: dict[tuple[str, int], set[int]]) -> list[int]:
        def digits(index: int) -> Iterator[int]:
            return (index // min(side[key]) % key[1] for key in shared)

        return sorted(range(size), key=lambda index: tuple(digits(index)))

    order = dict(zip(ranked(strides[1]), ranked(strides[0]), strict=True))
    return _moved([order[index] for index in range(size)])
