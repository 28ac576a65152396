"""Operations that keep the order of channels: arithmetic, activations, reductions, norms."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from ckptfix.dataflow import sizes
from ckptfix.dataflow.axes import BATCH, UNIT, Axis, Join, join, new_axis
from ckptfix.dataflow.graph import FIRM, LAYOUT, OPAQUE, Depends, Node, recording
from ckptfix.dataflow.ops.layout import reshape
from ckptfix.dataflow.tensor import Tensor, as_tensor, make, static

Axes = int | Sequence[int] | None
_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "div": 1, "pow": 1}


def meet(a: Axis, b: Axis, joins: list[Join], *blamed: Node) -> Axis:
    """Join two axes that broadcast against each other."""
    if a is b or not a.digits or not b.digits:
        return a if a.digits else b
    if sizes.agree(a.size, b.size):
        return join(a, b, joins)
    recording.misfit(*blamed, first=sizes.batches_in(a.size, b.size))
    return a if isinstance(a.size, int) else b


def _is_batched(axes: Sequence[Axis]) -> bool:
    return bool(axes) and axes[0].tag == BATCH


def broadcast(nodes: Sequence[Node], joins: list[Join]) -> tuple[Axis, ...]:
    """Return the axes of a pointwise result. Data leads, and weights and constants follow."""
    first, *others = sorted(nodes, key=lambda node: (node.guessed >= OPAQUE, -node.depends))
    axes = first.axes
    for other in others:
        if other.axes is axes or not other.axes:
            continue
        if other.guessed - first.guessed >= OPAQUE:  # Of its axes, only the known ones count.
            pairs = zip(reversed(axes), reversed(other.axes), strict=False)
            known = [
                join(a, b, joins) if type(b.size) is int and sizes.same(a.size, b.size) else a
                for a, b in pairs
            ]
            axes = (*axes[: len(axes) - len(known)], *reversed(known))
            continue
        if len(other.axes) > len(axes) > 0 and not other.guessed & recording.open_ranks:
            recording.misfit(first, by=len(other.axes) - len(axes))
        if len(other.axes) != len(axes) and _is_batched(axes) and _is_batched(other.axes):
            shorter = other if len(other.axes) < len(axes) else first
            recording.misfit(shorter, by=abs(len(other.axes) - len(axes)))
        rank = max(len(axes), len(other.axes))
        ours, theirs = ((UNIT,) * (rank - len(each)) + each for each in (axes, other.axes))
        lower = (other,) if 0 < len(other.axes) < len(axes) and other.guessed else (first, other)
        axes = tuple(meet(a, b, joins, *lower) for a, b in zip(ours, theirs, strict=True))
    return axes


def _respelt(name: str, a: Any, b: Any) -> Tensor | None:
    """One form for `a - b`, `a / 2`, `a * -1` and `a * sigmoid(a)`, however they are written."""
    number = isinstance(b, int | float)
    if name == "sub":
        return pointwise("add", a, -b if number else pointwise("neg", b))
    if name == "mul" and isinstance(a, Tensor) and isinstance(b, Tensor):
        for x, gate in ((a, b), (b, a)):
            if gate.node.op == "sigmoid" and gate.node.inputs[0] is x.node:
                return pointwise("silu", x)
            if gate.node.op == "sigmoid" and x.node.op == "mul":
                for inner, other in (x.node.inputs, x.node.inputs[::-1]):
                    if inner is gate.node.inputs[0]:
                        return pointwise("mul", Tensor(other), pointwise("silu", Tensor(inner)))
    if name == "div" and number and b:
        return pointwise("mul", a, 1 / b)
    return pointwise("neg", a) if number and b == -1 else None


def _either_way(node: Node, op: str) -> Iterator[tuple[Node, ...]]:
    yield from (node.inputs, node.inputs[::-1]) if node.op == op else ()


def _is_negated(node: Node, other: Node) -> bool:
    return node.op == "neg" and node.inputs[0] is other


def _is_one(node: Node) -> bool:
    return node.op in ("scalar", "full") and node.arguments[-1] == 1


def _blend(a: Node, b: Node) -> tuple[Node, Node, Node] | None:
    """`u`, `v` and `z`, where `a` is `u` or `(1 - z) * u` and `b` takes it towards `v`."""
    for z, towards in _either_way(b, "mul"):
        for v, back in _either_way(towards, "add"):
            if _is_negated(back, a):
                return a, v, z
        for rest, u in _either_way(a, "mul"):
            for one, less in _either_way(rest, "add"):
                if _is_one(one) and _is_negated(less, z):
                    return u, towards, z
    return None


def pointwise(name: str, /, *operands: Any, **settings: Any) -> Tensor:
    """Any operation element by element. Numbers may stand among the operands."""
    if name in ("sub", "div", "mul") and any(
        isinstance(x, Tensor) and x.node.depends for x in operands
    ):
        if (simpler := _respelt(name, *operands)) is not None:
            return simpler
    if name == "add" and all(isinstance(each, Tensor) for each in operands):
        a, b = operands
        if (blend := _blend(a.node, b.node) or _blend(b.node, a.node)) and blend[2].depends:
            return pointwise("lerp", *map(Tensor, blend))
    if name in ("add", "mul") and isinstance(operands[0], int | float):
        operands = operands[::-1]
    if name in _NEUTRAL and isinstance(operands[0], Tensor):
        if isinstance(operands[1], int | float) and operands[1] == _NEUTRAL[name]:
            return Tensor(operands[0].node)
    nodes = [as_tensor(each).node for each in operands if each is not None]
    joins: list[Join] = []
    axes = broadcast(nodes, joins) if len(nodes) > 1 else nodes[0].axes
    result = make(name, nodes, axes, *static(settings), pointwise=True, joins=joins)
    if result.node.guessed >= OPAQUE:
        if any(node.depends is Depends.INPUTS and not node.guessed >= OPAQUE for node in nodes):
            result.node.guessed -= OPAQUE
    return result


def identity(x: Any) -> Any:
    """Casts, copies and dropout, which change nothing that matters here."""
    return Tensor(x.node) if isinstance(x, Tensor) else x


def _is_reshaped(node: Node, original: Node) -> bool:
    while node is not original and node.op in LAYOUT:
        node = node.inputs[0]
    return node is original


def either(a: Tensor, b: Tensor) -> Tensor:
    """The value after a branch whose condition is unknown."""
    if a.node is b.node:
        return a
    # An arm that only adapts another rank, as `if x.dim() == 0: x = x[None]` does, must not lead.
    arms = (b.node, a.node) if _is_reshaped(a.node, b.node) else (a.node, b.node)
    lead = min(arms, key=lambda node: (node.guessed >= OPAQUE, -node.depends))
    axes, joins = lead.axes, list[Join]()
    if len(a.node.axes) == len(b.node.axes) and (a.node.guessed >= OPAQUE) == (
        b.node.guessed >= OPAQUE
    ):
        axes = tuple(
            join(x, y, joins) if sizes.same(x.size, y.size) else new_axis(tag=x.tag)
            for x, y in zip(a.node.axes, b.node.axes, strict=True)
        )
    return make("either", (a.node, b.node), axes, joins=joins, guessed=lead.guessed)


def _positions(x: Tensor, axes: Axes) -> list[int]:
    if axes is None or (isinstance(axes, tuple | list) and not axes):
        return list(range(x.rank))
    listed = list(axes) if isinstance(axes, Sequence) else [axes]
    x.position(max(listed, key=abs))
    return sorted(x.position(axis) for axis in listed)


def reduce(name: str, x: Any, axes: Axes = None, keep: bool = False) -> Tensor:
    """`sum`, `mean`, `max`, `var` and the like."""
    x = as_tensor(x)
    gone = _positions(x, axes)
    kept = [UNIT if at in gone else axis for at, axis in enumerate(x.node.axes)]
    result = [axis for at, axis in enumerate(kept) if keep or at not in gone]
    traits = {"guessed": FIRM} if axes is None and not keep else {}
    return make(name, (x.node,), result, *(at - x.rank for at in gone), across=(), **traits)


def along(name: str, x: Any, axes: Axes = -1, *arguments: Any) -> Tensor:
    """An operation across some axes that keeps the shape: `cumsum`, `tril`, `l2_normalize`."""
    x = as_tensor(x)
    over = tuple(at - x.rank for at in _positions(x, axes))
    across = [x.node.axes[at] for at in over]
    return make(name, (x.node,), x.node.axes, over, *static(arguments), across=across)


def softmax(x: Any, axis: int = -1) -> Tensor:
    """Softmax. In attention, its axis tells the keys from the queries, however they are spelt."""
    x = as_tensor(x)
    at = x.position(axis) - x.rank
    _find_keys(x.node, at, depth=12)
    return along("softmax", x, at)


def _find_keys(node: Node, at: int, depth: int) -> None:
    if node.depends is not Depends.INPUTS or not depth or len(node.axes) < -at:
        return
    if node.op == "product":
        if all(each.depends is Depends.INPUTS for each in node.inputs):
            node.detail.keys = node.detail.suppliers[at]
            if any(d.source.learned for d in node.axes[at].digits):
                recording.misfit(node)  # Attention runs over positions, hardly ever over channels.
    elif node.op == "permute":
        _find_keys(node.inputs[0], node.arguments[at] - len(node.axes), depth - 1)
    elif node.pointwise or node.op in LAYOUT or node.op in ("either", "cat"):
        for each in node.inputs:
            if len(each.axes) >= -at and (
                node.op != "reshape" or each.axes[at].like(node.axes[at])
            ):
                _find_keys(each, at, depth - 1)


def per_channel(x: Tensor, vector: Any, axis: int) -> Tensor:
    """Shape a vector so that it broadcasts along one axis of `x`."""
    trailing = x.position(axis) - x.rank
    return as_tensor(vector) if trailing == -1 else reshape(vector, (-1, *[1] * (-trailing - 1)))


def affine(x: Any, scale: Any = None, shift: Any = None, axis: int | None = None) -> Tensor:
    """`x * scale + shift`, with vectors along `axis`, or against the last axes if that is None."""
    x = as_tensor(x)
    for name, operand in (("mul", scale), ("add", shift)):
        if operand is not None:
            x = pointwise(name, x, operand if axis is None else per_channel(x, operand, axis))
    return Tensor(x.node)


def normalize(kind: str, x: Any, axes: Axes = -1, eps: Any = None) -> Tensor:
    """`layer_norm`, `rms_norm` or `instance_norm` without its scale and shift."""
    return along(kind, x, axes, eps)


def group_norm(x: Any, groups: Any, eps: Any = None, axis: int = 1) -> Tensor:
    """Group norm without its scale and shift."""
    x = as_tensor(x)
    at = x.position(axis)
    axes, joins = list(x.node.axes), []
    if not sizes.same(sizes.resolve(groups), 1):  # Which channels share a group rests on the order.
        axes[at] = new_axis(axes[at].size, fixed=True)
        joins = [(x.node.axes[at], axes[at])]
    return make("group_norm", (x.node,), axes, *static((groups, eps)), joins=joins)


def batch_norm(x: Any, mean: Any, variance: Any, eps: Any = 1e-5, axis: int = 1) -> Tensor:
    """Batch norm in evaluation mode, without its scale and shift."""
    x = as_tensor(x)
    statistics = [per_channel(x, each, axis) for each in (mean, variance) if each is not None]
    result = pointwise("batch_norm", x, *statistics, eps=eps)
    result.node.detail = eps
    return result


def weight_norm(length: Any, direction: Any, axis: int | None) -> Tensor:
    """`length * direction / norm(direction)`, with the norm over every axis but `axis`."""
    direction = as_tensor(direction)
    axis = None if axis is None else direction.position(axis)
    nodes = (as_tensor(length).node, direction.node)
    return make("weight_norm", nodes, direction.node.axes, axis)
