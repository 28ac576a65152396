"""The stand-in for numpy, as constructors use it.

An array is a tensor without values, of which vectors and scalars are worked out on demand. Where
numpy gives a scalar, scripts get a plain number.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ckptfix.dataflow import ops
from ckptfix.dataflow.graph import Depends
from ckptfix.dataflow.tensor import Stored, Tensor, as_tensor
from ckptfix.dataflow.unknown import Unknown
from ckptfix.frameworks.common import creation, reductions, shaping
from ckptfix.frameworks.common.creation import CREATION
from ckptfix.frameworks.common.pointwise import POINTWISE, to_bool, to_int
from ckptfix.frameworks.common.shaping import SHAPING
from ckptfix.frameworks.common.tables import (
    Context,
    Function,
    always,
    is_unknown,
    operation,
    repeated,
    spread,
    under,
    unknown,
)


class _Arrays(type):
    def __instancecheck__(cls, value: Any) -> bool:
        constant = isinstance(value, Tensor) and value.node.depends is Depends.NOTHING
        return constant and not isinstance(value, Stored)


class ndarray(metaclass=_Arrays):
    def __class_getitem__(cls, item: Any) -> type:
        return cls


def _scalar_type(name: str, convert: type) -> type:
    def __new__(cls: type, value: Any = 0) -> Any:
        plain = isinstance(value, int | float | str)
        return convert(value) if plain else _plain(array(value, cls))

    return type(name, (), {"__new__": __new__})


def _plain(result: Any) -> Any:
    """Return a scalar whose value is known as a plain number."""
    if isinstance(result, Tensor) and not result.rank and not is_unknown(value := result.item()):
        return value
    return result


def _numeric(name: str, function: Function) -> Function:
    call = operation(name, function)

    def plainly(*args: Any, **kwargs: Any) -> Any:
        result = _plain(call(*args, **kwargs))
        # What is computed from unknown numbers is an unknown number, and no array.
        scalars = not any(isinstance(each, Tensor | tuple | list | range) for each in args)
        return result.item() if scalars and isinstance(result, Tensor) else result

    return plainly


def array(object: Any, dtype: Any = None, *unused: Any, **options: Any) -> Any:
    if is_unknown(object):
        return object
    x, name = creation.tensor(object), getattr(dtype, "__name__", dtype)
    if isinstance(name, str) and x.rank < 2 and ("int" in name or "bool" in name):
        return to_int(x) if "int" in name else to_bool(x)
    return x


def _folded(op: str, fold: Callable[[Any], Any]) -> Function:
    """A reduction that is done at once on plain numbers, so that unknown sizes stay sizes."""

    def call(a: Any, axis: Any = None, dtype: Any = None, keepdims: Any = False) -> Any:
        if is_unknown(a):
            return a
        flat = isinstance(a, tuple | list) and all(isinstance(n, int | float | Unknown) for n in a)
        return fold(a) if flat and not keepdims else _plain(ops.reduction(op, a, axis, keepdims))

    return call


def _from_values(function: Function) -> Function:
    """A function that needs the values of a vector."""

    def call(a: Any, *args: Any, **kwargs: Any) -> Any:
        x = as_tensor(a)
        values = x.tolist() if x.rank == 1 else ops.flatten(x).tolist()
        return values if isinstance(values, Unknown) else function(values, *args, **kwargs)

    return call


def _unique(
    ar: Any, return_index: Any = False, return_inverse: Any = False, return_counts: Any = False
) -> Any:
    return reductions.distinct(ar, return_index, return_inverse, return_counts)


def _linspace(start: Any, stop: Any, num: Any = 50, endpoint: Any = True, dtype: Any = None) -> Any:
    last = stop if endpoint else start + (stop - start) * (num - 1) / num
    return array(creation.linspace(start, last, num), dtype)


def _arange(start: Any = 0, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    return array(creation.arange(start, stop, step), dtype)


def _filled(function: Function) -> Function:
    return lambda shape, *_, **__: function(shape)


def _drawn(parameters: int) -> Function:
    """A distribution whose `size` follows that many parameters."""

    def call(*args: Any, size: Any = None, **kwargs: Any) -> Any:
        size = args[parameters] if len(args) > parameters else size
        return _draw() if size is None else ops.random(size)

    return call


def _pad(array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> Tensor:
    x, widths = as_tensor(array), repeated(pad_width, 2)
    pairs = widths if isinstance(widths[0], tuple | list) else [widths] * x.rank
    return ops.pad(x, [n for pair in reversed(pairs) for n in pair], mode)


def _repeat(a: Any, repeats: Any, dim: Any = None) -> Any:
    values = as_tensor(a).tolist() if as_tensor(a).rank == 1 else None
    if isinstance(values, list) and isinstance(repeats, int | list | tuple):
        counts = repeated(repeats, len(values))
        if sum(counts) <= _LONGEST_COPY:
            return as_tensor([each for each, n in zip(values, counts) for _ in range(n)])
    return shaping.repeat_interleave(a, repeats, dim)


_LONGEST_COPY = 10_000
_draw = unknown("it is drawn at random")
_RANDOM = spread(
    {
        "rand randn": lambda *shape: ops.random(shape) if shape else _draw(),
        "random random_sample standard_normal": _drawn(0),
        "choice exponential poisson": _drawn(1),
        "normal uniform randint binomial beta gamma": _drawn(2),
        "permutation": lambda x: ops.random((x,) if isinstance(x, int) else as_tensor(x).shape),
        "seed": always(None),
    }
)
_SAME = """stack concatenate hstack vstack squeeze flip roll tile moveaxis swapaxes broadcast_to
    ravel atleast_1d atleast_2d matmul dot einsum outer tensordot diag diff argwhere"""
_ARRAYS: dict[str, Function] = {
    **{name: SHAPING[name] for name in _SAME.split()},
    **{name: CREATION[name] for name in ("eye", "zeros_like", "ones_like", "full_like")},
    **{name: _filled(CREATION[name]) for name in ("zeros", "ones", "empty")},
    "full": lambda shape, fill_value, *_: creation.full(shape, fill_value),
    "identity": creation.eye,
    "logspace": lambda start, stop, num=50, base=10.0: creation.logspace(start, stop, num, base),
    "reshape": shaping.reshape,
    "transpose": lambda a, axes=None: shaping.t(a) if axes is None else ops.permute(a, axes),
    "expand_dims": shaping.unsqueeze,
    "split": lambda *args, **kwargs: list(shaping.tensor_split(*args, **kwargs)),
    "array_split": lambda *args, **kwargs: list(shaping.tensor_split(*args, **kwargs)),
    "append": lambda arr, values: shaping.hstack([arr, values]),
    "meshgrid": lambda *xi, indexing="xy": list(shaping.meshgrid(*xi, indexing=indexing)),
    "repeat": _repeat,
    "pad": _pad,
    "tril": lambda m, k=0: reductions.tril(m, k),
    "triu": lambda m, k=0: reductions.triu(m, k),
    "cumsum": lambda a, dim=None: ops.along("cumsum", a, -1 if dim is None else dim),
    "cumprod": lambda a, dim=None: ops.along("cumprod", a, -1 if dim is None else dim),
    "linalg.norm": lambda x, ord=None, dim=None, keepdim=0: reductions.norm(x, ord, dim, keepdim),
}
_FOLDS: dict[str, Callable[[Any], Any]] = {
    "prod": math.prod,
    "sum": sum,
    "max": max,
    "min": min,
    "any": any,
    "all": all,
    "mean": lambda values: sum(values) / len(values),
}
_POINTWISE = POINTWISE | {
    "power": POINTWISE["pow"],
    "around": POINTWISE["round"],
    "rint": POINTWISE["round"],
    "equal": POINTWISE["eq"],
    "clip": lambda a, a_min=None, a_max=None: POINTWISE["clamp"](a, a_min, a_max),
}
_WHOLE = "int8 int16 int32 int64 uint8 uint16 uint32 uint64 intp int_"

NAMES: dict[str, Any] = under(
    "numpy",
    {
        **{name: _numeric(name, function) for name, function in _POINTWISE.items()},
        **{name: operation(name, function) for name, function in _ARRAYS.items()},
        **{op: _folded(op, fold) for op, fold in _FOLDS.items()},
        **{name: _scalar_type(name, int) for name in _WHOLE.split()},
        **{f"float{bits}": _scalar_type(f"float{bits}", float) for bits in (16, 32, 64)},
        **{name: getattr(math, name) for name in ("pi", "e", "inf", "nan", "gcd", "lcm")},
        **under("random", _RANDOM),
        **spread(
            {
                "array asarray asanyarray ascontiguousarray copy": array,
                "ndarray typing.NDArray": ndarray,
                "amax": _folded("max", max),
                "amin": _folded("min", min),
                "arange": _arange,
                "linspace": _linspace,
                "unique": _unique,
                "sort": _from_values(lambda values: as_tensor(sorted(values))),
                "argsort": _from_values(
                    lambda values: as_tensor(sorted(range(len(values)), key=values.__getitem__))
                ),
                "argmax": _from_values(lambda values: values.index(max(values))),
                "argmin": _from_values(lambda values: values.index(min(values))),
                "isscalar": lambda element: isinstance(element, int | float | str),
                "shape": lambda a: as_tensor(a).shape,
                "ndim": lambda a: as_tensor(a).ndim,
                "bool_": _scalar_type("bool_", bool),
                "integer": int,
                "floating": float,
                "newaxis": None,
                "errstate": Context,
            }
        ),
    },
)
