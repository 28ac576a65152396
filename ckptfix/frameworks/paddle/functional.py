"""`paddle.nn.functional`, where it differs from torch's in layout, order or defaults."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ckptfix.dataflow import ops, sizes
from ckptfix.dataflow.tensor import Tensor, as_tensor, static
from ckptfix.frameworks.common import functional as common
from ckptfix.frameworks.common import pointwise, reductions
from ckptfix.frameworks.common.pointwise import ACTIVATIONS
from ckptfix.frameworks.common.tables import Function, bind, operations, repeated, spread


def _channels_first(data_format: Any, x: Any, function: Callable[[Tensor], Any]) -> Any:
    """Run a function that wants channels on axis 1."""
    x = as_tensor(x)
    if static(data_format) not in ("NLC", "NHWC", "NDHWC"):
        return function(x)
    x.require_rank(len(data_format))
    return ops.move_axis(function(ops.move_axis(x, -1, 1)), 1, -1)


def _padding(padding: Any, data_format: Any) -> Any:
    """Paddle also takes capitals, and pairs for every axis, batch and channels included."""
    if isinstance(padding, str):
        return padding.lower()
    if isinstance(padding, tuple | list) and isinstance(padding[0], tuple | list):
        last = static(data_format) in ("NLC", "NHWC", "NDHWC")
        return [width for pair in (padding[1:-1] if last else padding[2:]) for width in pair]
    return padding


def linear(input: Any, weight: Any, bias: Any = None) -> Tensor:
    return ops.affine(ops.matmul(input, weight), shift=bias)


def bilinear(x1: Any, x2: Any, weight: Any, bias: Any = None) -> Tensor:
    return common.bilinear(x1, x2, weight, None if bias is None else ops.flatten(bias))


def conv(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
    data_format: Any = None,
    *,
    transposed: bool = False,
) -> Any:
    settings = (stride, _padding(padding, data_format), dilation, groups, transposed)
    return _channels_first(data_format, input, lambda x: ops.conv(x, weight, bias, *settings))


def _conv_transpose(count: int) -> Function:
    later = "dilation groups" if count == 2 else "groups dilation"
    defaults = {"bias": None, "stride": 1, "padding": 0, "output_padding": 0}
    defaults |= {**dict.fromkeys(later.split(), 1), "output_size": None, "data_format": None}

    def call(input: Any, weight: Any, *args: Any, **kwargs: Any) -> Any:
        given = bind(defaults, args, kwargs)
        del given["output_padding"], given["output_size"]
        return conv(input, weight, **given, transposed=True)

    return call


def _pool(op: str, count: int) -> Function:
    def call(
        input: Any, kernel_size: Any, stride: Any = None, padding: Any = 0, *rest: Any, **more: Any
    ) -> Any:
        order = more.get("data_format", next((n for n in rest if isinstance(n, str)), None))
        window = (kernel_size, stride, _padding(padding, order))
        result = _channels_first(order, input, lambda x: ops.pool(op, x, count, *window))
        masked = op == "max_pool" and more.get("return_mask", rest and rest[0]) is True
        return (result, ops.pointwise("indices", result)) if masked else result

    return call


def _with_format(function: Function) -> Function:
    """Let a function of one setting take a `data_format` after it."""

    def call(input: Any, *args: Any, data_format: Any = None, **kwargs: Any) -> Any:
        order = args[1] if len(args) > 1 else data_format
        return _channels_first(order, input, lambda x: function(x, *args[:1], **kwargs))

    return call


def interpolate(
    input: Any,
    size: Any = None,
    scale_factor: Any = None,
    mode: Any = "nearest",
    align_corners: Any = False,
    align_mode: Any = 0,
    data_format: Any = None,
    **options: Any,
) -> Any:
    mode = mode.lower() if isinstance(mode, str) else mode
    return _channels_first(
        data_format, input, lambda x: common.interpolate(x, size, scale_factor, mode)
    )


def pad(
    input: Any,
    pad: Any,
    mode: Any = "constant",
    value: Any = 0.0,
    data_format: Any = None,
    pad_from_left_axis: Any = True,
) -> Any:
    """Widths for every axis start at the first axis; fewer start at the last spatial one."""
    x = as_tensor(input)
    widths = list(repeated(pad, 2 * (x.rank - 2)))
    if mode != "constant" or len(widths) != 2 * x.rank or (x.rank_is_guessed and len(widths) < 8):
        x.require_rank(len(widths) // 2 + 2, exactly=False)
        return _channels_first(data_format, x, lambda x: common.pad(x, widths, mode, value))
    pairs = list(zip(widths[::2], widths[1::2]))[:: -1 if pad_from_left_axis else 1]
    return common.pad(x, [width for pair in pairs for width in pair], mode, value)


def unfold(
    input: Any, kernel_sizes: Any, strides: Any = 1, paddings: Any = 0, dilations: Any = 1
) -> Tensor:
    return common.unfold(input, kernel_sizes, dilations, repeated(paddings, 2)[:2], strides)


def fold(input: Any, output_sizes: Any, kernel_sizes: Any, *args: Any, **kwargs: Any) -> Tensor:
    return common.fold(input, output_sizes, kernel_sizes)


def prelu(input: Any, weight: Any, data_format: Any = None) -> Any:
    return _channels_first(data_format, input, lambda x: pointwise.prelu(x, weight))


def batch_norm(
    input: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: Any = False,
    momentum: Any = 0.9,
    epsilon: Any = 1e-5,
    data_format: Any = None,
    use_global_stats: Any = None,
) -> Any:
    weights = (running_mean, running_var, weight, bias)
    return _channels_first(
        data_format, input, lambda x: common.batch_norm(x, *weights, eps=epsilon)
    )


def instance_norm(input: Any, *args: Any, data_format: Any = None, **kwargs: Any) -> Any:
    return _channels_first(data_format, input, lambda x: common.instance_norm(x, *args, **kwargs))


def group_norm(
    input: Any,
    num_groups: Any,
    epsilon: Any = 1e-5,
    weight: Any = None,
    bias: Any = None,
    data_format: Any = None,
) -> Any:
    return _channels_first(
        data_format, input, lambda x: common.group_norm(x, num_groups, weight, bias, epsilon)
    )


def layer_norm(
    input: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, epsilon: Any = 1e-5
) -> Tensor:
    shape = repeated(normalized_shape, 1)
    if len(shape) > 1:
        weight, bias = (None if w is None else ops.reshape(w, shape) for w in (weight, bias))
    return common.layer_norm(input, shape, weight, bias, epsilon)


def spectrally_normed(weight: Any, u: Any, v: Any, axis: int) -> Any:
    matrix = ops.flatten(ops.move_axis(weight, axis, 0), 1)
    return weight / ops.matmul(u, ops.matmul(matrix, v))


def _attention(
    query: Any, key: Any, value: Any, attn_mask: Any = None, *_: Any, **more: Any
) -> Any:
    """Heads come after positions here."""
    for each in (query, key, value):
        as_tensor(each).require_rank(4)
    parts = [ops.transpose(each, 1, 2) for each in (query, key, value)]
    result = ops.attention(parts[0], parts[1], parts[2], attn_mask, more.get("scale"))
    return ops.transpose(result, 1, 2)


def _maxout(input: Any, groups: Any, dim: Any = 1) -> Tensor:
    at = as_tensor(input).position(dim)
    return ops.reduction("max", ops.unflatten(input, at, (-1, sizes.resolve(groups))), at + 1)


def activate(name: Any, x: Any) -> Any:
    """Apply the activation that a string names, if any."""
    return x if name is None else FUNCTIONAL[str(name)](x)


def _by_rank(count: int) -> dict[str, Function]:
    return {
        f"conv{count}d": conv,
        f"conv{count}d_transpose": _conv_transpose(count),
        **{f"{op}{count}d": _pool(op, count) for op in ("max_pool", "avg_pool")},
        f"adaptive_avg_pool{count}d": _with_format(common.FUNCTIONAL[f"adaptive_avg_pool{count}d"]),
    }


_OWN = (
    *(linear, bilinear, interpolate, pad, unfold, fold, prelu),
    *(batch_norm, instance_norm, group_norm, layer_norm),
)
FUNCTIONAL: dict[str, Function] = {
    **common.FUNCTIONAL,
    **ACTIVATIONS,
    **operations(
        {each.__name__: each for each in _OWN}
        | _by_rank(1)
        | _by_rank(2)
        | _by_rank(3)
        | spread(
            {
                "upsample": interpolate,
                "pixel_shuffle": _with_format(common.pixel_shuffle),
                "pixel_unshuffle": _with_format(common.pixel_unshuffle),
                "channel_shuffle": _with_format(common.channel_shuffle),
                "softmax": lambda input, dim=-1, *_: ops.softmax(input, dim),
                "log_softmax": lambda input, dim=-1, *_: reductions.log_softmax(input, dim),
                "normalize": lambda input, p=2, dim=1, epsilon=0: common.normalize(input, p, dim),
                "hardtanh": lambda input, min=-1, max=1: pointwise.hardtanh(input, min, max),
                "swish": ACTIVATIONS["silu"],
                "log_sigmoid": ACTIVATIONS["logsigmoid"],
                "thresholded_relu": lambda input, threshold=1.0, value=0.0: ACTIVATIONS[
                    "threshold"
                ](input, threshold, value),
                "maxout": _maxout,
                "scaled_dot_product_attention": _attention,
            }
        )
    ),
}
