"""A model's graph as the matcher reads it: with stocks at its leaves, and some nodes replaced."""

from __future__ import annotations

from collections.abc import Mapping, Set
from dataclasses import dataclass, field, replace
from functools import cached_property

from ckptfix.dataflow.axes import Join, Mark, Source
from ckptfix.dataflow.graph import LAYOUT, Dataflow, Depends, Node, in_order
from ckptfix.matching.stock import Part, Stock
from ckptfix.recipes import WeightNorm


@dataclass
class Graph:
    flow: Dataflow
    stocks: dict[Node, Stock]  # Any other weight counts as a constant.
    replaced: dict[Node, Node] = field(default_factory=dict)
    parts: dict[Node, Part] = field(default_factory=dict)  # Leaves that cutting made.
    freed: set[Source] = field(default_factory=set)  # Slices that are now weights of their own.
    variables: dict[Source, str] = field(default_factory=dict)  # What the script calls those.
    bypassed: set[Node] = field(default_factory=set)  # Slices that nothing reads any more.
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

    def stand_in(self, stand_ins: Mapping[Node, Stock]) -> None:
        """Put stocks at these nodes, in place of all those that they are made of."""
        behind = {each for stock in stand_ins.values() for each in stock.made_of}
        kept = {node: stock for node, stock in self.stocks.items() if stock not in behind}
        self.stocks = {**kept, **stand_ins}

    def _gather_weight_norms(self) -> None:
        """A weight-normed weight is one stock, so that it can pair with a plain one."""
        made: dict[tuple[Node, Node], Stock] = {}
        stand_ins = {}
        for node in (each for each in self.recorded if each.op == "weight_norm"):
            leaves = leaf_of(node.inputs[0]), node.inputs[1]
            if all(each in self.stocks for each in leaves):
                length, direction = (self.stocks[each] for each in leaves)
                recipe = WeightNorm(length.recipe, direction.recipe, node.arguments[0])
                keys, path = tuple(map(_plain_name, direction.keys)), _plain_name(direction.path)
                stock = Stock.standing_for((length, direction), recipe, keys, path, direction.shape)
                stand_ins[node] = made.setdefault(leaves, stock)
        self.stand_in(stand_ins)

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
