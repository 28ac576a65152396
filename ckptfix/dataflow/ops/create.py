"""Tensors that are made rather than computed, and calls that cannot be followed."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from ckptfix.dataflow import sizes
from ckptfix.dataflow.axes import BATCH, COPY, Axis, new_axis, placed
from ckptfix.dataflow.graph import OPAQUE, Depends, Node, recording
from ckptfix.dataflow.tensor import Shape, Stored, Tensor, as_tensor, make, static
from ckptfix.dataflow.unknown import Unknown


def _filled(op: str, shape: Any, *arguments: Any, tag: str = "", **traits: Any) -> Tensor:
    if isinstance(shape, Unknown) and not isinstance(shape, sizes.Symbol):
        return make(op, (), (new_axis(),), *arguments, guessed=OPAQUE, **traits)
    if isinstance(shape, Shape):
        traits["guessed"] = shape.tensor.node.guessed
    shape = shape if isinstance(shape, tuple | list) else (shape,)
    axes = [new_axis(size, tag=tag) for size in shape]
    return make(op, (), axes, static(shape), *arguments, **traits)


def full(shape: Any, value: Any = 0) -> Tensor:
    """A constant with one value throughout: `zeros`, `ones`, `empty`, `full`."""
    return _filled("full", shape, static(value), tag=COPY, detail=value)


def random(shape: Any) -> Tensor:
    """Random draws, from any distribution."""
    return _filled("random", shape)


def constant(name: str, shape: Any, *arguments: Any) -> Tensor:
    """Any other fixed pattern, such as `eye`."""
    return _filled(name, shape, static(arguments))


def arange(start: Any, stop: Any = None, step: Any = 1) -> Tensor:
    if stop is None:
        start, stop = 0, start
    start, stop = (each.item() if isinstance(each, Tensor) else each for each in (start, stop))
    span = stop - start
    count = span // step if isinstance(span, Unknown) else max(0, math.ceil(span / step))
    arguments = static((start, stop, step))
    return make("arange", (), (new_axis(count),), *arguments, detail=(start, step))


def linspace(start: Any, stop: Any, count: Any) -> Tensor:
    step = 0.0 if count == 1 else (stop - start) / (count - 1)
    arguments = static((start, stop, step))
    return make("arange", (), (new_axis(count),), *arguments, detail=(start * 1.0, step))


# Only the shape of a parameter's starting value matters, and most layers have many like them.
_shared_random = lru_cache(maxsize=1024)(random)


def parameter(*shape: Any, trainable: bool = True) -> Stored:
    """A built-in layer's parameter."""
    is_known = all(type(size) is int for size in shape)
    return Stored(_shared_random(shape) if is_known else random(shape), trainable=trainable)


def buffer(*shape: Any) -> Stored:
    """A built-in layer's buffer, which gathers statistics."""
    return Stored(random(shape), parameter=False)


def model_input(name: str, position: int, rank: int, entry: str = "forward") -> Tensor:
    """An argument of `forward`, of which nothing is known but a guess at its rank."""
    axes = [new_axis(sizes.fresh(batch=name), tag=BATCH)]
    axes += [new_axis(fixed=True) for _ in range(rank - 1)]
    guessed = frozenset({name})
    return Tensor(Node("input", (), (entry, name, position), tuple(axes), Depends.INPUTS, guessed))


_TENSORLESS = frozenset({int, float, bool, str, type(None)})


def tensors_in(value: Any) -> Iterator[Tensor]:
    """Yield the tensors in nested lists, tuples and dicts."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, tuple | list | dict):
        for each in dict.values(value) if isinstance(value, dict) else value:
            if type(each) not in _TENSORLESS:  # Tables of numbers can be long.
                yield from tensors_in(each)


def opaque(name: str, /, *args: Any, **kwargs: Any) -> Tensor:
    """A call that is not understood. Its result depends on every tensor that it was given."""
    kwargs = dict(sorted(kwargs.items()))
    slots = {
        (slot, number): tensor.node
        for slot, value in (*enumerate(args), *kwargs.items())
        for number, tensor in enumerate(tensors_in(value))
    }
    inputs = list(slots.values())
    axes = [new_axis() for _ in range(max(1, len(inputs[0].axes) if inputs else 0))]
    arguments = static((args, kwargs))
    result = make(f"{name}()", inputs, axes, *arguments, guessed=OPAQUE, where=recording.here())
    result.node.detail = list(slots)
    result.node.marks = [x for slot, node in slots.items() for x in placed(node.axes, name, slot)]
    return result


def shaped(name: str, inputs: Sequence[Any], shape: Sequence[Any], *arguments: Any) -> Tensor:
    """An operation whose result has a known shape. An `Axis` in it keeps an operand's order."""
    nodes = [as_tensor(each).node for each in inputs if each is not None]
    axes = [each if isinstance(each, Axis) else new_axis(each) for each in shape]
    gone = [[each for each in node.axes if each not in axes] for node in nodes]
    marks = [mark for slot, each in enumerate(gone) for mark in placed(each, name, slot)]
    return make(name, nodes, axes, *static(arguments), marks=marks)


def item(x: Tensor, key: Any) -> Tensor:
    """One of several results of a call that is not understood."""
    return make("item", (x.node,), [new_axis() for _ in x.node.axes], static(key), guessed=OPAQUE)
