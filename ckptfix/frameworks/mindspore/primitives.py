"""Primitives: operators that are built with their settings and then called, as `Concat(1)(xs)`."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from ckptfix.dataflow import ops
from ckptfix.dataflow.tensor import Tensor, as_tensor, static
from ckptfix.frameworks.common import functional, reductions
from ckptfix.frameworks.common.spelling import matmul_transposed
from ckptfix.frameworks.common.tables import Function, bind, operation, repeated
from ckptfix.frameworks.common.weightless import Row
from ckptfix.frameworks.mindspore.functions import OPS
from ckptfix.frameworks.mindspore.settings import pad_pairs, padding_of


class Primitive:
    def __init__(self, name: Any = None) -> None:
        self.name = name

    def shard(self, *args: Any, **kwargs: Any) -> Primitive:
        return self

    add_prim_attr = set_device = recompute = set_prim_instance_name = set_stage = shard


def _primitive(name: str, function: Function, settings: Mapping[str, Any]) -> type:
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        vars(self).update(bind(settings, args, kwargs), name=name)

    def __call__(self: Any, *inputs: Any, **named: Any) -> Any:
        return function(*inputs, **named, **{each: getattr(self, each) for each in settings})

    return type(name, (Primitive,), {"__init__": __init__, "__call__": __call__})


def _spatial(setting: Any, count: int) -> tuple[Any, ...]:
    """Settings of windows may cover the batch and the channels too."""
    return repeated(setting, count)[-count:]


def _conv(x: Any, weight: Any, *sizes: Any, transposed: bool = False, **given: Any) -> Tensor:
    count = as_tensor(weight).rank - 2
    stride, dilation = (_spatial(given[name], count) for name in ("stride", "dilation"))
    padding = padding_of(given["pad_mode"], given["pad"])
    if static(given["data_format"]) == "NHWC":
        return ops.opaque("conv", x, weight, stride, padding)
    return ops.conv(x, weight, None, stride, padding, dilation, given["group"], transposed)


def _pool(op: str, count: int) -> Row:
    def call(x: Any, kernel_size: Any, strides: Any, pad_mode: Any, pad: Any = 0) -> Tensor:
        window = (_spatial(kernel_size, count), _spatial(strides, count))
        return ops.pool(op, x, count, *window, padding=padding_of(pad_mode, pad))

    padded = {"pad": 0} if count == 3 else {}
    return call, {"kernel_size": 1, "strides": 1, "pad_mode": "valid", **padded}


def _with_statistics(result: Tensor, count: int) -> tuple[Tensor, ...]:
    return (result, *(ops.item(result, at) for at in range(1, count)))


def _batch_norm(x: Any, scale: Any, shift: Any, *moments: Any, **given: Any) -> Any:
    mean, variance = moments
    result = functional.batch_norm(x, mean, variance, scale, shift, eps=given["epsilon"])
    return _with_statistics(result, 5)


def _layer_norm(x: Any, gamma: Any, beta: Any, **given: Any) -> Any:
    x = as_tensor(x)
    if isinstance(first := given["begin_params_axis"], int) and first >= 0:
        x.require_rank(first + as_tensor(gamma).rank)
    over = range(x.position(given["begin_norm_axis"]), x.rank)
    result = ops.affine(ops.normalize("layer_norm", x, over, given["epsilon"]), gamma, beta)
    return _with_statistics(result, 3)


def _depth_to_space(x: Any, block_size: Any) -> Tensor:
    """Unlike a pixel shuffle, this takes the position in a block as the slow part of a channel."""
    by_channel = ops.move_axis(ops.unflatten(x, 1, (block_size * block_size, -1)), 1, 2)
    return functional.pixel_shuffle(ops.flatten(by_channel, 1, 2), block_size)


def _space_to_depth(x: Any, block_size: Any) -> Tensor:
    cells = ops.unflatten(functional.pixel_unshuffle(x, block_size), 1, (-1, block_size**2))
    return ops.flatten(ops.move_axis(cells, 2, 1), 1, 2)


def _index_first(op: str) -> Row:
    return lambda x, **given: OPS[op](x, **given)[::-1], {"axis": 0, "keep_dims": False}


_CONV = {"out_channel": None, "kernel_size": None, "mode": 1, "pad_mode": "valid", "pad": 0}
_CONV_TRANSPOSE = {"out_channel": None, "kernel_size": None, "pad_mode": "valid", "pad": 0}
_STEPS = {"stride": 1, "dilation": 1, "group": 1, "data_format": "NCHW"}
_MASKS = "begin_mask end_mask ellipsis_mask new_axis_mask shrink_axis_mask"
_MATMUL = operation("matmul", matmul_transposed), {"transpose_a": False, "transpose_b": False}

# Primitives without settings. Where no function is named, it is the name in lower case.
_PLAIN = """Abs ACos Acosh Add AddN Asin Asinh Assign Atan Atan2 Atanh Cast Ceil Cos Cosh Dense
    Depend Div DType Equal Erf Erfc Exp Expm1 Eye Fill Flatten Floor Greater Identity Inv IsFinite
    IsInf IsNan Less LinSpace Log Log1p Maximum Minimum Mish Mul Neg Ones Pow PReLU Range Rank
    Reciprocal ReLU ReLU6 Reshape Round Rsqrt Select SeLU Shape Sigmoid Sign SiLU Sin Sinh Size
    Slice Softplus Softsign Sqrt Square Sub Tan Tanh Tile Transpose Zeros HSwish HSigmoid
    AssignAdd=assign_add AssignSub=assign_sub ExpandDims=expand_dims FastGeLU=fast_gelu
    FillV2=full FloorDiv=floor_div FloorMod=floor_mod Mod=floor_mod GatherD=gather_d GreaterEqual=ge
    LessEqual=le LogicalAnd=logical_and LogicalNot=logical_not LogicalOr=logical_or
    MaskedFill=masked_fill NotEqual=ne OnesLike=ones_like RealDiv=div ZerosLike=zeros_like
    ScalarToTensor=scalar_to_tensor TupleToArray=tuple_to_array StopGradient=identity
    StandardNormal=standard_normal UniformReal=standard_normal TensorShape=shape Print=print_
    CumSum=cumsum CumProd=cumprod TopK=topk MaskedSelect=masked_select"""
_OPAQUE = """AllGather AllReduce BatchToSpace BatchToSpaceND BinaryCrossEntropy Broadcast
    CropAndResize CTCLoss Diag GatherNd GridSampler2D InvertPermutation IOU L2Loss
    NMSWithMask NonZero ReduceScatter ReverseSequence ROIAlign ScatterAdd ScatterNd
    ScatterNdUpdate ScatterUpdate SigmoidCrossEntropyWithLogits SmoothL1Loss
    SoftmaxCrossEntropyWithLogits SpaceToBatch SpaceToBatchND SparseSoftmaxCrossEntropyWithLogits
    TensorScatterAdd TensorScatterUpdate Unique UnsortedSegmentSum"""

_ROWS: dict[str, Row] = {
    **{
        name: (OPS[function or name.lower()], {})
        for name, _, function in (row.partition("=") for row in _PLAIN.split())
    },
    **{name: (partial(ops.opaque, name), {}) for name in _OPAQUE.split()},
    **{
        f"Reduce{op.title()}": (
            operation(
                op, lambda x, dim=None, *, keep_dims, op=op: ops.reduction(op, x, dim, keep_dims)
            ),
            {"keep_dims": False},
        )
        for op in ["sum", "mean", "max", "min", "prod", "all", "any"]
    },
    **{name: (OPS[name.lower()], {"axis": 0}) for name in ("Concat", "Stack", "Unstack")},
    **{name: (OPS[name.lower()], {"axis": -1}) for name in ("Softmax", "Argmax", "Argmin")},
    **{name: (OPS[name.lower()], {"diagonal": 0}) for name in ("Tril", "Triu")},
    "MatMul": _MATMUL,
    "BatchMatMul": _MATMUL,
    "Einsum": (lambda operands, equation: OPS["einsum"](equation, operands), {"equation": None}),
    "BiasAdd": (OPS["bias_add"], {"data_format": "NCHW"}),
    "GeLU": (partial(OPS["gelu"], approximate="tanh"), {}),
    "Elu": (OPS["elu"], {"alpha": 1.0}),
    "LogSoftmax": (OPS["log_softmax"], {"axis": -1}),
    "Dropout": (lambda x: _with_statistics(as_tensor(ops.identity(x)), 2), {}),
    "Squeeze": (lambda x, axis: OPS["squeeze"](x, dim=None if axis == () else axis), {"axis": ()}),
    "Split": (
        operation("chunk", lambda x, dim, output_num: ops.chunk(x, output_num, dim)),
        {"axis": 0, "output_num": 1},
    ),
    "StridedSlice": (OPS["strided_slice"], dict.fromkeys(_MASKS.split(), 0)),
    "BroadcastTo": (OPS["broadcast_to"], {"shape": None}),
    "Meshgrid": (OPS["meshgrid"], {"indexing": "xy"}),
    "Gather": (OPS["gather"], {"batch_dims": 0}),
    "EmbeddingLookup": (lambda table, indices, offset: ops.gather(table, 0, indices), {}),
    "OneHot": (OPS["one_hot"], {"axis": -1}),
    "ReverseV2": (OPS["reverse"], {"axis": None}),
    "Roll": (OPS["roll"], {"shifts": None, "dims": None}),
    "Sort": (OPS["sort"], {"axis": -1, "descending": False}),
    "ArgMaxWithValue": _index_first("max"),
    "ArgMinWithValue": _index_first("min"),
    "Pad": (operation("pad", pad_pairs), {"paddings": None}),
    "MirrorPad": (operation("pad", pad_pairs), {"mode": "REFLECT"}),
    "L2Normalize": (OPS["normalize"], {"axis": 0}),
    "LpNorm": (
        lambda x, axis, p, keep_dims: reductions.norm(x, p, axis, keep_dims),
        {"axis": None, "p": 2, "keep_dims": False},
    ),
    "BatchNorm": (_batch_norm, {"is_training": False, "epsilon": 1e-5}),
    "LayerNorm": (_layer_norm, {"begin_norm_axis": 1, "begin_params_axis": 1, "epsilon": 1e-7}),
    "RmsNorm": (OPS["rms_norm"], {"epsilon": 1e-6}),
    "Conv2D": (_conv, _CONV | _STEPS),
    "Conv3D": (_conv, _CONV | _STEPS),
    "Conv2DTranspose": (
        partial(_conv, transposed=True),
        _CONV_TRANSPOSE | {"pad_list": None, "mode": 1} | _STEPS,
    ),
    "MaxPool": _pool("max_pool", 2),
    "AvgPool": _pool("avg_pool", 2),
    "MaxPool3D": _pool("max_pool", 3),
    "AvgPool3D": _pool("avg_pool", 3),
    "AdaptiveAvgPool2D": (OPS["adaptive_avg_pool2d"], {"output_size": None}),
    "ResizeNearestNeighbor": (OPS["interpolate"], {"size": None}),
    "ResizeBilinear": (partial(OPS["interpolate"], mode="bilinear"), {"size": None}),
    "ResizeBilinearV2": (partial(OPS["interpolate"], mode="bilinear"), {}),
    "DepthToSpace": (_depth_to_space, {"block_size": None}),
    "SpaceToDepth": (_space_to_depth, {"block_size": None}),
}
PRIMITIVES: dict[str, type] = {
    "Primitive": Primitive,
    **{name: _primitive(name, *row) for name, row in _ROWS.items()},
}
