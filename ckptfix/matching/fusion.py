"""Rewriting a fused layer as one layer for each part, by following its channels.

Where everything that a layer computes is sliced up before it is used, each slice is pushed back
through the reshapes and activations to the rows of the weights that it came from.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from typing import NamedTuple

from ckptfix.dataflow.axes import Cut, Source, along, new_axis
from ckptfix.dataflow.graph import PROJECTIONS, Depends, Node
from ckptfix.dataflow.sizes import resolve, same
from ckptfix.matching.rewrites import Graph, sources_of
from ckptfix.matching.stock import Stock

LONGEST_PATH = 40  # From a weight to a slice of what it computes.


class Rows(NamedTuple):
    indices: Sequence[int]
    known_as: Source | None  # The source that the rest of the graph has for them.


Chosen = dict[Source, Rows]


class _Entangled(Exception):
    """These channels are not computed apart from each other."""


def compact(indices: Sequence[int]) -> Sequence[int]:
    """One form for equal indices, so that they compare equal."""
    run = range(indices[0], indices[0] + len(indices))
    return run if indices == run or list(indices) == list(run) else tuple(indices)


def _has(node: Node, source: Source) -> bool:
    return any(digit.source is source for axis in node.axes for digit in axis.digits)


def _passes(node: Node, source: Source) -> bool:
    """Whether an operator works along other axes only, as a pool does."""
    mixed = (digit.source for axis in node.across or () for digit in axis.digits)
    return node.across is not None and source not in mixed


def _partners(node: Node, source: Source) -> list[Source]:
    """The sources whose elements meet those of `source` one to one in this node."""
    found, size = [source], resolve(source.size)
    for known in found:
        for a, b in node.joins:
            if any(digit.source is known for digit in (*a.digits, *b.digits)):
                if not a.like(b):
                    raise _Entangled
                for x, y in zip(a.digits, b.digits, strict=True):
                    if known in (x.source, y.source):
                        found += [each for each in (x.source, y.source) if each not in found]
    if any(each.fixed or not same(resolve(each.size), size) for each in found[1:]):
        raise _Entangled
    return found


def _member(source: Source, indices: Sequence[int]) -> tuple[Node, Source | None, Sequence[int]]:
    """The operand of a concatenation that holds `indices`. No source means all of it."""
    start = 0
    for node, axis in source.members:
        size = axis.size
        if node is None or not isinstance(size, int):
            break
        if start <= indices[0] and indices[-1] < start + size:
            if len(indices) == size:
                return node, None, indices
            if axis.whole:
                return node, axis.whole, [index - start for index in indices]
        start += size
    raise _Entangled


class Splitter:
    def __init__(self, graph: Graph, spared: Set[str]) -> None:
        self.graph, self.spared = graph, spared
        self.valid: set[Node] = set()
        self._clones: dict[tuple[object, ...], Node] = {}

    def _region(
        self, node: Node, source: Source, rows: Sequence[int], depth: int
    ) -> Iterator[Node]:
        """The nodes that have to be cut for `rows` of `source` to be computed alone."""
        if node.depends is Depends.NOTHING or not _has(node, source):
            return
        if depth > LONGEST_PATH or node in self.graph.replaced:
            raise _Entangled
        yield node
        if node in self.graph.stocks or node.op == "weight":
            if node in self.graph.stocks and self.graph.stocks[node].key in self.spared:
                raise _Entangled
        elif node.op == "cat" and any(each is node.inputs[0] for each, _ in source.members):
            member, inner, indices = _member(source, rows)
            if inner:
                yield from self._region(member, inner, indices, depth + 1)
        elif node.op == "slice" and isinstance(node.detail, Cut):
            if node.detail.child is not source:
                yield from self._region(node.inputs[0], source, rows, depth + 1)
            elif node not in self.valid:
                raise _Entangled
        elif (
            node.pointwise or node.op in (*PROJECTIONS, "slice", "either") or _passes(node, source)
        ):
            for partner in _partners(node, source):
                for each in node.inputs:
                    yield from self._region(each, partner, rows, depth + 1)
        else:
            raise _Entangled

    def _separable(self, source: Source, cuts: list[Node]) -> bool:
        slices = {compact(node.detail.indices) for node in cuts}
        taken = [index for each in slices for index in each]
        if len(slices) < 2 or len(taken) != len(set(taken)) or source.rejoined:
            return False
        try:
            region = {
                each
                for node in cuts
                for each in self._region(node.inputs[0], source, node.detail.indices, 0)
            }
        except _Entangled:
            return False
        allowed = {*region, *cuts}
        return all(user in allowed for node in region for user in self.graph.consumers[node])

    def split(self) -> None:
        cuts: dict[Source, list[Node]] = defaultdict(list)
        for node in self.graph.recorded:
            if node.op == "slice" and isinstance(node.detail, Cut) and node.depends:
                if node not in self.graph.bypassed:
                    cuts[node.detail.parent].append(node)
        for source, nodes in cuts.items():
            if self._separable(source, nodes):
                self.valid.update(nodes)
        for node in (each for nodes in cuts.values() for each in nodes if each in self.valid):
            self.graph.freed.add(node.detail.child)
            self.graph.variables[node.detail.child] = node.variable
            self.graph.replaced[node] = self._through_cut(node, {})

    def _through_cut(self, node: Node, chosen: Chosen) -> Node:
        cut: Cut = node.detail
        rows = Rows(cut.indices, cut.child)
        if inner := chosen.get(cut.child):
            rows = Rows([cut.indices[index] for index in inner.indices], inner.known_as)
        cloned = self._clone(node.inputs[0], {**chosen, cut.parent: rows})
        return Node("reshape", (cloned,), (), node.axes, node.depends, marks=node.marks)

    def _clone(self, node: Node, chosen: Chosen) -> Node:
        chosen = {source: rows for source, rows in chosen.items() if _has(node, source)}
        if not chosen or node.depends is Depends.NOTHING:
            return node
        key = (
            node,
            *((source, compact(rows.indices), rows.known_as) for source, rows in chosen.items()),
        )
        if key not in self._clones:
            self._clones[key] = self._cut_down(node, chosen)
        return self._clones[key]

    def _cut_down(self, node: Node, chosen: Chosen) -> Node:
        if node in self.valid:
            return self._through_cut(node, chosen)
        if stock := self.graph.stocks.get(node):
            return self._leaf(node, stock, chosen)
        for source, rows in chosen.items():
            if node.op == "cat" and any(each is node.inputs[0] for each, _ in source.members):
                member, inner, indices = _member(source, rows.indices)
                whole = next(axis.whole for each, axis in source.members if each is member)
                if not inner and whole and rows.known_as:
                    self.graph.aliases.append((whole, rows.known_as))
                more = {inner: Rows(indices, rows.known_as)} if inner else {}
                return self._clone(member, {**chosen, **more})
        spread = {p: rows for source, rows in chosen.items() for p in _partners(node, source)}
        return replace(node, inputs=tuple(self._clone(each, spread) for each in node.inputs))

    def _leaf(self, node: Node, stock: Stock, chosen: Chosen) -> Node:
        sources = sources_of(node)
        cut = {axis: chosen[source] for axis, source in sources.items() if source in chosen}
        part = stock.part(tuple((axis, compact(rows.indices)) for axis, rows in cut.items()))
        for axis, source in sources.items():
            known_as = (cut[axis].known_as if axis in cut else None) or source
            self.graph.aliases.append((part.sources.setdefault(axis, known_as), known_as))
        leaf = replace(node, inputs=())
        self.graph.parts[leaf] = part
        return leaf

    def unstack(self, chosen: Set[str]) -> None:
        """Read stacked experts that are run all at once as a list that is run one by one."""
        stacked = {
            node.axes[0].whole: node
            for node, stock in self.graph.stocks.items()
            if stock.key in chosen and len(node.axes) > 2 and node.axes[0].whole
        }
        region = set(stacked.values())
        for node in self.graph.recorded:
            if any(each in region for each in node.inputs) and self._keeps_apart(node, region):
                region.add(node)
        for node in self.graph.recorded:
            if node in region and node.depends is Depends.INPUTS:
                if any(user not in region for user in self.graph.consumers[node]):
                    self._unroll(node, region)

    def _stacking(self, node: Node, region: set[Node]) -> Source | None:
        """The source that runs along the experts in a node of the region."""
        if node in self.graph.stocks:
            return node.axes[0].whole
        inner = self._stacking(next(each for each in node.inputs if each in region), region)
        return inner and next((p for p in _partners(node, inner) if _has(node, p)), None)

    def _keeps_apart(self, node: Node, region: set[Node]) -> bool:
        if not (node.pointwise or node.op == "product" or node in self.valid):
            return False
        try:
            source = self._stacking(node, region)
            partners = _partners(node, source) if source else []
        except _Entangled:
            return False
        outside = (x for x in node.inputs if x not in region and x.depends is Depends.INPUTS)
        return bool(source) and not any(_has(x, p) for x in outside for p in partners if p.learned)

    def _unroll(self, node: Node, region: set[Node]) -> None:
        source = self._stacking(node, region)
        assert source
        each_one = [{source: Rows(range(n, n + 1), None)} for n in range(int(source.size))]
        clones = tuple(self._clone(node, chosen) for chosen in each_one)
        stack = new_axis(len(clones), members=tuple((each, along(Source(1))) for each in clones))
        self.graph.replaced[node] = Node("cat", clones, (), (stack,), node.depends)
