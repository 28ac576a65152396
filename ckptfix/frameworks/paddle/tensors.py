"""Paddle's functions of tensors, which are its tensors' methods too."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

from ckptfix.dataflow import ops
from ckptfix.dataflow.tensor import Shape, Stored, Tensor, as_tensor, static
from ckptfix.frameworks.common import creation, reductions, shaping
from ckptfix.frameworks.common.creation import CREATION
from ckptfix.frameworks.common.pointwise import POINTWISE
from ckptfix.frameworks.common.spelling import matmul_transposed, respelt
from ckptfix.frameworks.common.tables import (
    Function,
    always,
    defined_in,
    in_place,
    is_unknown,
    listed,
    operations,
    repeated,
    spread,
)
from ckptfix.frameworks.torch import tensors as torch_tensors
from ckptfix.frameworks.torch.dtypes import DTYPES

_TORCH = torch_tensors.METHODS
KEYWORDS = {"x": "input", "y": "other", "start_axis": "start_dim", "stop_axis": "end_dim"}


class Size(Shape):
    """A shape, which scripts join with lists."""

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return list(found) if isinstance(index, slice) else found

    def __add__(self, other: Any) -> Any:
        return [*self, *other]

    def __radd__(self, other: Any) -> Any:
        return [*other, *self]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, tuple | list) and list(self) == list(other)

    def __ne__(self, other: object) -> bool:
        return not self == other


def reshape(input: Any, *args: Any, shape: Any = None) -> Tensor:
    """A size of 0 copies that of the same axis."""
    x, wanted = as_tensor(input), listed(args or [shape])
    if is_unknown(wanted) or isinstance(wanted, Shape):
        return ops.reshape(x, wanted)
    return ops.reshape(x, [x.shape[at] if static(n) == 0 else n for at, n in enumerate(wanted)])


def transpose(input: Any, *args: Any, perm: Any = None, **kwargs: Any) -> Any:
    return _TORCH["transpose"](as_tensor(input), *(args if perm is None else [perm]), **kwargs)


def unsqueeze(input: Any, dim: Any) -> Tensor:
    return reduce(ops.unsqueeze, repeated(dim, 1), as_tensor(input))


def split(input: Any, num_or_sections: Any, dim: Any = 0) -> list[Tensor]:
    """A number counts the pieces, and a length of -1 takes what is left."""
    if not isinstance(num_or_sections, tuple | list):
        return list(ops.chunk(input, num_or_sections, dim))
    rest = as_tensor(input).shape[dim] - sum(n for n in num_or_sections if static(n) != -1)
    return list(ops.split(input, [rest if static(n) == -1 else n for n in num_or_sections], dim))


def strided_slice(input: Any, axes: Any, starts: Any, ends: Any, strides: Any = None) -> Any:
    for axis, *bounds in zip(axes, starts, ends, strides or [1] * len(axes), strict=True):
        input = ops.narrow(input, axis, *bounds)
    return input


def index_select(input: Any, index: Any, dim: Any = 0) -> Tensor:
    if isinstance(index, int):  # The order of torch, which Paddle takes too.
        index, dim = dim, index
    return ops.gather(input, dim or 0, index)


def gather(input: Any, index: Any, dim: Any = None) -> Tensor:
    if isinstance(index, int):
        return shaping.gather(input, index, dim)
    return index_select(input, index, dim)


def matmul(input: Any, other: Any, transpose_x: Any = False, transpose_y: Any = False) -> Tensor:
    return matmul_transposed(input, other, transpose_x, transpose_y)


def sum_(input: Any, dim: Any = None, *rest: Any, keepdim: Any = False) -> Tensor:
    """`dtype` may stand before `keepdim`."""
    return ops.reduction("sum", input, dim, keepdim or any(each is True for each in rest))


def cumsum(input: Any, dim: Any = None, *rest: Any) -> Tensor:
    return ops.along("cumsum", ops.flatten(input) if dim is None else input, dim or 0)


def scale(input: Any, scale: Any = 1.0, bias: Any = 0.0, bias_after_scale: Any = True) -> Any:
    return input * scale + bias if bias_after_scale else (input + bias) * scale


def _cast(x: Any, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
    return torch_tensors.cast(x, DTYPES.get(dtype) if isinstance(dtype, str) else dtype)


def _assign(x: Any, output: Any = None) -> Any:
    return creation.tensor(x) if output is None else output.overwrite(as_tensor(x))


def _listing(function: Function) -> Function:
    return lambda *args, num=None, **kwargs: list(function(*args, **kwargs))


def _filled(make: Function) -> Function:
    """Sizes come as a list, perhaps before a `dtype`, or one by one."""

    def call(*args: Any, shape: Any = None, **kwargs: Any) -> Any:
        sizes = args if args and not isinstance(args[0], tuple | list) else args[:1]
        return make(listed(sizes) if args else shape)

    return call


_RESPELT: dict[str, Function] = spread(
    {
        "view": reshape,
        "slice": strided_slice,
        "chunk": _listing(shaping.chunk),
        "unbind unstack": _listing(shaping.unbind),
        "concat": lambda input, dim=0: ops.cat(input, dim),
        "stack": lambda input, dim=0: ops.stack(input, dim),
        "expand broadcast_to": lambda input, *args, shape=None: shaping.expand(
            input, *args, size=shape
        ),
        "tile": lambda input, *args, repeat_times=None: shaping.tile(
            input, *args, dims=repeat_times
        ),
        "flip": lambda input, dim: ops.flip(input, dim),
        "roll": lambda input, shifts, dim=None: ops.roll(input, shifts, dim),
        "unflatten": lambda input, dim, shape: ops.unflatten(input, dim, shape),
        "take_along_axis": lambda input, indices, dim: shaping.gather(input, dim, indices),
        "tensordot": lambda input, other, axes=2: shaping.tensordot(input, other, axes),
        "max": reductions.reducer("max"),
        "min": reductions.reducer("min"),
        "sort": lambda *args, **kwargs: reductions.sort(*args, **kwargs).values,
        "topk": lambda input, k, dim=None, *args, **kwargs: reductions.topk(
            input, k, -1 if dim is None else dim, *args, **kwargs
        ),
        "softmax": lambda input, dim=-1: ops.softmax(input, dim),
        "pow": lambda input, other: ops.pointwise("pow", input, other),
        "add_n": lambda inputs: sum(inputs[1:], inputs[0]),
        "equal": POINTWISE["eq"],
        "less_than": POINTWISE["lt"],
        "greater_than": POINTWISE["gt"],
        "mod floor_mod": POINTWISE["mod"],
    }
)
_SHARED: dict[str, Function] = operations(defined_in(globals()) | _RESPELT)
_SHARED |= {f"{name}_": in_place(function) for name, function in _SHARED.items()}
_SHARED["where"] = POINTWISE["where"]
_SHARED["cast"] = _SHARED["astype"] = _cast


FUNCTIONS: dict[str, Function] = {
    **respelt(torch_tensors.FUNCTIONS | CREATION | _SHARED, KEYWORDS),
    "assign": _assign,
    "shape": lambda input: Size(as_tensor(input)),
    "rank": lambda input: as_tensor(input).ndim,
    "is_tensor": lambda x: isinstance(x, Tensor),
    "zeros": _filled(CREATION["zeros"]),
    "ones": _filled(CREATION["ones"]),
    **spread({"rand randn empty uniform standard_normal": _filled(ops.random)}),
    "full": lambda shape, fill_value, *_, **__: creation.full(shape, fill_value),
    "full_like": lambda x, fill_value, *_, **__: creation.full(as_tensor(x).shape, fill_value),
    "to_tensor": lambda data, *_, **__: creation.tensor(data),
    "arange": lambda start=0, end=None, step=1, *_, **__: creation.arange(start, end, step),
    "linspace": lambda start, stop, num, *_, **__: creation.linspace(start, stop, num),
    "eye": lambda num_rows, num_columns=None, *_, **__: creation.eye(num_rows, num_columns),
    "normal": lambda mean=0.0, std=1.0, shape=None, **_: creation.normal(mean, std, shape),
    "randint": lambda low=0, high=None, shape=(1,), *_, **__: ops.random(shape),
}

METHODS: dict[str, Function] = {
    **respelt(_TORCH | _SHARED, KEYWORDS),
    "set_value": lambda x, value: _assign(value, x),
}
METHODS["to"] = _cast
del METHODS["size"]

PROPERTIES: dict[str, Callable[[Tensor], Any]] = {
    **torch_tensors.PROPERTIES,
    "shape": Size,
    "size": _TORCH["numel"],
    "place": torch_tensors.PROPERTIES["device"],
    "stop_gradient": lambda x: not (isinstance(x, Stored) and x.trainable),
    "trainable": lambda x: isinstance(x, Stored) and x.trainable,
    "is_distributed": always(False),
}
