"""Leaving the insides of unchanged parts unbuilt, to compare two models at a glance.

A sealed part has one weight, `**`, and calling it is one unknown operation. It is opened when
code looks inside it.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import count
from typing import Any

from ckptfix.analysis.python import walks
from ckptfix.analysis.python.attributes import is_scripted
from ckptfix.analysis.python.functions import Function
from ckptfix.analysis.python.likeness import IsUnchanged, Likeness, is_changeable
from ckptfix.analysis.python.state import Internal, run
from ckptfix.dataflow import ops
from ckptfix.dataflow.tensor import Stored
from ckptfix.frameworks.base import Component

WHOLE = "**"
SEAL, OPENED = "__seal__", "__opened__"
_ADDS = "add_module|add_sublayer|add_parameter|insert_(child|param)_to_cell|register_"
_SHALLOW = re.compile("(add|create|register)_|append|extend|insert|__(class|init|setattr)__")
# Attributes whose names the code does not spell: they are computed, or a helper is given `self`.
_SETS_ANY = re.compile(
    rf'setattr|__dict__|({_ADDS})\w*\((?!\s*"",)|(?<!def )\b(?!super)\w+\(self[,)]'
)


@dataclass(eq=False, repr=False, slots=True)
class Seal(Internal):
    call: str  # Equal for parts that the same code makes from the same values.
    cls: Any
    constructor: Function
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    serial: int = field(default_factory=count().__next__)  # Rises in the order of building.

    def __repr__(self) -> str:
        return self.call

    def construct(self, part: Component) -> None:
        self.constructor.follow((part, *self.args), self.kwargs)


class Seals:
    def __init__(self, is_unchanged: IsUnchanged) -> None:
        self._calls, self._modules = Likeness(is_unchanged), Likeness(is_unchanged, True)
        self._opened: dict[Component, str | None] = {}
        self._harmless: set[str] = set()  # Calls that leave their arguments as they are.
        self.wanted: set[str] = set()  # Calls whose parts are built whole.
        self.entered: set[str] = set()  # Calls whose parts are built, with their own parts sealed.
        # The methods that have been called, while building and while tracing.
        self.built, self.traced = set[Function](), set[Function]()
        self.classes: set[type] = set()  # Those of the modules that are not sealed.

    def call(self, method: Function, part: Component, args: Any, kwargs: Any) -> Any:
        """Call a method of a module, or stand in for it."""
        own, name = vars(part), method.__name__
        if run.tracing and (text := self._as_operation(part, name)):
            weights = [each.tensor for each in part.__framework__.saved(part)]
            return ops.opaque(f"{text}.{name}", *args, weights, **kwargs)
        (self.traced if run.tracing else self.built).add(method)
        call = None if own or name != "__init__" else self._call_of(type(part), args, kwargs)
        if call is None or call in self.entered:
            self.classes.add(type(part))
            return method.follow((part, *args), kwargs)
        if call in self.wanted:
            with run.sealing(None):
                return method.follow((part, *args), kwargs)
        return self._seal(part, Seal(call, type(part), method, args, kwargs))

    def _seal(self, part: Component, seal: Seal) -> None:
        """One that could change its arguments is built once, to see that it does not."""
        if seal.call not in self._harmless and is_changeable((*seal.args, *seal.kwargs.values())):
            with walks.unrecorded():
                seal.construct(part)
            if not self._is_current(seal):
                self.entered.add(seal.call)
                self.classes.add(seal.cls)
                return
            vars(part).clear()
        self._harmless.add(seal.call)
        _library_base(seal.cls).__init__(part)  # type: ignore[misc]
        setattr(part, WHOLE, Stored(ops.random((1,))))
        vars(part)[SEAL] = seal

    def _is_current(self, seal: Seal) -> bool:
        """Whether its arguments are still as they were given."""
        return self._call_of(seal.cls, seal.args, seal.kwargs) == seal.call

    def _construct_late(self, part: Component, seal: Seal) -> Component:
        if not self._is_current(seal):
            self.wanted.add(seal.call)
        seal.construct(part)
        return part

    def _twin(self, seal: Seal) -> Component:
        """Another such part, open."""
        return self._construct_late(seal.cls.__new__(seal.cls), seal)

    def _as_operation(self, part: Component, method: str) -> str | None:
        """What to call a method that need not be followed."""
        own = vars(part)
        if SEAL in own and isinstance(getattr(type(part), method, None), Function):
            return str(own[SEAL].call)
        if OPENED not in own or method != part.__framework__.entry:
            return None
        if part not in self._opened:  # Whatever has been done to it must show.
            self._opened[part] = self._modules.of(part)
        return self._opened[part]

    def look_up(self, part: Component, name: str) -> None:
        """Open a part if its constructor may have set this attribute."""
        own = vars(part)
        cls: type = type(part)
        self.note_walk(part, name)
        if SEAL in own and re.match(_ADDS, name):  # It may replace what is there.
            self.open(part)
        if SEAL not in own or (name in own and name[0] != "_") or hasattr(cls, name):
            return
        if AttributeError in run.catching[-1:] and not _may_set(cls, name):
            return
        known = vars(self._twin(own[SEAL])) if run.tracing else {}
        if name in known and _is_plain(known[name]):
            own[name] = known[name]
        else:
            self.open(part)

    def note_walk(self, module: Component, name: str) -> None:
        cls: type = type(module)
        if not run.tracing and _is_a_walk(cls, name) and vars(module):
            if parts := list(_sealed_in(module, set())):
                walks.record(parts)

    def open(self, part: Component) -> None:
        if seal := vars(part).get(SEAL):
            if run.tracing:  # Its keys have been listed already, so it must be built again.
                self.entered.add(seal.call)
            vars(part).clear()
            self._construct_late(part, seal)
            vars(part)[OPENED] = seal

    def holds_parameters(self, seal: Seal) -> bool:
        with run.anew(), run.sealing(self):
            try:
                return self._finds_parameter(self._twin(seal))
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
        return self._calls.of((cls, args, kwargs))


def words_in_methods(classes: Iterable[type]) -> dict[str, set[str]]:
    """By the method's name."""
    found: dict[str, set[str]] = {}
    for base in {base for cls in classes for base in cls.__mro__ if is_scripted(base)}:
        for name, member in vars(base).items():
            if isinstance(member, Function):
                found.setdefault(name, set()).update(member.words())
    return found


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return isinstance(value, int | float | str | None)


@lru_cache(maxsize=1024)
def _library_base(cls: type) -> type:
    return next(x for x in cls.__mro__ if issubclass(x, Component) and not is_scripted(x))


@lru_cache(maxsize=4096)
def _is_a_walk(cls: type, name: str) -> bool:
    """Most of a framework's own methods reach the modules within, or hand them out."""
    return not _SHALLOW.match(name) and hasattr(_library_base(cls), name)


def _sealed_in(module: Any, seen: set[int]) -> Iterator[Component]:
    if isinstance(module, Component) and id(module) not in seen:
        seen.add(id(module))
        if SEAL in vars(module):
            yield module
        for _, child in module.__framework__.children(module):
            yield from _sealed_in(child, seen)


@lru_cache(maxsize=1024)
def _may_set(cls: type, name: str) -> bool:
    methods = (x for base in cls.__mro__ for x in vars(base).values() if isinstance(x, Function))
    return any(_sets(each, name) for each in methods)


def _sets(method: Function, name: str) -> bool:
    code = method.code()
    is_added = name in method.words() and re.search(_ADDS, code)
    return bool(f"self.{name}" in code or is_added or _SETS_ANY.search(code))
