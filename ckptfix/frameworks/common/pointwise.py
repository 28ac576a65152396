"""Arithmetic and activations, each under one name whatever its spelling."""

from __future__ import annotations

from typing import Any

from ckptfix.dataflow import ops
from ckptfix.dataflow.graph import PREDICATES
from ckptfix.dataflow.tensor import Tensor, as_tensor, static
from ckptfix.frameworks.common.tables import Function, bind, defined_in, operations, spread


def _unary(op: str, **defaults: Any) -> Function:
    return lambda input, *args, **kwargs: ops.pointwise(op, input, **bind(defaults, args, kwargs))


def _binary(op: str) -> Function:
    return lambda input, other: ops.pointwise(op, input, other)


def _scaled(op: str) -> Function:
    def call(input: Any, other: Any, alpha: Any = None) -> Tensor:
        return ops.pointwise(op, input, other if alpha is None else other * alpha)

    return call


def div(input: Any, other: Any, rounding_mode: Any = None) -> Tensor:
    return ops.pointwise("div" if rounding_mode is None else "floordiv", input, other)


def pow_(input: Any, exponent: Any) -> Tensor:
    return ops.pointwise("pow", input, exponent)


def round_(input: Any, decimals: Any = 0) -> Any:
    scale = 10**decimals
    return ops.pointwise("round", as_tensor(input) * scale) / scale


def clamp(input: Any, min: Any = None, max: Any = None) -> Tensor:
    raised = as_tensor(input) if min is None else ops.pointwise("maximum", input, min)
    return raised if max is None else ops.pointwise("minimum", raised, max)


def where(condition: Any, input: Any = None, other: Any = None) -> Any:
    if input is not None:
        return ops.pointwise("where", condition, input, other)
    condition = as_tensor(condition)
    return ops.unbind(ops.shaped("nonzero", [condition], [condition.rank, None]))


def masked_fill(input: Any, mask: Any, value: Any) -> Tensor:
    return ops.pointwise("where", mask, value, input)


def lerp(input: Any, end: Any, weight: Any) -> Any:
    return input + (as_tensor(end) - input) * weight


def addcmul(input: Any, tensor1: Any, tensor2: Any, value: Any = 1) -> Any:
    return input + as_tensor(tensor1) * tensor2 * value


def addcdiv(input: Any, tensor1: Any, tensor2: Any, value: Any = 1) -> Any:
    return input + as_tensor(tensor1) / tensor2 * value


def to_int(input: Any) -> Tensor:
    """A cast to whole numbers, which changes nothing where they evidently are whole already."""
    x = as_tensor(input)
    whole = x.node.op in ("input", "weight", "to_int", "argmax", "argmin", "argsort")
    counted = x.node.op in ("arange", "literal") and {*map(type, x.node.detail)} <= {int}
    return x if whole or counted else ops.pointwise("to_int", x)


def to_bool(input: Any) -> Tensor:
    x = as_tensor(input)
    kept = x.node.op in PREDICATES or x.node.op in ("input", "weight", "not", "and", "or")
    return x if kept else ops.pointwise("ne", x, 0)


def gelu(input: Any, approximate: Any = "none") -> Tensor:
    settings = {"approximate": "tanh"} if static(approximate) in ("tanh", True) else {}
    return ops.pointwise("gelu", input, **settings)


def hardtanh(input: Any, min_val: Any = -1.0, max_val: Any = 1.0) -> Tensor:
    if static((min_val, max_val)) == (0, 6):
        return ops.pointwise("relu6", input)
    return clamp(input, min_val, max_val)


def prelu(input: Any, weight: Any) -> Tensor:
    x, slopes = as_tensor(input), as_tensor(weight)
    each = any(axis.digits for axis in slopes.node.axes)
    return ops.pointwise("prelu", x, ops.per_channel(x, slopes, 1) if each else slopes)


def _activation(function: Function, settings: int) -> Function:
    """Accept `inplace` after an activation's settings. Code that sets it uses the result too."""

    def call(input: Any, *args: Any, **kwargs: Any) -> Any:
        return function(input, *args[:settings], **kwargs)

    return call


# Each activation's settings, in order, with their defaults.
ACTIVATION_SETTINGS: dict[str, dict[str, Any]] = {
    **spread({"relu relu6 selu silu mish hardswish hardsigmoid sigmoid tanh": {}}),
    **spread({"logsigmoid softsign tanhshrink": {}, "elu celu": {"alpha": 1.0}}),
    **spread({"hardshrink softshrink": {"lambd": 0.5}}),
    "leaky_relu": {"negative_slope": 0.01},
    "softplus": {"beta": 1.0, "threshold": 20.0},
    "threshold": {"threshold": None, "value": None},
    "rrelu": {"lower": 1 / 8, "upper": 1 / 3},
}
ACTIVATIONS = operations(
    {name: _unary(name, **settings) for name, settings in ACTIVATION_SETTINGS.items()}
    | {"gelu": gelu, "hardtanh": _activation(hardtanh, 2), "prelu": prelu}
)

# Spellings. The first of each row is the operator's name in the graph.
_UNARY = """abs absolute, neg negative, not logical_not bitwise_not, sign sgn, trunc fix,
    asin arcsin, acos arccos, atan arctan, asinh arcsinh, acosh arccosh, atanh arctanh,
    sigmoid expit, lgamma gammaln, conj conj_physical, sqrt, rsqrt, exp, exp2, expm1, log, log2,
    log10, log1p, logit, sin, cos, tan, sinh, cosh, tanh, sinc, erf, erfc, erfinv, digamma, floor,
    ceil, frac, isnan, isinf, isfinite, isneginf, isposinf, signbit, nan_to_num, angle,
    real, imag, deg2rad, rad2deg, bernoulli, i0"""
_BINARY = """mul multiply, floordiv floor_divide, mod remainder fmod, maximum fmax, minimum fmin,
    eq, ne not_equal, lt less, le less_equal, gt greater, ge greater_equal,
    and logical_and bitwise_and, or logical_or bitwise_or, xor logical_xor bitwise_xor,
    atan2 arctan2, hypot, logaddexp, copysign, xlogy, heaviside, complex, polar"""


def _spelt(rows: str, make: Function) -> dict[str, Function]:
    return spread({row: make(row.split()[0]) for row in rows.split(",")})


POINTWISE = operations(
    _spelt(_UNARY, _unary)
    | _spelt(_BINARY, _binary)
    | defined_in(globals())
    | spread(
        {
            "add": _scaled("add"),
            "sub subtract": _scaled("sub"),
            "divide true_divide": div,
            "float_power": pow_,
            "clip": clamp,
            "clamp_min": lambda input, min: clamp(input, min),
            "clamp_max": lambda input, max: clamp(input, None, max),
            "square": lambda input: pow_(input, 2),
            "reciprocal": lambda input: div(1, input),
            "isclose": lambda input, other, *_, **__: ops.pointwise("eq", input, other),
        }
    )
)
