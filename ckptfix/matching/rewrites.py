"""A model's graph as the matcher reads it: with stocks at its leaves, and some nodes replaced."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field, replace
from functools import cached_property

from ckptfix.dataflow.axes import Join, Mark, Source
from ckptfix.dataflow.graph import LAYOUT, Dataflow, Depends, Node, in_order
from ckptfix.matching.stock import Part, Stock
from ckptfix.recipes import Fold, WeightNorm


@dataclass
class Graph:
    flow: Dataflow
    stocks: dict[Node, Stock]  # Any other weight counts as a constant.
    replaced: dict[Node, Node] = field(default_factory=dict)
    parts: dict[Node, Part] = field(default_factory=dict)  # Leaves that cutting made.
    freed: set[Source] = field(default_factory=set)  # Slices that are now weights of their own.
    aliases: list[tuple[Source, Source]] = field(default_factory=list)
    joins: list[Join] = field(default_factory=list)  # Of nodes that rewriting made.
    marks: list[Mark] = field(default_factory=list)

    @classmethod
    def of(cls, flow: Dataflow, stocks: Mapping[int, Stock], left_out: Set[Stock]) -> Graph:
        leaves = {node: stocks[identity] for node, identity in flow.identities.items()}
        graph = cls(flow, {node: each for node, each in leaves.items() if each not in left_out})
        for stock in stocks.values():
            stock.parts = {}
        graph._gather_weight_norms()
        graph._scale_last()
        return graph

    @cached_property
    def recorded(self) -> list[Node]:
        """The nodes as they were traced, each after its inputs."""
        roots = (node for entry in self.flow.entries for _, node in entry.outputs)
        return in_order(roots, lambda node: node.inputs)

    @cached_property
    def consumers(self) -> dict[Node, list[Node | None]]:
        """None stands for the caller, who gets an output."""
        found: dict[Node, list[Node | None]] = {node: [] for node in self.recorded}
        for node in self.recorded:
            for each in dict.fromkeys(node.inputs):
                found[each].append(node)
        for entry in self.flow.entries:
            for _, node in entry.outputs:
                found[node].append(None)
        return found

    def current(self, node: Node) -> Node:
        return self.replaced.get(node, node)

    def inputs(self, node: Node) -> list[Node]:
        if node in self.stocks or node in self.parts:
            return []
        return [self.replaced.get(each, each) for each in node.inputs]

    def part_at(self, node: Node) -> Part | None:
        if (stock := self.stocks.get(node)) is None:
            return self.parts.get(node)
        part = stock.part()
        part.sources = part.sources or sources_of(node)
        return part

    def _gather_weight_norms(self) -> None:
        """A weight-normed weight is one stock, so that it can pair with a plain one."""
        made: dict[tuple[Node, ...], Stock] = {}
        for node in self.recorded:
            leaves = tuple(map(leaf_of, node.inputs)) if node.op == "weight_norm" else ()
            if leaves and all(each in self.stocks for each in leaves):
                length, direction = (self.stocks[each] for each in leaves)
                if leaves not in made:
                    recipe = WeightNorm(length.recipe, direction.recipe, node.arguments[0])
                    keys = tuple(map(_plain_name, direction.keys))
                    path, shape, where = (
                        _plain_name(direction.path),
                        direction.shape,
                        direction.where,
                    )
                    made[leaves] = Stock(
                        keys, path, shape, where, None, None, (length, direction), recipe
                    )
                self.stocks[node] = made[leaves]
        for leaves in made:
            for each in leaves:
                self.stocks.pop(each, None)

    def _scale_last(self) -> None:
        """Read `scale * x / deviation` as `x / deviation * scale`, as built-in norms have it."""
        for node in self.recorded:
            if node.op not in ("mul", "div") or len(node.inputs) != 2:
                continue
            for scaled, statistic in [node.inputs, node.inputs[::-1]][: 1 + (node.op == "mul")]:
                factors = sorted(scaled.inputs, key=lambda each: each.depends)
                if (
                    scaled.op == "mul"
                    and [each.depends for each in factors] == [Depends.WEIGHTS, Depends.INPUTS]
                    and statistic.depends is Depends.INPUTS
                    and self.sole_consumer(scaled)
                    and not all(axis.digits for axis in statistic.axes)
                ):
                    plain = replace(node, inputs=(self.current(factors[1]), statistic))
                    self.replaced[node] = replace(scaled, inputs=(plain, factors[0]))

    def sole_consumer(self, node: Node) -> Node | None:
        users = self.consumers[node]
        return users[0] if len(users) == 1 else None

    def _vector_step(self, node: Node, op: str) -> tuple[Node, Stock | None]:
        """Step over `node * vector` or `node + vector`, if that is all that becomes of `node`."""
        user = self.sole_consumer(node)
        if user and user.op == op and len(user.inputs) == 2 and user.inputs[0] is node:
            if stock := self.stocks.get(leaf_of(user.inputs[1])):
                return user, stock
        return node, None

    def fold_batch_norms(self, chosen: Set[Stock]) -> bool:
        """Read each chosen batch norm as part of the layer before it."""
        folded: dict[tuple[Stock, ...], tuple[Stock, Stock]] = {}
        stocks = dict(self.stocks)
        for layer, weight, axis in list(self._layers()):
            biased, bias = self._vector_step(layer, "add")
            norm = self.sole_consumer(biased)
            if not norm or norm.op != "batch_norm" or not isinstance(norm.detail, float):
                continue
            statistics = [self.stocks.get(leaf_of(each)) for each in norm.inputs[1:]]
            if len(statistics) != 2 or not chosen.issuperset(statistics):  # type: ignore[attr-defined]
                continue
            mean, variance = (each for each in statistics if each)
            channels = weight.axes[axis] if layer.op == "product" else layer.axes[1]
            if not any(a.equals(channels) for a, _ in norm.joins):
                continue
            scaled, scale = self._vector_step(norm, "mul")
            last, shift = self._vector_step(scaled, "add")
            if any(
                len(self.consumers[leaf_of(n)]) != len(self.consumers[weight])
                for n in norm.inputs[1:]
            ):
                continue  # The layer is also used without its norm.
            kernel = self.stocks[weight]
            if (kernel, mean) not in folded:
                folded[kernel, mean] = _folded(
                    kernel, axis, bias, mean, variance, norm.detail, scale, shift
                )
            stocks[weight], stocks[leaf_of(norm.inputs[1])] = folded[kernel, mean]
            operands = (layer, norm.inputs[1])
            self.replaced[last] = Node("add", operands, (), last.axes, last.depends, pointwise=True)
            self.replaced[last].joins = norm.joins
        behind = {each for pair in folded.values() for stock in pair for each in stock.made_of}
        self.stocks = {node: stock for node, stock in stocks.items() if stock not in behind}
        return bool(folded)

    def _layers(self) -> Iterator[tuple[Node, Node, int]]:
        """Each product or convolution with its weight, and that weight's axis of outputs."""
        for node in self.recorded:
            if node.op in ("product", "conv", "conv_transpose"):
                weight = leaf_of(node.inputs[1])
                outputs = [axis.whole for axis in node.axes]
                kept = [
                    n for n, axis in enumerate(weight.axes) if axis.whole and axis.whole in outputs
                ]
                if weight in self.stocks and not self.stocks[weight].made_of and len(kept) == 1:
                    yield node, weight, kept[0]
                elif (
                    weight in self.stocks and node.op == "conv" and not self.stocks[weight].made_of
                ):
                    yield node, weight, 0


