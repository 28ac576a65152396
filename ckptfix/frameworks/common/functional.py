"""The functions behind layers: convolutions, pooling, norms, resampling and losses."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from ckptfix.dataflow import ops, sizes
from ckptfix.dataflow.tensor import Tensor, as_tensor, static
from ckptfix.frameworks.common.reductions import log_softmax, norm, softmax
from ckptfix.frameworks.common.tables import (
    Function,
    defined_in,
    is_unknown,
    operations,
    repeated,
    spread,
)


def linear(input: Any, weight: Any, bias: Any = None) -> Tensor:
    return ops.linear(input, weight, bias)


def bilinear(input1: Any, input2: Any, weight: Any, bias: Any = None) -> Tensor:
    return ops.affine(ops.einsum("...i,oij,...j->...o", input1, weight, input2), shift=bias)


def embedding(input: Any, weight: Any, *unused: Any, **options: Any) -> Tensor:
    return ops.gather(weight, 0, input)


def one_hot(input: Any, num_classes: Any = -1) -> Tensor:
    x = as_tensor(input)
    count = None if static(num_classes) == -1 else num_classes
    return ops.shaped("one_hot", [x], [*x.node.axes, count])


def dropout(input: Any, *unused: Any, **options: Any) -> Any:
    return ops.identity(input)


def conv(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
) -> Tensor:
    return ops.conv(input, weight, bias, stride, padding, dilation, groups)


def conv_transpose(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: Any = 1,
    dilation: Any = 1,
) -> Tensor:
    return ops.conv(input, weight, bias, stride, padding, dilation, groups, transposed=True)


def _pooled(input: Any, count: int, pool: Function, with_indices: Any) -> Any:
    """Pool the last `count` axes, before which the batch may be missing."""
    x = as_tensor(input)
    alone = not x.rank_is_guessed and x.rank == count + 1
    result = ops.squeeze(pool(x[None]), 0) if alone else pool(x)
    return (result, ops.pointwise("indices", result)) if with_indices is True else result


def _pool(op: str, count: int) -> Function:
    def call(
        input: Any, kernel_size: Any, stride: Any = None, padding: Any = 0, *rest: Any, **more: Any
    ) -> Any:
        stride = None if isinstance(stride, tuple | list) and not stride else stride
        indices = more.get("return_indices", op == "max_pool" and rest[2:] and rest[2])
        names = ("dilation", "ceil_mode") if op == "max_pool" else ("ceil_mode",)
        given = {**dict(zip(names, rest, strict=False)), **more}
        undilated = static(given.get("dilation", 1)) in (1, (1,) * count)
        plain = undilated and given.get("ceil_mode", False) is False
        window = (count, kernel_size, stride, padding, plain)
        return _pooled(input, count, lambda x: ops.pool(op, x, *window), indices)

    return call


def _lp_pool(count: int) -> Function:
    return lambda input, norm_type, kernel_size, stride=None, ceil_mode=False: ops.pool(
        "lp_pool", input, count, kernel_size, stride
    )


def _adaptive(op: str, count: int) -> Function:
    def call(input: Any, output_size: Any, return_indices: Any = False) -> Any:
        shape = repeated(output_size, count)
        return _pooled(input, count, lambda x: ops.resize(op, x, shape), return_indices)

    return call


def _resampling(op: str, count: int) -> Function:
    return lambda input, *args, **kwargs: ops.resize(op, input, (None,) * count)


def interpolate(
    input: Any,
    size: Any = None,
    scale_factor: Any = None,
    mode: Any = "nearest",
    *unused: Any,
    **options: Any,
) -> Tensor:
    x, given = as_tensor(input), scale_factor if size is None else size
    count = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}.get(static(mode))
    given = repeated(given, count or len(x.require_rank(3, exactly=False)) - 2)
    if size is None:
        axes = x.require_rank(len(given) + 2, exactly=False)[-len(given) :]
        given = tuple(_scaled(axis.size, by) for axis, by in zip(axes, given, strict=True))
    return ops.resize("interpolate", x, given, mode)


def _scaled(size: Any, factor: Any) -> Any:
    if isinstance(whole := static(factor), int):
        return size * whole
    return math.floor(size * factor) if isinstance(size, int) else None


def grid_sample(input: Any, grid: Any, *unused: Any, **options: Any) -> Tensor:
    x, grid = as_tensor(input), as_tensor(grid)
    rank = max(4, x.rank)
    shape = [*x.require_rank(rank)[:2], *(axis.size for axis in grid.require_rank(rank)[1:-1])]
    return ops.shaped("grid_sample", [x, grid], shape)


def pad(input: Any, pad: Any, mode: Any = "constant", value: Any = None) -> Tensor:
    plain = static(mode) in ("constant", "zeros") and static(value) in (None, 0)
    return ops.pad(input, pad, *(() if plain else (mode, value)))


def batch_norm(
    input: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: Any = False,
    momentum: Any = 0.1,
    eps: Any = 1e-5,
) -> Tensor:
    return ops.affine(ops.batch_norm(input, running_mean, running_var, eps), weight, bias, 1)


def instance_norm(
    input: Any,
    running_mean: Any = None,
    running_var: Any = None,
    weight: Any = None,
    bias: Any = None,
    use_input_stats: Any = True,
    momentum: Any = 0.1,
    eps: Any = 1e-5,
) -> Tensor:
    if running_mean is not None:
        return batch_norm(input, running_mean, running_var, weight, bias, eps=eps)
    x = as_tensor(input)
    space = list(range(2, len(x.require_rank(3, exactly=False))))
    return ops.affine(ops.normalize("instance_norm", x, space, eps), weight, bias, 1)


def _last_axes(shape: Any) -> list[int]:
    return list(range(-len(repeated(shape, 1)), 0))


def layer_norm(
    input: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: Any = 1e-5
) -> Tensor:
    plain = ops.normalize("layer_norm", input, _last_axes(normalized_shape), eps)
    return ops.affine(plain, weight, bias)


def rms_norm(input: Any, normalized_shape: Any, weight: Any = None, eps: Any = None) -> Tensor:
    return ops.affine(ops.normalize("rms_norm", input, _last_axes(normalized_shape), eps), weight)


def group_norm(
    input: Any, num_groups: Any, weight: Any = None, bias: Any = None, eps: Any = 1e-5
) -> Tensor:
    return ops.affine(ops.group_norm(input, num_groups, eps), weight, bias, 1)


def local_response_norm(
    input: Any, size: Any, alpha: Any = 1e-4, beta: Any = 0.75, k: Any = 1.0
) -> Tensor:
    return ops.along("local_response_norm", input, 1, size, alpha, beta, k)


def normalize(input: Any, p: Any = 2.0, dim: Any = 1, eps: Any = 1e-12) -> Tensor:
    return ops.along(f"l{static(p)}_normalize", input, dim)


def cosine_similarity(x1: Any, x2: Any, dim: Any = 1, eps: Any = 1e-8) -> Tensor:
    return ops.reduction("sum", normalize(x1, dim=dim) * normalize(x2, dim=dim), dim)


def pairwise_distance(x1: Any, x2: Any, p: Any = 2, eps: Any = 1e-6, keepdim: Any = False) -> Any:
    return norm(as_tensor(x1) - x2, p, -1, keepdim)


def softmin(input: Any, dim: Any = None) -> Tensor:
    return softmax(-as_tensor(input), dim)


def gumbel_softmax(logits: Any, tau: Any = 1, hard: Any = 0, eps: Any = 0, dim: Any = -1) -> Any:
    return ops.along("gumbel_softmax", logits, dim)


def glu(input: Any, dim: Any = -1) -> Any:
    value, gate = ops.chunk(input, 2, dim)
    return value * ops.pointwise("sigmoid", gate)


def pixel_shuffle(input: Any, upscale_factor: Any) -> Tensor:
    x, by = as_tensor(input), upscale_factor
    batch, _, height, width = (axis.size for axis in x.require_rank(4))
    cells = ops.permute(ops.unflatten(x, 1, (-1, by, by)), (0, 1, 4, 2, 5, 3))
    return ops.reshape(cells, (batch, cells.shape[1], height * by, width * by))


def _patches(x: Tensor, height: Any, width: Any) -> Tensor:
    """Move each patch of a feature map into the channels."""
    x.require_rank(4)
    cells = ops.unflatten(ops.unflatten(x, 3, (-1, width)), 2, (-1, height))
    return ops.flatten(ops.permute(cells, (0, 1, 3, 5, 2, 4)), 1, 3)


def pixel_unshuffle(input: Any, downscale_factor: Any) -> Tensor:
    return _patches(as_tensor(input), downscale_factor, downscale_factor)


def channel_shuffle(input: Any, groups: Any) -> Tensor:
    return ops.flatten(ops.transpose(ops.unflatten(input, 1, (groups, -1)), 1, 2), 1, 2)


def unfold(
    input: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> Tensor:
    x = as_tensor(input)
    batch, channels, *space = x.require_rank(4)
    windows = [repeated(each, 2) for each in (kernel_size, dilation, padding, stride)]
    kernel, counts = windows[0], []
    for axis, size, spacing, margin, step in zip(space, *windows, strict=True):
        counts.append((axis.size + 2 * margin - spacing * (size - 1) - 1) // step + 1)
    tiled = static(windows[1:]) == ((1, 1), (0, 0), static(kernel))
    if tiled and all(
        sizes.divide(a.size, sizes.resolve(k)) is not None for a, k in zip(space, kernel)
    ):
        return ops.flatten(_patches(x, *kernel), 2, 3)
    cells = ops.shaped("unfold", [x], [batch, channels, *kernel, counts[0] * counts[1]], *windows)
    return ops.flatten(cells, 1, 3)


def fold(input: Any, output_size: Any, kernel_size: Any, *unused: Any, **options: Any) -> Tensor:
    x = as_tensor(input)
    x.require_rank(3)
    cells = ops.unflatten(x, 1, (-1, *repeated(kernel_size, 2)))
    return ops.shaped("fold", [cells], [*cells.node.axes[:2], *repeated(output_size, 2)])


def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: Any = 0.0,
    is_causal: Any = False,
    scale: Any = None,
    enable_gqa: Any = False,
) -> Tensor:
    return ops.attention(query, key, value, attn_mask, scale)


def _loss(op: str) -> Function:
    def call(*args: Any, reduction: Any = "mean", **kwargs: Any) -> Tensor:
        given = list(ops.tensors_in((args, kwargs)))
        if not given or is_unknown(reduction) or reduction == "none":
            return ops.opaque(op, *given)
        return ops.shaped(op, given, ())

    return call


_LOSSES = """cross_entropy binary_cross_entropy binary_cross_entropy_with_logits kl_div nll_loss
    mse_loss l1_loss smooth_l1_loss huber_loss ctc_loss poisson_nll_loss gaussian_nll_loss
    hinge_embedding_loss cosine_embedding_loss margin_ranking_loss multi_margin_loss
    multilabel_margin_loss multilabel_soft_margin_loss soft_margin_loss triplet_margin_loss
    triplet_margin_with_distance_loss"""


def _by_rank(count: int) -> dict[str, Function]:
    rows: dict[str, Function] = {
        "conv": conv,
        "conv_transpose": conv_transpose,
        "dropout": dropout,
        "lp_pool": _lp_pool(count),
        **{op: _pool(op, count) for op in ("max_pool", "avg_pool")},
        **{op: _adaptive(op, count) for op in ("adaptive_avg_pool", "adaptive_max_pool")},
        **{op: _resampling(op, count) for op in ("max_unpool", "fractional_max_pool")},
    }
    return {f"{name}{count}d": function for name, function in rows.items()}


FUNCTIONAL = operations(
    defined_in(globals())
    | _by_rank(1)
    | _by_rank(2)
    | _by_rank(3)
    | {name: _loss(name) for name in _LOSSES.split()}
    | spread(
        {
            "softmax": softmax,
            "log_softmax": log_softmax,
            "alpha_dropout feature_alpha_dropout": dropout,
            "upsample upsample_nearest": interpolate,
            "upsample_bilinear": partial(interpolate, mode="bilinear"),
        }
    )
)
