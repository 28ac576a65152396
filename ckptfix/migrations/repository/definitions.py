"""A script's top-level names: what each mentions, and which differ between two versions.

This only decides what is worth analysing, and runs on every commit, so it makes do with the
standard library's parser. Where it is unsure, it says yes.
"""

from __future__ import annotations

import ast
import builtins
import posixpath
import re
import sys
import warnings
from collections.abc import Iterator
from functools import cached_property
from importlib.util import decode_source
from typing import NamedTuple

_WORD = re.compile(r"[^\W\d]\w*")
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_FRAMEWORKS = ("torch", "mindspore", "paddle")


class Import(NamedTuple):
    module: str  # With its leading dots.
    name: str | None  # None for the module itself.


class Definitions:
    """Raises SyntaxError or ValueError for a file that this Python cannot read."""

    def __init__(self, path: str, data: bytes) -> None:
        self.path, text = path, decode_source(data)
        self._lines = text.split("\n")
        self.statements: dict[str, list[ast.stmt]] = {}  # Those that bind or change each name.
        self.imports: dict[str, list[Import]] = {}  # By the name that they bind, or "*".
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            body = ast.parse(text).body
        for statement in body:
            for name in dict.fromkeys(self._bound(statement)):
                self.statements.setdefault(name, []).append(statement)

    def _bound(self, node: ast.AST) -> Iterator[str]:
        match node:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                yield name
            case ast.Import(names):
                for each in names:
                    bound = each.asname or each.name.partition(".")[0]
                    self.imports.setdefault(bound, []).append(Import(each.name, None))
            case ast.ImportFrom(module, names, level):
                for each in names:
                    found = Import("." * level + (module or ""), each.name)
                    self.imports.setdefault(each.asname or each.name, []).append(found)
            case ast.If(ast.Compare(ast.Name("__name__"))):
                pass
            case ast.Name(name, ast.Store()):
                yield name
            case (
                ast.Expr(ast.Call(ast.Attribute(ast.Name(name))))
                | ast.Attribute(ast.Name(name), _, ast.Store())
                | ast.Subscript(ast.Name(name), _, ast.Store())
            ):
                yield name
            case ast.stmt() | ast.excepthandler() | ast.Tuple(_, ast.Store()):
                for child in ast.iter_child_nodes(node):
                    yield from self._bound(child)

    def text_of(self, node: ast.stmt) -> str:
        first = min(each.lineno for each in [node, *getattr(node, "decorator_list", ())])
        return "\n".join(self._lines[first - 1 : node.end_lineno])

    @cached_property
    def mentions(self) -> dict[str, set[str]]:
        """The words in each definition."""
        return {
            name: set(_WORD.findall("\n".join(map(self.text_of, statements))))
            for name, statements in self.statements.items()
        }

    def _definition(self, name: str) -> ast.AST | None:
        nested = (inner for each in self.statements.get(name, ()) for inner in _definitions(each))
        return next((each for each in nested if each.name == name), None)

    @cached_property
    def models(self) -> list[str]:
        """The classes that may be modules of a framework."""
        return [name for name in self.statements if self._may_be_model(name, {name})]

    def _may_be_model(self, name: str, below: set[str]) -> bool:
        node = self._definition(name)
        for base in node.bases if isinstance(node, ast.ClassDef) else ():
            head, dot, rest = ast.unparse(base).partition("[")[0].partition(".")
            if isinstance(self._definition(head), ast.ClassDef) and head not in below:
                if self._may_be_model(head, below | {head}):
                    return True
            elif head in self.imports:
                module, member = self.imports[head][-1]
                top, *inner = f"{module}.{member}{dot}{rest}".split(".")
                if "nn" in inner or not (top in _FRAMEWORKS or top in sys.stdlib_module_names):
                    return True
                if top in _FRAMEWORKS and re.search("Module|Cell|Layer", inner[-1]):
                    return True
            elif not hasattr(builtins, head):
                return True
        return False

    def is_factory(self, name: str) -> bool:
        """Whether it is a public function, beside models, that gives something for no arguments."""
        node = self._definition(name)
        if not (isinstance(node, ast.FunctionDef) and self.models) or name.startswith("_"):
            return False
        given = node.args
        needs_none = len(given.posonlyargs + given.args) == len(given.defaults)
        returns = isinstance(node.body[-1], ast.Return) and node.body[-1].value is not None
        return needs_none and all(given.kw_defaults) and returns

    def unlike(self, other: Definitions) -> set[str]:
        """The names that differ in more than comments, layout, docstrings and type hints."""
        if self.imports.get("*") != other.imports.get("*"):
            return {*self.statements, *other.statements}
        names = {*self.statements, *self.imports, *other.statements, *other.imports}
        return {name for name in names if not self._is_alike(other, name)}

    def _is_alike(self, other: Definitions, name: str) -> bool:
        mine, theirs = self.statements.get(name, []), other.statements.get(name, [])
        return self.imports.get(name) == other.imports.get(name) and (
            list(map(self.text_of, mine)) == list(map(other.text_of, theirs))
            or list(map(_meaning, mine)) == list(map(_meaning, theirs))
        )

    def edited_conditions(self, other: Definitions, name: str) -> set[str]:
        """The names that decide which way a definition goes, where it differs from the other's."""
        known = {other.text_of(each) for each in other._inner(name)}
        edited = (each for each in self._inner(name) if self.text_of(each) not in known)
        nodes = (node for statement in edited for node in ast.walk(statement))
        tests = (node.test for node in nodes if isinstance(node, ast.If | ast.IfExp))
        return {word for test in tests for word in _WORD.findall(ast.unparse(test))}

    def _inner(self, name: str) -> Iterator[ast.stmt]:
        waiting = list(self.statements.get(name, ()))
        for statement in waiting:
            if isinstance(statement, _SCOPES):
                waiting += statement.body
            else:
                yield statement

    def thresholds(self) -> set[tuple[str, int]]:
        """Each word that is compared with a whole number anywhere, with that number."""
        nodes = (n for each in self.statements.values() for s in each for n in ast.walk(s))
        return {
            (word, operand.value)
            for node in nodes
            if isinstance(node, ast.Compare)
            for operand in ast.walk(node)
            if isinstance(operand, ast.Constant) and type(operand.value) is int
            for word in _WORD.findall(ast.unparse(node))
        }

    def last_part(self, module: str) -> str:
        """The name of the file or package that an import of `module` reads."""
        if module.strip("."):
            return module.rpartition(".")[2]
        return posixpath.basename(posixpath.normpath(self.path + "/.." * len(module)))


def module_name(path: str) -> str:
    return posixpath.basename(path.removesuffix(".py").removesuffix("/__init__"))


def _definitions(node: ast.AST) -> Iterator[ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef]:
    if isinstance(node, _SCOPES):
        yield node
    elif isinstance(node, ast.stmt | ast.excepthandler):
        for child in ast.iter_child_nodes(node):
            yield from _definitions(child)


def _meaning(node: object) -> object:
    if isinstance(node, list):
        is_text = (isinstance(x, ast.Expr) and isinstance(x.value, ast.Constant) for x in node)
        return tuple(_meaning(each) for each, skip in zip(node, is_text) if not skip)
    if not isinstance(node, ast.AST):
        return repr(node)
    hints = ("returns", "annotation") if isinstance(node, ast.FunctionDef | ast.arg) else ()
    return type(node), *(_meaning(v) for name, v in ast.iter_fields(node) if name not in hints)
