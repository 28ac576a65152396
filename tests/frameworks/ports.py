"""Runs one piece of source against MindSpore or Paddle, and against its stand-in."""

import copy
import math
import textwrap
from collections import OrderedDict
from unittest import mock

import mindspore.numpy  # MindSpore cannot be imported after Paddle.
import numpy as np
import paddle

from ckptfix import frameworks
from ckptfix.dataflow import ops
from ckptfix.dataflow.graph import recording
from ckptfix.dataflow.tensor import Tensor
from ckptfix.dataflow.unknown import Unknown
from tests.frameworks.twins import Namespace, shapes


class Port:
    """`r(*shape)` makes a tensor of numbers, `ids(*shape)` one of indices."""

    def __init__(self, library, make, scope):
        self.library, self.make, self.scope = library, make, scope
        self.rules = frameworks.framework(library.__name__)

    def _run(self, source, library, r, ids, given):
        scope = {"r": r, "ids": ids, "copy": copy, "OrderedDict": OrderedDict}
        scope |= {"x": r(2, 4, 6), "image": r(2, 4, 6, 6), **self.scope(library), **given}
        statements, _, expression = textwrap.dedent(source).strip().rpartition("\n")
        exec(statements, scope)
        return eval(expression, scope)

    def real(self, source, **given):
        """The value of the last line of `source`."""

        def filled(dtype, value):
            return lambda *shape: self.make(np.full(shape, value, dtype))

        return self._run(source, self.library, filled("float32", 0.5), filled("int64", 0), given)

    def stand_in(self, source, **given):
        def member(tensor, name):
            if name in self.rules.tensor_properties:
                return self.rules.tensor_properties[name](tensor)
            if name not in self.rules.tensor_methods:
                raise AttributeError(name)
            return lambda *args, **kwargs: self.rules.tensor_methods[name](tensor, *args, **kwargs)

        def r(*shape):
            return ops.random(shape)

        recording.open_ranks = set()
        with mock.patch.object(Tensor, "__getattr__", member, create=True):
            return self._run(source, Namespace(self.library.__name__), r, r, given)

    def assert_same_shapes(self, source):
        assert shapes(self.stand_in(source)) == shapes(self.real(source))

    def assert_same_elements(self, expression, shape):
        """Each element of the result is traced to the element of `x` that it really is."""
        x = ops.random(shape)
        steps = {axis.whole: math.prod(shape[at + 1 :]) for at, axis in enumerate(x.node.axes)}
        traced = np.zeros((), int)
        for axis in self.stand_in(expression, x=x).node.axes:
            digits = [np.arange(d.size) * d.stride * steps.get(d.source, 0) for d in axis.digits]
            traced = np.add.outer(traced, np.ravel(sum(np.ix_(*digits))))
        numbered = self.make(np.arange(math.prod(shape), dtype="float32").reshape(shape))
        assert traced.tolist() == self.real(expression, x=numbered).numpy().tolist()


def fit(ours, theirs):
    """Whether the sizes that the stand-in knows are right."""
    if isinstance(ours, list | tuple):
        return len(ours) == len(theirs) and all(map(fit, ours, theirs))
    return isinstance(ours, Unknown) or ours == theirs


def rows(text):
    """Expressions, separated by semicolons and line ends."""
    return [each.strip() for line in text.strip().splitlines() for each in line.split(";")]


MINDSPORE = Port(
    mindspore,
    mindspore.Tensor,
    lambda ms: {"ms": ms, "nn": ms.nn, "ops": ms.ops, "mint": ms.mint, "mnp": ms.numpy},
)
PADDLE = Port(
    paddle,
    paddle.to_tensor,
    lambda paddle: {"paddle": paddle, "nn": paddle.nn, "F": paddle.nn.functional},
)
