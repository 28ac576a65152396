"""Parameters and their initializers."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ckptfix.dataflow import ops
from ckptfix.dataflow.tensor import Stored, Tensor, as_tensor
from ckptfix.dataflow.unknown import Unknown
from ckptfix.frameworks.torch import tensors as torch_tensors


def parameter(
    default_input: Any, name: Any = None, requires_grad: Any = True, *args: Any, **kwargs: Any
) -> Stored:
    """Without a name, a parameter takes that of the first attribute that holds it."""
    made = Stored(default_input, trainable=requires_grad)
    made.name = (name.strip() or None) if isinstance(name, str) else name
    return made


class Parameter(torch_tensors.Parameter):
    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        return parameter(*args, **kwargs)


def learned(name: str | None, *shape: Any, trainable: Any = True) -> Stored:
    """A built-in layer's parameter."""
    return parameter(ops.random(shape), name, trainable)


def set_data(x: Tensor, data: Any, slice_shape: Any = False) -> Tensor:
    if isinstance(x, Stored) and slice_shape is True:
        x.refill(data)
        return x
    return x.overwrite(as_tensor(data))


class ParameterTuple(tuple[Any, ...]):
    def __new__(cls, iterable: Iterable[Any]) -> ParameterTuple:
        return super().__new__(cls, iterable)

    def clone(self, prefix: str, init: Any = "same") -> ParameterTuple:
        return ParameterTuple(parameter(x, f"{prefix}.{x.name}", x.trainable) for x in self)


class Initializer:
    """A rule for starting values. Any that is not known to be constant counts as random."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __call__(self, arr: Any) -> Any:
        return arr


class Constant(Initializer):
    def __init__(self, value: Any) -> None:
        self.value = value


_CONSTANTS = {"zero": 0, "zeros": 0, "one": 1, "ones": 1}


def initializer(init: Any, shape: Any = None, dtype: Any = None) -> Any:
    if isinstance(init, Tensor) or (isinstance(init, Unknown) and shape is None):
        return init
    if isinstance(init, str):
        init = _CONSTANTS.get(init.lower())
    value = init.value if isinstance(init, Constant) else init
    return ops.full(shape, value) if isinstance(value, int | float) else ops.random(shape)


_RANDOM = """TruncatedNormal Normal Uniform HeUniform HeNormal XavierUniform XavierNormal Identity
    Sparse Dirac Orthogonal VarianceScaling"""
INITIALIZERS: dict[str, Any] = {
    **{name: type(name, (Initializer,), {}) for name in _RANDOM.split()},
    "Initializer": Initializer,
    "Constant": Constant,
    "Zero": lambda: Constant(0),
    "One": lambda: Constant(1),
    "initializer": initializer,
}
