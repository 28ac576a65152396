"""What the text of a changed definition tells of the change."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from copy import copy
from typing import NamedTuple

from ckptfix.migrations.repository.definitions import SCOPES, WORD, Definitions, meaning, word_of

_MOVES = re.compile(
    "cat|stack|chunk|split|bind|shape|view|flat|permute|transpose|dim|axes|rearrange|einsum|flip"
    "|roll|repeat|gather|select|narrow|shuffle|fold|pad",
    re.IGNORECASE,
)
_HOLDS = re.compile(r"\bself\.\w+ = |\.(?:register_|add_|insert_)")


class Edit(NamedTuple):
    flags: set[str]  # The names that decide which way the edited statements go.
    is_local: bool  # Whether a class is called as before, and arranges its results as before.
    is_conditional: bool  # Whether it changes what a class holds only under some arguments.


def edit_of(old: Definitions, new: Definitions, name: str) -> Edit:
    """From the statements that only one version has."""
    idle = _idle_methods(old, new, name)
    ours, theirs = ({x.text_of(s): s for s in _inner(x, name, idle)} for x in (new, old))
    edited = [s for text, s in (ours | theirs).items() if (text in ours) != (text in theirs)]
    nodes = [node for statement in edited for node in ast.walk(statement)]
    tests = (node.test for node in nodes if isinstance(node, ast.If | ast.IfExp))
    flags = {word for test in tests for word in WORD.findall(ast.unparse(test))}
    arranging = [[x for x in map(_arrangement, each.values()) if x] for each in (ours, theirs)]
    heads = [list(_heads(each, name, idle)) for each in (new, old)]
    branches = (x for x in edited if any(isinstance(n, ast.If) for n in ast.walk(x)))
    is_conditional = any(_HOLDS.search(ast.unparse(each)) for each in branches)
    is_alike = arranging[0] == arranging[1] and heads[0] == heads[1]
    return Edit(flags, is_alike and not is_conditional, is_conditional)


def _idle_methods(old: Definitions, new: Definitions, name: str) -> set[ast.AST]:
    """The new public methods, unless earlier ones call them."""
    methods = new.methods(name)
    added = {x.name: x for x in methods if x.name not in old.words and x.name[0] != "_"}
    rest = (new.text_of(each) for each in methods if each.name not in added)
    is_called = added and not added.keys().isdisjoint(WORD.findall("\n".join(rest)))
    return set() if is_called else {*added.values()}


def _heads(script: Definitions, name: str, without: set[ast.AST]) -> Iterator[object]:
    """How a class is derived and its methods are called."""
    node = script.definition(name)
    yield script.bases(name)
    for each in node.body if isinstance(node, ast.ClassDef) else ():
        if each not in without:
            yield meaning(each.args if isinstance(each, ast.FunctionDef) else [each])


def _inner(script: Definitions, name: str, without: set[ast.AST]) -> Iterator[ast.stmt]:
    waiting = list(script.statements.get(name, ()))
    for statement in waiting:
        if isinstance(statement, SCOPES):
            waiting += [each for each in statement.body if each not in without]
        else:
            yield statement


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


def _but_for_methods(node: ast.ClassDef) -> object:
    rest = [each for each in node.body if not isinstance(each, ast.FunctionDef)]
    return [meaning(each) for each in (node.bases, node.keywords, node.decorator_list, rest)]


def _changed_methods(old: Definitions, new: Definitions, name: str) -> set[str]:
    before, after = ({x.text_of(each): each for each in x.methods(name)} for x in (old, new))
    olds = {(x.name, meaning(x)) for text, x in before.items() if text not in after}
    news = {
        (each.name, meaning(_without_new_options(each, old.words)))
        for text, each in after.items()
        if text not in before
    }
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
