"""A file's names. Each statement at the top of a file runs only when a name needs it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import libcst as cst

from ckptfix.analysis.python.attributes import Namespace
from ckptfix.analysis.python.calls import BUILTINS
from ckptfix.analysis.python.expressions import evaluate
from ckptfix.analysis.python.opaque import Opaque
from ckptfix.analysis.python.scopes import ABSENT, Deferred
from ckptfix.analysis.python.state import Frame, run
from ckptfix.analysis.python.statements import execute
from ckptfix.analysis.source.outline import Script, Statement
from ckptfix.frameworks import plugins

if TYPE_CHECKING:
    from ckptfix.analysis.python.importer import Importer

_STAR = re.compile(r"import\s*\*")
_MAIN = re.compile(r"if\s+\(?\s*(?:__name__\s*==|\"\"\s*==\s*__name__)")
_REGISTERS = re.compile(r"^(?:@(?!dataclass|torch\.)|[\w.]*regist[\w.]*\()", re.MULTILINE)
_PLAIN_IMPORT = re.compile(r"(?:import ([\w.]+\.)?|from [\w.]+ import )(\w+)")
_SETS = re.compile(r"(\w+)(?:(?:\[.*\]|\.[\w.]+)\s*=[^=]|\.(?:set_\w+|update)\()|(set_\w+)\(")
_WORD = re.compile(r"[^\W\d]\w*")
_CHANGED = re.compile(r"([^\W\d]\w*)\s*(?:\[.*\]\s*=[^=]|\.[\w.]+\s*(?:=[^=]|\())")
_TARGETS = re.compile(r"(?:[^=(]|\([^=]*\))*=(?!=)(?:\s*[\w.]+\s*=(?!=))*")
_BINDERS = re.compile(r"(?:import\s|from\s.*?\simport\b|for\s|with\s)(.*)|(?:def|class)\s+(\w+)")


def _touched(statement: Statement) -> set[str]:
    """The names that a statement may bind or change. Too many only costs time."""
    lines = [statement.script.lines[n].code for n in statement.lines]
    if statement.defines:
        decorators = (line for line in lines if line[0] == "@")
        head = [line for line in lines[: sum(1 for _ in decorators)] if line[0] == "@"]
        # `@registry.register("name")` fills the registry.
        return {statement.defines, *(m[1] for x in head if (m := _CHANGED.match(x, 1)))}
    if _MAIN.match(lines[0]):
        return set()
    names = set()
    for part in (part.strip() for line in lines for part in re.split(r";|(?<=[\w)]):\s", line)):
        if binder := _BINDERS.match(part):
            names.update(_WORD.findall(binder[1] or binder[2] or ""))
        elif changed := _CHANGED.match(part):
            names.add(changed[1])
        elif targets := _TARGETS.match(part):
            names.update(_WORD.findall(targets[0]))
    return names | {m[1] for line in lines if (m := re.match(r"(\w+)\s*:", line))}


@lru_cache(maxsize=1024)
def _index(script: Script) -> dict[str, list[int]]:
    """For each name, the statements that touch it. `*` lists the star imports."""
    index: dict[str, list[int]] = {}
    for number, statement in enumerate(script.statements):
        star = not statement.defines and _STAR.search(statement.code)
        for name in _touched(statement) | ({"*"} if star else set()):
            index.setdefault(name, []).append(number)
    return index


def _likeness(module: str, name: str) -> int:
    stem = module.rpartition(".")[2].replace("_", "")
    return len(stem) * name.lower().replace("_", "").startswith(stem)


class Module(Namespace):
    """A source file, or a folder that has no `__init__.py`."""

    def __init__(self, importer: Importer, name: str, path: Path, script: Script) -> None:
        self.importer: Importer = importer
        self.name, self.path, self.script = name, path, script
        self.is_package = path.name == "__init__.py"
        self.stars: dict[int, list[tuple[str, Deferred]]] = {}  # By statement, its star imports.
        self._bound: dict[int, dict[str, Any]] = {}  # By statement, the names that it bound.
        self._settled: dict[str, Any] = {}
        self._builtins: set[str] = set()  # Those that the file is known not to hide.
        self._searching: set[str] = set()
        self._registered = False

    @cached_property
    def _plugin(self) -> plugins.Plugin:
        return plugins.for_package(self.name.partition(".")[0])

    def replaced_method(self, class_name: str, name: str) -> Any:
        return self._plugin.get(f"{class_name}.{name}") or self._plugin.get(f"*.{name}")

    def _run(self, number: int) -> dict[str, Any]:
        if number not in self._bound:
            with run.apart():
                chunk = self.script.statements[number].parsed
                frame = Frame(self, chunk, horizon=number)
                self._bound[number] = frame.names
                try:
                    execute(chunk.tree, frame)
                except Exception as error:
                    run.failures.append(Opaque(self.name, f"importing it raises {error!r}"))
        return self._bound[number]

    def _own(self, name: str, horizon: int | None) -> tuple[int, Any]:
        found = -1, ABSENT
        if name in self.script.text:
            for number in _index(self.script).get(name, ()):
                if horizon is not None and number >= horizon:
                    break
                statement = self.script.statements[number]
                # A decorator is run for its side effect only where the registry itself lives.
                if statement.defines not in (None, name) and isinstance(found[1], Deferred):
                    if isinstance(found[1].force(), Namespace | Opaque):
                        continue
                if name in (bound := self._run(number)):
                    found = number, bound[name]
        return found

    def _starred(self, name: str, after: int, horizon: int | None) -> Any:
        if name in self._searching or not _STAR.search(self.script.text):
            return ABSENT
        self._searching.add(name)
        try:
            sources: list[tuple[str, Deferred]] = []
            for number in _index(self.script).get("*", ()):
                if number > after and (horizon is None or number < horizon):
                    self._run(number)
                    sources += self.stars.get(number, ())
            sources.reverse()
            if self.is_package:  # Of its hundreds of files, those named alike are read first.
                sources.sort(key=lambda each: -_likeness(each[0], name))
            values = (source.force().exported(name) for _, source in sources)
            return next((each for each in values if each is not ABSENT), ABSENT)
        finally:
            self._searching.discard(name)

    def defined(self, name: str, horizon: int | None = None, stars: bool = True) -> Any:
        """The value of one of the file's names, before statement `horizon` or at the end."""
        if horizon is None and name in self._settled:
            return self._settled[name]
        number, value = self._own(name, horizon) if name not in self._plugin else (-1, ABSENT)
        if name in self._plugin and name in _index(self.script):
            replacement = self._plugin[name]
            if isinstance(replacement, plugins.Lookup):
                find = self.importer.absolute(replacement.module).get
                return lambda *args, **kwargs: replacement.function(find, *args, **kwargs)
            return replacement
        # A package lists dozens of star imports, and none is meant to hide its own names.
        if stars and (value is ABSENT or not self.is_package):
            starred = self._starred(name, number, horizon)
            value = value if starred is ABSENT else starred
        if type(value) is Deferred:
            if name in self._searching:
                return ABSENT
            self._searching.add(name)
            try:
                value = value.force()
            finally:
                self._searching.discard(name)
        if horizon is None and value is not ABSENT:
            self._settled[name] = value
        return value

    def visible(self, name: str, horizon: int | None) -> Any:
        """What a name means to the code in this file."""
        if horizon is None and name in self._builtins:
            return BUILTINS[name]
        if horizon is None and name in self._settled:
            return self._settled[name]
        value = self.defined(name, horizon, stars=name not in BUILTINS)
        if value is ABSENT and horizon is None and name in BUILTINS:
            self._builtins.add(name)
        if value is not ABSENT:
            return value
        own = {"__name__": self.name, "__file__": str(self.path), "__package__": self.package}
        return own.get(name, BUILTINS.get(name, ABSENT))

    @property
    def package(self) -> str:
        return self.name if self.is_package else self.name.rpartition(".")[0]

    def exported(self, name: str) -> Any:
        """What `from ... import *` gives for a name."""
        if name not in self.script.text and not _STAR.search(self.script.text):
            return ABSENT
        listed = self.defined("__all__", stars=False)
        if isinstance(listed, list | tuple) and name not in listed:
            # A decorator may add the definitions that it registers to `__all__`.
            decorated = (s for s in self.script.statements if s.defines == name)
            if not any(each.code[0] == "@" for each in decorated):
                return ABSENT
        elif name[0] == "_" and listed is ABSENT:
            return ABSENT
        return self.defined(name)

    def get(self, name: str) -> Any:
        value = self.defined(name, stars=False)
        if value is ABSENT and self.is_package:
            value = self.importer.submodule(self, name) or ABSENT
        if value is ABSENT:
            value = self.defined(name)
        if value is ABSENT and name == "__dict__":
            return self.as_mapping()
        if value is ABSENT and (name == "__name__" or name in self._plugin):
            return self._plugin.get(name, self.name)
        if value is ABSENT:
            raise AttributeError(f"module '{self.name}' has no attribute '{name}'")
        return value

    def set(self, name: str, value: Any) -> None:
        self._settled[name] = value
        self._builtins.discard(name)

    def register_all(self, libraries_too: bool) -> bool:
        """Run the decorators and calls that may fill a registry. Say whether any had not run."""
        if self._registered or (self._plugin and not libraries_too):
            return False
        self._registered = True
        if not _REGISTERS.search(self.script.text):
            return False
        statements = enumerate(self.script.statements)
        due = [n for n, each in statements if n not in self._bound and _REGISTERS.match(each.code)]
        for number in due:
            self._run(number)
        return bool(due)

    def import_unused(self) -> None:
        """Such an import is there for what it registers."""
        for number, statement in enumerate(() if self._plugin else self.script.statements):
            found = _PLAIN_IMPORT.fullmatch(statement.code.strip())
            if found and len(re.findall(rf"\b{found[2]}\b", self.script.code)) == 1:
                if found[1]:  # Only the top package is bound.
                    self.importer.absolute(found[1] + found[2])
                else:
                    self.defined(found[2], number + 1, stars=False)

    def apply_settings(self) -> None:
        """Run the statements that change what the file imports, though no name needs them."""
        index, statements = _index(self.script), self.script.statements
        for number, statement in enumerate(statements):
            found = not statement.defines and _SETS.match(statement.code)
            if found and (binders := index.get(found[1] or found[2])):
                if statements[binders[0]].code.startswith(("import ", "from ")):
                    self._run(number)

    def as_mapping(self) -> Mapping[str, Any]:
        return _Globals(self)

    def evaluate_text(self, text: str, scope: Frame | None = None, label: str = "eval") -> Any:
        """Evaluate an expression as if it stood at the end of this file, or in `scope`."""
        script = Script(label, f"({text}\n)".encode())
        chunk = script.parse(range(len(script.lines)))
        line = cst.ensure_type(chunk.tree.body[0], cst.SimpleStatementLine)
        expression = cst.ensure_type(line.body[0], cst.Expr).value
        return evaluate(expression, Frame(self, chunk, None, scope or Frame(self, chunk)))


class _Globals(Mapping[str, Any]):
    """`globals()`, which runs only the statements for the names that are asked for."""

    __slots__ = ("_module",)

    def __init__(self, module: Module) -> None:
        self._module = module

    def __getitem__(self, name: str) -> Any:
        if (value := self._module.defined(name)) is ABSENT:
            raise KeyError(name)
        return value

    def __iter__(self) -> Iterator[str]:
        return (name for name in _index(self._module.script) if name != "*" and name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)
