"""Matrix products, convolutions, attention and the other operations that mix channels."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from ckptfix.dataflow import sizes
from ckptfix.dataflow.axes import (
    PLACED,
    UNIT,
    Axis,
    Join,
    join,
    new_axis,
    parts_of_channels,
    placed,
)
from ckptfix.dataflow.graph import FIRM, OPAQUE, Depends, Node, recording
from ckptfix.dataflow.ops.elementwise import Axes, affine, meet, pointwise, reduce, softmax
from ckptfix.dataflow.ops.layout import permute, repeat_each, reshape, squeeze, transpose
from ckptfix.dataflow.sizes import resolve, same
from ckptfix.dataflow.tensor import Tensor, as_tensor, make, static

Labels = Sequence[Hashable]


@dataclass(slots=True)
class Roles:
    """What each axis does in a product."""

    kept: tuple[tuple[int, ...], ...]  # For each operand, its axes in the order of the result.
    summed: tuple[tuple[int, ...], ...]  # And those that are summed over.
    suppliers: tuple[int | None, ...]  # For each axis of the result, the one operand that has it.
    keys: int | None = None  # The operand along whose positions a softmax then runs.


def _summed_together(a: Axis, b: Axis, joins: list[Join], *blamed: Node) -> None:
    if sizes.agree(a.size, b.size):
        join(a, b, joins)
    else:
        recording.misfit(*blamed, first=sizes.batches_in(a.size, b.size))


def product(a: Tensor, b: Tensor, first: Labels, second: Labels, result: Labels) -> Tensor:
    """Multiply two tensors whose axes carry labels, summing over those not in `result`."""
    left = dict(zip(first, a.require_rank(len(first), exactly=False), strict=False))
    right = dict(zip(second, b.require_rank(len(second), exactly=False), strict=False))
    shared = [label for label in left if label in right and label not in result]
    if not shared and len(result) == len({*left, *right}):
        return pointwise("mul", _spread(a, first, result), _spread(b, second, result))
    joins: list[Join] = []
    for label in shared:
        _summed_together(left[label], right[label], joins, a.node, b.node)
    alone = {d.source for label in result if label not in left for d in right[label].digits}
    axes, marks = [], []
    for label in result:
        x, y = left.get(label, UNIT), right.get(label, UNIT)
        # Heads stay with the operand that keeps the rest of their channels: the values.
        if any(digit.source in alone for digit in y.digits):
            x, y = y, x
        axes.append(meet(x, y, joins, a.node, b.node))
        if x.digits and y.digits:
            marks += parts_of_channels(x, "heads") + parts_of_channels(y, "heads")
    roles = Roles(
        tuple(tuple(own.index(n) for n in result if n in own) for own in (first, second)),
        tuple(tuple(own.index(n) for n in shared) for own in (first, second)),
        tuple(None if n in left and n in right else int(n in right) for n in result),
    )
    # How a weight is stored is no part of the computation, so only data's axes are arguments.
    data = ((x, own) for x, own in zip((a, b), roles.summed) if x.node.depends != Depends.WEIGHTS)
    summed = [tuple(at - x.rank for at in own) for x, own in data]
    return make("product", (a.node, b.node), axes, *summed, joins=joins, marks=marks, detail=roles)


def _spread(x: Tensor, labels: Labels, result: Labels) -> Tensor:
    ordered = permute(x, [labels.index(label) for label in result if label in labels])
    return reshape(ordered, [x.shape[labels.index(n)] if n in labels else 1 for n in result])


def reduction(name: str, x: Any, axes: Axes = None, keep: bool = False) -> Tensor:
    """`sum`, `mean` and the like. `(a * b).sum(axes)` is read as the product that it is."""
    x = as_tensor(x)
    result, node = reduce(name, x, axes, keep), x.node
    if (name, node.op, node.depends) != ("sum", "mul", Depends.INPUTS):
        return result
    gone, (a, b) = result.node.arguments, node.inputs
    if node.guessed >= OPAQUE and not all(node.axes[at].has_channels for at in gone):
        return result
    labels = [[at for at in range(-len(n.axes), 0) if n.axes[at].digits] for n in (a, b)]
    if a is b or not all(n.depends and set(gone) <= set(own) for n, own in zip((a, b), labels)):
        return result
    kept = sorted({*labels[0], *labels[1]} - set(gone))
    made = product(squeeze(Tensor(a)), squeeze(Tensor(b)), labels[0], labels[1], kept)
    return made if made.rank == result.rank else reshape(made, tuple(result.shape))


def matmul(a: Any, b: Any) -> Tensor:
    a, b = as_tensor(a), as_tensor(b)
    for each in (a, b):
        each.require_rank(2 if each.node.guessed else 1, exactly=False)
    batch = list(range(max(a.rank, b.rank, 2) - 2))
    first = [*batch, "row", "inner"][-a.rank :]
    second = [*batch, "inner", "column"][-b.rank :] if b.rank > 1 else ["inner"]
    free = [label for label in ("row", "column") if label in first + second]
    return product(a, b, first, second, [*batch, *free])


def einsum(equation: str, *operands: Any) -> Tensor:
    tensors = [as_tensor(each) for each in operands]
    inputs, arrow, output = equation.replace(" ", "").replace("...", ".").partition("->")
    terms = inputs.split(",")
    if not arrow:
        once = sorted(c for c in set(inputs) - {",", "."} if inputs.count(c) == 1)
        output = "." * ("." in inputs) + "".join(once)
    for term, tensor in zip(terms, tensors, strict=True):
        tensor.require_rank(len(term.replace(".", "")), exactly="." not in term)
    extra = [tensor.rank - len(term) + 1 for term, tensor in zip(terms, tensors, strict=True)]

    def spell(term: str, count: int) -> list[Hashable]:
        return [each for c in term for each in (range(-count, 0) if c == "." else [c])]

    labels = [spell(term, count) for term, count in zip(terms, extra, strict=True)]
    result = spell(output, max(n for term, n in zip(terms, extra, strict=True) if n or term))
    result = [label for label in result if any(label in each for each in labels)]
    x, have = tensors[0], labels[0]
    for n in range(1, len(tensors)):
        needed = dict.fromkeys([*result, *(label for each in labels[n + 1 :] for label in each)])
        kept = [label for label in needed if label in have or label in labels[n]]
        x, have = product(x, tensors[n], have, labels[n], kept), kept
    if gone := [at for at, label in enumerate(have) if label not in result]:
        x, have = reduce("sum", x, gone), [label for label in have if label in result]
    return x if have == result else permute(x, [have.index(label) for label in result])


def linear(x: Any, weight: Any, bias: Any = None) -> Tensor:
    """`x @ weight.T + bias`."""
    x, weight = as_tensor(x), as_tensor(weight)
    if weight.node.guessed >= OPAQUE:
        weight.require_rank(2)
    return affine(matmul(x, transpose(weight, -1, -2) if weight.rank > 1 else weight), shift=bias)


def _each(setting: Any, count: int) -> tuple[Any, ...]:
    listed = tuple(setting) if isinstance(setting, tuple | list) else (setting,)
    return listed * count if len(listed) == 1 else listed


def _slid(axis: Axis, n: int, kernel: Any, stride: Any, padding: Any, dilation: Any) -> Axis:
    """The axis that a window leaves. `padding` counts both ends, or is "same"."""
    size = axis.size
    lost = 0 if isinstance(padding, str) else dilation * (kernel - 1) - padding
    lost, stride = resolve(lost), resolve(stride)
    if isinstance(size, int) or not isinstance(lost, int) or not 0 <= lost < stride:
        size = (size - lost - 1) // stride + 1
    else:
        size = size // stride
    return (
        axis
        if axis.tag == f"space{n}" and same(size, axis.size)
        else new_axis(size, tag=f"space{n}")
    )


def _paddings(padding: Any, count: int) -> list[Any]:
    if isinstance(padding, str):
        return [0 if padding == "valid" else padding] * count
    listed = _each(padding, count)
    if len(listed) == 2 * count:
        return [listed[2 * n] + listed[2 * n + 1] for n in range(count)]
    return [2 * each for each in listed]


def conv(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
    transposed: bool = False,
) -> Tensor:
    """A convolution, channels first, with torch's weight layout and the weight's own rank.

    `padding` is "same", "valid", a number, one number an axis, or two (before and after).
    """
    x, weight = as_tensor(x), as_tensor(weight)
    if weight.node.guessed >= OPAQUE:
        weight.require_rank(max(x.rank, 3))
    count = weight.rank - 2
    batch, channels, *space = x.require_rank(weight.rank)
    strides, paddings, dilations = (
        _each(stride, count),
        _paddings(padding, count),
        _each(dilation, count),
    )
    marks = [m for n, axis in enumerate(space) for m in parts_of_channels(axis, f"{PLACED} {n}")]
    kernels, groups = weight.shape[2:], resolve(groups)
    if static(strides) == (1,) * count and static(paddings) == ("same",) * count:
        paddings = [spacing * (size - 1) for size, spacing in zip(kernels, dilations, strict=True)]
    plain = same(groups, 1) and not transposed
    if plain and static((*kernels, *strides)) == (1,) * 2 * count:
        if all(static(each) in (0, "same") for each in paddings):
            rest = list(range(count))
            units = [f"unit{n}" for n in rest]
            x = product(x, weight, ["n", "in", *rest], ["out", "in", *units], ["n", "out", *rest])
            tagged = [_slid(axis, n, 1, 1, 0, 1) for n, axis in enumerate(space)]
            x.node.axes, x.node.guessed = (*x.node.axes[:2], *tagged), FIRM
            x.node.marks = marks
            return affine(x, shift=bias, axis=1)
    outputs, inputs = weight.node.axes[:2][::-1] if transposed else weight.node.axes[:2]
    joins: list[Join] = []
    if same(groups, 1):
        _summed_together(channels, inputs, joins, x.node)
    elif not transposed and same(outputs.size, groups) and not inputs.digits:
        outputs = meet(channels, outputs, joins, x.node)
    else:  # Each group sees its own run of channels, so neither order is free.
        size = inputs.size if transposed else inputs.size * groups
        _summed_together(channels, new_axis(size, fixed=True), joins, x.node)
        outputs = new_axis(outputs.size * groups, fixed=True) if transposed else outputs
        joins.append((outputs, new_axis(outputs.size, fixed=True)))
    if transposed:
        space = [new_axis(tag=f"space{n}") for n in range(count)]
    else:
        windows = zip(space, range(count), kernels, strides, paddings, dilations, strict=True)
        space = [_slid(*window) for window in windows]
    settings = static((strides, paddings, dilations, groups))
    op, axes = "conv_transpose" if transposed else "conv", (batch, outputs, *space)
    result = make(op, (x.node, weight.node), axes, *settings, joins=joins, guessed=FIRM)
    result.node.marks = marks
    return affine(result, shift=bias, axis=1)


def pool(
    name: str,
    x: Any,
    count: int,
    kernel: Any,
    stride: Any = None,
    padding: Any = 0,
    rounds_down: bool = False,
) -> Tensor:
    """`max_pool` or `avg_pool` over the last `count` axes.

    The sizes that a stride leaves are unknown, unless it is said that the window `rounds_down`.
    """
    x = as_tensor(x)
    axes = x.require_rank(count + 2, exactly=False)
    kernels, strides = _each(kernel, count), _each(kernel if stride is None else stride, count)
    paddings = _paddings(padding, count)
    space = [new_axis(tag=f"space{n}") for n in range(count)]
    if rounds_down or static(strides) == (1,) * count:
        windows = zip(axes[-count:], range(count), kernels, strides, paddings, strict=True)
        space = [_slid(*window, 1) for window in windows]
    return _over_space(name, x, space, static((kernels, strides, paddings)))


def _over_space(name: str, x: Tensor, space: list[Axis], settings: Sequence[Any]) -> Tensor:
    kept, gone = x.node.axes[: -len(space)], x.node.axes[-len(space) :]
    return make(name, (x.node,), (*kept, *space), *settings, across=space, marks=placed(gone, name))


def resize(name: str, x: Any, shape: Sequence[Any], *arguments: Any) -> Tensor:
    """Give the last axes new sizes (None if unknown): `interpolate`, `adaptive_avg_pool`."""
    x = as_tensor(x)
    count = len(shape)
    x.require_rank(count + 2, exactly=False)
    if name.startswith("adaptive") and static(shape) == (1,) * count:
        return reduce("mean" if "avg" in name else "max", x, list(range(-count, 0)), keep=True)
    space = [new_axis(size, tag=f"space{n}") for n, size in enumerate(shape)]
    return _over_space(name, x, space, static((shape, *arguments)))


def attention(query: Any, key: Any, value: Any, mask: Any = None, scale: Any = None) -> Tensor:
    """Scaled dot-product attention over the last two axes, with grouped heads if they differ."""
    query, key, value = map(as_tensor, (query, key, value))
    for each in (query, key, value):
        each.require_rank(3, exactly=False)
    if query.rank > 3 and isinstance(group := sizes.divide(query.shape[-3], key.shape[-3]), int):
        if group > 1 and not same(key.shape[-3], 1):
            key, value = (repeat_each(each, group, -3) for each in (key, value))
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    scores = pointwise("mul", matmul(query, transpose(key, -1, -2)), scale)
    return matmul(softmax(affine(scores, shift=mask)), value)


def recurrent(
    kind: str, x: Any, states: Sequence[Any], weights: Sequence[Any], width: Any, *arguments: Any
) -> Tensor:
    """One direction of one layer of an `lstm`, `gru` or `rnn`, or one step of such a cell.

    `weights` starts with the matrix that `x` meets. Missing biases and states are None.
    """
    x = as_tensor(x)
    x.position(-1)
    stored = [as_tensor(each).node for each in weights if each is not None]
    joins: list[Join] = []
    _summed_together(x.node.axes[-1], stored[0].axes[-1], joins, x.node)
    given = [as_tensor(each).node for each in states if each is not None]
    given = [node for node in given if node.depends is not Depends.NOTHING]
    axes = (*x.node.axes[:-1], new_axis(width, fixed=True))
    nodes = (x.node, *stored, *given)
    return make(kind, nodes, axes, *static(arguments), joins=joins, guessed=x.node.guessed)
