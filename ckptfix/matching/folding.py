"""Reading a batch norm as part of the layer before it, where the new model has folded it in."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import dataclass

from ckptfix.dataflow.axes import Axis
from ckptfix.dataflow.graph import Node
from ckptfix.matching.rewrites import Graph, leaf_of
from ckptfix.matching.stock import Stock
from ckptfix.recipes import Fold


@dataclass(frozen=True, slots=True)
class _Normed:
    """The tensors of a layer and its batch norm."""

    kernel: Stock
    axis: int  # Of the kernel's outputs.
    bias: Stock | None
    mean: Stock
    variance: Stock
    eps: float
    scale: Stock | None
    shift: Stock | None

    def folded(self) -> tuple[Stock, Stock]:
        """The weight and the bias that do the work of all of them."""
        kernel, optional = self.kernel, (self.bias, self.scale, self.shift)
        bias, scale, shift = (each.recipe if each else None for each in optional)
        weight = Fold(kernel.recipe, self.axis, self.variance.recipe, self.eps, scale)
        offset = Fold(bias, 0, self.variance.recipe, self.eps, scale, self.mean.recipe, shift)
        key = self.bias.key if self.bias else f"{kernel.key.rpartition('.')[0]}.bias".lstrip(".")
        vectors = (self.mean, self.variance, *filter(None, optional))
        return (
            Stock.standing_for((kernel,), weight, kernel.keys, kernel.path, kernel.shape),
            Stock.standing_for(vectors, offset, (key,), f"{kernel.layer}.bias", self.mean.shape),
        )


def _runs_along(operand: Node, channels: Axis, user: Node) -> bool:
    own = [axis for axis in operand.axes if axis.digits]
    return len(own) == 1 and any(a.equals(channels) and b.equals(own[0]) for a, b in user.joins)


def _step(graph: Graph, node: Node, op: str, channels: Axis) -> tuple[Node, Stock | None]:
    """Step over `node * vector` or `node + vector`, if that is all that becomes of `node`."""
    user = graph.sole_consumer(node)
    if user and user.op == op and user.inputs[0] is node:
        vector = user.inputs[-1]
        if leaf_of(vector) in graph.stocks and _runs_along(vector, channels, user):
            return user, graph.stocks[leaf_of(vector)]
    return node, None


def _outputs(layer: Node) -> tuple[Axis, Axis] | None:
    """A layer's output channels: the axis of its result, and that of its weight."""
    weight = layer.inputs[1]
    if layer.op == "conv":
        return layer.axes[1], weight.axes[0]
    kept = [axis for axis in weight.axes if axis.digits and any(map(axis.equals, layer.axes))]
    return (kept[0], kept[0]) if len(kept) == 1 else None


def _normed(graph: Graph, layer: Node) -> tuple[_Normed, Node, Node] | None:
    """If a batch norm is all that follows a layer: their tensors, the norm, and its last node."""
    weight, outputs = leaf_of(layer.inputs[1]), _outputs(layer)
    if weight not in graph.stocks or not outputs:
        return None
    channels, axes = outputs[0], [n for n, x in enumerate(weight.axes) if x.equals(outputs[1])]
    biased, bias = _step(graph, layer, "add", channels)
    norm = graph.sole_consumer(biased)
    if not (axes and norm and norm.op == "batch_norm" and isinstance(norm.detail, float)):
        return None
    statistics = [leaf_of(each) for each in norm.inputs[1:] if _runs_along(each, channels, norm)]
    # Were it used more often than they are, the layer would also run without its norm.
    uses = len(graph.consumers[weight])
    if [x in graph.stocks and len(graph.consumers[x]) == uses for x in statistics] != [True, True]:
        return None
    scaled, scale = _step(graph, norm, "mul", channels)
    last, shift = _step(graph, scaled, "add", channels)
    kernel, mean, variance = (graph.stocks[each] for each in (weight, *statistics))
    return _Normed(kernel, axes[0], bias, mean, variance, norm.detail, scale, shift), norm, last


def fold_batch_norms(graph: Graph, statistics: Set[str]) -> None:
    made: dict[_Normed, tuple[Stock, Stock]] = {}
    stand_ins: dict[Node, Stock] = {}
    for layer in graph.recorded:
        found = layer.op in ("product", "conv", "conv_transpose") and _normed(graph, layer)
        if found and found[0].mean.key in statistics:
            normed, norm, last = found
            weight, bias = made.setdefault(normed, normed.folded())
            stand_ins |= {leaf_of(layer.inputs[1]): weight, leaf_of(norm.inputs[1]): bias}
            operands = layer, norm.inputs[1]
            graph.replaced[last] = Node("add", operands, (), last.axes, last.depends)
    graph.stand_in(stand_ins)
