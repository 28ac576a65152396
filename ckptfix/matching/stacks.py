"""Whether what one model stacks is what the other gets by viewing a layer's rows as a grid."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ckptfix.dataflow.axes import Cut, Source
from ckptfix.dataflow.graph import LAYOUT, Depends, Node, unlaid
from ckptfix.dataflow.sizes import same
from ckptfix.dataflow.tensor import static
from ckptfix.matching.alignment import Alignment
from ckptfix.matching.judging import Link
from ckptfix.matching.spaces import Spaces
from ckptfix.recipes import Concat

Digits = tuple[tuple[int, int], ...]  # Sizes and strides, in the order of a value's axes.


def interleaved(alignment: Alignment) -> Iterator[tuple[Link, str]]:
    for link in (each for each in alignment.every_link() if each.basis != "answer"):
        sides = [(link.old, alignment.channels.old), (link.new, alignment.channels.new)]
        for (layers, ours), (fused, theirs) in (sides, sides[::-1]):
            made, count = layers.stock.computed, len(layers.stock.made_of)
            if isinstance(made, Concat) and not fused.stock.made_of:
                rows, all_rows = (each.sources.get(made.axis) for each in (layers, fused))
                if rows and all_rows and isinstance(rows.size, int):
                    wanted = _stackings(ours, rows, count)
                    if _disagree(set(wanted), set(_splittings(theirs, all_rows))):
                        yield link, "its rows are shared out among the stacked layers otherwise"


def restacked(alignment: Alignment, kept: Sequence[Link]) -> Iterator[tuple[Link, str]]:
    """Layers of whose results one model stacks slices."""
    sides = alignment.channels.old, alignment.channels.new
    for number, (ours, theirs) in enumerate((sides, sides[::-1])):
        stacks = dict(_stacked_slices(ours))
        for link in kept if stacks else ():
            stocks = link.old.stock, link.new.stock
            for rows, twin in zip(ours.of(stocks[number]), theirs.of(stocks[1 - number])):
                if digit := stacks.get(rows):
                    found = {x for each in _splittings(theirs, twin) for x in each}
                    if digit not in found and any(size == digit[0] for size, _ in found):
                        yield link, "slices of its result are stacked in another way"


def _stacked_slices(spaces: Spaces) -> Iterator[tuple[Source, tuple[int, int]]]:
    """Each such space, with the number of slices and how far apart they start."""
    for node in (each for each in spaces.graph.recorded if each.op == "cat"):
        cuts = [cut for each in node.inputs if isinstance(cut := unlaid(each).detail, Cut)]
        if same(node.axes[node.arguments[0]].size, len(cuts)) and len(cuts) == len(node.inputs):
            if len({each.parent for each in cuts}) == 1:
                stride = cuts[1].indices[0] - cuts[0].indices[0]
                yield spaces.find(cuts[0].parent), (len(cuts), stride)


def _disagree(wanted: set[Digits], found: set[Digits]) -> bool:
    if all(a[0] != b[0] for a, b in wanted):  # Their sizes tell the digits apart, in any order.
        wanted, found = ({tuple(sorted(each)) for each in side} for side in (wanted, found))
    return bool(wanted and found) and wanted.isdisjoint(found)


def _stackings(spaces: Spaces, rows: Source, count: int) -> Iterator[Digits]:
    """The axis of a stack and that of its members' channels, as digits of all their rows."""
    for node in _used(spaces):
        digits = []
        for source in (each.whole for each in node.axes if each.whole):
            if len(source.members) == count and same(source.size, count):
                digits.append((count, int(rows.size)))
            elif spaces.find(source) is spaces.find(rows):
                digits.append((int(rows.size), 1))
        yield from [tuple(digits)] * (len(digits) == len(set(digits)) == 2)


def _splittings(spaces: Spaces, rows: Source) -> Iterator[Digits]:
    """The ways in which rows run along two axes of one value."""
    for node in _used(spaces):
        every = (digit for axis in node.axes for digit in axis.digits)
        digits = [(x.size, x.stride) for x in every if spaces.find(x.source) is spaces.find(rows)]
        yield from [static(digits)] * (len(digits) == 2)


def _used(spaces: Spaces) -> Iterator[Node]:
    """The values that are computed with or returned, and not only laid out anew."""
    users = (each for each in spaces.graph.consumers.items() if each[0].depends is Depends.INPUTS)
    return (node for node, each in users if any(not x or x.op not in LAYOUT for x in each))
