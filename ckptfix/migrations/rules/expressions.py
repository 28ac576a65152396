"""The arithmetic in a migration, such as `(i-1)/3` or `2*width/heads`. It is exact, and not run."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import lru_cache

LONGEST = 200

Expression = int | str
Number = int | Fraction
Values = Mapping[str, Number]

_OPERATORS: dict[type, Callable[[Number, Number], Number]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: Fraction,
}


class Unbound(ValueError):
    """An expression needs a value that is not known."""

    def __init__(self, name: str) -> None:
        super().__init__(f"{name} has no value")
        self.name = name


@lru_cache(maxsize=4096)
def parse(text: str) -> ast.expr:
    """Raises ValueError for anything but whole numbers and names joined by `+ - * /`."""
    try:
        tree = ast.parse(text, mode="eval").body if len(text) <= LONGEST else None
    except SyntaxError:
        tree = None
    if tree is None or not all(map(_is_allowed, ast.walk(tree))):
        raise ValueError(f"{text[:LONGEST]!r} is not whole numbers and names joined by + - * /")
    return tree


def _is_allowed(node: ast.AST) -> bool:
    if isinstance(node, ast.Constant):
        return type(node.value) is int
    return isinstance(node, (ast.BinOp, ast.UnaryOp, ast.USub, ast.Name, ast.Load, *_OPERATORS))


@lru_cache(maxsize=4096)
def names(expression: Expression) -> tuple[str, ...]:
    nodes = ast.walk(parse(str(expression)))
    return tuple(dict.fromkeys(node.id for node in nodes if isinstance(node, ast.Name)))


def exactly(expression: Expression, values: Values) -> Number:
    if isinstance(expression, int):
        return expression
    try:
        return _evaluate(parse(expression), values)
    except ZeroDivisionError:
        raise ValueError(f"{expression} divides by zero") from None


def whole(expression: Expression, values: Values) -> int:
    value = exactly(expression, values)
    if value.denominator != 1:
        raise ValueError(f"{expression} is {value}, not a whole number")
    return int(value)


def _evaluate(node: ast.expr, values: Values) -> Number:
    match node:
        case ast.Name(name):
            if name not in values:
                raise Unbound(name)
            return values[name]
        case ast.BinOp(left, op, right):
            return _OPERATORS[type(op)](_evaluate(left, values), _evaluate(right, values))
        case ast.UnaryOp(_, operand):
            return -_evaluate(operand, values)
        case ast.Constant(int(value)):
            return value
    raise AssertionError(node)
