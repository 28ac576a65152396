"""`torch.nn.init`. All that is kept of a starting value is whether it is random or constant."""

from __future__ import annotations

import math
from typing import Any

from ckptfix.dataflow import ops, sizes
from ckptfix.dataflow.tensor import Tensor, as_tensor
from ckptfix.frameworks.common.tables import Function, spread
from ckptfix.frameworks.torch.tensors import fill, randomize


def _pattern(name: str) -> Function:
    def call(tensor: Any, *args: Any, **kwargs: Any) -> Any:
        known = isinstance(tensor, Tensor)
        return tensor.overwrite(ops.constant(name, tensor.shape)) if known else tensor

    return call


def _fans(tensor: Any) -> tuple[Any, Any]:
    shape = as_tensor(tensor).shape
    field = sizes.product(shape[2:])
    return shape[1] * field, shape[0] * field


def _gain(nonlinearity: Any, param: Any = None) -> Any:
    if nonlinearity == "leaky_relu":
        return (2 / (1 + (0.01 if param is None else param) ** 2)) ** 0.5
    return {"tanh": 5 / 3, "relu": math.sqrt(2), "selu": 0.75}.get(nonlinearity, 1)


_RANDOM = """uniform normal trunc_normal xavier_uniform xavier_normal kaiming_uniform
    kaiming_normal orthogonal sparse"""
_INITIALISERS = spread(
    {
        _RANDOM: randomize,
        "constant zeros": fill,
        "ones": lambda tensor: fill(tensor, 1),
        "eye": _pattern("eye"),
        "dirac": _pattern("dirac"),
    }
)
INIT: dict[str, Function] = {
    **_INITIALISERS,
    **{f"{name}_": each for name, each in _INITIALISERS.items()},
    **spread({"_no_grad_normal_ _no_grad_uniform_ _no_grad_trunc_normal_": randomize}),
    "calculate_gain": _gain,
    "_calculate_fan_in_and_fan_out": _fans,
    "_calculate_correct_fan": lambda tensor, mode: _fans(tensor)[mode == "fan_out"],
}
