"""What each of Caffe2's operators computes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from ckptfix.dataflow import ops
from ckptfix.dataflow.tensor import Tensor
from ckptfix.frameworks.common.spelling import matmul_transposed


def _fully_connected(x: Tensor, w: Tensor, b: Tensor, axis: int = 1, **_: Any) -> Tensor:
    x = x if x.position(axis) == x.rank - 1 else ops.flatten(x, axis)
    return ops.linear(x, ops.flatten(w, 1) if w.rank > 2 else w, b)


def _window(settings: dict[str, Any], name: str, default: Any) -> list[Any]:
    """A setting for height and width, which has three spellings."""
    shared = settings.get(name, default)
    return list(settings.get(f"{name}s") or [settings.get(f"{name}_{s}", shared) for s in "hw"])


def _pads(settings: dict[str, Any]) -> list[Any]:
    sides = [settings.get(f"pad_{side}", settings.get("pad", 0)) for side in "tlbr"]
    top, left, bottom, right = settings.get("pads") or sides
    return [top, bottom, left, right]


def _in_order(operator: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Let an operator take `order="NHWC"`, which holds for filters as it does for images."""

    def run(*inputs: Tensor, order: str = "NCHW", **settings: Any) -> Tensor:
        if order == "NCHW":
            return operator(*inputs, **settings)
        inputs[0].require_rank(4)
        moved = [ops.move_axis(each, -1, 1) if each.rank == 4 else each for each in inputs]
        return ops.move_axis(operator(*moved, **settings), 1, -1)

    return run


def _conv(x: Tensor, w: Tensor, b: Any = None, *, transposed: bool, **settings: Any) -> Tensor:
    stride, dilation = _window(settings, "stride", 1), _window(settings, "dilation", 1)
    groups = settings.get("group", 1)
    return ops.conv(x, w, b, stride, _pads(settings), dilation, groups, transposed)


def _pool(kind: str, x: Tensor, global_pooling: bool = False, **settings: Any) -> Tensor:
    if global_pooling:
        return ops.resize(f"adaptive_{kind}", x, (1, 1))
    kernel, stride = _window(settings, "kernel", 1), _window(settings, "stride", 1)
    return ops.pool(kind, x, 2, kernel, stride, _pads(settings))


def _spatial_bn(x: Tensor, *weights: Tensor, epsilon: Any = 1e-5, **_: Any) -> Tensor:
    scale, shift, mean, variance = weights[:4]
    return ops.affine(ops.batch_norm(x, mean, variance, epsilon), scale, shift, 1)


def _layer_norm(
    x: Tensor, *weights: Tensor, axis: int = 1, epsilon: Any = 1e-5, **_: Any
) -> Tensor:
    over = range(x.position(axis), x.rank)
    scale, shift = weights or (None, None)
    return ops.affine(ops.normalize("layer_norm", x, over, epsilon), scale, shift)


def _binary(name: str, a: Tensor, b: Tensor, broadcast: Any = 0, axis: int = -1) -> Tensor:
    """With `broadcast`, the second operand lines up with the first from `axis` on."""
    if broadcast and axis != -1:
        for _ in range(-a.position(axis) + a.rank - b.rank):
            b = ops.unsqueeze(b, -1)
    return ops.pointwise(name, a, b)


def _matmul(a: Tensor, b: Tensor, trans_a: Any = 0, trans_b: Any = 0, **_: Any) -> Tensor:
    return matmul_transposed(a, b, trans_a, trans_b)


def _concat(*parts: Tensor, axis: Any = None, add_axis: Any = 0, order: str = "NCHW") -> Tensor:
    join = ops.stack if add_axis else ops.cat
    return join(parts, order.index("C") if axis is None else axis)


def _split(x: Tensor, outputs: int, split: Any = None, axis: int = 1) -> Sequence[Tensor]:
    return ops.chunk(x, outputs, axis) if split is None else ops.split(x, list(split), axis)


