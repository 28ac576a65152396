"""Leaving the insides of unchanged parts unbuilt, to compare two models at a glance.

A sealed part has one weight, `**`, and calling it is one unknown operation. It is opened when
code looks inside it.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import MethodType, SimpleNamespace
from typing import Any

from ckptfix.analysis.python.attributes import is_scripted
from ckptfix.analysis.python.functions import Function
from ckptfix.analysis.python.opaque import Opaque
from ckptfix.analysis.python.state import Internal, run
from ckptfix.dataflow import ops
from ckptfix.dataflow.tensor import Stored, Tensor
from ckptfix.dataflow.unknown import Unknown
from ckptfix.frameworks.base import Component

WHOLE = "**"
SEAL, OPENED = "__seal__", "__opened__"
DEEPEST_ARGUMENT = DEEPEST_PART = 8
_HOLDINGS = ("_modules", "_parameters", "_buffers")


@dataclass(eq=False, slots=True)
class Seal(Internal):
    call: str  # Equal for parts that the same code makes from the same values.
    cls: type[Component]
    construct: Callable[[Component], Any]

    def twin(self) -> Component:
        """Another such part, open."""
        part: Component = self.cls.__new__(self.cls)
        self.construct(part)
        return part


class _Unspellable(Exception):
    """A value may differ between the two versions, and its spelling would not show it."""


class Seals:
    """`is_unchanged` tells it of a file's class or function, and of all that this uses."""

    def __init__(self, is_unchanged: Callable[[Path, str], bool]) -> None:
        self._is_unchanged = is_unchanged
        self.wanted: set[str] = set()  # Calls whose parts are built whole.
        self.entered: set[str] = set()  # Calls whose parts are built, with their own parts sealed.
        self.is_used = False
        self._known: list[object] = []  # What is spelt by its address must keep it.

    def call(self, method: Function, part: Component, args: Any, kwargs: Any) -> Any:
        """Call a method of a module, or stand in for it."""
        own, name = vars(part), method.__name__
        if run.tracing and (text := self._as_operation(part, name)):
            weights = [each.tensor for each in part.__framework__.saved(part)]
            return ops.opaque(f"{text}.{name}", weights, *args, **kwargs)
        call = None if own or name != "__init__" else self._call_of(type(part), args, kwargs)
        if call is None or call in self.entered:
            return method.follow((part, *args), kwargs)
        if call in self.wanted:
            with run.sealing(None):
                return method.follow((part, *args), kwargs)
        self.is_used = True
        _library_base(type(part)).__init__(part)  # type: ignore[misc]
        setattr(part, WHOLE, Stored(ops.random((1,))))
        own[SEAL] = Seal(call, type(part), lambda whose: method.follow((whose, *args), kwargs))
        return None

    def _as_operation(self, part: Component, method: str) -> str | None:
        """What to call a method that need not be followed."""
        own = vars(part)
        if SEAL in own and isinstance(getattr(type(part), method, None), Function):
            return str(own[SEAL].call)
        if OPENED in own and method == part.__framework__.entry:
            with suppress(_Unspellable):  # Whatever was done to it since must show.
                return self._as_it_stands(part, DEEPEST_PART)
        return None

    def _as_it_stands(self, part: Any, depth: int) -> str:
        if not (depth and isinstance(part, Component)):
            raise _Unspellable
        own = {k: v for k, v in vars(part).items() if k not in _HOLDINGS and type(v) is not Stored}
        children = part.__framework__.children(part)
        texts = [(name, self._as_it_stands(child, depth - 1)) for name, child in children]
        return f"{self._spelt((type(part), own), DEEPEST_ARGUMENT)}{texts}"

    def look_up(self, part: Component, name: str) -> None:
        """Open a part if its constructor may have set this attribute."""
        own = vars(part)
        if SEAL not in own or (name in own and name[0] != "_") or hasattr(type(part), name):
            return
        if AttributeError in run.catching[-1:] and not _may_set(type(part), name):
            return
        known = vars(own[SEAL].twin()) if run.tracing else {}
        if name in known and _is_plain(known[name]):
            own[name] = known[name]
        else:
            self.open(part)

    def open(self, part: Component) -> None:
        if seal := vars(part).get(SEAL):
            if run.tracing:  # Its keys have been listed already, so it must be built again.
                self.entered.add(seal.call)
            vars(part).clear()
            seal.construct(part)
            vars(part)[OPENED] = True

    def holds_parameters(self, seal: Seal) -> bool:
        with run.anew(), run.sealing(self):
            try:
                return self._finds_parameter(seal.twin())
            except Exception:  # Building it whole will say what is wrong.
                return False

    def _finds_parameter(self, part: Any) -> bool:
        if not isinstance(part, Component):
            return False
        self.open(part)
        rules = part.__framework__
        if any(not x.key.endswith(WHOLE) and x.tensor.parameter for x in rules.saved(part)):
            return True
        return any(self._finds_parameter(child) for _, child in rules.children(part))

    def _call_of(self, cls: type, args: Any, kwargs: Any) -> str | None:
        if Component not in _library_base(cls).__bases__:  # A container's insides are in use.
            return None
        try:
            return self._spelt((cls, args, kwargs), DEEPEST_ARGUMENT)
        except _Unspellable:
            return None

    def _spelt(self, value: Any, depth: int) -> str:
        if value is None or type(value) in (int, str, float, bool):
            return repr(value)
        if isinstance(value, Unknown):
            return value.text if isinstance(value, Opaque) else "?"
        if isinstance(value, Seal):
            return value.call
        if not depth or isinstance(value, Component | Tensor | MethodType):
            raise _Unspellable
        if isinstance(value, Function) or (isinstance(value, type) and is_scripted(value)):
            home = value.home if isinstance(value, Function) else vars(value).get("__home__")
            if not (home and self._is_unchanged(home, value.__name__)):
                raise _Unspellable
            return f"{home}::{value.__name__}"
        if (members := _members(value)) is not None:
            return f"({', '.join([self._spelt(each, depth - 1) for each in members])})"
        if callable(value):  # Both versions have the same stand-ins.
            self._known.append(value)
            return f"<{id(value)}>"
        return repr(value)


def _members(value: Any) -> list[Any] | None:
    """What a value is made of, if it is made of others."""
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    is_record = is_scripted(type(value)) or isinstance(value, SimpleNamespace)
    is_collection = isinstance(value, tuple | list | dict | set | frozenset)
    items = (value.items() if isinstance(value, dict) else value) if is_collection else ()
    fields = [each for each in vars(value).items() if each[0][:2] != "__"] if is_record else ()
    return [type(value), *items, *fields] if is_record or is_collection else None


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return isinstance(value, int | float | str | None)


def _library_base(cls: type) -> type:
    return next(x for x in cls.__mro__ if issubclass(x, Component) and not is_scripted(x))


def _may_set(cls: type, name: str) -> bool:
    methods = (x for base in cls.__mro__ for x in vars(base).values() if isinstance(x, Function))
    return any(f"self.{name}" in code or "setattr" in code for code in map(Function.code, methods))
