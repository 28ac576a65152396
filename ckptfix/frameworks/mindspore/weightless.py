"""The layers of `mindspore.nn` and `mindspore.mint.nn` that hold no weights."""

from __future__ import annotations

from functools import partial
from typing import Any

from ckptfix.dataflow import ops
from ckptfix.dataflow.tensor import Tensor, as_tensor
from ckptfix.frameworks.common.spelling import matmul_transposed
from ckptfix.frameworks.common.tables import operation, spread
from ckptfix.frameworks.common.weightless import WEIGHTLESS, Row, weightless_layers
from ckptfix.frameworks.mindspore.cell import Cell
from ckptfix.frameworks.mindspore.functions import OPS
from ckptfix.frameworks.mindspore.settings import pad_pairs, padding_of


def _pool(op: str, count: int) -> Row:
    def call(
        x: Any, kernel_size: Any, stride: Any, pad_mode: Any, padding: Any, **more: Any
    ) -> Any:
        last = more["data_format"] == "NHWC"
        x = ops.permute(x, (0, 3, 1, 2)) if last else x
        x = ops.pool(op, x, count, kernel_size, stride, padding_of(pad_mode, padding))
        x = ops.permute(x, (0, 2, 3, 1)) if last else x
        return (x, ops.pointwise("indices", x)) if more.get("return_indices") is True else x

    window = {"kernel_size": 1, "stride": 1, "pad_mode": "valid", "padding": 0}
    own = (
        {"dilation": 1, "return_indices": False, "ceil_mode": False}
        if op == "max_pool"
        else {"ceil_mode": False, "count_include_pad": True, "divisor_override": None}
    )
    return operation(op, call), {**window, **own, "data_format": "NCHW"}


def _patches(x: Any, ksizes: Any, strides: Any, rates: Any, padding: Any) -> Tensor:
    """`nn.Unfold`, whose channels run over the window first, unlike those of `ops.unfold`."""
    batch, channels, *_ = as_tensor(x).require_rank(4)
    shape = [batch, *ksizes[1:3], channels, None, None]
    return ops.flatten(ops.shaped("patches", [x], shape, ksizes, strides, rates, padding), 1, 3)


def _opaque(name: str) -> Row:
    return partial(ops.opaque, name), {}


class Dropout(Cell):
    """Scripts read its signature to tell MindSpore's versions apart."""

    def __init__(self, keep_prob: Any = 0.5, p: Any = None, dtype: Any = None) -> None:
        super().__init__()
        self.keep_prob, self.p = keep_prob, p

    def construct(self, x: Any) -> Any:
        return ops.identity(x)


_LOSSES = spread(
    {
        "CrossEntropyLoss SoftmaxCrossEntropyWithLogits": "cross_entropy",
        "BCELoss": "binary_cross_entropy",
        "BCEWithLogitsLoss": "binary_cross_entropy_with_logits",
        "L1Loss L1LossExt MAELoss": "l1_loss",
        "MSELoss": "mse_loss",
        "NLLLoss": "nll_loss",
        "KLDivLoss": "kl_div",
        "SmoothL1Loss": "smooth_l1_loss",
    }
)
_OPAQUE = """CosineEmbeddingLoss CTCLoss DiceLoss FocalLoss GaussianNLLLoss HingeEmbeddingLoss
    HuberLoss MarginRankingLoss MultiClassDiceLoss MultiLabelSoftMarginLoss MultiMarginLoss
    MultilabelMarginLoss PoissonNLLLoss RMSELoss SampledSoftmaxLoss SoftMarginLoss TripletMarginLoss
    TripletMarginWithDistanceLoss CentralCrop ClipByNorm DiGamma IGamma ImageGradients
    L1Regularizer LBeta LGamma LRN MSSSIM MatDet MatInverse MatrixDiag MatrixDiagPart MatrixSetDiag
    Moments Norm PSNR Range ReduceLogSumExp SSIM SparseTensorDenseMatmul SparseToDense"""

_AS_IN_MINT = "AvgPool1d AvgPool2d AvgPool3d MaxPool2d Dropout Dropout2d LogSoftmax"
_MINT_ROWS: dict[str, Row] = {
    **WEIGHTLESS,
    **{name: (partial(OPS[loss], reduction="none"), {}) for name, loss in _LOSSES.items()},
    **{name: _opaque(name) for name in _OPAQUE.split()},
}
_ROWS: dict[str, Row] = {
    **_MINT_ROWS,
    **{f"{op.title()}Pool{n}d": _pool(f"{op}_pool", n) for op in ("max", "avg") for n in (1, 2, 3)},
    **{f"{name}Ext": WEIGHTLESS[name] for name in _AS_IN_MINT.split()},
    **{name: (OPS[name.lower()], {"axis": -1}) for name in ("Softmax", "Softmin", "GLU")},
    **{name: (OPS[name.lower()], {}) for name in ("Tril", "Triu")},
    "LogSoftmax": (OPS["log_softmax"], {"axis": -1}),
    "GELU": (OPS["gelu"], {"approximate": True}),
    "FastGelu": (OPS["fast_gelu"], {}),
    "LeakyReLU": (OPS["leaky_relu"], {"alpha": 0.2}),
    "HSwish": WEIGHTLESS["Hardswish"],
    "HSigmoid": WEIGHTLESS["Hardsigmoid"],
    "HShrink": WEIGHTLESS["Hardshrink"],
    "SoftShrink": WEIGHTLESS["Softshrink"],
    "SeLU": WEIGHTLESS["SELU"],
    "Pad": (operation("pad", pad_pairs), {"paddings": None, "mode": "CONSTANT"}),
    "Unflatten": (
        lambda x, axis, unflattened_size: ops.unflatten(x, axis, unflattened_size),
        {"axis": None, "unflattened_size": None},
    ),
    "Unfold": (_patches, {"ksizes": None, "strides": None, "rates": None, "padding": "valid"}),
    "Roll": (lambda x, shift, axis: ops.roll(x, shift, axis), {"shift": None, "axis": None}),
    "OneHot": (OPS["one_hot"], {"axis": -1, "depth": 1}),
    "MatMul": (
        lambda a, b, transpose_x1, transpose_x2: matmul_transposed(
            a, b, transpose_x1, transpose_x2
        ),
        {"transpose_x1": False, "transpose_x2": False},
    ),
}

MINT_WEIGHTLESS = weightless_layers(_MINT_ROWS, Cell, "construct")
# Layers that are the same in both namespaces are one class.
NN_WEIGHTLESS = MINT_WEIGHTLESS | weightless_layers(
    {name: row for name, row in _ROWS.items() if row is not _MINT_ROWS.get(name)}, Cell, "construct"
)
NN_WEIGHTLESS["Dropout"] = Dropout
