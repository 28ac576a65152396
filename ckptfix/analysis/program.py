"""One script with everything that it imports, and the models that can be built from it."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from ckptfix.analysis.inventory import describe_model
from ckptfix.analysis.python.functions import Function
from ckptfix.analysis.python.importer import Importer
from ckptfix.analysis.python.modules import Module
from ckptfix.analysis.python.opaque import RAISED_AT
from ckptfix.analysis.python.stack import with_room
from ckptfix.analysis.python.state import run
from ckptfix.analysis.spec import Spec
from ckptfix.dataflow.unknown import Undecided, Unknown
from ckptfix.errors import BadInput, Refusal
from ckptfix.frameworks.base import Component
from ckptfix.model import Model

_NOT_FOUND = re.compile("KeyError|NoneType")  # What comes of a lookup in an empty registry.


class CannotBuild(Refusal):
    """The constructor raises with these arguments, or cannot be followed."""


def _import_for_effects(module: Module, seen: set[Module]) -> None:
    """What a file of the project imports and never uses may patch or register something."""
    seen.add(module)
    for each in module.idle_files():
        if each not in seen and each.is_the_projects:
            _import_for_effects(each, seen)
            each.apply_settings()


class Program:
    def __init__(self, spec: Spec, roots: Sequence[str] = ()) -> None:
        self.spec = spec
        importer = Importer(spec.files, spec.path, [Path(each).absolute() for each in roots])
        self.module = importer.load(spec.path)
        self.module.script.check_syntax()
        self._imported: set[Module] = set()  # The files whose idle imports have been read.
        with run.anew():
            _import_for_effects(self.module, set())
            self.module.apply_settings(to_libraries=True)

    def value_of(self, expression: str) -> Any:
        """What an expression means at the end of the script."""
        with run.anew():
            return self._evaluate(expression)

    def _evaluate(self, expression: str) -> Any:
        return self.module.evaluate_text(expression, label=f"{self.spec.file}::{expression}")

    @cached_property
    def classes(self) -> dict[str, type]:
        """The script's own classes that are modules of some framework, in its order."""
        names = [each.defines for each in self.module.script.statements if each.is_class]
        values = {name: self.value_of(name) for name in names if name}
        return {
            name: value
            for name, value in values.items()
            if isinstance(value, type) and issubclass(value, Component)
        }

    def maker(self, name: str) -> Any:
        """The class or factory function with this name."""
        value = self.value_of(name)
        if not isinstance(value, Unknown) and (callable(value) or isinstance(value, Function)):
            return value
        known = f"name one of {', '.join(self.classes)}" if self.classes else "check the name"
        raise BadInput(self.spec.file, f"it has no class or function called {name}", known)

    def build(self, name: str, make: Callable[[], Any] | None = None) -> Model:
        """Build the model that the expression `name` gives, or that `make` returns."""
        make = make or (lambda: self._evaluate(name))
        try:
            model = self._build(name, make)
            if not self._fill_registries(libraries_too=bool(model.gaps)):
                return model
        except CannotBuild:
            if not self._fill_registries(libraries_too=True, has_failed=True):
                raise
        return self._build(name, make)

    def _fill_registries(self, libraries_too: bool, has_failed: bool = False) -> bool:
        """A lookup may have gone astray because what fills its registry has not run."""
        modules = self.module.importer.modules
        has_failed = has_failed or any(_NOT_FOUND.search(each.reason) for each in run.failures)
        known = len(modules)
        with run.anew():
            while has_failed and (due := [x for x in modules.values() if x not in self._imported]):
                self._imported.update(due)
                for each in due:
                    each.import_idle()
            is_more = len(modules) > known
            read = [each for each in modules.values() if libraries_too or not each.is_a_library]
            own = [each for each in read if each.is_the_projects]
            by_class = any("__init_subclass__" in each.script.text for each in own)
            ran = [each.register_all(by_class and each.is_the_projects) for each in read]
            return any([is_more, *ran, *map(Module.apply_settings, own)])

    @with_room
    def _build(self, name: str, make: Callable[[], Any]) -> Model:
        remedy = f"check its arguments, as in '{self.spec.file}::{name.partition('(')[0]}(...)'"
        with run.anew():
            try:
                root = make()
            except Undecided as undecided:
                root = undecided.unknown
            except Exception as error:
                raised = getattr(error, RAISED_AT, None)
                cause = f"{name} raises {type(error).__name__}: {error}"
                raise CannotBuild(raised() if raised else self.spec.file, cause, remedy) from None
            if isinstance(root, Unknown):
                where = root.where() if root.where else self.spec.file
                raise CannotBuild(where, f"{name} cannot be followed: {root.reason}", remedy)
            if not isinstance(root, Component):
                cause = f"{name} is a {type(root).__name__}, not a model"
                raise BadInput(self.spec.file, cause, "name a module of torch, MindSpore or Paddle")
            try:
                return describe_model(root, name)
            except Undecided as undecided:
                cause = f"the keys of {name} cannot be followed: {undecided}"
                raise CannotBuild(self.spec.file, cause, remedy) from None
