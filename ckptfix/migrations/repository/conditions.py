"""The conditions in and before the edited statements of a definition."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

from ckptfix.migrations.repository.definitions import WORD, is_remark, meaning

_HOLDS = re.compile(r"\bself\.\w+ = (?!\{\}|\[\])|\.(?:register_|add_|insert_)")
_GROWS = re.compile(r"\.(?:append|extend|insert)\(")


class Condition(NamedTuple):
    function: str
    flags: set[str]  # The names that decide which way an edited statement goes.
    holds: bool  # Whether it may change what a class holds under some arguments only.


def conditions(sides: list[list[ast.FunctionDef]]) -> Iterator[Condition]:
    """`sides` holds each version's edited functions."""
    for function in dict.fromkeys(each.name for side in sides for each in side):
        bodies = ([x for f in side if f.name == function for x in f.body] for side in sides)
        edited, exits = _edited(*([x for x in body if not _only_checks(x)] for body in bodies))
        tests = [test for each in edited for node in ast.walk(each) for test in _tests(node)]
        if flags := {word for x in (*tests, *exits) for word in WORD.findall(ast.unparse(x))}:
            yield Condition(function, flags, any(map(_holds_on_a_condition, edited)))


def _holds_on_a_condition(statement: ast.stmt) -> bool:
    branches = "\n".join(ast.unparse(x) for x in ast.walk(statement) if isinstance(x, ast.If))
    return bool(branches and (_GROWS.search(branches) or _HOLDS.search(ast.unparse(statement))))


def _edited(old: list[ast.stmt], new: list[ast.stmt]) -> tuple[list[ast.stmt], list[ast.expr]]:
    """The statements that differ or have moved, and the tests for a return before the last."""
    matcher = SequenceMatcher(None, [*map(meaning, old)], [*map(meaning, new)], autojunk=False)
    spans = [span for tag, *span in matcher.get_opcodes() if tag != "equal"]
    edited = [each for a, b, c, d in spans for each in (*old[a:b], *new[c:d])]
    earlier = (each for each in new[: spans[-1][2] if spans else 0] if isinstance(each, ast.If))
    return edited, [each.test for each in earlier if isinstance(each.body[-1], ast.Return)]


def _only_checks(node: ast.stmt) -> bool:
    """Arguments with which a constructor raises have no checkpoints."""
    if isinstance(node, ast.If):
        return all(map(_only_checks, (*node.body, *node.orelse)))
    return is_remark(node) or isinstance(node, ast.Raise)


def _tests(node: ast.AST) -> list[ast.expr]:
    match node:
        case ast.If(test) | ast.IfExp(test) | ast.While(test) | ast.Match(test):
            return [test]
        case ast.comprehension(ifs=tests) | ast.BoolOp(values=[*tests, _]):
            return tests
    return []
