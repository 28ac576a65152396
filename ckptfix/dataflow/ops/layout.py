"""Operations that move elements without changing them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ckptfix.dataflow import sizes
from ckptfix.dataflow.axes import BATCH, COPY, UNIT, Axis, Digit, Mark, merge, new_axis, regroup
from ckptfix.dataflow.graph import OPAQUE, recording
from ckptfix.dataflow.sizes import resolve, same
from ckptfix.dataflow.tensor import Shape, Tensor, as_tensor, make, static
from ckptfix.dataflow.unknown import Unknown


def _with_axes(x: Tensor, axes: Sequence[Axis], op: str = "reshape") -> Tensor:
    return make(op, (x.node,), axes, *(static(axis.size) for axis in axes), pointwise=True)


def _with_positions_sized(axes: Sequence[Axis], shape: list[Any]) -> Sequence[Axis]:
    """Read the -1 of `view(-1, 3, 7, 4, 4)` as the batch, which gives the positions their sizes."""
    numbers, digits = shape[1:], [digit for axis in axes[1:] for digit in axis.digits]
    is_literal = all(type(each) is int and each > 0 for each in numbers)
    if not (numbers and is_literal and same(shape[0], -1) and axes and axes[0].tag == BATCH):
        return axes
    unknown = [at for at, each in enumerate(digits) if not isinstance(resolve(each.size), int)]
    if not unknown or unknown[-1] - unknown[0] >= len(unknown):
        return axes
    ahead, behind = digits[: unknown[0]], digits[unknown[-1] + 1 :]
    if not any(each.source.has_channels for each in ahead):
        return axes
    places = [digits[at] for at in unknown]
    lengths = _lengths(places, numbers, *(int(Axis(tuple(x)).size) for x in (ahead, behind)))
    sized = [Digit(each.source, length) for each, length in zip(places, lengths)]
    return [axes[0], merge([*ahead, *sized, *behind])] if sized else axes


def _lengths(places: list[Digit], numbers: list[int], before: int, after: int) -> list[int]:
    """One for each axis of positions, or one for all; or none, if the -1 may count windows."""
    for at in range(len(numbers) - len(places) + 1):
        end = at + len(places)
        if (math.prod(numbers[:at]), math.prod(numbers[end:])) == (before, after):
            return numbers[at:end]
    count, rest = divmod(math.prod(numbers), before * after)
    is_image = len(places) > 1 and places == sorted(places, key=lambda x: x.source.serial)
    return [count] * (is_image and count > 1 and not rest)


def reshape(x: Any, shape: Sequence[Any]) -> Tensor:
    x = as_tensor(x)
    if isinstance(shape, Unknown):
        return make("reshape", (x.node,), [new_axis() for _ in x.node.axes], guessed=OPAQUE)
    wanted = [resolve(size) for size in shape]
    given = _with_positions_sized(x.node.axes, wanted)
    total = sizes.product(axis.size for axis in given)
    opaque = x.node.guessed >= OPAQUE
    for at, size in enumerate(wanted):
        if same(size, -1):
            rest = sizes.leftover(total, sizes.product(wanted[:at] + wanted[at + 1 :]))
            if rest is None:
                recording.misfit(x.node)
            wanted[at] = sizes.fresh() if rest is None or opaque else rest
    if not opaque:
        sizes.agree_but_for_batches(total, sizes.product(wanted))
        wanted = [resolve(size) for size in wanted]
    if opaque and not any(digit.source.learned for each in x.node.axes for digit in each.digits):
        axes, lost = tuple(new_axis(size) for size in wanted), list[Digit]()
    else:
        axes, lost = regroup(given, wanted)
    result = _with_axes(x, axes)
    if any(digit.source.learned for digit in lost):
        recording.misfit(x.node)
        result.node.pointwise, result.node.detail = False, [each.source for each in lost]
    result.node.guessed -= OPAQUE
    if isinstance(shape, Shape):
        result.node.guessed |= shape.tensor.node.guessed
    return result


def permute(x: Any, order: Sequence[int]) -> Tensor:
    x = as_tensor(x)
    axes = x.require_rank(len(order))
    return _permuted(x, [int(at) % len(axes) for at in order])


def _permuted(x: Tensor, order: list[int]) -> Tensor:
    return make("permute", (x.node,), [x.node.axes[at] for at in order], *order, pointwise=True)


def transpose(x: Any, a: int, b: int) -> Tensor:
    """Exchange two axes."""
    x = as_tensor(x)
    x.position(max(a, b, key=abs))
    a, b, order = x.position(a), x.position(b), list(range(x.rank))
    order[a], order[b] = b, a
    return _permuted(x, order)


def move_axis(x: Any, source: int, destination: int) -> Tensor:
    x = as_tensor(x)
    x.position(max(source, destination, key=abs))
    order = list(range(x.rank))
    order.insert(x.position(destination), order.pop(x.position(source)))
    return _permuted(x, order)


def flatten(x: Any, start: int = 0, end: int = -1) -> Tensor:
    x = as_tensor(x)
    if not x.rank:
        return unsqueeze(x, 0)
    x.position(max(start, end, key=abs))
    start, stop, axes = x.position(start), x.position(end) + 1, x.node.axes
    merged = merge([digit for axis in axes[start:stop] for digit in axis.digits])
    result = _with_axes(x, (*axes[:start], merged, *axes[stop:]))
    if end == -1:
        result.node.guessed = frozenset()
    return result


def unflatten(x: Any, axis: int, shape: Sequence[Any]) -> Tensor:
    x = as_tensor(x)
    at = x.position(axis)
    axes = x.node.axes
    parts = reshape(_with_axes(x, axes[at : at + 1]), shape).node.axes
    return _with_axes(x, (*axes[:at], *parts, *axes[at + 1 :]))


def unsqueeze(x: Any, axis: int) -> Tensor:
    x = as_tensor(x)
    axes = x.require_rank(axis if axis >= 0 else -axis - 1, exactly=False)
    at = axis % (len(axes) + 1)
    return _with_axes(x, (*axes[:at], UNIT, *axes[at:]))


def squeeze(x: Any, axes: int | Sequence[int] | None = None) -> Tensor:
    x = as_tensor(x)
    if axes is None:
        return _with_axes(x, [axis for axis in x.node.axes if axis.digits])
    named = [x.position(at) for at in (axes if isinstance(axes, Sequence) else [axes])]
    # Code that names an axis of unknown size expects it to go.
    gone = [at for at in named if not isinstance(size := x.shape[at], int) or size == 1]
    return _with_axes(x, [axis for at, axis in enumerate(x.node.axes) if at not in gone])


def expand(x: Any, shape: Sequence[Any]) -> Tensor:
    """Broadcast to a shape, in which -1 keeps a size."""
    x = as_tensor(x)
    if isinstance(shape, Unknown):
        return Tensor(x.node)
    axes = ((UNIT,) * len(shape) + x.node.axes)[-len(shape) :] if shape else ()
    grown = [
        axis if axis.digits or same(resolve(size), -1) else new_axis(size, tag=COPY)
        for axis, size in zip(axes, shape, strict=True)
    ]
    return _with_axes(x, grown, "expand")


def _copied(axis: Axis, count: Any, each_element: bool) -> Axis:
    copies = new_axis(count, tag=COPY).digits
    return merge(axis.digits + copies if each_element else copies + axis.digits)


def tile(x: Any, counts: Sequence[Any]) -> Tensor:
    """Repeat the whole tensor along each axis, as `Tensor.repeat` does."""
    x = as_tensor(x)
    axes = (UNIT,) * (len(counts) - x.rank) + x.node.axes
    counts = (1,) * (len(axes) - len(counts)) + tuple(counts)
    grown = [_copied(axis, count, False) for axis, count in zip(axes, counts, strict=True)]
    return _with_axes(x, grown, "expand")


def repeat_each(x: Any, count: Any, axis: int | None = None) -> Tensor:
    """Repeat every element along an axis, as `repeat_interleave` does."""
    x = flatten(x) if axis is None else as_tensor(x)
    at = x.position(axis or 0)
    axes = list(x.node.axes)
    axes[at] = _copied(axes[at], count, True)
    return _with_axes(x, axes, "expand")


def as_complex(x: Any) -> Tensor:
    """Read the last axis, of size two, as real and imaginary parts."""
    x = as_tensor(x)
    at = x.position(-1)
    marks = [
        Mark(digit.source, "halves", 2, digit.stride)
        for digit in x.node.axes[at].digits
        if isinstance(digit.stride, int)
    ]
    for mark in marks:
        mark.source.folded = True
    return make("as_complex", (x.node,), x.node.axes[:at], marks=marks)
