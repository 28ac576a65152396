"""Text for a script's values that is equal in two versions only if they behave the same."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from itertools import chain
from pathlib import Path
from types import MethodType, SimpleNamespace
from typing import Any

from ckptfix.analysis.python.attributes import is_scripted
from ckptfix.analysis.python.functions import Function
from ckptfix.analysis.python.opaque import Opaque
from ckptfix.dataflow.tensor import Stored, Tensor
from ckptfix.dataflow.unknown import Unknown
from ckptfix.frameworks.base import Component

DEEPEST = 24
_PLAIN = frozenset({int, str, float, bool, type(None)})

# Whether a name at the top of a file is the same in both versions, with all that it uses.
IsUnchanged = Callable[[Path, str], bool]


class _MayDiffer(Exception):
    """The text would not show it."""


class Likeness:
    """With `allows_weights`, a module counts by its classes and attributes all the way down."""

    def __init__(self, is_unchanged: IsUnchanged, allows_weights: bool = False) -> None:
        self._is_unchanged, self._allows_weights = is_unchanged, allows_weights
        self._callables: dict[Any, str] = {}

    def of(self, value: Any) -> str | None:
        """Nothing for a value that holds tensors, or code that has changed."""
        try:
            return self._text(value, DEEPEST)
        except _MayDiffer:
            return None

    def _text(self, value: Any, depth: int) -> str:
        if type(value) in _PLAIN:
            return repr(value)
        if type(value) in (tuple, dict, set) and not value:  # A module has several.
            return "()"
        if type(value) is type and value in self._callables:
            return self._callables[value]
        if isinstance(value, Unknown):
            return value.text if isinstance(value, Opaque) else "?"
        if isinstance(value, Stored) and self._allows_weights:
            return "weight"
        if not depth or isinstance(value, Tensor | MethodType):
            raise _MayDiffer
        if isinstance(value, Function) and not value.home:
            path, text, names = value.closure()
            self._require_unchanged(path, *set(re.findall(r"\w+", text)) - names.keys())
            return text + self._text(names, depth - 1)
        if (members := _members(value)) is not None:
            texts = [repr(x) if type(x) in _PLAIN else self._text(x, depth - 1) for x in members]
            return f"({', '.join(texts)})"
        if not callable(value):
            return repr(value)
        if value not in self._callables:
            self._callables[value] = self._name(value)
        return self._callables[value]

    def _name(self, value: Any) -> str:
        if isinstance(value, Function):
            home = value.home
        elif isinstance(value, type) and is_scripted(value):
            home = vars(value).get("__home__")
        else:  # Both versions have the same stand-ins.
            return f"<{id(value)}>"
        self._require_unchanged(home, value.__name__)
        return f"{home}::{value.__name__}"

    def _require_unchanged(self, path: Path | None, *names: str) -> None:
        if not (path and all(self._is_unchanged(path, name) for name in names)):
            raise _MayDiffer


def is_changeable(value: Any) -> bool:
    """Whether code that is given this value could change it for others."""
    if isinstance(value, partial):
        return is_changeable((value.func, *value.args, *value.keywords.values()))
    if isinstance(value, Function):
        return not value.home and bool(value.closure()[2])
    if isinstance(value, tuple):
        return any(map(is_changeable, value))
    return type(value) not in _PLAIN and _members(value) is not None


def _members(value: Any) -> list[Any] | None:
    """What a value is made of, if it is made of others."""
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    is_record = is_scripted(type(value)) or isinstance(value, (Component, SimpleNamespace))
    fields = chain(*vars(value).items()) if is_record else ()
    if isinstance(value, (tuple, list, dict, set, frozenset)):
        items = chain(*value.items()) if isinstance(value, dict) else value
        return [type(value), *items, *([...] if is_record else ()), *fields]
    return [type(value), *fields] if is_record else None
