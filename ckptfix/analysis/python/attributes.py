"""Getting and setting attributes: the one door through which a script could reach the host."""

from __future__ import annotations

import re
import types
from collections.abc import Callable
from typing import Any

from ckptfix import frameworks
from ckptfix.analysis.python.functions import Function
from ckptfix.analysis.python.opaque import Opaque
from ckptfix.analysis.python.state import Internal, run
from ckptfix.dataflow import ops, sizes
from ckptfix.dataflow.graph import OPAQUE, Node, recording
from ckptfix.dataflow.sizes import Symbol
from ckptfix.dataflow.tensor import Stored, Tensor, as_tensor
from ckptfix.dataflow.unknown import ARITHMETIC, COMPARISONS, Undecided, Unknown
from ckptfix.frameworks.base import Component

SCRIPTED = "__scripted__"  # Marks a class that a script defined.

_SAFE_DUNDERS = frozenset(
    f"__{name}__"
    for name in (
        *"name qualname module doc class bases mro init new call init_subclass".split(),
        *"post_init".split(),
        *"len iter next contains getitem setitem delitem enter exit repr str hash bool".split(),
        *"annotations members version all get set iadd class_getitem dataclass_fields".split(),
        *ARITHMETIC,
        *COMPARISONS,
    )
)
_ACCESSORS = frozenset({"__getattribute__", "__getattr__", "__setattr__", "__delattr__"})
_SAFE_PRIVATE = frozenset({"_fields", "_replace", "_asdict", "_make", "_value2member_map_"})
_SEALED = (
    types.GeneratorType,
    types.FrameType,
    types.TracebackType,
    types.CodeType,
    types.ModuleType,
    Internal,
    Node,
)
_FIELD_WITH_ATTRIBUTE = re.compile(r"\{[^{}:!]*\.")


class Namespace(Internal):
    """A module, as a script sees it."""

    name: str

    def get(self, name: str) -> Any:
        raise NotImplementedError

    def set(self, name: str, value: Any) -> None:
        raise NotImplementedError


def is_scripted(cls: type) -> bool:
    return SCRIPTED in cls.__dict__


def _refuse(name: str) -> Undecided:
    return Undecided(Opaque(name, f"'{name}' reaches into Python itself, which is not followed"))


def _check(target: Any, name: str) -> None:
    owner = target.__self__ if type(target) is super else target  # type: ignore[attr-defined]
    cls = owner if isinstance(owner, type) else type(owner)
    if issubclass(cls, _SEALED) and name != "__name__":
        raise _refuse(name)
    if name[:1] != "_" or name in _SAFE_DUNDERS or name in _ACCESSORS or name in _SAFE_PRIVATE:
        return
    if name == "__dict__":
        if not (is_scripted(cls) or issubclass(cls, Component | types.SimpleNamespace)):
            raise _refuse(name)
        return
    dunder = name.endswith("__")
    for base in (*cls.__mro__, *type(cls).__mro__):
        if name in base.__dict__:
            ours = base.__module__.startswith("ckptfix.frameworks") and not dunder
            if not (ours or is_scripted(base)):
                raise _refuse(name)


def _guarded(accessor: Callable[..., Any], target: Any, name: str) -> Callable[..., Any]:
    """Python's own `__getattribute__` and its kin, subject to the same checks as a dot."""

    def call(*args: Any) -> Any:
        unbound = isinstance(target, type) and not isinstance(args[0], str)
        owner, attribute = args[:2] if unbound else (target, args[0])
        _check(owner, attribute)
        if name in ("__setattr__", "__delattr__"):
            _check_writable(owner.__self__ if type(owner) is super else owner, attribute)  # type: ignore[attr-defined]
        return _screened(accessor(*args), owner, attribute)

    return call


def _screened(value: Any, target: Any, name: str) -> Any:
    if name in _ACCESSORS:
        return _guarded(value, target, name)
    if name == "__dict__" and isinstance(value, types.MappingProxyType):
        return {key: each for key, each in value.items() if key not in ("__dict__", SCRIPTED)}
    if name in ("format", "format_map") and not isinstance(value, types.MethodType):
        if not isinstance(target, str) and callable(value):
            raise _refuse(name)
        if isinstance(target, str) and _FIELD_WITH_ATTRIBUTE.search(target):
            raise _refuse(name)
    return value


