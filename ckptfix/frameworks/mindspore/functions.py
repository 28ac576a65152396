"""The functions of `mindspore.ops`: torch's, but for other orders, names and defaults."""

from __future__ import annotations

from functools import partial
from typing import Any

from ckptfix.dataflow import ops
from ckptfix.dataflow.tensor import Tensor, as_tensor, static
from ckptfix.frameworks.common import creation, functional, reductions, shaping
from ckptfix.frameworks.common.creation import CREATION
from ckptfix.frameworks.common.functional import FUNCTIONAL
from ckptfix.frameworks.common.pointwise import ACTIVATIONS, POINTWISE, clamp
from ckptfix.frameworks.common.spelling import respelt
from ckptfix.frameworks.common.tables import (
    Function,
    always,
    defined_in,
    first_argument,
    operation,
    operations,
    spread,
)
from ckptfix.frameworks.mindspore.parameter import set_data
from ckptfix.frameworks.mindspore.settings import pad_pairs, padding_of
from ckptfix.frameworks.torch.dtypes import DTYPES
from ckptfix.frameworks.torch.tensors import FUNCTIONS, METHODS, cast

_KEYWORDS = spread(
    {
        "x input_x logits input_params": "input",
        "y": "other",
        "seed": "generator",
        "keep_dims": "keepdim",
    }
) | {"clip_value_min": "min", "clip_value_max": "max", "axis0": "dim0", "axis1": "dim1"}


def flatten(input: Any, order: Any = "C", *, start_dim: Any = 1, end_dim: Any = -1) -> Tensor:
    return ops.flatten(shaping.t(input) if order == "F" else input, start_dim, end_dim)


def transpose(input: Any, dims: Any = None, input_perm: Any = None, dim: Any = None) -> Tensor:
    return ops.permute(input, next(each for each in (dims, input_perm, dim) if each is not None))


def broadcast_to(input: Any, shape: Any) -> Tensor:
    return ops.expand(input, shape)


def gather(input: Any, input_indices: Any, dim: Any, batch_dims: Any = 0) -> Tensor:
    if batch_dims:
        return ops.opaque("batch_gather", input, input_indices, dim, batch_dims)
    return ops.gather(input, dim, input_indices)


def slice_(input: Any, begin: Any, size: Any) -> Any:
    for at, (start, length) in enumerate(zip(begin, size, strict=True)):
        input = ops.narrow(input, at, start, None if static(length) == -1 else start + length)
    return input


