"""The tensor classes, and the methods and properties of tensors.

Arrays are tensors too, so numpy's methods are here where they do not clash.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ckptfix.dataflow import ops, sizes
from ckptfix.dataflow.tensor import Shape, Stored, Tensor, as_tensor
from ckptfix.dataflow.unknown import Unknown
from ckptfix.frameworks.common import shaping
from ckptfix.frameworks.common.creation import CREATION
from ckptfix.frameworks.common.pointwise import ACTIVATIONS, POINTWISE, to_bool, to_int, where
from ckptfix.frameworks.common.reductions import REDUCTIONS
from ckptfix.frameworks.common.shaping import SHAPING
from ckptfix.frameworks.common.tables import (
    Function,
    always,
    first_argument,
    in_place,
    is_unknown,
    operations,
    spread,
    unknown,
)
from ckptfix.frameworks.torch.dtypes import DTYPES, Device, DType
from ckptfix.frameworks.torch.module import Handle


class _Alias(Tensor):
    """`x.data`: no parameter itself, but what is done to it in place is done to `x`."""

    __slots__ = ("original",)

    def __init__(self, original: Tensor) -> None:
        super().__init__(original.node)
        self.original = original

    def overwrite(self, result: Tensor) -> Tensor:
        self.node = self.original.overwrite(result).node
        return self


class _Kind(type):
    """A class that tensors belong to by what they are, not by how they were made."""

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, Tensor) and bool(cls._admits(value))

    def __getattr__(cls, name: str) -> Any:
        if name in METHODS:
            return METHODS[name]
        raise AttributeError(name)


class _Sizes(type):
    def __instancecheck__(cls, value: Any) -> bool:
        return type(value) in (cls, Shape)


class Size(tuple[Any, ...], metaclass=_Sizes):
    def numel(self) -> Any:
        return sizes.product(map(sizes.resolve, self))


class TensorClass(metaclass=_Kind):
    _admits = staticmethod(always(True))

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        given = args[0] if len(args) == 1 else None
        if isinstance(given, Tensor | tuple | list | range) and not isinstance(given, Size):
            return CREATION["tensor"](given)
        return CREATION["empty"](*args or [0])


class Parameter(TensorClass):
    _admits = staticmethod(lambda x: isinstance(x, Stored) and x.parameter)

    def __new__(cls, data: Any = None, requires_grad: Any = True) -> Any:
        return Stored(ops.full((0,)) if data is None else data, trainable=requires_grad)


class Buffer(TensorClass):
    _admits = staticmethod(lambda x: x.attributes.get("_is_buffer"))

    def __new__(cls, data: Any = None, persistent: Any = True) -> Any:
        start = Tensor(as_tensor(ops.full((0,)) if data is None else data).node)
        buffer = Stored(start, parameter=False) if persistent else start
        buffer.attributes.update(_is_buffer=True, persistent=persistent)
        return buffer


class UninitializedParameter(Parameter):
    _admits = staticmethod(always(False))

    def __new__(cls, requires_grad: Any = True, **_: Any) -> Any:
        return Stored(Unknown("its shape is set by the first input"), trainable=requires_grad)


def cast(x: Any, *args: Any, **kwargs: Any) -> Any:
    """`to`, `type` and `astype`. Only rounding to whole numbers or to truth changes anything."""
    for each in (*args, *kwargs.values()):
        name = each.name if isinstance(each, DType) else getattr(each, "__name__", "")
        if "int" in name or "bool" in name:
            return to_int(x) if "int" in name else to_bool(x)
    return x


def tensor(data: Any, dtype: Any = None, *unused: Any, **options: Any) -> Any:
    return cast(CREATION["tensor"](data), dtype)


def randomize(tensor: Any, *args: Any, **kwargs: Any) -> Any:
    if not isinstance(tensor, Tensor):
        return tensor
    if isinstance(tensor, Stored) and tensor.initial.op == "random":
        return tensor
    return tensor.overwrite(ops.random(tensor.shape))


def fill(tensor: Any, val: Any = 0, value: Any = None) -> Any:
    if not isinstance(tensor, Tensor):
        return tensor
    return tensor.overwrite(CREATION["full"](tensor.shape, val if value is None else value))


def _copy(x: Tensor, src: Any, non_blocking: Any = False) -> Tensor:
    source = as_tensor(src)
    return x.overwrite(source if source.rank >= x.rank else ops.expand(source, x.shape))


def _size(x: Tensor, dim: Any = None) -> Any:
    return x.shape if dim is None else dim if is_unknown(dim) else x.shape[dim]


def _numel(x: Any) -> Any:
    return sizes.product(as_tensor(x).shape)


def _set_trainable(x: Tensor, requires_grad: Any = True) -> Tensor:
    if isinstance(x, Stored):
        x.trainable = x.parameter and requires_grad is not False
    return x


def _transpose(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    if len(args) + len(kwargs) == 2:
        return shaping.transpose(x, *args, **kwargs)
    return shaping.permute(x, *args) if args else shaping.t(x)


def _repeat(x: Tensor, *args: Any, dim: Any = None, **kwargs: Any) -> Tensor:
    if dim is None:
        return shaping.tile(x, *args, **kwargs)
    return shaping.repeat_interleave(x, args[0] if args else kwargs["repeats"], dim)


def _new(function: Function) -> Function:
    return lambda x, *args, **kwargs: function(*args, **kwargs)


def _typed(x: Tensor, *args: Any, **kwargs: Any) -> Any:
    return cast(x, *args, **kwargs) if args or kwargs else "torch.FloatTensor"


# What is both a function of `torch` and a method.
FUNCTIONS: dict[str, Function] = {
    **ACTIVATIONS,
    **POINTWISE,
    **REDUCTIONS,
    **SHAPING,
    **spread(
        {
            "clone detach": lambda input, *_, **__: ops.identity(input),
            "numel": _numel,
            "is_floating_point": always(True),
            "is_complex": always(False),
            "equal allclose": unknown("it depends on a tensor's values"),
        }
    ),
}
for _name in ("not", "and", "or", "xor", "floordiv", "mod", "to_int", "to_bool"):
    del FUNCTIONS[_name]
FUNCTIONS |= {f"{name}_": in_place(function) for name, function in FUNCTIONS.items()}

METHODS: dict[str, Function] = {
    **FUNCTIONS,
    **{
        f"new_{name}": _new(CREATION[name]) for name in ("zeros", "ones", "empty", "full", "tensor")
    },
    **operations(
        {
            "transpose": _transpose,
            "repeat": _repeat,
            "where": lambda x, condition, other: where(condition, x, other),
        }
    ),
    **spread(
        {
            "to astype": cast,
            "type": _typed,
            "long int short byte char": lambda x, **_: to_int(x),
            "bool": lambda x, **_: to_bool(x),
            "float double half bfloat16 type_as contiguous cpu cuda numpy": first_argument,
            "detach_ share_memory_ pin_memory to_dense as_subclass": first_argument,
            "copy": ops.identity,
            "detach": _Alias,
            "new": _new(TensorClass),
            "size": _size,
            "dim ndimension": lambda x: x.ndim,
            "nelement": _numel,
            "element_size": always(4),
            "item": Tensor.item,
            "tolist": Tensor.tolist,
            "is_contiguous": always(True),
            "get_device": always(-1),
            "stride data_ptr storage_offset": unknown("it depends on a tensor's place in memory"),
            "requires_grad_": _set_trainable,
            "backward retain_grad": always(None),
            "register_hook": lambda x, hook: Handle({}, hook),
            "copy_": _copy,
            "fill_ zero_": fill,
            "normal_ uniform_ bernoulli_ random_ exponential_ log_normal_ cauchy_": randomize,
        }
    ),
}

PROPERTIES: dict[str, Callable[[Tensor], Any]] = spread(
    {
        "shape": lambda x: x.shape,
        "ndim": lambda x: x.ndim,
        "dtype": always(DTYPES["float32"]),
        "device": lambda x: Device(),
        "data": _Alias,
        "T H": shaping.t,
        "mT mH": lambda x: ops.transpose(x, -2, -1),
        "real": POINTWISE["real"],
        "imag": POINTWISE["imag"],
        "requires_grad": lambda x: isinstance(x, Stored) and x.trainable,
        "grad grad_fn": always(None),
        "is_cuda is_meta is_sparse is_quantized is_nested is_mps is_xpu": always(False),
        "is_cpu is_leaf": always(True),
    }
)
for _name in ("real", "imag"):
    del METHODS[_name]
