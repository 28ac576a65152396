"""Loops that only compute with numbers, tuples, lists and dicts, prepared for following quickly.

No value in them can be a tensor or unknown, so each node is looked at once, not on every turn.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from typing import Any

import libcst as cst

from ckptfix.analysis.python import operators
from ckptfix.analysis.python.state import run

Names = dict[str, Any]
Step = Callable[[Names], Any]

PURE = frozenset("abs enumerate int len max min range sum tuple zip".split())


class NotPlain(Exception):
    """The code takes the whole interpreter."""


class Loop:
    """Raises `NotPlain`. Whoever follows it supplies the functions among its names too."""

    def __init__(self, node: cst.For) -> None:
        self.names: set[str] = set()
        self.follow = self._statement(node)

    def _block(self, nodes: Sequence[cst.CSTNode]) -> Step:
        steps = [self._statement(each) for each in nodes]

        def block(names: Names) -> None:
            run.step()
            for each in steps:
                each(names)

        return block

    def _statement(self, node: cst.CSTNode | None) -> Step:
        match node:
            case None:
                return lambda _: None
            case cst.SimpleStatementLine(body=[only]) | cst.Else(body=only):
                return self._statement(only)
            case cst.IndentedBlock(body=nodes) | cst.SimpleStatementSuite(body=nodes):
                return self._block(nodes)
            case cst.For(orelse=None):
                store, values = self._target(node.target), self._value(node.iter)
                return _for(store, values, self._statement(node.body))
            case cst.If():
                test = self._value(node.test)
                yes, no = self._statement(node.body), self._statement(node.orelse)
                return lambda names: yes(names) if test(names) else no(names)
            case cst.Assign(targets=[cst.AssignTarget(target=target)]):
                store, value = self._target(target), self._value(node.value)
                return lambda names: store(names, value(names))
            case cst.AugAssign(target=cst.Name() as target, operator=written):
                store, old, value = self._target(target), *map(self._value, (target, node.value))
                return lambda x: store(x, operators.augment(written, old(x), value(x)))
            case cst.Expr(value=cst.Call(func=cst.Attribute() as method, args=[only]) as call):
                if method.attr.value != "append" or not _is_positional(call):
                    raise NotPlain
                table, value = self._value(method.value), self._value(only.value)
                return lambda names: list.append(table(names), value(names))
        raise NotPlain

    def _target(self, node: cst.BaseExpression) -> Callable[[Names, Any], None]:
        match node:
            case cst.Name(value=name):
                self.names.add(name)
                return lambda names, value: names.__setitem__(name, value)
            case cst.Subscript():
                table, key = self._value(node.value), self._key(node)
                return lambda names, value: table(names).__setitem__(key(names), value)
            case cst.Tuple():
                return _unpacking([self._target(each) for each in _members(node)])
        raise NotPlain

    def _key(self, node: cst.Subscript) -> Step:
        first, index = node.slice[0], node.slice[0].slice
        if isinstance(first.comma, cst.Comma) or not isinstance(index, cst.Index) or index.star:
            raise NotPlain
        return self._value(index.value)

    def _value(self, node: cst.BaseExpression) -> Step:
        match node:
            case cst.Name(value=name):
                self.names.add(name)
                return lambda names: names[name]
            case cst.Integer() | cst.Float():
                number = ast.literal_eval(node.value)
                return lambda _: number
            case cst.Tuple():
                members = [self._value(each) for each in _members(node)]
                return lambda names: tuple([each(names) for each in members])
            case cst.Subscript():
                table, key = self._value(node.value), self._key(node)
                return lambda names: table(names)[key(names)]
            case cst.BinaryOperation():
                return self._both(operators.BINARY[type(node.operator)], node.left, node.right)
            case cst.Comparison(comparisons=[only]):
                compare = operators.COMPARISON[type(only.operator)]
                return self._both(compare, node.left, only.comparator)
            case cst.Call(func=cst.Name(value=name)) if name in PURE and _is_positional(node):
                callee, *given = map(self._value, (node.func, *(x.value for x in node.args)))
                return lambda names: callee(names)(*[each(names) for each in given])
        raise NotPlain

    def _both(self, action: operators.Operator, *operands: cst.BaseExpression) -> Step:
        left, right = map(self._value, operands)
        return lambda names: action(left(names), right(names))


def _is_positional(call: cst.Call) -> bool:
    return not any(each.keyword or each.star for each in call.args)


def _members(node: cst.Tuple) -> list[cst.BaseExpression]:
    if any(isinstance(each, cst.StarredElement) for each in node.elements):
        raise NotPlain
    return [each.value for each in node.elements]


def _for(store: Callable[[Names, Any], None], values: Step, body: Step) -> Step:
    def loop(names: Names) -> None:
        for each in values(names):
            store(names, each)
            body(names)

    return loop


def _unpacking(stores: list[Callable[[Names, Any], None]]) -> Callable[[Names, Any], None]:
    def store(names: Names, values: Any) -> None:
        for each, value in zip(stores, values, strict=True):
            each(names, value)

    return store
