"""Runs one piece of source against the real libraries and against their stand-ins."""

import copy
import math
import textwrap
import warnings
from collections import OrderedDict
from unittest import mock

import numpy as np

from ckptfix import frameworks
from ckptfix.dataflow.graph import in_order, recording
from ckptfix.dataflow.tensor import Tensor

TORCH = frameworks.framework("torch")


class Namespace:
    def __init__(self, path):
        self._path, self._names = path, frameworks.names(path.partition(".")[0])

    def __getattr__(self, name):
        path = f"{self._path}.{name}"
        if path in self._names:
            return self._names[path]
        assert any(each.startswith(f"{path}.") for each in self._names), f"{path} is missing"
        return Namespace(path)


def _member(tensor, name):
    if name in TORCH.tensor_properties:
        return TORCH.tensor_properties[name](tensor)
    if name not in TORCH.tensor_methods:
        raise AttributeError(name)
    return lambda *args, **kwargs: TORCH.tensor_methods[name](tensor, *args, **kwargs)


def _run(source, torch, numpy, einops, given):
    scope = {"torch": torch, "nn": torch.nn, "F": torch.nn.functional, "r": torch.rand}
    scope |= {"np": numpy, "einops": einops, "copy": copy, "OrderedDict": OrderedDict, **given}
    scope["ids"] = lambda *shape: torch.zeros(*shape).long()
    statements, _, expression = textwrap.dedent(source).strip().rpartition("\n")
    exec(statements, scope)
    return eval(expression, scope)


def real(source, **given):
    """The value of the last line of `source`."""
    import einops.layers.torch
    import torch.utils.checkpoint

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return _run(source, torch, np, einops, given)


def stand_in(source, **given):
    recording.open_ranks = set()
    with mock.patch.object(Tensor, "__getattr__", _member, create=True):
        return _run(source, *map(Namespace, ("torch", "numpy", "einops")), given)


def shapes(value):
    if isinstance(value, tuple | list):
        return [shapes(each) for each in value]
    return tuple(value.shape) if hasattr(value, "shape") else value


def assert_same_shapes(source):
    assert shapes(stand_in(source)) == shapes(real(source))


def assert_same_state(source):
    """Keys, shapes, order, ties, and what is a parameter and what is trained."""
    ours, theirs = stand_in(source), real(source)
    saved = {each.key: each.tensor for each in TORCH.saved(ours)}
    expected = theirs.state_dict(keep_vars=True)
    assert _described(saved, TORCH.parameters(ours), "trainable") == _described(
        expected, theirs.parameters(), "requires_grad"
    )
    assert [name for name, _ in ours.named_modules()] == [n for n, _ in theirs.named_modules()]


def _described(state, parameters, trained):
    first = {id(tensor): key for key, tensor in reversed(state.items())}
    entries = [(key, tuple(tensor.shape), first[id(tensor)]) for key, tensor in state.items()]
    return entries, [(first[id(each)], getattr(each, trained)) for each in parameters]


def nodes_of(value):
    results = value if isinstance(value, tuple | list) else [value]
    roots = [node for each in results if each is not None for node in _roots(each)]
    return in_order(roots, lambda node: node.inputs)


def _roots(value):
    return [value.node] if isinstance(value, Tensor) else nodes_of(value)


def assert_same_elements(expression, shape):
    """Each element of the result is traced to the element of `x` that it really is."""
    import torch

    x = stand_in(f"r{shape}")
    steps = {axis.whole: math.prod(shape[at + 1 :]) for at, axis in enumerate(x.node.axes)}
    traced = np.zeros((), int)
    for axis in stand_in(expression, x=x).node.axes:
        offsets = np.zeros(1, int)
        for digit in axis.digits:
            step = digit.stride * steps.get(digit.source, 0)
            offsets = np.add.outer(offsets, np.arange(digit.size) * step).ravel()
        traced = np.add.outer(traced, offsets)
    numbered = torch.arange(math.prod(shape)).reshape(shape).float()
    assert traced.tolist() == real(expression, x=numbered).tolist()
