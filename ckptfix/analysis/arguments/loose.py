"""Configs that have no class: a dict or a namespace, whose fields are whatever the code reads."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from ckptfix.analysis.arguments.form import Argument, Call, Form, attempt
from ckptfix.analysis.arguments.values import Path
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

    form.calls[at] = Call("dict", Fields)


def add_namespace(form: Form, at: Path, guess: Guess) -> None:
    class Fields(SimpleNamespace):
        def __getattr__(self, name: str) -> Any:
            if name.startswith("_"):
                raise AttributeError(name)
            if AttributeError in run.catching[-1:]:  # The code has a default of its own.
                form.arguments.setdefault((*at, name), Argument((*at, name), None))
                raise AttributeError(name)
            return vars(self).setdefault(name, _needed(form, (*at, name), guess))

    known = (x for x in _NAMESPACES if attempt(lambda: form.lookup(x)) is SimpleNamespace)  # noqa: B023
    form.calls[at] = Call(next(known, '(lambda **fields: type("Config", (), fields))'), Fields)


def _needed(form: Form, path: Path, guess: Guess) -> Any:
    form.arguments[path] = Argument(path, guess(path), required=True)
    return form.arguments[path].default