def sources_of(leaf: Node) -> dict[int, Source]:
    return {n: axis.digits[0].source for n, axis in enumerate(leaf.axes) if axis.digits}


def leaf_of(node: Node) -> Node:
    """The weight behind any reshapes and transposes of it."""
    while node.op in LAYOUT and node.depends is Depends.WEIGHTS:
        node = node.inputs[0]
    return node


def _plain_name(key: str) -> str:
    """The frameworks' names for a weight's direction, without what they add to its own name."""
    before, found, name = f".{key}".rpartition(".parametrizations.")
    return f"{before}.{name.partition('.')[0]}"[1:] if found else key.removesuffix("_v")


def _folded(
    kernel: Stock,
    axis: int,
    bias: Stock | None,
    mean: Stock,
    variance: Stock,
    eps: float,
    scale: Stock | None,
    shift: Stock | None,
) -> tuple[Stock, Stock]:
    gain, before, after = (each.recipe if each else None for each in (scale, bias, shift))
    weight = Fold(kernel.recipe, axis, variance.recipe, eps, gain)
    offset = Fold(before, 0, variance.recipe, eps, gain, mean.recipe, after)
    behind = tuple(each for each in (bias, mean, variance, scale, shift) if each)
    key = bias.key if bias else f"{kernel.key.rpartition('.')[0]}.bias".lstrip(".")
    return (
        Stock(kernel.keys, kernel.path, kernel.shape, kernel.where, None, None, (kernel,), weight),
        Stock((key,), f"{kernel.layer}.bias", mean.shape, kernel.where, None, None, behind, offset),
    )
