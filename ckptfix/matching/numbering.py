"""Signs that the code has renumbered the elements of a weight's axis, where no recipe says so.

Rows of a table, gates and learned tokens have their jobs by their numbers. If another number now
leads to the same place, the old values are in the wrong order.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from ckptfix.dataflow.axes import Axis, Cut, Source, parts_of_channels
from ckptfix.dataflow.graph import LAYOUT, Depends, Node, in_order
from ckptfix.matching.alignment import Alignment
from ckptfix.matching.judging import Link
from ckptfix.matching.lookups import Lookups, known_rows
from ckptfix.matching.operands import Origins
from ckptfix.matching.rewrites import leaf_of, sources_of
from ckptfix.matching.spaces import Spaces

FURTHEST = 12  # Steps from a slice to whatever it meets.
_TELLING = frozenset({"roll", "flip", "slice", "neg", "sub"})  # Steps that set a slice apart.

Fates = dict[Hashable, set[int]]  # The elements to which each thing happens.


def renumbered(alignment: Alignment, kept: Sequence[Link]) -> Iterator[tuple[Link, str]]:
    spaces = alignment.channels.old, alignment.channels.new
    old, new = map(_Numbers, spaces, alignment.origins)
    for link in kept:
        for was, now in zip(spaces[0].of(link.old.stock), spaces[1].of(link.new.stock)):
            if was in old.fates and _have_moved(old.fates[was], new.fates.get(now, {})):
                yield link, "other elements along one of its axes now do the same job"
            elif old.lookups.differ(was, new.lookups, now):
                yield link, "it is looked up by other numbers"
            elif old.meets_a_basis(was) != new.meets_a_basis(now):
                yield link, "the constants that it weighs are listed in only one of the models"


def _have_moved(old: Fates, new: Fates) -> bool:
    pairs = ((old[fate], new[fate]) for fate in old.keys() & new.keys())
    return any(a != b and (len(a) == len(b) or a.isdisjoint(b)) for a, b in pairs)


class _Numbers:
    """What one model does with single elements of its learned axes."""

    def __init__(self, spaces: Spaces, origins: Origins) -> None:
        self._spaces, self._origins, self._graph = spaces, origins, spaces.graph
        self.lookups = Lookups(spaces, self._nearest)
        self.fates: dict[Source, Fates] = defaultdict(lambda: defaultdict(set))
        for node, source, indices in (*self._taken(), *self._tokens()):
            for fate in self._fates(node):
                for key in (fate, (fate, len(indices))):  # Pieces differ in their lengths too.
                    self.fates[spaces.find(source)][key].update(indices)
        for space, axes in spaces.follows.items():
            for members in (each.whole.members for each in axes if each.whole):
                self._note_pieces(space, members)
            if len(axes) == 2:
                self._note_digit(*axes)
                self._note_digit(*axes[::-1])

    def meets_a_basis(self, space: Source) -> bool:
        """Whether its elements each weigh one of several constants that the code lists."""
        lists = (x.whole.members for x in self._spaces.follows.get(space, ()) if x.whole)
        return any(x[2:] and all(node and not node.depends for node, _ in x) for x in lists)

    def _nearest(self, node: Node) -> Hashable:
        """The inputs or weights that a value last came from, named alike in both models."""
        return self._origins(node)[-1]

    def _taken(self) -> Iterator[tuple[Node, Source, Sequence[int]]]:
        for node in self._graph.recorded:
            if isinstance(cut := node.detail, Cut) and cut.parent.learned:
                yield node, cut.parent, cut.indices
            elif found := known_rows(node):
                yield node, *found

    def _tokens(self) -> Iterator[tuple[Node, Source, Sequence[int]]]:
        """Positions that are read off a sequence which starts with several learned tokens."""
        for node in (each for each in self._graph.recorded if each.op == "cat"):
            first = leaf_of(node.inputs[0])
            is_led = first.op == "weight" and node.depends is Depends.INPUTS
            sources = list(sources_of(first).values()) if is_led else []
            if len(sources) == 2 and isinstance(count := sources[0].size, int):
                for later in in_order([node], lambda x: filter(None, self._graph.consumers[x])):
                    match later.op, later.arguments, later.detail:
                        case "slice", (_, ("slice", int(start), int(stop), 1)), None:
                            if 0 <= start < stop <= count:
                                yield later, sources[0], range(start, stop)

    def _note_pieces(self, space: Source, members: Sequence[tuple[Node | None, Axis]]) -> None:
        start = 0
        for node, axis in members:
            if not isinstance(axis.size, int):
                return
            elements = range(start, start := start + axis.size)
            if node and (partner := self._nearest(node)):
                for steps in (frozenset(), frozenset(["add"])):
                    self.fates[space][steps, partner].update(elements)

    def _note_digit(self, axis: Axis, other: Axis) -> None:
        """A digit of a layer's channels that meets a concatenation. Its pieces are counted."""
        if other.whole and other.whole.members:
            for mark in parts_of_channels(axis, ""):
                for number, (node, _) in enumerate(other.whole.members):
                    if node and (partner := self._nearest(node)):
                        fates = self.fates[self._spaces.find(mark.source)]
                        fates["digit", len(other.whole.members), partner].add(number)

    def _fates(self, taken: Node) -> Iterator[Hashable]:
        """For each way on from a slice: how it is moved, and what it then meets."""
        above = taken.inputs[0]
        is_shifted = above.op == "slice" and above.detail is None
        waiting = [(taken, frozenset([_spelt(above)] * is_shifted), 0)]
        for node, steps, depth in waiting:
            users = self._graph.consumers[node] if depth < FURTHEST else ()
            if None in users:
                yield from ((steps, "returned", each) for each in (None, *self._places_of(node)))
            for user in filter(None, users):
                others = [each for each in user.inputs if each.depends and each is not node]
                if user.op in ("cat", "assign"):
                    yield from [(steps, None)] * bool(steps)
                elif others:
                    # An interpolation weighs its second operand.
                    partners = others[-1:] if user.op == "lerp" else others
                    if len(partners) == 1 and (partner := self._nearest(partners[0])):
                        yield steps.union([user.op] * (user.op == "add")), partner
                elif _is_on_the_way(user):
                    more = [_spelt(user)] * (user.op in _TELLING)
                    waiting.append((user, steps.union(more), depth + 1))

    def _places_of(self, output: Node) -> Iterator[Hashable]:
        """Its names among the results, or else its positions."""
        every = [each for entry in self._graph.flow.entries for each in entry.outputs]
        return (name or (at, len(every)) for at, (name, node) in enumerate(every) if node is output)


def _is_on_the_way(step: Node) -> bool:
    return not isinstance(step.detail, Cut) and (step.pointwise or step.op in LAYOUT | _TELLING)


def _spelt(node: Node) -> str:
    return f"{node.op}{node.arguments}"
