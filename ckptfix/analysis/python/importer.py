"""Resolving imports to stand-ins or to source files, which are read and never imported."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import libcst as cst
from libcst.helpers import get_full_name_for_node

from ckptfix import frameworks
from ckptfix.analysis.python import standard
from ckptfix.analysis.python.attributes import Namespace
from ckptfix.analysis.python.modules import Module
from ckptfix.analysis.python.opaque import Opaque
from ckptfix.analysis.python.scopes import ABSENT, Deferred, bind
from ckptfix.analysis.python.state import Frame, run
from ckptfix.analysis.source.files import Files
from ckptfix.analysis.source.outline import read_script
from ckptfix.frameworks import plugins

# The parts of Python, and of a framework, whose unknown names could make a layer or add one.
_LOADERS = frozenset({"importlib", "pickle", "pkgutil", "pydoc", "runpy", "shelve"})
_MAY_GIVE_LAYERS = frozenset("nn hub load jit fx export ao quantization distributed vision".split())


class Library(Namespace):
    """A module whose names come from a table. Those that the table lacks are opaque."""

    def __init__(self, name: str, table: Mapping[str, Any], harmless: bool) -> None:
        self.name, self._table, self._harmless = name, table, harmless
        self._found: dict[str, Any] = {}

    def exported(self, name: str) -> Any:
        if name not in self._found:
            dotted = f"{self.name}.{name}"
            if dotted in self._table:
                self._found[name] = self._table[dotted]
            elif any(each.startswith(f"{dotted}.") for each in self._table):
                self._found[name] = Library(dotted, self._table, self._harmless)
            else:
                self._found[name] = ABSENT
        return self._found[name]

    def get(self, name: str) -> Any:
        if (value := self.exported(name)) is not ABSENT:
            return value
        dotted = f"{self.name}.{name}"
        if name == "__name__":
            return self.name
        if AttributeError in run.catching[-1:]:
            raise AttributeError(dotted)
        harmless = self._harmless or _MAY_GIVE_LAYERS.isdisjoint(dotted.split("."))
        harmless &= dotted.partition(".")[0] not in _LOADERS
        return Opaque(dotted, f"{dotted} is not known", harmless)

    def set(self, name: str, value: Any) -> None:
        self._found[name] = value


class Missing(Namespace):
    """A module that could not be found."""

    def __init__(self, name: str) -> None:
        self.name = name

    def exported(self, name: str) -> Any:
        return ABSENT

    def get(self, name: str) -> Any:
        package = self.name if self.name[0] == "." else self.name.partition(".")[0]
        return Opaque(
            f"{self.name}.{name}", f"the source of '{package}' was not found (see --path)"
        )

    def set(self, name: str, value: Any) -> None:
        pass


def _installed() -> list[Path]:
    """Where packages are installed: for the active environment first, then for this Python."""
    prefixes = [Path(os.environ[v]) for v in ("VIRTUAL_ENV", "CONDA_PREFIX") if os.environ.get(v)]
    active = [x for each in prefixes for x in each.glob("[lL]ib/python*/site-packages")]
    return active + [Path(each).absolute() for each in sys.path[1:] if each]


class Importer:
    """The modules that one script can reach."""

    def __init__(self, files: Files, entry: Path, extra_roots: Sequence[Path] = ()) -> None:
        self.files = files
        self.modules: dict[Path, Module] = {}
        self._by_name: dict[str, Any] = {}
        self.environment: dict[str, Any] = {}  # Only what the scripts put there.
        self._standard = standard.names(self.absolute, self.environment)
        self.near = self._roots_near(entry)
        self._roots = [*self.near[:2], *extra_roots, *self.near[2:], *_installed()]

    def _above_package(self, path: Path) -> Path:
        """The folder from which a file would be imported. One level may lack `__init__.py`."""
        top, gaps = path.parent, 0
        for folder in path.parents:
            if self.files.is_file(folder / "__init__.py"):
                top, gaps = folder.parent, 0
            elif (gaps := gaps + 1) > 1:
                break
        return top

    def _roots_near(self, entry: Path) -> list[Path]:
        roots = [self._above_package(entry), entry.parent]
        for folder in entry.parents[:6]:
            roots += [folder, folder / "src"]
            if any((folder / marker).exists() for marker in (".git", "pyproject.toml", "setup.py")):
                break
        return roots

    def load(self, path: Path) -> Module:
        if path not in self.modules:
            parts = path.relative_to(self._above_package(path)).with_suffix("").parts
            name = ".".join(part for part in parts if part != "__init__") or path.parent.name
            data = self.files.read(path) if self.files.is_file(path) else b""
            self.modules[path] = Module(self, name, path, read_script(self.files.label(path), data))
        return self.modules[path]

    def _in_folder(self, folder: Path, name: str, bare_folders: bool = True) -> Module | None:
        for path in (folder / name / "__init__.py", folder / f"{name}.py"):
            if self.files.is_file(path):
                return self.load(path)
        if bare_folders and self.files.is_folder(folder / name):
            return self.load(folder / name / "__init__.py")
        return None

    def submodule(self, package: Module, name: str) -> Module | None:
        return self._in_folder(package.path.parent, name) if name.isidentifier() else None

    def _top_level(self, name: str) -> Any:
        if name in frameworks.LIBRARIES:
            return Library(name, frameworks.names(name), harmless=name == "numpy")
        if (table := plugins.stand_in(name)) is not None:
            return Library(name, table, harmless=name in plugins.WITHOUT_LAYERS)
        if name in standard.MODELLED:
            return Library(name, self._standard, harmless=True)
        builtin = name in sys.stdlib_module_names
        for bare_folders in () if not name.isidentifier() else (False, True)[: 2 - builtin]:
            # A script's own `code.py` or `parser.py` hides the standard one, but a package's not.
            for root in self.near[:1] if builtin else self._roots:
                if found := self._in_folder(root, name, bare_folders):
                    return found
        return Library(name, self._standard, harmless=True) if builtin else Missing(name)

    def _descend(self, start: Any, parts: Sequence[str]) -> Any:
        for part in parts:
            if isinstance(start, Module):
                inner = self.submodule(start, part) if start.is_package else None
                start = inner or Missing(f"{start.name}.{part}")
            elif isinstance(start, Library):
                start = Library(f"{start.name}.{part}", start._table, start._harmless)
            else:
                start = Missing(f"{start.name}.{part}")
        return start

    def absolute(self, dotted: str) -> Any:
        top, *rest = dotted.split(".")
        if top not in self._by_name:
            self._by_name[top] = self._top_level(top)
        return self._descend(self._by_name[top], rest)

    def find(self, written: str, module: Module) -> Any:
        """The module that a file names, with leading dots or without."""
        dotted = written.lstrip(".")
        if not (level := len(written) - len(dotted)):
            return self.absolute(dotted)
        folder = module.path.parents[min(level, len(module.path.parents)) - 1]
        parts = dotted.split(".") if dotted else []
        found = self._descend(self.load(folder / "__init__.py"), parts)
        return Missing(written) if isinstance(found, Missing) else found

    def _require(self, source: Deferred) -> None:
        """An optional dependency that is not at hand is taken not to be installed."""
        if any(issubclass(ImportError, kinds) for kinds in run.catching):
            if isinstance(source.force(), Missing):
                raise ModuleNotFoundError(source.force().name)

    def run_import(self, node: cst.Import, frame: Frame) -> None:
        for each in node.names:
            dotted = each.evaluated_name
            self._require(Deferred(partial(self.absolute, dotted)))
            meant = dotted if each.asname else dotted.partition(".")[0]
            bind(each.evaluated_alias or meant, Deferred(partial(self.absolute, meant)), frame)

    def run_import_from(self, node: cst.ImportFrom, frame: Frame) -> None:
        written = (node.module and get_full_name_for_node(node.module)) or ""
        source = Deferred(partial(self.find, "." * len(node.relative) + written, frame.module))
        self._require(source)
        if isinstance(node.names, cst.ImportStar):
            frame.module.stars.setdefault(frame.horizon or 0, []).append((written, source))
            return
        for each in node.names:
            name = each.evaluated_name
            # A package that loads lazily lists its real imports for type checkers.
            lazy = name == "TYPE_CHECKING" and frame.module.is_package
            value = lazy or Deferred(partial(_member, source, name))
            bind(each.evaluated_alias or name, value, frame)


def _member(source: Deferred, name: str) -> Any:
    try:
        with run.apart():
            return source.force().get(name)
    except AttributeError as error:
        return Opaque(f"{source.force().name}.{name}", str(error))
