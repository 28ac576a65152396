"""Telling which operand of a new concatenation is which of the old one."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence

from ckptfix.dataflow import sizes
from ckptfix.dataflow.axes import Axis
from ckptfix.dataflow.graph import LAYOUT, Depends, Node
from ckptfix.matching.pairing import unique_pairs
from ckptfix.matching.spaces import Strand

Origins = Callable[[Node | None], Sequence[Hashable]]  # What tells an operand, finest first.
Inputs = Callable[[Node], Hashable]  # Those of the model that it comes from.
DEEPEST_TRAIT = 8


class Unclear(Exception):
    """The order of some channels changed in a way that cannot be followed."""


class Operands:
    def __init__(self, origins: tuple[Origins, Origins], inputs: tuple[Inputs, Inputs]) -> None:
        self._origins, self._inputs = origins, inputs

    def share_sizes(self, old: Axis, new: Axis) -> None:
        """An operand whose width only one model shows is as wide in the other."""
        members = [each.whole.members if each.whole else () for each in (old, new)]
        if not all(isinstance(axis.size, int) for side in members for _, axis in side):
            known = [
                [(origins(node)[-1], axis) for node, axis in side]
                for side, origins in zip(members, self._origins, strict=True)
            ]
            for ours, theirs in unique_pairs(*known):
                sizes.agree(ours.size, theirs.size)

    def twins(self, olds: list[Strand], news: list[Strand]) -> dict[Strand, Strand] | None:
        """For each new strand, the old one: by where they come from, or else by their order."""
        if sorted(each.size for each in olds) != sorted(each.size for each in news):
            return None
        twins: dict[Strand, Strand] = {}
        known = [
            {strand: origins(strand.operand or strand.weight) for strand in side}
            for side, origins in zip((olds, news), self._origins, strict=True)
        ]

        def take(old: Strand, new: Strand) -> None:
            twins[new] = old
            del known[0][old], known[1][new]

        for pair in self._by_inputs(known):
            take(*pair)
        # An input's elements count as positions unless a layer reads them as they come.
        for sort in (_sort, lambda strand: strand.size if strand.route else strand):
            for level in range(len(self._origins[0](None))):
                keyed = ([((sort(s), k[level]), s) for s, k in side.items()] for side in known)
                for pair in list(unique_pairs(*keyed)):
                    take(*pair)
        for nearest in (slice(-1, None), slice(0)):  # Those from the same weights, and then any.
            groups: dict[Hashable, tuple[list[Strand], ...]] = defaultdict(lambda: ([], []))
            for number, side in enumerate(known):
                for strand in (each for each in side if each.route):
                    groups[(strand.size, *side[strand][nearest])][number].append(strand)
            for pair in (each for group in groups.values() for each in _by_traits(*group)):
                take(*pair)
        for new in list(known[1]):
            alike = [each for each in known[0] if each.size == new.size]
            old = min(alike, key=lambda each: _sort(each) != _sort(new))
            if self._is_another_operand(old, new):
                raise Unclear("it reads another part of a concatenation than it did")
            take(old, new)
        return twins

    def _by_inputs(
        self, known: list[dict[Strand, Sequence[Hashable]]]
    ) -> list[tuple[Strand, Strand]]:
        """Results of one layer, which may be used alike and differ only in what it was given."""
        keyed = []
        for side, inputs in zip(known, self._inputs, strict=True):
            counts = Counter(keys[-1] for keys in side.values())
            shared = [(s, s.operand, k[-1]) for s, k in side.items() if k[-1] and counts[k[-1]] > 1]
            keyed.append([((s.size, nearest, inputs(x)), s) for s, x, nearest in shared if x])
        return list(unique_pairs(*keyed))

    def _is_another_operand(self, old: Strand, new: Strand) -> bool:
        """Whether a slice of the old concatenation left out what the new strand comes from."""
        before, after = self._origins
        nearest = after(new.operand)[-1]
        others = (node for node, _ in old.route[-1][0].members) if old.route and new.route else ()
        return before(old.operand)[-1] != nearest and any(before(x)[-1] == nearest for x in others)


def _sort(strand: Strand) -> tuple[int, str]:
    return strand.size, strand.source if isinstance(strand.source, str) else "channel"


def _traits(strand: Strand) -> frozenset[Hashable]:
    operands = (source.members[number][0] for source, number in strand.route)
    return frozenset(each for node in operands for each in _steps(node))


def _steps(node: Node | None, depth: int = DEEPEST_TRAIT) -> Iterator[Hashable]:
    """What is done on the way from the nearest weights, however the axes are arranged."""
    if node is None or not depth or any(x.depends is Depends.WEIGHTS for x in node.inputs):
        return
    match node.op, node.arguments:
        case ("slice", (_, ("slice", start, *_))) | ("item", (start,)):
            yield "from", start
        case op, arguments if op not in LAYOUT:
            yield from (op, (op, arguments))
    for each in node.inputs:
        if each.depends:
            yield from _steps(each, depth - 1)


def _are_in_order(olds: list[frozenset[Hashable]], news: list[frozenset[Hashable]]) -> bool:
    """Whether some operands are more like those in their own places, and none like any other."""
    shared = [[len(old & new) for new in news] for old in olds]
    return any(min(row) < max(row) for row in shared) and all(
        row[at] == max(row) for at, row in enumerate(shared[: len(news)])
    )


def _by_traits(olds: list[Strand], news: list[Strand]) -> list[tuple[Strand, Strand]]:
    """Pair respelt operands by what each alone of its concatenation goes through."""
    if min(len(olds), len(news)) < 2:
        return []
    traits = [[(x, s) for s in side for x in _traits(s)] for side in (olds, news)]
    pairs = list(dict.fromkeys(unique_pairs(*traits)))
    if any(len(set(side)) < len(pairs) for side in zip(*pairs)):
        raise Unclear("the operands of a concatenation that it reads have changed in part")
    paired = {strand for pair in pairs for strand in pair}
    before, after = ([_traits(s) for s in side if s not in paired] for side in (olds, news))
    if len(set(before)) > 1 < len(set(after)) and not _are_in_order(before, after):
        raise Unclear("the operands of a concatenation that it reads cannot be told apart")
    return pairs