def strided_slice(
    input: Any,
    begin: Any,
    end: Any,
    strides: Any,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Tensor:
    keys: list[Any] = []
    for at, (start, stop, step) in enumerate(zip(begin, end, strides, strict=True)):
        bit = 1 << at
        span = slice(None if begin_mask & bit else start, None if end_mask & bit else stop, step)
        special = ((ellipsis_mask, ...), (new_axis_mask, None), (shrink_axis_mask, start))
        keys.append(next((key for mask, key in special if mask & bit), span))
    return ops.index(input, tuple(keys))


def var(input: Any, dim: Any = None, ddof: Any = 0, keepdim: Any = False) -> Tensor:
    return reductions.var(input, dim, bool(ddof), keepdim)


def std(input: Any, *args: Any, **kwargs: Any) -> Tensor:
    return ops.pointwise("sqrt", var(input, *args, **kwargs))


def _extreme(op: str) -> Function:
    """`ops.max` and `ops.min` give indices too, even over the whole tensor."""
    return lambda input, dim=None, keepdim=False: tuple(
        ops.reduction(name, input, dim, keepdim) for name in (op, f"arg{op}")
    )


def leaky_relu(input: Any, alpha: Any = 0.2) -> Any:
    return ACTIVATIONS["leaky_relu"](input, alpha)


def bias_add(input: Any, bias: Any, data_format: Any = "NCHW") -> Tensor:
    return ops.affine(input, shift=bias, axis=-1 if data_format == "NHWC" else 1)


def _conv(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    pad_mode: Any = "valid",
    padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
) -> Tensor:
    return ops.conv(input, weight, bias, stride, padding_of(pad_mode, padding), dilation, groups)


def _avg_pool(count: int) -> Function:
    return lambda input, kernel_size=1, stride=1, padding=0, *_, **__: ops.pool(
        "avg_pool", input, count, kernel_size, stride, padding
    )


def one_hot(
    indices: Any, depth: Any, on_value: Any = 1, off_value: Any = 0, dim: Any = -1
) -> Tensor:
    found = functional.one_hot(indices, depth)
    return found if dim == -1 else ops.move_axis(found, -1, dim)


def pad(
    input: Any, padding: Any = None, mode: Any = "constant", value: Any = None, paddings: Any = None
) -> Tensor:
    if padding is None or isinstance(padding[0], tuple | list):  # As MindSpore 1 spells it.
        return pad_pairs(input, paddings if padding is None else padding)
    return functional.pad(input, padding, mode, value)


def rms_norm(input: Any, gamma: Any, epsilon: Any = 1e-6) -> tuple[Tensor, Tensor]:
    result = functional.rms_norm(input, as_tensor(gamma).shape, gamma, epsilon)
    return result, ops.reduction("inverse_rms", input, -1, True)


def swiglu(input: Any, dim: Any = -1) -> Any:
    gate, value = ops.chunk(input, 2, dim)
    return ops.pointwise("silu", gate) * value


def _filled(value: Any) -> Function:
    return lambda shape=(), dtype=None, size=None: ops.full(shape if size is None else size, value)


def _drawn(shape: Any, *args: Any, **kwargs: Any) -> Tensor:
    return ops.random(shape)


def _assign(op: str) -> Function:
    return lambda variable, value: set_data(variable, ops.pointwise(op, variable, value))


_RESPELT: dict[str, Function] = spread(
    {
        "permute": transpose,
        "expand_dims": shaping.unsqueeze,
        "unstack": shaping.unbind,
        "reverse reverse_v2": lambda input, dim: ops.flip(input, dim),
        "gather_elements gather_d": shaping.gather,
        "select": POINTWISE["where"],
        "repeat_elements": lambda input, rep, dim=0: ops.repeat_each(input, rep, dim),
        "tile": lambda input, dims=None, multiples=None: ops.tile(input, dims or multiples),
        "meshgrid": partial(shaping.meshgrid, indexing="xy"),
        "tensor_dot": lambda x1, x2, axes: shaping.tensordot(x1, x2, axes),
        "batch_matmul": shaping.matmul,
        "max": _extreme("max"),
        "min": _extreme("min"),
        "norm": lambda A, ord=None, dim=None, keepdim=False: reductions.norm(A, ord, dim, keepdim),
        "topk top_k": lambda input, k, dim=None, *args, **kwargs: reductions.topk(
            input, k, -1 if dim is None else dim, *args, **kwargs
        ),
        "softmax": lambda input, dim=-1: ops.softmax(input, dim),
        "log_softmax": lambda input, dim=-1: reductions.log_softmax(input, dim),
        "softmin": lambda input, dim=-1: functional.softmin(input, dim),
        "clip_by_value": clamp,
        "fast_gelu": lambda input: input * ops.pointwise("sigmoid", 1.702 * input),
        "hswish": ACTIVATIONS["hardswish"],
        "hsigmoid": ACTIVATIONS["hardsigmoid"],
        "equal": POINTWISE["eq"],
        "pows tensor_pow": POINTWISE["pow"],
        "tensor_add": POINTWISE["add"],
        "tensor_sub": POINTWISE["sub"],
        "tensor_mul": POINTWISE["mul"],
        "tensor_div real_div": POINTWISE["div"],
        "floor_div": POINTWISE["floordiv"],
        "floor_mod": POINTWISE["mod"],
        "inv": POINTWISE["reciprocal"],
        "addn": lambda input: sum(input[1:], input[0]),
        "dense": functional.linear,
        "bidense": functional.bilinear,
        "conv1d conv2d conv3d": _conv,
        **{f"avg_pool{count}d": _avg_pool(count) for count in (1, 2, 3)},
        **{f"reduce_{op}": reductions.reducer(op) for op in ["sum", "mean", "max", "min", "prod"]},
        "zeros": _filled(0),
        "ones": _filled(1),
        "fill": lambda type, shape, value: creation.full(shape, value),
        "eye": lambda n, m=None, dtype=None: creation.eye(n, m),
        "range": creation.arange,
        "normal uniform standard_normal standard_laplace": _drawn,
        "randint": lambda low, high, size, seed=None: ops.random(size),
        "scalar_to_tensor tuple_to_array": creation.tensor,
        "depend stop_gradient identity deepcopy": lambda input, *_: ops.identity(input),
        "assign": lambda variable, value: set_data(variable, value),
        "assign_add": _assign("add"),
        "assign_sub": _assign("sub"),
    }
)

# `mindspore.mint` follows torch.
MINT: dict[str, Function] = FUNCTIONS | CREATION
MINT_FUNCTIONAL: dict[str, Function] = FUNCTIONAL | ACTIVATIONS
OPS: dict[str, Function] = {
    **respelt(MINT | MINT_FUNCTIONAL | operations(defined_in(globals()) | _RESPELT), _KEYWORDS),
    "dropout": operation("dropout", functional.dropout),
    # Scripts read the signatures of these two to tell MindSpore's versions apart.
    "split": lambda tensor, split_size_or_sections, axis=0: MINT["split"](
        tensor, split_size_or_sections, axis
    ),
    "interpolate": lambda input, size=None, *args, **kwargs: FUNCTIONAL["interpolate"](
        input, size, *args, **kwargs
    ),
    "cast": cast,
    "shape": lambda input_x: as_tensor(input_x).shape,
    "rank": lambda input_x: as_tensor(input_x).ndim,
    "size": METHODS["numel"],
    "dtype": always(DTYPES["float32"]),
    "is_tensor": lambda obj: isinstance(obj, Tensor),
    "print_": always(None),
    "mutable": first_argument,
}
