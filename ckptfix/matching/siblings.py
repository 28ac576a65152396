"""Reading several layers as one, where the other model may have fused them without a seam.

Layers whose results are concatenated are the rows of one layer, even with a head of attention in
between. Layers whose results are added are its columns.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import replace

from ckptfix.dataflow.axes import Axis, Mark, new_axis
from ckptfix.dataflow.graph import LAYOUT, PROJECTIONS, Depends, Node
from ckptfix.matching.fusion import LONGEST_PATH
from ckptfix.matching.rewrites import Graph, leaf_of, sources_of
from ckptfix.matching.stock import Stock
from ckptfix.recipes import Concat


class _Unlike(Exception):
    """These branches are not one computation on different weights."""


def _composite(members: Sequence[Stock], axis: int) -> Stock:
    shapes = [list(each.shape or ()) for each in members]
    sizes = [shape.pop(axis) if len(shape) > axis else None for shape in shapes]
    if len(set(members)) < len(members) or None in sizes or shapes.count(shapes[0]) < len(shapes):
        raise _Unlike
    shapes[0].insert(axis, sum(size or 0 for size in sizes))
    first, recipe = members[0], Concat(tuple(each.recipe for each in members), axis)
    key = " + ".join(each.key for each in members)
    return Stock.standing_for(tuple(members), recipe, (key,), first.path, tuple(shapes[0]))


class Merger:
    def __init__(self, graph: Graph, chosen: Set[str]) -> None:
        self.graph, self.chosen = graph, chosen
        self._made: dict[tuple[Stock, ...], Stock] = {}
        self._leaves: dict[Node, Stock] = {}
        self._in_heads = False

    def merge(self) -> None:
        self._replace(lambda node: self._rows(node) if node.op == "cat" else self._columns(node))

    def rejoin(self) -> None:
        """Only where the layers share out one value among them, which is then read whole."""
        self._replace(self._over_slices)

    def _replace(self, merger: Callable[[Node], Node]) -> None:
        graph, stand_ins = self.graph, dict[Node, Stock]()
        for node in graph.recorded:
            self._leaves, self._in_heads = {}, False
            if node.depends is Depends.INPUTS and node not in graph.replaced:
                try:
                    merged = merger(node)
                except _Unlike:
                    continue
                members = (each for stock in self._leaves.values() for each in stock.made_of)
                if any(each.key in self.chosen for each in members):
                    graph.replaced[node] = merged
                    stand_ins |= self._leaves
                    if node.op == "cat":
                        self._close_seam(node)
        graph.stand_in(stand_ins)

    def _close_seam(self, cat: Node) -> None:
        """The concatenated axis now runs along one weight, as its first operand's did."""
        whole = cat.axes[cat.arguments[0]].whole
        if whole and whole.members and (first := whole.members[0][1].whole):
            self.graph.freed.add(whole)
            self.graph.aliases.append((first, whole))

    def _leaf(self, leaves: Sequence[Node], axis: int) -> Node:
        members = tuple(self.graph.stocks[each] for each in leaves)
        if members not in self._made:
            self._made[members] = _composite(members, axis)
        leaf = replace(leaves[0], inputs=())
        self._leaves[leaf] = self._made[members]
        return leaf

    def _rows(self, node: Node) -> Node:
        merged = self._side_by_side(node.inputs, node, 0)
        for leaf, stock in self._leaves.items() if self._in_heads else ():
            assert isinstance(stock.computed, Concat)
            source = sources_of(leaf)[stock.computed.axis]
            self.graph.marks.append(Mark(source, "heads", len(node.inputs), int(source.size)))
        return merged

    def _side_by_side(self, nodes: Sequence[Node], user: Node, depth: int) -> Node:
        """One node that computes what `nodes` do, on their weights put together."""
        nodes = [self.graph.current(each) for each in nodes]
        first = nodes[0]
        if all(each is first for each in nodes) or not any(each.depends for each in nodes):
            return first
        if all(each in self.graph.stocks for each in nodes):
            kept = {digit.source for axis in user.axes for digit in axis.digits}
            sources = sources_of(first)
            axes = [at for at, source in sources.items() if source in kept or len(sources) == 1]
            if len(axes) != 1 and user.op != "conv":
                raise _Unlike
            return self._leaf(nodes, 0 if user.op == "conv" else axes[0])
        if first.op == "weight" and not any(each in self.graph.stocks for each in nodes):
            return first
        if depth > LONGEST_PATH or not first.inputs or any(_form(x) != _form(first) for x in nodes):
            raise _Unlike
        inputs = []
        has_weight = any(each.depends is Depends.WEIGHTS for each in first.inputs)
        for operands in zip(*(each.inputs for each in nodes), strict=True):
            count = len(self._leaves)
            inputs.append(
                self._side_by_side(operands, user if first.op in LAYOUT else first, depth + 1)
            )
            if first.op in PROJECTIONS and has_weight and operands[0].depends is Depends.INPUTS:
                if len(self._leaves) > count:  # A second layer would have to be block diagonal.
                    raise _Unlike
        self._in_heads |= first.op == "product" and not has_weight
        return replace(first, inputs=tuple(inputs))

    def _terms(self, node: Node) -> Iterator[Node]:
        for each in node.inputs:
            is_sum = each.op == "add" and each.depends is Depends.INPUTS
            if is_sum and self.graph.sole_consumer(each) and each not in self.graph.replaced:
                yield from self._terms(each)
            else:
                yield each

    def _added_layers(self, node: Node) -> list[Node]:
        terms = self._terms(node) if node.op == "add" else ()
        layers = [x for x in terms if self._is_layer(x) and self._stock(x).key in self.chosen]
        if len(layers) < 2 or len({_form(each)[:3] for each in layers}) > 1:
            raise _Unlike
        return layers

    def _columns(self, node: Node) -> Node:
        user = self.graph.sole_consumer(node)
        if user and user.op == "add":
            raise _Unlike
        layers = self._added_layers(node)
        read = tuple((self.graph.current(x.inputs[0]), _summed(x, 0)) for x in layers)
        joined = new_axis(sum(_summed(each, 1).size for each in layers), members=read)
        both = Node("cat", tuple(x.inputs[0] for x in layers), (), (joined,), Depends.INPUTS)
        return self._as_one_layer(node, layers, both, joined)

    def _over_slices(self, node: Node) -> Node:
        layers = sorted(self._added_layers(node), key=lambda each: _columns_read(each).start)
        slices = [each.inputs[0] for each in layers]
        whole = slices[0].inputs[0]
        axis = whole.axes[slices[0].arguments[0]]
        taken = [index for each in layers for index in _columns_read(each)]
        if any(x.inputs[0] is not whole for x in slices) or taken != list(range(int(axis.size))):
            raise _Unlike
        merged = self._as_one_layer(node, layers, whole, axis)
        self.graph.bypassed.update(x for x in slices if self.graph.sole_consumer(x))
        return merged

    def _as_one_layer(self, node: Node, layers: Sequence[Node], data: Node, read: Axis) -> Node:
        """The sum `node`, with one layer that reads an axis of `data` in the place of `layers`."""
        weights, columns = [each.inputs[1] for each in layers], _summed(layers[0], 1)
        axis, *others = map(_column_axis, layers)
        if any(each != axis for each in others):
            raise _Unlike
        leaf = self._leaf([leaf_of(each) for each in weights], axis)
        wider = new_axis((self._leaves[leaf].shape or ())[axis], learned=True)
        self.graph.joins.append((read, wider))

        def widened(step: Node) -> Node:
            inputs = (widened(step.inputs[0]),) if step is not leaf_of(step) else ()
            axes = tuple(wider if each.equals(columns) else each for each in step.axes)
            if inputs:
                return replace(step, inputs=inputs, axes=axes)
            leaf.axes = axes
            return leaf

        total = replace(layers[0], inputs=(data, widened(weights[0])))
        rest = (each for each in self._terms(node) if each not in layers)
        for term in sorted(rest, key=lambda each: each.depends):
            total = replace(node, inputs=(total, term))
        return total

    def _stock(self, layer: Node) -> Stock:
        return self.graph.stocks[leaf_of(layer.inputs[1])]

    def _is_layer(self, node: Node) -> bool:
        if node.op not in ("product", "conv") or leaf_of(node.inputs[1]) not in self.graph.stocks:
            return False
        plain = node.arguments[-1] == 1 if node.op == "conv" else len(node.detail.summed[0]) == 1
        return bool(plain and self.graph.sole_consumer(node) and _summed(node, 1).whole)


def _form(node: Node) -> tuple[object, ...]:
    settings = () if node.op in ("reshape", "expand") else node.arguments
    return node.op, len(node.inputs), settings, node.op == "product" and node.detail.summed[1]


def _column_axis(layer: Node) -> int:
    """The axis of a layer's weight, as it is stored, that runs over its inputs."""
    columns, stored = _summed(layer, 1), leaf_of(layer.inputs[1]).axes
    if not any(map(columns.equals, stored)):
        raise _Unlike
    return next(at for at, each in enumerate(stored) if each.equals(columns))


def _columns_read(layer: Node) -> range:
    """Which of a wider value's channels a layer is given."""
    data = layer.inputs[0]
    if data.op == "slice" and data.axes[data.arguments[0]] is _summed(layer, 0):
        match data.arguments[1], data.inputs[0].axes[data.arguments[0]].size:
            case ("slice", int(start), int(stop), 1), int():
                return range(start, stop)
    raise _Unlike


def _summed(layer: Node, operand: int) -> Axis:
    at = 1 if layer.op == "conv" else layer.detail.summed[operand][0]
    axis: Axis = layer.inputs[operand].axes[at]
    return axis
