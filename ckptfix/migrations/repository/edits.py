"""What the text of a changed definition tells of the change."""

from __future__ import annotations

import ast
import re
from copy import copy
from typing import NamedTuple

from ckptfix.migrations.repository.conditions import Condition, conditions
from ckptfix.migrations.repository.definitions import (
    Definitions,
    edited_functions,
    is_remark,
    meaning,
    word_of,
)

_MOVES = re.compile(
    "cat|stack|chunk|split|bind|shape|view|flat|permute|transpose|dim|axes|rearrange|einsum|flip"
    "|roll|repeat|gather|select|narrow|shuffle|fold|pad",
    re.IGNORECASE,
)


class Edit(NamedTuple):
    conditions: list[Condition]
    methods: set[str]  # That both versions have, and spell otherwise.
    local: set[str]  # Those that are called as before, and arrange their results as before.
    has_other_defaults: bool  # For arguments of the constructor.


def edit_of(old: Definitions, new: Definitions, name: str) -> Edit:
    sides = edited_functions(old, new, name)
    before, after = ({x.name: x for x in side} for side in sides)
    shared = before.keys() & after.keys()
    local = {each for each in shared if _outward(before[each]) == _outward(after[each])}
    was, now = (_defaults(side.get("__init__")) for side in (before, after))
    has_others = any(was[each] != now[each] for each in was.keys() & now.keys())
    return Edit(list(conditions(sides)), shared, local, has_others)


def _defaults(function: ast.FunctionDef | None) -> dict[str, object]:
    if function is None:
        return {}
    given = function.args
    pairs = *zip(given.args[::-1], given.defaults[::-1]), *zip(given.kwonlyargs, given.kw_defaults)
    return {argument.arg: meaning(default) for argument, default in pairs}


def _outward(function: ast.FunctionDef) -> object:
    arranging = (_arrangement(each) for each in function.body if not is_remark(each))
    return meaning(function.args), *(tuple(each) for each in arranging if each)


def _arrangement(statement: ast.stmt) -> list[object]:
    """The parts of a statement that may move channels, or choose among results."""
    return [
        meaning(node)
        for node in ast.walk(statement)
        if isinstance(node, ast.Subscript | ast.Tuple | ast.List | ast.Dict)
        or (isinstance(node, ast.Call) and _MOVES.search(word_of(node.func) or ""))
    ]


def changed_functions(old: Definitions, new: Definitions, name: str) -> set[str] | None:
    """The functions, or a class's methods, that differ. Nothing if more than those does."""
    statements = [each.statements.get(name, []) for each in (old, new)]
    if all(isinstance(x, ast.FunctionDef) and not x.decorator_list for s in statements for x in s):
        return {name}
    match statements:
        case [[ast.ClassDef() as before], [ast.ClassDef() as after]]:
            if _but_for_methods(before) == _but_for_methods(after):
                return _changed_methods(old, new, name)
    return None


def new_attributes(old: Definitions, new: Definitions, name: str) -> set[str]:
    """Those that `changed_functions` passes over, though another file may read them."""
    statements = (x for each in edited_functions(old, new, name)[1] for x in each.body)
    targets = (x for each in statements if isinstance(each, ast.Assign) for x in each.targets)
    return {each.attr for each in targets if isinstance(each, ast.Attribute)} - old.words


def _but_for_methods(node: ast.AST | None) -> object:
    if not isinstance(node, ast.ClassDef):
        return None
    rest = [each for each in node.body if not isinstance(each, ast.FunctionDef)]
    return [meaning(each) for each in (node.bases, node.keywords, node.decorator_list, rest)]


def _changed_methods(old: Definitions, new: Definitions, name: str) -> set[str]:
    before, after = edited_functions(old, new, name)
    olds = {(each.name, meaning(each)) for each in before}
    news = {(each.name, meaning(_without_new_options(each, old.words))) for each in after}
    return {name for name, _ in olds ^ news}


def _without_new_options(method: ast.FunctionDef, known: set[str]) -> ast.FunctionDef:
    """Less the last parameters and the plain attributes whose names no earlier code knows."""

    def is_new(statement: ast.stmt) -> bool:
        match statement:
            case ast.Assign([ast.Attribute(ast.Name("self"), name)], ast.Constant()):
                return name not in known
            case ast.Assign([ast.Attribute(ast.Name("self"), name)], ast.Name(value)):
                return name not in known and value in options
        return False

    method, options = copy(method), set[str]()
    given = method.args = copy(method.args)
    while given.defaults and given.args and given.args[-1].arg not in known and not given.vararg:
        options.update([given.args[-1].arg] * isinstance(given.defaults[-1], ast.Constant))
        given.args, given.defaults = given.args[:-1], given.defaults[:-1]
    method.body = [each for each in method.body if not is_new(each)]
    return method
