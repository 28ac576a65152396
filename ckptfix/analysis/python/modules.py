"""A file's names. Each statement at the top of a file runs only when a name needs it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import libcst as cst

from ckptfix.analysis.python.attributes import Namespace
from ckptfix.analysis.python.calls import BUILTINS
from ckptfix.analysis.python.expressions import evaluate
from ckptfix.analysis.python.functions import Function
from ckptfix.analysis.python.opaque import Opaque
from ckptfix.analysis.python.scopes import ABSENT, Deferred
from ckptfix.analysis.python.state import Frame, run
from ckptfix.analysis.python.statements import execute
from ckptfix.analysis.source import effects
from ckptfix.analysis.source.outline import Script
from ckptfix.frameworks import plugins

if TYPE_CHECKING:
    from ckptfix.analysis.python.importer import Importer

_REGISTERS = re.compile(r"^(?:@(?!dataclass|torch\.)|[\w.]*regist[\w.]*\()", re.MULTILINE)


def _likeness(module: str, name: str) -> int:
    stem = module.rpartition(".")[2].replace("_", "")
    return len(stem) * name.lower().replace("_", "").startswith(stem)


def _is_source(value: Any) -> bool:
    """Whether it comes from a file that is read, and not from a stand-in."""
    return isinstance(value, Module) or not isinstance(value, Namespace | Opaque)


class Module(Namespace):
    """A source file, or a folder that has no `__init__.py`."""

    def __init__(self, importer: Importer, name: str, path: Path, script: Script) -> None:
        self.importer: Importer = importer
        self.name, self.path, self.script = name, path, script
        self.is_package = path.name == "__init__.py"
        self.stars: dict[int, list[tuple[str, Deferred]]] = {}  # By statement, its star imports.
        self._bound: dict[int, dict[str, Any]] = {}  # By statement, the names that it bound.
        self._settled: dict[str, Any] = {}
        self._assigned: set[str] = set()  # Those of them that other code has set.
        self._builtins: set[str] = set()  # Those that the file is known not to hide.
        self._searching: set[str] = set()
        self._running: list[int] = []  # The statements that are under way.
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
                self._running.append(number)
                try:
                    execute(chunk.tree, frame)
                except Exception as error:
                    run.failures.append(Opaque(self.name, f"importing it raises {error!r}"))
                finally:
                    self._running.pop()
        return self._bound[number]

    def _own(self, name: str, horizon: int | None) -> tuple[int, Any]:
        found = -1, ABSENT
        if name in self.script.text:
            for number in effects.index(self.script).get(name, ()):
                if horizon is not None and number >= horizon:
                    break
                if self._running and number > self._running[-1] and found[1] is not ABSENT:
                    break  # A function that a statement calls sees nothing of the later ones.
                statement = self.script.statements[number]
                # A decorator is run for its side effect only where the registry itself lives.
                if statement.defines not in (None, name) and isinstance(found[1], Deferred):
                    if isinstance(found[1].force(), Namespace | Opaque):
                        continue
                if name in (bound := self._run(number)):
                    found = number, bound[name]
        return found

    def _starred(self, name: str, after: int, horizon: int | None) -> Any:
        if name in self._searching or not effects.STAR.search(self.script.text):
            return ABSENT
        self._searching.add(name)
        try:
            sources: list[tuple[str, Deferred]] = []
            for number in effects.index(self.script).get("*", ()):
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
        if horizon is None and name in (self._assigned if self._running else self._settled):
            return self._settled[name]
        number, value = self._own(name, horizon) if name not in self._plugin else (-1, ABSENT)
        if name in self._plugin and name in effects.index(self.script):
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
        if horizon is None and value is not ABSENT and not self._running:
            return self._settled.setdefault(name, value)
        return value

    def visible(self, name: str, horizon: int | None) -> Any:
        """What a name means to the code in this file."""
        if horizon is None and name in self._builtins:
            return BUILTINS[name]
        if horizon is None and name in self._settled and not self._running:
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
        if name not in self.script.text and not effects.STAR.search(self.script.text):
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
        if value is ABSENT and name[:2] != "__" and "def __getattr__" in self.script.text:
            if isinstance(fallback := self.defined("__getattr__", stars=False), Function):
                return fallback(name)
        if value is ABSENT:
            raise AttributeError(f"module '{self.name}' has no attribute '{name}'")
        return value

    def set(self, name: str, value: Any) -> None:
        if self._running and self._running[-1] in effects.index(self.script).get(name, ()):
            self._bound[self._running[-1]][name] = value
        else:
            self._settled[name] = value
            self._assigned.add(name)
        self._builtins.discard(name)

    @property
    def is_a_library(self) -> bool:
        return bool(self._plugin)

    @cached_property
    def is_the_projects(self) -> bool:
        return not (self._plugin or {"site-packages", "dist-packages"} & set(self.path.parts))

    def register_all(self, subclasses_too: bool) -> bool:
        """Run the decorators and calls that may fill a registry. Say whether any had not run."""
        if self._registered or not (subclasses_too or _REGISTERS.search(self.script.text)):
            return False
        self._registered = True
        return self._run_all(
            number
            for number, each in enumerate(self.script.statements)
            if _REGISTERS.match(each.code) or (subclasses_too and each.is_class)
        )

    def apply_settings(self, to_libraries: bool = False) -> bool:
        """Run the statements that change what the file imports. Say whether any had not run."""
        return self._run_all(
            number
            for number, name in effects.settings(self.script)
            if to_libraries or _is_source(self.defined(name, number))
        )

    def _run_all(self, numbers: Iterable[int]) -> bool:
        due = [number for number in numbers if number not in self._bound]
        for number in due:
            self._run(number)
        return bool(due)

    @property
    def _idle(self) -> list[tuple[str, str]]:
        return [] if self._plugin else effects.idle_imports(self.script)

    def idle_files(self) -> list[Module]:
        """Load the files that idle imports read, and return those that they name as a whole."""
        found = (self.importer.find(dotted, self) for _, dotted in self._idle)
        return [each for each in found if isinstance(each, Module)]

    def import_idle(self) -> None:
        """Also work out what they take from those files, which may lead on to others."""
        self.idle_files()
        for name, _ in self._idle:
            self.defined(name, stars=False)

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
        return (name for name in effects.index(self._module.script) if name != "*" and name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)
