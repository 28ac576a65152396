"""Layers that are chosen at run time, as in `self.heads[task](x)`. Each of them is followed."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from ckptfix.analysis.python.opaque import Opaque
from ckptfix.analysis.python.state import Internal, run
from ckptfix.dataflow import ops
from ckptfix.dataflow.graph import LAYOUT, PREDICATES, SELECTION, Arm, Node, recording
from ckptfix.dataflow.sizes import Symbol
from ckptfix.dataflow.tensor import Tensor, static
from ckptfix.dataflow.unknown import Unknown
from ckptfix.frameworks.base import Component

MOST_OPTIONS = 64
DEEPEST_ROUTE = 6
_LOOKUP = "lookup"
_STEPS = PREDICATES | {
    "add",
    "sub",
    "neg",
    "mod",
    "floordiv",
    "not",
    "xor",
    "gather",
    f"{_LOOKUP}()",
}
_SUMS = re.compile(r"\d* *(?:[-+%^~]|//|\bnot\b) *\d*")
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
            with recording.supposing(self, arm):
                is_nested = isinstance(layer, Choice)
                found = [*layer.results(args, kwargs)] if is_nested else [layer(*args, **kwargs)]
            yield from found


def by_unknown_key(container: Any, key: Tensor | Unknown, spell: Callable[[], str]) -> Any:
    """`container[key]`, if it holds layers or is a table of plain values. Otherwise None."""
    if members := members_of(container):
        written = spell()
        route = _route(key) or "".join(_SUMS.findall(written)).replace(" ", "")
        arms = (replace(arms_of(f"{written} == {each!r}")[0], route=route) for each in members)
        why = Unknown("which layer is meant depends on the input", run.here())
        return Choice(why, list(zip(arms, members.values(), strict=True)))
    if type(container) not in (list, tuple, dict) or not container:
        return None
    table = dict(container if type(container) is dict else enumerate(container))
    if not all(isinstance(each, int | str) for each in table.values()):
        return None
    if isinstance(key, Tensor):
        return ops.opaque(_LOOKUP, key, table)
    return Opaque(f"{_LOOKUP}{static(table)}", key.reason, where=key.where)


def _route(key: Any, depth: int = DEEPEST_ROUTE) -> str:
    """The sums and tables by which an index comes from an input, or from a layer's result."""
    if isinstance(key, Symbol) and depth:
        formulas = (atom.formula or () for atom in key.powers)
        return "".join(_route(x, depth - 1) for formula in formulas for x in formula)
    if isinstance(key, Opaque):
        return key.text if key.text.startswith(_LOOKUP) else ""
    node = key.node if isinstance(key, Tensor) else key
    if not isinstance(node, Node):
        return f"{node} " if isinstance(node, int | str) else ""
    routes = [_route(each, depth - 1) for each in node.inputs] if depth else []
    if node.op in LAYOUT | SELECTION | {"to_int"}:
        return "".join(routes)
    is_step = node.op in _STEPS or not node.depends
    return f"{node.op}{node.arguments}{routes}" if is_step else ""
