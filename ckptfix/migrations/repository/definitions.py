"""A script's top-level names: what each mentions, and which differ between two versions.

This only decides what is worth analysing, and runs on every commit, so it makes do with the
standard library's parser. Where it is unsure, it says yes.
"""

from __future__ import annotations

import ast
import posixpath
import re
from collections.abc import Iterator
from functools import cached_property, lru_cache
from importlib.util import decode_source
from typing import NamedTuple

from ckptfix.analysis.source import syntax

UNREADABLE = (SyntaxError, ValueError, LookupError, RecursionError, MemoryError)

WORD = re.compile(r"[^\W\d]\w*")
_SETTER = re.compile("^set_|regist")
SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class Import(NamedTuple):
    module: str  # With its leading dots.
    name: str | None  # None for the module itself.


class Definitions:
    """Raises one of `UNREADABLE` for a file that this Python cannot read."""

    def __init__(self, path: str, data: bytes) -> None:
        self.path, text = path, decode_source(data)
        self.lines = text.split("\n")
        self.statements: dict[str, list[ast.stmt]] = {}  # Those that bind or change each name.
        self.imports: dict[str, list[Import]] = {}  # By the name that they bind, or "*".
        self._uses: dict[str, set[str]] = {}
        self._words_in: dict[str, set[str]] = {}
        for statement in syntax.parse(text).body:
            for name in dict.fromkeys(self._bound(statement)):
                self.statements.setdefault(name, []).append(statement)

    def _bound(self, node: ast.AST) -> Iterator[str]:
        match node:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                yield name
            case ast.Import() | ast.ImportFrom():
                for name, each in _imports(node):
                    self.imports.setdefault(name, []).append(each)
            case ast.If(ast.Compare(ast.Name("__name__"))):
                pass
            case ast.Name(name, ast.Store()):
                yield name
            case (
                ast.Attribute(ctx=ast.Store() | ast.Del())
                | ast.Subscript(ctx=ast.Store() | ast.Del())
            ):
                yield from _root(node)
            case ast.Expr(ast.Call(ast.Name(name) | ast.Call(ast.Name(name)))):
                yield from [name] * bool(_SETTER.search(name))
                yield from self._set_by(name)
            case ast.Expr(ast.Call(function)):
                yield from _root(function)
            case ast.stmt() | ast.excepthandler() | ast.Tuple(_, ast.Store()):
                for child in ast.iter_child_nodes(node):
                    yield from self._bound(child)

    def _set_by(self, function: str) -> set[str]:
        """The names at the top of the file that a function, as defined so far, binds or changes."""
        found = set[str]()
        for node in (x for each in self.statements.get(function, ()) for x in ast.walk(each)):
            match node:
                case ast.Global(names):
                    found.update(names)
                case ast.Expr(ast.Call(ast.Attribute() as target)) | ast.Assign(
                    [ast.Attribute() | ast.Subscript() as target]
                ):
                    found.update(self.statements.keys() & _root(target))
        return found

    def text_of(self, node: ast.stmt) -> str:
        first = min(each.lineno for each in [node, *getattr(node, "decorator_list", ())])
        return "\n".join(self.lines[first - 1 : node.end_lineno])

    @cached_property
    def mentions(self) -> dict[str, set[str]]:
        """The words in each definition."""
        return {
            name: set(WORD.findall("\n".join(map(self.text_of, statements))))
            for name, statements in self.statements.items()
        }

    @property
    def settings(self) -> set[str]:
        """The imported names that statements change, or call to set something."""
        return self.imports.keys() & self.statements.keys()

    def inner_imports(self) -> Iterator[tuple[str, Import]]:
        """Those inside functions, each with the name at the top of the file that holds it."""
        for name in (name for name, words in self.mentions.items() if "import" in words):
            for node in (x for each in self.statements[name] for x in ast.walk(each)):
                yield from ((name, each) for _, each in _imports(node))

    def is_idle(self, name: str) -> bool:
        """Whether nothing uses an import, so that it may be there for its effects."""
        return name in self.imports and name not in self.words

    def registered_as(self, name: str) -> set[str]:
        """The strings by which other code may find what these statements put in a registry."""
        nodes: list[ast.AST] = []
        for each in self.statements.get(name, ()):
            nodes += getattr(each, "decorator_list", [each] * (name in self.imports))
        constants = (
            x.value for each in nodes for x in ast.walk(each) if isinstance(x, ast.Constant)
        )
        found = {each for each in constants if isinstance(each, str) and each.isidentifier()}
        is_function = isinstance(self.definition(name), ast.FunctionDef)
        return found | {name} if nodes and is_function and not self.is_factory(name) else found

    @property
    def exports(self) -> set[str]:
        """What a star import of the file gives, apart from its own imports."""
        public = {name for name in self.statements if name[0] != "_"}
        return public & self.mentions.get("__all__", public)

    @cached_property
    def words(self) -> set[str]:
        return set().union(*self.mentions.values())

    def uses(self, name: str) -> set[str]:
        """The words in a definition's code. That is slower to find than `mentions`."""
        if name not in self._uses:
            nodes = (node for each in self.statements.get(name, ()) for node in ast.walk(each))
            self._uses[name] = {word for node in nodes if (word := word_of(node))}
        return self._uses[name]

    def words_in(self, function: str) -> set[str]:
        """Those in the code of every function and method with this name."""
        if function not in self._words_in:
            nodes = (x for each in self._functions.get(function, ()) for x in ast.walk(each))
            self._words_in[function] = {word for node in nodes if (word := word_of(node))}
        return self._words_in[function]

    @cached_property
    def _functions(self) -> dict[str, list[ast.FunctionDef]]:
        found: dict[str, list[ast.FunctionDef]] = {}
        for name in self.statements:
            for each in self.functions(name):
                found.setdefault(each.name, []).append(each)
        return found

    def functions(self, name: str) -> list[ast.FunctionDef]:
        """A function, or a class's methods."""
        node = self.definition(name)
        return [node] if isinstance(node, ast.FunctionDef) else self.methods(name)

    def users_of(self, name: str) -> Iterator[str]:
        mentioning = (x for x, words in self.mentions.items() if name in words and x != name)
        return (each for each in mentioning if name in self.uses(each))

    def definition(self, name: str) -> ast.AST | None:
        nested = (inner for each in self.statements.get(name, ()) for inner in _definitions(each))
        return next((each for each in nested if each.name == name), None)

    def bases(self, name: str) -> list[str] | None:
        """Those of a class, as they are written. None if the name is not a class."""
        node = self.definition(name)
        if not isinstance(node, ast.ClassDef):
            return None
        return [ast.unparse(base).partition("[")[0] for base in node.bases]

    def is_factory(self, name: str) -> bool:
        """Whether it is a public function that gives something for no arguments."""
        node = self.definition(name)
        if not isinstance(node, ast.FunctionDef) or name.startswith("_"):
            return False
        returns = isinstance(node.body[-1], ast.Return) and node.body[-1].value is not None
        return returns and not _required(node)

    def needs_arguments(self, name: str) -> bool:
        """Whether a class's own constructor does."""
        return any(x.name == "__init__" and _required(x) > 1 for x in self.methods(name))

    def passes_on(self, name: str) -> bool:
        """Whether a name is given as a keyword argument, as the class of a block often is."""
        return re.search(rf"\w={re.escape(name)}\b[^(.]", "\n".join(self.lines)) is not None

    def unlike(self, other: Definitions) -> set[str]:
        """The names that differ in more than comments, layout and what `meaning` leaves out."""
        if self.imports.get("*") != other.imports.get("*"):
            return {"*", *self.statements, *other.statements}
        names = {*self.statements, *self.imports, *other.statements, *other.imports}
        return {name for name in names if not self._is_alike(other, name)}

    def _is_alike(self, other: Definitions, name: str) -> bool:
        mine, theirs = self.statements.get(name, []), other.statements.get(name, [])
        return self.imports.get(name) == other.imports.get(name) and (
            list(map(self.text_of, mine)) == list(map(other.text_of, theirs))
            or meaning(mine, same := self._same_methods(other, name)) == meaning(theirs, same)
        )

    def _same_methods(self, other: Definitions, name: str) -> dict[ast.AST, str]:
        """Those that both versions spell alike. A long class is then quickly compared."""
        edited = {each for side in edited_functions(self, other, name) for each in side}
        return {f: x.text_of(f) for x in (self, other) for f in x.methods(name) if f not in edited}

    def methods(self, name: str) -> list[ast.FunctionDef]:
        body = getattr(self.definition(name), "body", ())
        return [each for each in body if isinstance(each, ast.FunctionDef)]

    def thresholds(self) -> set[tuple[str, int]]:
        """Each word that is compared with a whole number anywhere, with that number."""
        nodes = (n for each in self.statements.values() for s in each for n in ast.walk(s))
        return {
            (word, operand.value)
            for node in nodes
            if isinstance(node, ast.Compare)
            for operand in ast.walk(node)
            if isinstance(operand, ast.Constant) and type(operand.value) is int
            for word in WORD.findall(ast.unparse(node))
        }

    def last_part(self, module: str) -> str:
        """The name of the file or package that an import of `module` reads."""
        if module.strip("."):
            return module.rpartition(".")[2]
        return posixpath.basename(posixpath.normpath(self.path + "/.." * len(module)))


