"""Python's operators on a script's values, within the limits on size."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sized
from typing import Any

import libcst as cst

from ckptfix.analysis.python.opaque import Opaque
from ckptfix.analysis.python.state import MOST_BITS, MOST_ITEMS, run
from ckptfix.dataflow.sizes import Symbol
from ckptfix.dataflow.tensor import Tensor
from ckptfix.dataflow.unknown import Unknown

Operator = Callable[[Any, Any], Any]
MAYBE_NONE = "may be None"  # An attribute of a tensor that stands for an optional argument.
_SEQUENCES = (str, bytes, list, tuple)


def check_length(length: int) -> None:
    if length > MOST_ITEMS:
        run.exceed(f"{MOST_ITEMS:,} items in one value")


def check_growth(owner: Any, method: str, args: list[Any]) -> None:
    """The methods of strings and lists that can make them long."""
    if isinstance(owner, list):
        check_length(len(owner))
    elif isinstance(owner, str | bytes):
        padded = method in ("ljust", "rjust", "center", "zfill") and isinstance(args[0], int)
        check_length(args[0] if padded else len(owner))


def _check_bits(bits: int) -> None:
    if bits > MOST_BITS:
        run.exceed(f"{MOST_BITS:,} bits in one number")


def _add(a: Any, b: Any) -> Any:
    if isinstance(a, _SEQUENCES) and isinstance(b, _SEQUENCES):
        check_length(len(a) + len(b))
    return a + b


def _multiply(a: Any, b: Any) -> Any:
    if isinstance(a, int) and isinstance(b, int):
        _check_bits(a.bit_length() + b.bit_length())
    for sequence, count in ((a, b), (b, a)):
        if isinstance(sequence, _SEQUENCES) and isinstance(count, int):
            check_length(len(sequence) * count)
    return a * b


def power(a: Any, b: Any) -> Any:
    if isinstance(a, int) and isinstance(b, int):
        _check_bits((a.bit_length() - 1) * b)
    return a**b


def _shift(a: Any, b: Any) -> Any:
    if isinstance(b, int):
        _check_bits(b)
    return a << b


def _same_object(a: Any, b: Any) -> Any:
    for value, other in ((a, b), (b, a)):
        if other is None and isinstance(value, Tensor) and MAYBE_NONE in value.attributes:
            return Unknown("the argument may be left out")
        if isinstance(value, Unknown) and not isinstance(value, Symbol) and a is not b:
            called = value.text.partition("(")[0] if isinstance(value, Opaque) else ""
            if other is None and called.rpartition(".")[2][:1].isupper():
                return False  # A class, or an instance of one.
            return Unknown(value.reason, value.where)
    return a is b


def negate(value: Any) -> Any:
    return value if isinstance(value, Unknown) else not value


def _contains(item: Any, container: Any) -> Any:
    if isinstance(item, Unknown) and not (isinstance(container, Sized) and len(container) == 0):
        item = int(item)
    return item in container


BINARY: dict[type, Operator] = {
    cst.Add: _add,
    cst.Subtract: operator.sub,
    cst.Multiply: _multiply,
    cst.Divide: operator.truediv,
    cst.FloorDivide: operator.floordiv,
    cst.Modulo: operator.mod,
    cst.Power: power,
    cst.MatrixMultiply: operator.matmul,
    cst.LeftShift: _shift,
    cst.RightShift: operator.rshift,
    cst.BitAnd: operator.and_,
    cst.BitOr: operator.or_,
    cst.BitXor: operator.xor,
}
UNARY: dict[type, Callable[[Any], Any]] = {
    cst.Minus: operator.neg,
    cst.Plus: lambda value: value,
    cst.BitInvert: operator.invert,
}
COMPARISON: dict[type, Operator] = {
    cst.Equal: operator.eq,
    cst.NotEqual: operator.ne,
    cst.LessThan: operator.lt,
    cst.LessThanEqual: operator.le,
    cst.GreaterThan: operator.gt,
    cst.GreaterThanEqual: operator.ge,
    cst.Is: _same_object,
    cst.IsNot: lambda a, b: negate(_same_object(a, b)),
    cst.In: _contains,
    cst.NotIn: lambda a, b: not _contains(a, b),
}
_IN_PLACE: dict[type, Operator] = {cst.Add: operator.iadd, cst.BitOr: operator.ior}


def augment(written: cst.BaseAugOp, a: Any, b: Any) -> Any:
    """`a += b` and its kin, which change a list or a container of layers in place."""
    kind = getattr(cst, type(written).__name__.removesuffix("Assign"))
    if kind in _IN_PLACE and not isinstance(a, Tensor | Unknown | str | tuple | int):
        if isinstance(a, list):
            check_length(len(a))
        return _IN_PLACE[kind](a, b)
    return BINARY[kind](a, b)
