"""Making real classes out of a script's class statements."""

from __future__ import annotations

import collections
import types
import typing
from collections.abc import Sequence
from typing import Any

from ckptfix import frameworks
from ckptfix.analysis.python.attributes import SCRIPTED
from ckptfix.analysis.python.functions import Function
from ckptfix.analysis.python.state import Internal
from ckptfix.dataflow.tensor import Tensor
from ckptfix.dataflow.unknown import Unknown
from ckptfix.frameworks.base import Component
from ckptfix.frameworks.plugins.stubs import Inert

UNREAD_BASE = "__unread_base__"  # On a class with a base that could not be followed.
_IMPLICIT = {
    "__init_subclass__": classmethod,
    "__class_getitem__": classmethod,
    "__new__": staticmethod,
}
# They would run outside the interpreter's budget, or hide attributes from its checks.
_LEFT_OUT = ("__del__", "__slots__", "__class__", "__dict__", "__mro__", "__signature__")
_NOT_BASES = (Inert, Internal, Unknown, Tensor)
_BASE_BY_ENTRY = {"construct": "mindspore.nn.Cell", "forward": "torch.nn.Module"}


def _stand_in_for(unread: Unknown, members: dict[str, Any], others: Sequence[type]) -> type:
    """A base that accepts any arguments, and that is a module if the class looks like one."""
    base: type = object
    if not any(issubclass(each, Component) for each in others):
        for entry, dotted in _BASE_BY_ENTRY.items():
            if entry in members:
                base = frameworks.names(dotted.partition(".")[0])[dotted]

    def initialise(self: Any, *args: Any, **kwargs: Any) -> None:
        super(made, self).__init__()  # type: ignore[arg-type]

    accept = classmethod(lambda cls, **kwargs: None)
    namespace = {"__init__": initialise, "__init_subclass__": accept, UNREAD_BASE: unread}
    made = type("Unread", (base,), namespace)
    return made


def _named_tuple(name: str, members: dict[str, Any]) -> type:
    fields = list(members.get("__annotations__", ()))
    defaults = [members.pop(each) for each in fields if each in members]
    return collections.namedtuple(name, fields, defaults=defaults)


def _past_dunders(method: Any) -> Any:
    """`isinstance` asks for `__class__`, and must not run a script's code each time."""

    def __getattribute__(self: Any, name: str) -> Any:
        return object.__getattribute__(self, name) if name[:2] == "__" else method(self, name)

    return __getattribute__


def make_class(name: str, bases: Sequence[Any], members: dict[str, Any], **keywords: Any) -> type:
    members = {key: value for key, value in members.items() if key not in _LEFT_OUT}
    for key, wrap in _IMPLICIT.items():
        if isinstance(members.get(key), Function):
            members[key] = wrap(members[key])
    if "__getattribute__" in members:
        members["__getattribute__"] = _past_dunders(members["__getattribute__"])
    real: list[type] = []
    for base in bases:
        base = typing.get_origin(base) or base
        if base is typing.NamedTuple:
            real.append(_named_tuple(name, members))
        elif isinstance(base, type) and not issubclass(base, _NOT_BASES):
            real.append(base)
    unread = [x for x in bases if isinstance(x, Unknown) and not getattr(x, "harmless", False)]
    if unread:
        real = [each for each in real if each is not object]
        real.append(_stand_in_for(unread[0], members, real))
    if not isinstance(keywords.get("metaclass"), type):
        keywords.pop("metaclass", None)
    if len(real) < len(bases):
        keywords = {key: value for key, value in keywords.items() if key == "metaclass"}

    def fill(namespace: dict[str, Any]) -> None:
        for key, value in {**members, SCRIPTED: True}.items():
            namespace[key] = value  # One by one, as an enum's namespace counts them.

    return types.new_class(name, tuple(real), keywords, fill)
