"""Layers that are chosen at run time, as in `self.heads[task](x)`. Each of them is followed."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from ckptfix.analysis.python.state import Internal
from ckptfix.dataflow.graph import Arm, recording
from ckptfix.dataflow.unknown import Unknown
from ckptfix.frameworks.base import Component

MOST_OPTIONS = 64
_NEGATED: dict[type, type] = {ast.NotEq: ast.Eq, ast.IsNot: ast.Is, ast.NotIn: ast.In}


@lru_cache(maxsize=4096)
def arms_of(condition: str) -> tuple[Arm, Arm]:
    """Where a condition holds and where it does not, spelt alike however it is negated."""
    try:
        test, holds = ast.parse(f"({condition}\n)", mode="eval").body, True
    except (SyntaxError, RecursionError):  # It is for a later Python.
        return Arm(condition, True), Arm(condition, False)
    while isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        test, holds = test.operand, not holds
    if isinstance(test, ast.Compare) and len(test.ops) == 1 and type(test.ops[0]) in _NEGATED:
        test.ops, holds = [_NEGATED[type(test.ops[0])]()], not holds
    return Arm(ast.unparse(test), holds), Arm(ast.unparse(test), not holds)


def members_of(container: Any) -> dict[Any, Any]:
    """What a list or dict holds by key, if that is a few layers and nothing else."""
    members: Mapping[Any, Any] = {}
    if type(container) in (list, tuple, dict):
        members = container if type(container) is dict else dict(enumerate(container))
    elif isinstance(container, Component) and hasattr(type(container), "__getitem__"):
        named = container.__framework__.children(container)
        is_dict = hasattr(type(container), "keys")
        members = {name if is_dict else at: each for at, (name, each) in enumerate(named)}
    are_layers = all(isinstance(each, Component) for each in members.values())
    return dict(members) if are_layers and len(members) <= MOST_OPTIONS else {}


class Choice(Unknown, Internal):
    """One of several layers. Calling it calls them all."""

    __slots__ = ("_options",)

    def __init__(self, why: Unknown, options: Sequence[tuple[Arm | None, Any]]) -> None:
        super().__init__(why.reason, why.where)
        self._options = options

    def results(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Iterator[Any]:
        for arm, layer in self._options:
            depth = len(recording.undecided)
            recording.undecided += [self] if arm is None else [arm, self]
            try:
                is_nested = isinstance(layer, Choice)
                found = [*layer.results(args, kwargs)] if is_nested else [layer(*args, **kwargs)]
            finally:
                del recording.undecided[depth:]
            yield from found
