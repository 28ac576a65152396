"""Working out whether a weight's rows or columns must change their order.

If a space follows another order in the new model, every weight in it is permuted alike.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from typing import Any

from ckptfix.dataflow.axes import COPY, PLACED, Axis, Mark, Source, along
from ckptfix.dataflow.graph import LAYOUT, Node
from ckptfix.matching.operands import Operands, Origins, Unclear
from ckptfix.matching.reorderings import Reorderings, are_shuffled
from ckptfix.matching.spaces import Element, Spaces, Strand
from ckptfix.matching.view import View

Order = list[int] | None  # For each new index, the old one. None where nothing moves.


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


def _count_operands(axis: Axis) -> int:
    """-1 for an axis that is put together by a reshape."""
    return len(axis.whole.members) if axis.whole else -1


def _is_constant(operand: Node | None) -> bool:
    """As the zeros are with which a recurrent state starts."""
    return operand is not None and operand.op == "full"


def _moved(order: list[int]) -> Order:
    return None if order == list(range(len(order))) else order


class Channels:
    """Compares the spaces of two models."""

    def __init__(self, old: View, new: View, origins: tuple[Origins, Origins]) -> None:
        self.old, self.new = Spaces(old.graph), Spaces(new.graph)
        self._operands = Operands(origins, (lambda x: old.feeds.get(x), lambda x: new.feeds.get(x)))
        self._moves = Reorderings(self.old), Reorderings(self.new)
        self._explained, self._unspelt = set[Source](), set[Source]()
        self._orders: dict[tuple[Source, Source], Order | Unclear] = {}
        self._compared: dict[Hashable, tuple[Order, bool] | Unclear] = {}

    def allows_for(self, concatenation: Source) -> bool:
        """Whether all that follows the order of a new concatenation has been given it."""
        pinned = (axis for space in self.new.fixed for axis in self.new.follows.get(space, ()))
        is_pinned = any(axis.whole is concatenation for axis in pinned)
        return concatenation in self._explained - self._unspelt and not is_pinned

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
        self._check_in_sight(old, new)
        olds, news = self.old.follows.get(old), self.new.follows.get(new)
        marked = _by_marks(self.old.marks.get(old, set()), self.new.marks.get(new, set()), size)
        order = marked
        # The angles of a rotation are laid out to suit its halves.
        is_turned = (
            marked and self.old.tables >= {*(olds or ())} and self.new.tables >= {*(news or ())}
        )
        if (olds or news) and not is_turned:
            order = self._followed(olds or [along(old)], news or [along(new)], size)
            if marked and order != marked:
                raise Unclear("its heads are laid out differently, and it follows another order")
        tables = (x.tables.get(space, []) for x, space in zip(self._moves, (old, new)))
        if not order and are_shuffled(*tables):
            raise Unclear("a constant that meets its channels has another order")
        if order and (old in self.old.fixed or new in self.new.fixed):
            raise Unclear("its channels arrive in another order, which grouping or an input fixes")
        return order

    def _check_in_sight(self, old: Source, new: Source) -> None:
        """Raise `Unclear` if channels are grouped in another way just as they are lost to view."""
        ours, theirs = self.old.blindly_regrouped(old), self.new.blindly_regrouped(new)
        if ours != theirs:
            if (ours and theirs) or (old in self.old.divided and new in self.new.divided):
                raise Unclear("its channels are regrouped in another way, by unknown sizes")
        if self._moves[0].of(old) != self._moves[1].of(new):
            raise Unclear("its channels are looked up, or put, in another order")
        for was_opaque in (False, True):
            before = self.old.layouts.get((old, was_opaque), set())
            after = self.new.layouts.get((new, not was_opaque), set())
            if before != after and dict(before).keys() == dict(after).keys():
                raise Unclear("a call that cannot be followed gets its channels in another layout")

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
        self._operands.share_sizes(old, new)
        spelt, failures = [], []
        for spaces, axis in ((self.old, old), (self.new, new)):
            try:
                spelt.append(_reunited(spaces.spell(axis, size)))
            except LookupError as failure:
                failures.append(failure.args)
        pieces = [_count_operands(each) for each in (old, new)]
        if failures and pieces[0] != pieces[1] and all(pieces):
            raise Unclear("what it reads is concatenated from other pieces, of unknown sizes")
        if len(failures) == 2 and failures[0] == failures[1]:
            self._unspelt.update(digit.source for digit in new.digits)
            return None, False
        if any(failures):
            raise Unclear("the positions that it reads are flattened in another order")
        twins = None if failures else self._operands.twins(*map(_strands, spelt))
        if twins is None:
            # A slice of a concatenation may hold just one of its operands.
            fewest = 1 if all(x.whole and x.whole.picked for x in (old, new)) else 2
            counts = [sum(bool(strand.route) for strand in _strands(each)) for each in spelt]
            if len(counts) == 2 and min(counts) >= fewest:
                raise Unclear("what it reads is concatenated from other pieces")
            if not failures and _are_interleaved(spelt, pieces):
                raise Unclear("the pieces that it reads are interleaved in only one of the models")
            if _runs_backwards(old) != _runs_backwards(new):
                raise Unclear("the positions that it reads come in another order")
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
        self._explained.update(source for strand in twins for source, _ in strand.route)
        if wanted == list(map(frozenset, spelt[0])):
            return None, True
        if len(places) != size or places.keys() != set(wanted):
            raise Unclear("it reads other channels than it did")
        if any(strand.source == COPY and not _is_constant(strand.operand) for strand in twins):
            raise Unclear("the channels that it reads are repeated in another way")
        return [places[element] for element in wanted], True

    def _inner_order(self, old: Strand, new: Strand) -> Order:
        if isinstance(old.source, Source) and isinstance(new.source, Source):
            return self.order(old.source, new.source, new.size)
        return None


def _are_interleaved(spelt: list[list[Element]], pieces: list[int]) -> bool:
    """Whether one axis is a concatenation, and along the other a channel comes several times."""
    for elements, count, other in zip(spelt, pieces, pieces[::-1]):
        starts = [[x for x in each if isinstance(x[0].source, Source)] for each in elements[:2]]
        if count < 0 and other > 1 and starts[1:] and starts[0] and starts[0] == starts[1]:
            return True
    return False


def _runs_backwards(axis: Axis) -> bool:
    """Whether it joins the channels of several positions, and not from the first to the last."""
    orders: list[list[Any]] = [
        list(x.source.picked[1]) for x in axis.digits if x.source.picked and axis.digits[1:]
    ]
    pieces = [_cut_from(node) for node, _ in axis.whole.members if node] if axis.whole else []
    if len({whole for whole, _ in pieces}) == 1:
        orders.append([starts for _, starts in pieces])
    return any(each != sorted(each) for each in orders)


def _cut_from(node: Node) -> tuple[Node, tuple[int, ...]]:
    """What a node is some positions of, and where those start."""
    starts: list[int] = []
    while node.op in LAYOUT or (node.op == "slice" and node.detail is None):
        match node.op, node.arguments:
            case "slice", (_, ("slice", int(start), *_)):
                starts.insert(0, start)
        node = node.inputs[0]
    return node, tuple(starts)


def _pattern(elements: list[Element]) -> list[int]:
    return sorted(range(len(elements)), key=lambda n: [index for _, index in elements[n]])


def _by_marks(olds: set[Mark], news: set[Mark], size: int) -> Order:
    """The order that keeps each channel in its head, and in its half of a rotation."""
    strides: list[dict[tuple[str, int], set[int]]] = [defaultdict(set), defaultdict(set)]
    for found, marks in zip(strides, (olds, news), strict=True):
        for mark in marks:
            found[mark.role, mark.size].add(mark.stride)
    placed = [{key for key in side if key[0].startswith(PLACED)} for side in strides]
    if placed[0] != placed[1]:
        if any(strides[0][key].isdisjoint(strides[1][key]) for key in placed[0] & placed[1]):
            raise Unclear("its channels become positions in another way")
        for side, keys in zip(strides, placed):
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
