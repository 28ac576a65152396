"""Reading a convolution whose windows tile its input as a linear layer on those patches."""

from __future__ import annotations

import math
from collections.abc import Set
from dataclasses import replace

from ckptfix.dataflow.axes import Axis, Digit, merge, new_axis
from ckptfix.dataflow.graph import Node
from ckptfix.dataflow.ops.products import Roles
from ckptfix.matching.rewrites import Graph
from ckptfix.matching.stock import Stock
from ckptfix.recipes import Reshape


def takes_patches(node: Node) -> bool:
    if node.op != "conv":
        return False
    strides, paddings, dilations, groups = node.arguments
    kernel = tuple(axis.size for axis in node.inputs[1].axes[2:])
    is_known = all(type(axis.size) is int for axis in node.inputs[1].axes)
    is_known &= all(axis.whole for axis in node.inputs[0].axes[2:])
    return is_known and kernel == strides and not any(paddings) and {*dilations, groups} == {1}


def read_as_linear(graph: Graph, chosen: Set[str]) -> None:
    made: dict[Stock, Node] = {}
    stand_ins: dict[Node, Stock] = {}
    for node in filter(takes_patches, graph.recorded):
        data, weight = node.inputs
        stock = graph.stocks.get(weight)
        users = graph.consumers[weight]
        if not (stock and stock.key in chosen and all(x and takes_patches(x) for x in users)):
            continue
        if stock not in made:
            rows, *rest = (int(axis.size) for axis in weight.axes)
            shape = rows, math.prod(rest)
            axes = weight.axes[0], new_axis(shape[1], learned=True)
            made[stock] = replace(weight, inputs=(), axes=axes)
            recipe = Reshape(stock.recipe, shape)
            stand_ins[made[stock]] = Stock.standing_for(
                (stock,), recipe, stock.keys, stock.path, shape
            )
        batch, _, *space = node.axes
        patch = _patch(data, weight)
        graph.joins.append((patch, made[stock].axes[1]))
        patches = Node("reshape", (graph.current(data),), (), (batch, *space, patch), data.depends)
        kept = tuple(range(len(space) + 1))
        roles = Roles((kept, (0,)), ((len(kept),), (1,)), (0, 1, *[0] * len(space)))
        graph.replaced[node] = replace(
            node, op="product", inputs=(patches, made[stock]), arguments=((-1,),), detail=roles
        )
    graph.stand_in(stand_ins)


def _patch(data: Node, weight: Node) -> Axis:
    """A window's elements in the kernel's order. An input's channels count as positions."""
    digits: list[Digit] = []
    for at, (axis, window) in enumerate(zip(data.axes[1:], weight.axes[1:], strict=True)):
        source = axis.whole
        if source and (at or (source.fixed and not source.learned)):
            axis = new_axis(window.size, tag=source.tag, serial=source.serial)
        digits += axis.digits
    return merge(digits)
