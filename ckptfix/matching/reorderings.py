"""Operations that put channels in an order for which no recipe is worked out.

They pass if both models have the same ones.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import product

from ckptfix.dataflow.axes import Axis, Source
from ckptfix.dataflow.graph import Depends, Node, in_order
from ckptfix.dataflow.values import evaluate
from ckptfix.matching.spaces import Spaces, sources_in

LONGEST_TABLE = 1024
# The frameworks' own functions that move elements, as far as they are not followed.
_MOVES = re.compile(r"^(?:torch|mindspore|paddle)\b.*(?:stack|split|shuffle|rot90|strided|kron)")

Table = tuple[float, ...]


class Reorderings:
    def __init__(self, spaces: Spaces) -> None:
        self._spaces, self._nodes = spaces, spaces.graph.recorded
        self._found = defaultdict[Source, set[Hashable]](set)
        for node in (each for each in self._nodes if each.depends):
            for axes, how in self._at(node):
                for digit in (digit for axis in axes for digit in axis.digits):
                    self._found[spaces.find(digit.source)].add(how)

    def of(self, space: Source) -> set[Hashable]:
        """Those of a space, and of all that it follows."""
        spaces = {space, *self._leading(space)} if self._found else ()
        return {how for each in spaces for how in self._found.get(self._spaces.find(each), ())}

    def _leading(self, source: Source) -> Iterator[Source]:
        axes = self._spaces.follows.get(self._spaces.find(source), ())
        return (each for axis in axes for each in sources_in(axis))

    @cached_property
    def _followed(self) -> set[Source]:
        """The orders that a weight reads as they are, and so can be given."""
        weights = (axis.whole for x in self._nodes if x.op == "weight" for axis in x.axes)
        sliced = (x.inputs[0].axes[x.arguments[0]] for x in self._nodes if x.op == "slice")
        return set(in_order(filter(None, weights), self._leading)) - {x.whole for x in sliced}

    def _at(self, node: Node) -> Iterator[tuple[Sequence[Axis], Hashable]]:
        if node.op == "gather" and node.depends is Depends.INPUTS:
            if not any(each.depends for each in node.inputs[1:]):
                yield node.axes[node.detail.start :][:1], tuple(map(_spelt, node.inputs[1:]))
        elif node.op == "pick" and (source := node.axes[node.arguments[0]].whole) and source.picked:
            parent, indices = source.picked
            if list(indices) != sorted(indices) and (node.detail or source not in self._followed):
                yield [parent], tuple(indices)
        elif node.op == "slice" and (whole := node.inputs[0].axes[node.arguments[0]].whole):
            if not isinstance(whole.size, int):  # As of learned tokens before a sequence.
                held = [x for by, x in whole.members if by and by.depends is Depends.WEIGHTS]
                yield held, node.arguments[1]
        elif node.op == "roll" and isinstance(at := node.arguments[1], int):
            yield [x for x in node.axes[at:][:1] if x.has_channels], node.arguments[0]
        elif node.op.endswith("_pool"):
            pooled = node.inputs[0].axes[-len(node.across or ()) :]
            yield [x for x in pooled if x.whole and x.whole.learned and not x.tag], node.op
        elif node.is_opaque and _MOVES.search(node.op):
            yield [axis for each in node.inputs for axis in each.axes], node.op

    @cached_property
    def tables(self) -> dict[Source, list[Table]]:
        """The constants that meet a space's channels or heads one to one, such as slopes."""
        found, find = defaultdict[Source, list[Table]](list), self._spaces.find
        for node in (each for each in self._nodes if not each.depends and len(each.axes) == 1):
            source = node.axes[0].whole
            if not (source and isinstance(source.size, int) and source.size <= LONGEST_TABLE):
                continue
            met = [each for each in self._leading(source) if each.learned]
            met += [source] * (find(source) in self._spaces.learned)
            met += self._followers.get(source, ())
            values = evaluate(node) if met and self._is_last(node) else None
            if values and isinstance(values[0], int | float):
                for space in set(map(find, met)):
                    found[space].append(tuple(values))
        return found

    @cached_property
    def _followers(self) -> dict[Source, list[Source]]:
        """The learned spaces that read each piece of a concatenation."""
        found = defaultdict(list)
        for space in self._spaces.learned & self._spaces.follows.keys():
            for source in self._leading(space):
                found[source].append(space)
        return found

    def _is_last(self, vector: Node) -> bool:
        users = self._spaces.graph.consumers[vector]
        return any(not each or each.depends or len(each.axes) != 1 for each in users)


def are_shuffled(olds: list[Table], news: list[Table]) -> bool:
    """Whether one of the new tables has an old one's values in another order."""
    if len(olds) == len(news):
        pairs: Iterable[tuple[Table, Table]] = zip(olds, news, strict=True)
    else:
        pairs = product({*olds} - {*news}, {*news} - {*olds})
    return any(a != b and sorted(a) == sorted(b) for a, b in pairs)


def _spelt(constant: Node) -> Hashable:
    if isinstance(values := evaluate(constant), list):
        return repr(values)
    return tuple((node.op, node.arguments) for node in in_order([constant], lambda x: x.inputs))
