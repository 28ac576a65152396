"""Configs that declare no fields: a dict or a namespace, which has whatever the code reads."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

from ckptfix.analysis.arguments.form import Argument, Call, Form
from ckptfix.analysis.arguments.signatures import (
    attempt,
    constructors,
    is_config_class,
    parameters_of,
)
from ckptfix.analysis.arguments.values import Path, is_plain
from ckptfix.analysis.python.state import run

_NAMESPACES = ("Namespace", "argparse.Namespace", "SimpleNamespace", "types.SimpleNamespace")

Guess = Callable[[Path], Any]


def add_dict(form: Form, at: Path, guess: Guess) -> None:
    class Fields(dict[str, Any]):
        def __missing__(self, name: str) -> Any:
            if not isinstance(name, str):
                raise KeyError(name)
            return self.setdefault(name, _needed(form, (*at, name), guess))

        def get(self, name: str, default: Any = None) -> Any:
            if isinstance(name, str):
                form.arguments.setdefault((*at, name), Argument((*at, name), default))
            return super().get(name, default)

    form.replace_call(at, Call("dict", Fields, is_loose=True))


def add_namespace(form: Form, at: Path, guess: Guess, usual: Any = None) -> None:
    """`usual` is an object whose attributes serve as defaults."""

    class Fields(SimpleNamespace):
        def __getattr__(self, name: str) -> Any:
            path = (*at, name)
            if name.startswith("_"):
                raise AttributeError(name)
            if hasattr(usual, name):
                if is_plain(value := getattr(usual, name)):
                    form.arguments.setdefault(path, Argument(path, value, preset=True))
                return value
            if AttributeError in run.catching[-1:]:  # The code has a default of its own.
                form.arguments.setdefault(path, Argument(path, None))
                raise AttributeError(name)
            return vars(self).setdefault(name, _needed(form, path, guess))

    imported = [x for x in _NAMESPACES if attempt(partial(form.lookup, x)) is SimpleNamespace]
    text, end = (imported[0], "") if imported else ('type("Namespace", (), dict', ")")
    form.replace_call(at, Call(text, Fields, is_loose=True, end=end))


def _needed(form: Form, path: Path, guess: Guess) -> Any:
    form.arguments[path] = Argument(path, guess(path), required=True)
    return form.arguments[path].default


def adopt_class(form: Form, at: Path, guess: Guess) -> bool:
    """Replace a namespace by a config class at hand that has all the fields that were read."""
    needed = {x.name for x in form.arguments.values() if x.path[:-1] == at and x.required}
    for name, config in _config_classes(form) if needed else ():
        declared = {p.name for each in constructors(config) for p in parameters_of(each, True)}
        usual = attempt(config)
        if needed & declared and needed <= {*declared, *dir(config), *dir(usual)}:
            form.add_call(at, name, config)
            return True
        if 2 * len(needed & set(dir(usual))) > len(needed):  # Its fields are set after it is made.
            add_namespace(form, at, guess, usual)
            return True
    return False


def _config_classes(form: Form) -> Iterator[tuple[str, type]]:
    script = form.program.module.script
    own = [each.defines for each in script.statements if each.is_class and each.defines]
    imported = re.findall(r"\b[A-Z]\w+", " ".join(re.findall(r"import (.*)", script.text)))
    # The others may have come by `import *`.
    named = re.findall(r"\b[A-Z]\w+", script.text) if "import *" in script.text else []
    for name in dict.fromkeys([*own, *imported, *named]):
        if is_config_class(config := attempt(partial(form.lookup, name))):
            yield name, config
