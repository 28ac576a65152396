"""A script's top-level names: what each mentions, and which differ between two versions.

This only decides what is worth analysing, and runs on every commit, so it makes do with the
standard library's parser. Where it is unsure, it says yes.
"""

from __future__ import annotations

import ast
import posixpath
import re
from collections.abc import Iterator
from functools import cached_property
from importlib.util import decode_source
from typing import NamedTuple

from ckptfix.analysis.source import syntax

UNREADABLE = (SyntaxError, ValueError, LookupError, RecursionError, MemoryError)

_WORD = re.compile(r"[^\W\d]\w*")
_MOVES = re.compile(
    "cat|stack|chunk|split|bind|shape|view|flat|permute|transpose|dim|axes|rearrange|einsum|flip"
    "|roll|repeat|gather|select|narrow|shuffle|fold|pad",
    re.IGNORECASE,
)
_HOLDS = re.compile(r"\bself\.\w+ = |\.(?:register_|add_|insert_)")
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class Import(NamedTuple):
    module: str  # With its leading dots.
    name: str | None  # None for the module itself.


class Edit(NamedTuple):
    flags: set[str]  # The names that decide which way the edited statements go.
    is_local: bool  # Whether a class is called as before, and arranges its results as before.
    is_conditional: bool  # Whether it changes what a class holds only under some arguments.


class Definitions:
    """Raises one of `UNREADABLE` for a file that this Python cannot read."""

    def __init__(self, path: str, data: bytes) -> None:
        self.path, text = path, decode_source(data)
        self.lines = text.split("\n")
        self.statements: dict[str, list[ast.stmt]] = {}  # Those that bind or change each name.
        self.imports: dict[str, list[Import]] = {}  # By the name that they bind, or "*".
        self._uses: dict[str, set[str]] = {}
        for statement in syntax.parse(text).body:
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
        return "\n".join(self.lines[first - 1 : node.end_lineno])

    @cached_property
    def mentions(self) -> dict[str, set[str]]:
        """The words in each definition."""
        return {
            name: set(_WORD.findall("\n".join(map(self.text_of, statements))))
            for name, statements in self.statements.items()
        }

    def uses(self, name: str) -> set[str]:
        """The words in a definition's code. That is slower to find than `mentions`."""
        if name not in self._uses:
            nodes = (node for each in self.statements.get(name, ()) for node in ast.walk(each))
            self._uses[name] = {word for node in nodes if (word := _word(node))}
        return self._uses[name]

    def users_of(self, name: str) -> Iterator[str]:
        return (x for x, words in self.mentions.items() if name in words and name in self.uses(x))

    def _definition(self, name: str) -> ast.AST | None:
        nested = (inner for each in self.statements.get(name, ()) for inner in _definitions(each))
        return next((each for each in nested if each.name == name), None)

    def bases(self, name: str) -> list[str] | None:
        """Those of a class, as they are written. None if the name is not a class."""
        node = self._definition(name)
        if not isinstance(node, ast.ClassDef):
            return None
        return [ast.unparse(base).partition("[")[0] for base in node.bases]

    def is_factory(self, name: str) -> bool:
        """Whether it is a public function that gives something for no arguments."""
        node = self._definition(name)
        if not isinstance(node, ast.FunctionDef) or name.startswith("_"):
            return False
        returns = isinstance(node.body[-1], ast.Return) and node.body[-1].value is not None
        return returns and not _required(node)

    def needs_arguments(self, name: str) -> bool:
        """Whether a class's own constructor does."""
        return any(x.name == "__init__" and _required(x) > 1 for x in self._members(name))

    def passes_on(self, name: str) -> bool:
        """Whether a name is given as a keyword argument, as the class of a block often is."""
        return re.search(rf"\w={re.escape(name)}\b[^(.]", "\n".join(self.lines)) is not None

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
            or _meaning(mine, same := self._same_methods(other, name)) == _meaning(theirs, same)
        )

    def _same_methods(self, other: Definitions, name: str) -> dict[ast.AST, str]:
        """Those that both versions spell alike. A long class is then quickly compared."""
        ours, theirs = ({node: x.text_of(node) for node in x._members(name)} for x in (self, other))
        shared = {*ours.values()} & {*theirs.values()}
        return {node: text for node, text in (ours | theirs).items() if text in shared}

    def _members(self, name: str) -> list[ast.FunctionDef]:
        body = getattr(self._definition(name), "body", ())
        return [each for each in body if isinstance(each, ast.FunctionDef)]

    def edit_since(self, other: Definitions, name: str) -> Edit:
        """What is known of a change from the statements that only one version has."""
        idle = self._idle_methods(other, name)
        ours, theirs = ({x.text_of(s): s for s in x._inner(name, idle)} for x in (self, other))
        edited = [s for text, s in (ours | theirs).items() if (text in ours) != (text in theirs)]
        nodes = [node for statement in edited for node in ast.walk(statement)]
        tests = (node.test for node in nodes if isinstance(node, ast.If | ast.IfExp))
        flags = {word for test in tests for word in _WORD.findall(ast.unparse(test))}
        arranging = [[x for x in map(_arrangement, each.values()) if x] for each in (ours, theirs)]
        heads = [list(x._heads(name, idle)) for x in (self, other)]
        branches = (x for x in edited if any(isinstance(n, ast.If) for n in ast.walk(x)))
        is_conditional = any(_HOLDS.search(ast.unparse(each)) for each in branches)
        is_alike = arranging[0] == arranging[1] and heads[0] == heads[1]
        return Edit(flags, is_alike and not is_conditional, is_conditional)

    def _idle_methods(self, other: Definitions, name: str) -> set[ast.AST]:
        """The new public methods that no earlier code of the file calls."""
        known = {word for words in other.mentions.values() for word in words}
        added = {x.name: x for x in self._members(name) if x.name not in known and x.name[0] != "_"}
        rest = (x for x in self._members(name) if x.name not in added)
        called = {word for each in rest for word in _WORD.findall(self.text_of(each))}
        return set() if called & added.keys() else {*added.values()}

    def _heads(self, name: str, without: set[ast.AST]) -> Iterator[object]:
        """How a class is derived and its methods are called."""
        node = self._definition(name)
        yield self.bases(name)
        for each in node.body if isinstance(node, ast.ClassDef) else ():
            if each not in without:
                yield _meaning(each.args if isinstance(each, ast.FunctionDef) else [each])

    def _inner(self, name: str, without: set[ast.AST]) -> Iterator[ast.stmt]:
        waiting = list(self.statements.get(name, ()))
        for statement in waiting:
            if isinstance(statement, _SCOPES):
                waiting += [each for each in statement.body if each not in without]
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