@lru_cache(maxsize=1024)
def edited_functions(old: Definitions, new: Definitions, name: str) -> list[list[ast.FunctionDef]]:
    """For each version, a function or a class's methods, where the other spells them otherwise."""
    before, after = ({x.text_of(each): each for each in x.functions(name)} for x in (old, new))
    shared = before.keys() & after.keys()
    return [[node for text, node in side.items() if text not in shared] for side in (before, after)]


def module_name(path: str) -> str:
    return posixpath.basename(path.removesuffix(".py").removesuffix("/__init__"))


def _imports(node: ast.AST) -> Iterator[tuple[str, Import]]:
    """Those of one statement, by the name that they bind."""
    if isinstance(node, ast.Import):
        for each in node.names:
            yield each.asname or each.name.partition(".")[0], Import(each.name, None)
    elif isinstance(node, ast.ImportFrom):
        module = "." * node.level + (node.module or "")
        for each in node.names:
            yield each.asname or each.name, Import(module, each.name)


def _root(node: ast.AST) -> list[str]:
    """The `a` of `a.b[0].c`, if that is a name."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return [node.id] if isinstance(node, ast.Name) else []


def _definitions(node: ast.AST) -> Iterator[ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef]:
    if isinstance(node, SCOPES):
        yield node
    elif isinstance(node, ast.stmt | ast.excepthandler):
        for child in ast.iter_child_nodes(node):
            yield from _definitions(child)


def _required(function: ast.FunctionDef) -> int:
    given = function.args
    return len(given.posonlyargs + given.args) - len(given.defaults) + given.kw_defaults.count(None)


def word_of(node: ast.AST) -> str | None:
    match node:
        case ast.Name(word) | ast.Attribute(_, word) | ast.Constant(str(word)):
            return word
    return None


def meaning(node: object, known: dict[ast.AST, str] | None = None) -> object:
    """A tree less its docstrings, assertions and type hints. `known` nodes count as their text."""
    if isinstance(node, list):
        return tuple(meaning(each, known) for each in node if not is_remark(each))
    if not isinstance(node, ast.AST):
        return repr(node)
    if known and node in known:
        return known[node]
    is_reused = isinstance(node, ast.stmt) and not isinstance(node, ast.ClassDef)
    return _remembered(node) if is_reused else _meaning_of(node, known)


def _meaning_of(node: ast.AST, known: dict[ast.AST, str] | None = None) -> object:
    fields = [value for name, value in ast.iter_fields(node) if not _is_hint(name, value)]
    if isinstance(node, ast.Try):  # There an assertion may choose the way.
        fields += [each.test for each in ast.walk(node) if isinstance(each, ast.Assert)]
    return type(node), *(meaning(each, known) for each in fields)


_remembered = lru_cache(maxsize=4096)(_meaning_of)


def is_remark(node: object) -> bool:
    is_text = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_text or isinstance(node, ast.Assert | ast.Pass)


def _is_hint(field: str, value: object) -> bool:
    """`ClassVar` and `InitVar` are more than hints to a dataclass."""
    if field not in ("returns", "annotation"):
        return False
    return not (isinstance(value, ast.AST) and "Var" in ast.unparse(value))
