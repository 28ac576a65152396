"""Layers that only remember their settings and call a function."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from ckptfix.dataflow import ops
from ckptfix.frameworks.common.functional import FUNCTIONAL, pad
from ckptfix.frameworks.common.pointwise import ACTIVATION_SETTINGS, ACTIVATIONS
from ckptfix.frameworks.common.shaping import SHAPING
from ckptfix.frameworks.common.tables import Function, bind, first_argument, repeated, spread

Row = tuple[Function, Mapping[str, Any]]  # The function, and its settings with their defaults.


def weightless(
    name: str, base: type, function: Function, settings: Mapping[str, Any], entry: str = "forward"
) -> type:
    """Make a layer that keeps `settings` as attributes and passes them on as keywords."""

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        super(layer, self).__init__()  # type: ignore[arg-type]
        for setting, value in bind(settings, args, kwargs).items():
            setattr(self, setting, value)
        if "stride" in settings and self.stride is None:
            self.stride = getattr(self, "kernel_size", None)

    def run(self: Any, *inputs: Any, **named: Any) -> Any:
        return function(*inputs, **named, **{each: getattr(self, each) for each in settings})

    layer = type(name, (base,), {"__init__": __init__, entry: run})
    return layer


def weightless_layers(
    rows: Mapping[str, Row], base: type, entry: str = "forward"
) -> dict[str, type]:
    return {name: weightless(name, base, *row, entry) for name, row in rows.items()}


def _row(function: str, required: str = "", /, **defaults: Any) -> Row:
    found = FUNCTIONAL.get(function) or ACTIVATIONS.get(function) or SHAPING[function]
    return found, dict.fromkeys(required.split()) | defaults


def _padding(count: int, mode: str, input: Any, padding: Any, value: Any = None) -> Any:
    return pad(input, repeated(padding, 2 * count), mode, value)


def _by_rank(n: int) -> dict[str, Row]:
    window = {"stride": None, "padding": 0}
    rows: dict[str, Row] = {
        "MaxPool": _row(
            f"max_pool{n}d",
            "kernel_size",
            **window,
            dilation=1,
            return_indices=False,
            ceil_mode=False,
        ),
        "AvgPool": _row(
            f"avg_pool{n}d",
            "kernel_size",
            **window,
            ceil_mode=False,
            count_include_pad=True,
            divisor_override=None,
        ),
        "LPPool": _row(f"lp_pool{n}d", "norm_type kernel_size stride", ceil_mode=False),
        "MaxUnpool": _row(f"max_unpool{n}d", "kernel_size", **window),
        "AdaptiveAvgPool": _row(f"adaptive_avg_pool{n}d", "output_size"),
        "AdaptiveMaxPool": _row(f"adaptive_max_pool{n}d", "output_size", return_indices=False),
        "Dropout": _row("dropout", p=0.5, inplace=False),
        "ConstantPad": (partial(_padding, n, "constant"), {"padding": None, "value": None}),
    }
    for name, mode in _PADDING_MODES.items():
        rows[f"{name}Pad"] = (partial(_padding, n, mode), {"padding": None})
    if n > 1:
        rows["FractionalMaxPool"] = _row(f"fractional_max_pool{n}d", "kernel_size output_size")
    return {f"{name}{n}d": row for name, row in rows.items()}


def _activation(name: str, function: str = "", **more: Any) -> dict[str, Row]:
    function = function or name.lower()
    return {name: _row(function, **ACTIVATION_SETTINGS[function], **more)}


_PADDING_MODES = {
    "Zero": "constant",
    "Reflection": "reflect",
    "Replication": "replicate",
    "Circular": "circular",
}
_WINDOW = {"dilation": 1, "padding": 0, "stride": 1}

WEIGHTLESS: dict[str, Row] = {
    **_by_rank(1),
    **_by_rank(2),
    **_by_rank(3),
    **_activation("LeakyReLU", "leaky_relu", inplace=False),
    **spread(
        {
            "Identity": (first_argument, {}),
            "GELU": _row("gelu", approximate="none"),
            "Hardtanh": _row("hardtanh", min_val=-1.0, max_val=1.0, inplace=False),
            "GLU": _row("glu", dim=-1),
            "Softmax": _row("softmax", "dim"),
            "Softmin": _row("softmin", "dim"),
            "LogSoftmax": _row("log_softmax", "dim"),
            "Softmax2d": (lambda input: ops.softmax(input, -3), {}),
            "Dropout AlphaDropout FeatureAlphaDropout": _row("dropout", p=0.5, inplace=False),
            "Flatten": _row("flatten", start_dim=1, end_dim=-1),
            "Unflatten": (
                lambda input, dim, unflattened_size: ops.unflatten(input, dim, unflattened_size),
                {"dim": None, "unflattened_size": None},
            ),
            "Upsample": _row(
                "interpolate", "size scale_factor", mode="nearest", align_corners=None
            ),
            "UpsamplingNearest2d": _row("interpolate", "size scale_factor", mode="nearest"),
            "UpsamplingBilinear2d": _row("interpolate", "size scale_factor", mode="bilinear"),
            "PixelShuffle": _row("pixel_shuffle", "upscale_factor"),
            "PixelUnshuffle": _row("pixel_unshuffle", "downscale_factor"),
            "ChannelShuffle": _row("channel_shuffle", "groups"),
            "Unfold": _row("unfold", "kernel_size", **_WINDOW),
            "Fold": _row("fold", "output_size kernel_size", **_WINDOW),
            "LocalResponseNorm CrossMapLRN2d": _row(
                "local_response_norm", "size", alpha=1e-4, beta=0.75, k=1.0
            ),
            "CosineSimilarity": _row("cosine_similarity", dim=1, eps=1e-8),
            "PairwiseDistance": _row("pairwise_distance", p=2.0, eps=1e-6, keepdim=False),
        }
    ),
}
_IN_PLACE = "ReLU ReLU6 SELU SiLU Mish Hardswish Hardsigmoid ELU CELU RReLU Threshold"
_NEVER_IN_PLACE = "Sigmoid Tanh LogSigmoid Softsign Tanhshrink Hardshrink Softshrink Softplus"
for _name in _IN_PLACE.split():
    WEIGHTLESS |= _activation(_name, inplace=False)
for _name in _NEVER_IN_PLACE.split():
    WEIGHTLESS |= _activation(_name)
