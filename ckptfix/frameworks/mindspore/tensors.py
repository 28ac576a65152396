"""MindSpore's tensors and `mindspore.numpy`.

Many methods have two signatures, torch's and numpy's, and the arguments choose between them.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from ckptfix.dataflow import ops
from ckptfix.dataflow.tensor import Stored, Tensor, as_tensor
from ckptfix.dataflow.unknown import Unknown
from ckptfix.frameworks.common import creation, reductions, shaping
from ckptfix.frameworks.common.tables import (
    Function,
    always,
    first_argument,
    operation,
    operations,
    spread,
)
from ckptfix.frameworks.mindspore.functions import MINT, OPS
from ckptfix.frameworks.mindspore.parameter import initializer, set_data
from ckptfix.frameworks.mindspore.settings import pad_pairs
from ckptfix.frameworks.torch import tensors as torch_tensors
from ckptfix.frameworks.torch.dtypes import DType

_TORCH = torch_tensors.METHODS


class TensorClass(torch_tensors.TensorClass):
    def __new__(
        cls,
        input_data: Any = None,
        dtype: Any = None,
        shape: Any = None,
        init: Any = None,
        **_: Any,
    ) -> Any:
        if input_data is None:
            return initializer(init, shape)
        made = creation.tensor(input_data)
        return torch_tensors.cast(made, dtype) if isinstance(input_data, Tensor) else made

    from_numpy = staticmethod(creation.tensor)


def _by_keyword(name: str, torch_keywords: str, otherwise: Function) -> Function:
    def call(x: Tensor, *args: Any, **kwargs: Any) -> Any:
        as_torch = any(key in kwargs for key in torch_keywords.split())
        return (_TORCH[name] if as_torch else otherwise)(x, *args, **kwargs)

    return call


def _extreme(op: str) -> Function:
    def call(x: Tensor, *args: Any, return_indices: Any = False, **kwargs: Any) -> Any:
        as_numpy = "axis" in kwargs or "keepdims" in kwargs or (args and type(args[0]) is tuple)
        return _TORCH[f"a{op}" if as_numpy and not return_indices else op](x, *args, **kwargs)

    return call


def _sum(x: Tensor, *args: Any, **kwargs: Any) -> Any:
    if len(args) > 1 and isinstance(args[1], DType | None):
        args = (args[0], *args[2:])
    return OPS["sum"](x, *args, **kwargs)


def _flatten(x: Tensor, *args: Any, order: Any = "C", **kwargs: Any) -> Any:
    if args and isinstance(args[0], str):
        order, args = args[0], ()
    return _TORCH["flatten"](shaping.t(x) if order == "F" else x, *args, **kwargs)


def _repeat(x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Two numbers that cannot be counts for every axis are a count and an axis, as in numpy."""
    if len(args) == 2 and isinstance(args[1], int) and (args[1] <= 0 or x.rank > 2):
        return ops.repeat_each(x, *args)
    return _TORCH["repeat"](x, *args, **kwargs)


def _either(name: str, when_tensor: Function) -> Function:
    def call(x: Tensor, *args: Any, **kwargs: Any) -> Any:
        by_tensor = isinstance(args[0], Tensor) if args else "dim" not in kwargs
        return (when_tensor if by_tensor else _TORCH[name])(x, *args, **kwargs)

    return call


def _take(x: Any, indices: Any, dim: Any = None, mode: Any = None) -> Tensor:
    return ops.gather(ops.flatten(x) if dim is None else x, dim or 0, indices)


def _clone(x: Tensor, init: Any = "same") -> Any:
    return x.__copy__()


_AS_IN_OPS = "mean prod all any swapaxes expand_dims equal norm gather_elements unfold softmax"
METHODS: dict[str, Function] = {
    **_TORCH,
    **{name: OPS[name] for name in _AS_IN_OPS.split()},
    **{name: _by_keyword(name, "dim correction keepdim", OPS[name]) for name in ("var", "std")},
    **spread(
        {
            "max": _extreme("max"),
            "min": _extreme("min"),
            "sum": _sum,
            "flatten": _flatten,
            "repeat": _repeat,
            "gather": _either("gather", OPS["gather"]),
            "select": _either("select", _TORCH["where"]),
            "take": operation("take", _take),
            "clone": _clone,
            "set_data assign_value": set_data,
            "asnumpy value": ops.identity,
            "init_data set_dtype move_to": first_argument,
            "new_zeros": lambda x, *args, **kwargs: OPS["zeros"](*args, **kwargs),
            "new_ones": lambda x, *args, **kwargs: OPS["ones"](*args, **kwargs),
        }
    ),
}
del METHODS["size"]


def _name(x: Tensor) -> Any:
    name = x.name if isinstance(x, Stored) else None
    return Unknown("the parameter has no name yet") if name is None else name


PROPERTIES: dict[str, Callable[[Tensor], Any]] = {
    **torch_tensors.PROPERTIES,
    "size": _TORCH["numel"],
    "name": _name,
    "data": first_argument,
    "has_init": always(False),
    "itemsize": always(4),
}


def _split(x: Any, indices_or_sections: Any, dim: Any = 0) -> list[Tensor]:
    return list(shaping.tensor_split(x, indices_or_sections, dim))


def _numpy_transpose(a: Any, axes: Any = None) -> Tensor:
    return shaping.t(a) if axes is None else ops.permute(a, axes)


def _arange(start: Any, stop: Any = None, step: Any = None, dtype: Any = None) -> Tensor:
    return creation.arange(start, stop, 1 if step is None else step)


_NUMPY_AS_IN_OPS = "zeros ones eye expand_dims meshgrid var std equal"
NUMPY: dict[str, Function] = {
    **MINT,
    **{name: OPS[name] for name in _NUMPY_AS_IN_OPS.split()},
    **operations(
        spread(
            {
                "array asarray copy": creation.tensor,
                "arange": _arange,
                "linspace": lambda start, stop, num=50: creation.linspace(start, stop, num),
                "full": lambda shape, fill_value, dtype=None: creation.full(shape, fill_value),
                "empty": lambda shape, dtype=None: ops.random(shape),
                "split array_split": _split,
                "transpose": _numpy_transpose,
                "roll": lambda a, shift, dim=None: ops.roll(a, shift, dim),
                "flip": lambda m, dim: ops.flip(m, dim),
                "repeat": shaping.repeat_interleave,
                "tile": lambda a, reps: shaping.tile(a, reps),
                "take": _take,
                "tensordot": lambda a, b, axes=2: shaping.tensordot(a, b, axes),
                "pad": lambda arr, pad_width, mode="constant": pad_pairs(arr, pad_width, mode),
                "sum": _sum,
                "max": reductions.reducer("max"),
                "min": reductions.reducer("min"),
                "power": partial(ops.pointwise, "pow"),
                "clip": lambda x, xmin, xmax: MINT["clamp"](as_tensor(x), xmin, xmax),
            }
        )
    ),
}