def _required(function: ast.FunctionDef) -> int:
    given = function.args
    return len(given.posonlyargs + given.args) - len(given.defaults) + given.kw_defaults.count(None)


def _word(node: ast.AST) -> str | None:
    match node:
        case ast.Name(word) | ast.Attribute(_, word) | ast.Constant(str(word)):
            return word
    return None


def _arrangement(statement: ast.stmt) -> list[object]:
    """The parts of a statement that may move channels, or choose among results."""
    return [
        _meaning(node)
        for node in ast.walk(statement)
        if isinstance(node, ast.Subscript | ast.Tuple | ast.List | ast.Dict)
        or (isinstance(node, ast.Call) and _MOVES.search(_word(node.func) or ""))
    ]


def _meaning(node: object, known: dict[ast.AST, str] | None = None) -> object:
    if isinstance(node, list):
        is_text = (isinstance(x, ast.Expr) and isinstance(x.value, ast.Constant) for x in node)
        return tuple(_meaning(each, known) for each, skip in zip(node, is_text) if not skip)
    if not isinstance(node, ast.AST):
        return repr(node)
    if known and node in known:
        return known[node]
    hints = ("returns", "annotation") if isinstance(node, ast.FunctionDef | ast.arg) else ()
    return type(node), *(
        _meaning(v, known) for name, v in ast.iter_fields(node) if name not in hints
    )