def get_attribute(target: Any, name: str) -> Any:
    if isinstance(target, Component):
        if run.seals:
            run.seals.look_up(target, name)
        if name[:1] != "_":
            return getattr(target, name)
    if isinstance(target, Tensor):
        return _of_tensor(target, name)
    if isinstance(target, Namespace):
        return target.get(name)
    if isinstance(target, Unknown):
        return _of_unknown(target, name)
    if isinstance(target, types.MethodType):
        if name in ("__self__", "__func__"):
            return getattr(target, name)
        target = target.__func__
    if isinstance(target, Function):
        if name in ("__call__", "__get__"):
            return getattr(target, name)
        if name == "__class__":
            return Function
        if name not in target.attributes:
            raise AttributeError(f"a function has no attribute '{name}'")
        return target.attributes[name]
    if isinstance(target, tuple) and name == "numel":
        return lambda: sizes.product(map(sizes.resolve, target))
    if isinstance(target, int | float) and name in ("item", "astype", "tolist"):
        return _of_tensor(as_tensor(target), name)  # It may be one of numpy's scalars.
    _check(target, name)
    if run.seals and type(target) is super and isinstance(target.__self__, Component):  # type: ignore[attr-defined]
        run.seals.note_walk(target.__self__, name)  # type: ignore[attr-defined]
    return _screened(getattr(target, name), target, name)


def _of_unknown(target: Unknown, name: str) -> Any:
    if isinstance(target, Opaque):
        return target.attribute(name)
    if isinstance(target, Symbol):
        return _of_tensor(as_tensor(target), name)
    return Opaque(name, target.reason, harmless=True, where=target.where)


def _of_tensor(tensor: Tensor, name: str) -> Any:
    if name in tensor.attributes:
        return tensor.attributes[name]
    rules = frameworks.framework(recording.framework)
    if name in rules.tensor_properties:
        return rules.tensor_properties[name](tensor)
    if name in rules.tensor_methods:
        return types.MethodType(rules.tensor_methods[name], tensor)
    if name == "__class__":
        return Tensor
    if name[:1] == "_" or AttributeError in run.catching[-1:]:
        raise AttributeError(f"a tensor has no attribute '{name}'")
    # It may be no tensor at all, but a record of several.
    if tensor.node.guessed >= OPAQUE or tensor.node.op == "input":
        return ops.item(tensor, name)
    return lambda *args, **kwargs: ops.opaque(name, tensor, *args, **kwargs)


def _check_writable(target: Any, name: str) -> None:
    shared = not is_scripted(target) if isinstance(target, type) else callable(target)
    if name in (SCRIPTED, "__class__") or (
        shared and not isinstance(target, Component) and not is_scripted(type(target))
    ):
        raise Undecided(Opaque(name, f"the script replaces '{name}' in a library"))
    _check(target, name)


def set_attribute(target: Any, name: str, value: Any) -> None:
    run.changing(target)
    if isinstance(target, Tensor):
        _set_on_tensor(target, name, value)
    elif isinstance(target, Namespace):
        target.set(name, value)
    elif isinstance(target, Function):
        target.attributes[name] = value
    elif isinstance(target, Unknown):
        if isinstance(target, Opaque):
            target.assign(name, value)
    elif name not in ("__doc__", "__name__", "__qualname__", "__module__"):
        _check_writable(target, name)
        if run.seals and isinstance(target, Component):
            run.seals.open(target)
        setattr(target, name, value)


def _set_on_tensor(tensor: Tensor, name: str, value: Any) -> None:
    if not isinstance(tensor, Stored):
        tensor.attributes[name] = value
    elif name == "data":
        if isinstance(value, Tensor) and not value.node.guessed >= OPAQUE:
            tensor.refill(value)
    elif name in ("requires_grad", "trainable", "stop_gradient"):
        tensor.trainable = tensor.parameter and value is not (name == "stop_gradient")
    elif name == "name":
        tensor.name = value
    else:
        tensor.attributes[name] = value


def delete_attribute(target: Any, name: str) -> None:
    if not isinstance(target, Unknown | Tensor | Internal):
        _check_writable(target, name)
        run.changing(target)
        if run.seals and isinstance(target, Component):
            run.seals.open(target)
        delattr(target, name)
