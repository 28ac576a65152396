"""The conditions under which the edited statements of a definition run."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

from ckptfix.migrations.repository.definitions import (
    WORD,
    Definitions,
    edited_functions,
    is_remark,
    meaning,
)

_HOLDS = re.compile(r"\bself\.\w+ = (?!\{\}|\[\])|\.(?:register_|add_|insert_)")


class Condition(NamedTuple):
    function: str
    flags: set[str]  # The names that decide which way an edited statement goes.
    holds: bool  # Whether it may change what a class holds under some arguments only.


class _Step(NamedTuple):
    """A simple statement, or a part of the head of a compound one."""

    node: ast.AST
    guards: tuple[tuple[ast.expr, bool], ...]  # Each `if` around it, and which arm it is in.
    outermost: ast.stmt

    @property
    def key(self) -> object:
        return meaning(self.node), *((meaning(test), arm) for test, arm in self.guards)


def conditions(old: Definitions, new: Definitions, name: str) -> Iterator[Condition]:
    edited = edited_functions(old, new, name)
    for function in dict.fromkeys(each.name for side in edited for each in side):
        bodies = ([x for f in side if f.name == function for x in f.body] for side in edited)
        steps = _unshared(*([y for x in body for y in _steps(x, (), x)] for body in bodies))
        choices = [{meaning(x): x.test for step in side for x in _choices(step)} for side in steps]
        tests = [
            test
            for x, test in (choices[0] | choices[1]).items()
            if x not in choices[0].keys() & choices[1].keys()
        ]
        guarded = [each for side in steps for each in side if each.guards]
        tests += [test for each in guarded for test, _ in each.guards]
        if tests:
            flags = {word for test in tests for word in WORD.findall(ast.unparse(test))}
            holds = any(_HOLDS.search(ast.unparse(x)) for x in {each.outermost for each in guarded})
            yield Condition(function, flags, holds)


def _steps(
    node: ast.AST, guards: tuple[tuple[ast.expr, bool], ...], outermost: ast.stmt
) -> Iterator[_Step]:
    if isinstance(node, ast.If):
        for arm, block in ((True, node.body), (False, node.orelse)):
            for each in block:
                yield from _steps(each, (*guards, (node.test, arm)), outermost)
    elif hasattr(node, "body") and not isinstance(node, ast.expr):
        for child in ast.iter_child_nodes(node):
            yield from _steps(child, guards, outermost)
    elif not (is_remark(node) or isinstance(node, ast.Raise)):  # What raises has no checkpoints.
        yield _Step(node, guards, outermost)


def _unshared(old: list[_Step], new: list[_Step]) -> tuple[list[_Step], list[_Step]]:
    matcher = SequenceMatcher(None, [x.key for x in old], [x.key for x in new], autojunk=False)
    spans = [span for tag, *span in matcher.get_opcodes() if tag != "equal"]
    return [x for a, b, _, _ in spans for x in old[a:b]], [
        x for _, _, a, b in spans for x in new[a:b]
    ]


def _choices(step: _Step) -> Iterator[ast.IfExp]:
    return (each for each in ast.walk(step.node) if isinstance(each, ast.IfExp))
