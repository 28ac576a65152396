"""The layers of `paddle.nn` that hold no weights."""

from __future__ import annotations

from functools import partial
from typing import Any

from ckptfix.dataflow import ops
from ckptfix.frameworks.common.tables import repeated
from ckptfix.frameworks.common.weightless import WEIGHTLESS, Row, weightless_layers
from ckptfix.frameworks.paddle.functional import FUNCTIONAL
from ckptfix.frameworks.paddle.layer import Layer


def _row(function: str, required: str = "", /, **defaults: Any) -> Row:
    return FUNCTIONAL[function], dict.fromkeys(required.split()) | defaults


def _padding(count: int, x: Any, padding: Any, **settings: Any) -> Any:
    return FUNCTIONAL["pad"](x, repeated(padding, 2 * count), **settings)


def _by_rank(n: int) -> dict[str, Row]:
    window: dict[str, Any] = {"stride": None, "padding": 0}
    averaged = {"ceil_mode": False, "exclusive": True, "divisor_override": None}
    last = {"data_format": ("NCL", "NCHW", "NCDHW")[n - 1]}
    pad = partial(_padding, n)
    rows: dict[str, Row] = {
        "MaxPool": _row(
            f"max_pool{n}d", "kernel_size", **window, return_mask=False, ceil_mode=False, **last
        ),
        "AvgPool": _row(f"avg_pool{n}d", "kernel_size", **window, **averaged, **last),
        "AdaptiveAvgPool": _row(f"adaptive_avg_pool{n}d", "output_size", **last),
        "MaxUnPool": WEIGHTLESS[f"MaxUnpool{n}d"],
        "Pad": (pad, {"padding": None, "mode": "constant", "value": 0.0, **last}),
        "ConstantPad": (pad, {"padding": None, "value": 0.0, **last}),
        "ZeroPad": (pad, {"padding": None, **last}),
    }
    return {f"{name}{n}D": row for name, row in rows.items()}


_OPAQUE = """CTCLoss CosineEmbeddingLoss GaussianNLLLoss HingeEmbeddingLoss HuberLoss
    MarginRankingLoss MultiLabelMarginLoss MultiLabelSoftMarginLoss MultiMarginLoss PoissonNLLLoss
    RNNTLoss SoftMarginLoss TripletMarginLoss TripletMarginWithDistanceLoss BCELoss
    BCEWithLogitsLoss CrossEntropyLoss KLDivLoss L1Loss MSELoss NLLLoss SmoothL1Loss"""
_RESIZE = "size scale_factor"
_WINDOW = {"dilations": 1, "paddings": 0, "strides": 1}

_ROWS: dict[str, Row] = {
    # Paddle writes `2D` for torch's `2d`.
    **{name[:-1] + "D" if name[-2].isdigit() else name: row for name, row in WEIGHTLESS.items()},
    **_by_rank(1),
    **_by_rank(2),
    **_by_rank(3),
    **{name: (partial(ops.opaque, name), {}) for name in _OPAQUE.split()},
    "Silu": WEIGHTLESS["SiLU"],
    "Swish": WEIGHTLESS["SiLU"],
    "GELU": _row("gelu", approximate=False),
    "GLU": _row("glu", axis=-1),
    "Hardtanh": _row("hardtanh", min=-1.0, max=1.0),
    "ThresholdedReLU": _row("thresholded_relu", threshold=1.0, value=0.0),
    "Maxout": _row("maxout", "groups", axis=1),
    "Softmax": _row("softmax", axis=-1),
    "LogSoftmax": _row("log_softmax", axis=-1),
    "CosineSimilarity": _row("cosine_similarity", axis=1),
    "Flatten": (
        lambda x, start_axis, stop_axis: ops.flatten(x, start_axis, stop_axis),
        {"start_axis": 1, "stop_axis": -1},
    ),
    "Unflatten": (
        lambda x, axis, shape: ops.unflatten(x, axis, shape),
        {"axis": None, "shape": None},
    ),
    "Unfold": _row("unfold", "kernel_sizes", **_WINDOW),
    "Fold": _row("fold", "output_sizes kernel_sizes"),
    "PixelShuffle": _row("pixel_shuffle", "upscale_factor data_format"),
    "PixelUnshuffle": _row("pixel_unshuffle", "downscale_factor data_format"),
    "ChannelShuffle": _row("channel_shuffle", "groups data_format"),
    "Upsample": _row(
        "interpolate", _RESIZE, mode="nearest", align_corners=False, align_mode=0, data_format=None
    ),
    "UpsamplingNearest2D": _row("interpolate", f"{_RESIZE} data_format", mode="nearest"),
    "UpsamplingBilinear2D": _row("interpolate", f"{_RESIZE} data_format", mode="bilinear"),
}


class _Weightless(Layer):
    """Paddle keeps most settings under a leading underscore."""

    _name = None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") and name[1:] in self.__dict__:
            return self.__dict__[name[1:]]
        return super().__getattr__(name)


LAYERS = weightless_layers(_ROWS, _Weightless)
