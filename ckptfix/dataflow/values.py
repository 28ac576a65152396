"""The values of small constants, worked out only when a script asks for them.

Constructors compute widths and drop rates with tensors (`linspace(0, rate, n).tolist()`), so
scalars and vectors are followed. Anything of a higher rank is unknown.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from itertools import accumulate
from typing import Any

from ckptfix.dataflow.graph import Depends, Node
from ckptfix.dataflow.unknown import COMPARISONS, Undecided, Unknown

LONGEST = 100_000

_POINTWISE: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in COMPARISONS},
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "floordiv", "mod", "neg")},
    **{name: getattr(math, name) for name in ("log", "log2", "exp", "sqrt", "sin", "cos")},
    **{name: getattr(math, name) for name in ("log10", "log1p", "tan", "tanh")},
    "div": operator.truediv,
    "pow": lambda a, b: a**b if abs(b) < 1024 else math.pow(a, b),
    "abs": abs,
    "not": operator.not_,
    "and": operator.and_,
    "or": operator.or_,
    "maximum": max,
    "minimum": min,
    "round": lambda value: type(value)(round(value)),
    "floor": lambda value: type(value)(math.floor(value)),
    "ceil": lambda value: type(value)(math.ceil(value)),
    "to_int": int,
    "where": lambda condition, a, b: a if condition else b,
}
_OVER_VECTOR: dict[str, Callable[[list[Any]], Any]] = {
    "sum": sum,
    "prod": math.prod,
    "max": max,
    "min": min,
    "any": any,
    "all": all,
    "mean": lambda vector: sum(vector) / len(vector),
    "cumsum": lambda vector: list(accumulate(vector)),
    "reshape": list,
    "permute": list,
}


def evaluate(node: Node) -> Any:
    """Return a number or a list of numbers, or None if the values are not known."""
    try:
        flat = _flat(node)
    except (Undecided, ArithmeticError, ValueError, TypeError, LookupError, RecursionError):
        return None
    if node.op == "literal" or len(node.axes) == 1:
        return flat
    return None if node.axes else flat[0]


def _flat(node: Node) -> list[Any]:
    size = math.prod(int(axis.size) for axis in node.axes)
    if node.depends is not Depends.NOTHING or size > LONGEST:
        raise ValueError(node.op)
    if node.op == "literal":
        return list(node.detail)
    if sum(bool(axis.digits) for axis in node.axes) > 1 or isinstance(node.detail, Unknown):
        raise ValueError(node.op)
    if node.op in ("scalar", "full"):
        return [node.detail + 0] * size
    if node.op == "arange":
        start, step = node.detail
        return [start + step * index for index in range(size)]
    operands = [_flat(each) for each in node.inputs]
    if node.op in _POINTWISE:
        columns = (each * size if len(each) == 1 else each for each in operands)
        return list(map(_POINTWISE[node.op], *columns))
    if node.op == "expand" and len(operands[0]) in (1, size):
        return operands[0] * (size // len(operands[0]))
    if node.op == "cat":
        return [value for each in operands for value in each]
    if node.op == "slice":
        return operands[0][slice(*node.arguments[-1][1:])]
    if node.op == "pick":
        return [operands[0][index] for index in node.arguments[-1]]
    if node.op == "gather":
        table, index = operands
        if all(isinstance(each, bool) for each in index):
            return [value for value, keep in zip(table, index, strict=True) if keep]
        return [table[each] for each in index]
    result = _OVER_VECTOR[node.op](operands[0])
    return result if isinstance(result, list) else [result]