def _reshape(x: Tensor, shape: Sequence[Any]) -> Tensor:
    kept = [x.shape[at] if isinstance(n, int) and n == 0 else n for at, n in enumerate(shape)]
    return ops.reshape(x, kept)


def _bags(reduction: str, table: Tensor, ids: Tensor, lengths: Tensor) -> Tensor:
    rows = ops.gather(table, 0, ids)
    return ops.shaped(reduction, (rows, lengths), (None, *table.node.axes[1:]))


_UNARY = "Relu Sigmoid Tanh Exp Log Sqrt Rsqrt Abs Sin Cos Erf Gelu Elu Selu Softplus Softsign"
_UNCHANGED = "Copy Alias Cast Dropout StopGradient EnsureDense EnsureCPUOutput"
OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: partial(ops.pointwise, name.lower()) for name in _UNARY.split()},
    **{name: partial(_binary, name.lower()) for name in ("Add", "Sub", "Mul", "Div")},
    **{name: lambda x, **_: ops.identity(x) for name in _UNCHANGED.split()},
    "FC": _fully_connected,
    "FCTransposed": lambda x, w, b, **rest: _fully_connected(x, ops.transpose(w, 0, 1), b, **rest),
    "Conv": _in_order(partial(_conv, transposed=False)),
    "ConvTranspose": _in_order(partial(_conv, transposed=True)),
    "MaxPool": _in_order(partial(_pool, "max_pool")),
    "AveragePool": _in_order(partial(_pool, "avg_pool")),
    "SpatialBN": _in_order(_spatial_bn),
    "AffineChannel": _in_order(lambda x, scale, shift, **_: ops.affine(x, scale, shift, 1)),
    "GroupNorm": _in_order(
        lambda x, scale, shift, group=32, epsilon=1e-5: ops.affine(
            ops.group_norm(x, group, epsilon), scale, shift, 1
        )
    ),
    "LayerNorm": _layer_norm,
    "MatMul": _matmul,
    "BatchMatMul": _matmul,
    "Gather": lambda table, ids, axis=0, **_: ops.gather(table, axis, ids),
    "SparseLengthsSum": partial(_bags, "sum_bags"),
    "SparseLengthsMean": partial(_bags, "mean_bags"),
    "Concat": _concat,
    "Split": _split,
    "Sum": lambda *parts: reduce(partial(ops.pointwise, "add"), parts),
    "Swish": partial(ops.pointwise, "silu"),
    "Negative": partial(ops.pointwise, "neg"),
    "Sqr": lambda x: x**2,
    "Pow": lambda x, exponent: x**exponent,
    "Scale": lambda x, scale=1.0: x * scale,
    "Clip": lambda x, **bounds: ops.pointwise("clamp", x, **bounds),
    "LeakyRelu": lambda x, alpha=0.01: ops.pointwise("leaky_relu", x, negative_slope=alpha),
    "Softmax": lambda x, axis=1: ops.softmax(x, axis),
    "Normalize": lambda x, axis=-1: ops.along("l2_normalize", x, axis),
    "ReduceSum": lambda x, axes=None, keepdims=1: ops.reduction("sum", x, axes, keepdims),
    "ReduceMean": lambda x, axes=None, keepdims=1: ops.reduction("mean", x, axes, keepdims),
    "ReduceBackSum": lambda x: ops.reduction("sum", x, -1),
    "ReduceBackMean": lambda x: ops.reduction("mean", x, -1),
    "Reshape": _reshape,
    "Flatten": lambda x: ops.flatten(x, 1),
    "Transpose": lambda x, axes=None: ops.permute(x, axes or range(x.rank)[::-1]),
    "ExpandDims": lambda x, dims: reduce(ops.unsqueeze, sorted(dims), x),
    "Squeeze": lambda x, dims: ops.squeeze(x, dims),
}
