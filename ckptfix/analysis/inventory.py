"""Listing what a built model holds: its modules, its tensors, and what could not be followed."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Any

from ckptfix.analysis.python.attributes import is_scripted
from ckptfix.analysis.python.classes import UNREAD_BASE
from ckptfix.analysis.python.functions import Function
from ckptfix.analysis.python.opaque import Opaque
from ckptfix.analysis.python.state import run
from ckptfix.analysis.tracing import trace
from ckptfix.dataflow.graph import OPAQUE, Node
from ckptfix.dataflow.tensor import Stored
from ckptfix.dataflow.unknown import Unknown
from ckptfix.frameworks.base import Component
from ckptfix.model import Gap, Model, ModuleInfo, TensorInfo

_OWN_SAVING = ("state_dict", "_save_to_state_dict", "get_extra_state")


def _join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _is_an_instance(value: Unknown) -> bool:
    return isinstance(value, Opaque) and value.text.endswith(")")


def _walk(module: Component, path: str, above: frozenset[int]) -> Iterator[tuple[str, Any]]:
    """Yield every module by path, and every unknown value that stands where one could."""
    yield path, module
    loose = {name: each for name, each in vars(module).items() if isinstance(each, Unknown)}
    if not is_scripted(type(module)):  # A built-in layer's own attributes are its settings.
        loose = {name: each for name, each in loose.items() if _is_an_instance(each)}
    for name, child in {**dict(module.__framework__.children(module)), **loose}.items():
        if isinstance(child, Unknown):
            if name not in loose or (isinstance(child, Opaque) and not child.harmless):
                yield _join(path, name), child
        elif isinstance(child, Component) and id(child) not in above:
            yield from _walk(child, _join(path, name), above | {id(module)})


def _shape(tensor: Stored) -> tuple[int | None, ...] | None:
    if tensor.node.guessed >= OPAQUE:
        return None
    return tuple([size if type(size := x.size) is int else None for x in tensor.node.axes])


def _gap(path: str, unknown: Unknown, identity: int | None = None) -> Gap:
    call = unknown.history if isinstance(unknown, Opaque) else unknown.reason
    return Gap(path, unknown.reason, call, unknown.where, identity)


def _changes_unseen(modules: dict[str, Component]) -> Iterator[Gap]:
    """Code that had a module in hand, or that decided whether it is there."""
    paths = {id(module): path for path, module in reversed(modules.items())}
    for module, result in run.escapes:
        if id(module) in paths:
            # The call is the same whatever the module holds: its tensors are matched one by one.
            gap = _gap(paths[id(module)], result)
            yield replace(gap, call=re.sub(r"<module \w+>", "...", gap.call))
    for path, module in modules.items():
        if (base := getattr(type(module), UNREAD_BASE, None)) is not None:
            yield _gap(path, base)
        for name in _OWN_SAVING:
            if isinstance(method := getattr(type(module), name, None), Function):
                reason = f"{type(module).__name__} has its own {name}(), which may change its keys"
                yield Gap(path, reason, method.code(), module.__where__)
        if module.__doubt__ is not None and path.rpartition(".")[2].isdigit():
            yield _gap(path.rpartition(".")[0], module.__doubt__)


@lru_cache(maxsize=1024)
def _methods(cls: type) -> str:
    members = (x for base in cls.__mro__ for name, x in vars(base).items() if name != "__init__")
    functions = (inspect.unwrap(each) for each in members if callable(each))
    return "\n".join(each.code() for each in functions if isinstance(each, Function))


def _module_info(path: str, module: Component) -> ModuleInfo:
    cls: type = type(module)
    name, methods = cls.__name__, partial(_methods, cls)
    return ModuleInfo(path, name, not is_scripted(cls), module.__where__, vars(module), methods)


def describe_model(root: Component, name: str) -> Model:
    rules = root.__framework__
    members = dict(_walk(root, "", frozenset()))
    modules = {path: each for path, each in members.items() if isinstance(each, Component)}
    identities: dict[Node, int] = {}
    tensors: dict[str, TensorInfo] = {}
    keys: dict[int, str] = {}
    for key, path, tensor in rules.saved(root):
        identity = identities.setdefault(tensor.weight, len(identities))
        doubt = None if tensor.doubt is None else _gap(path, tensor.doubt)
        traits = tensor.parameter, tensor.trainable, identity, tensor.where, doubt
        tensors[key] = TensorInfo(key, path, _shape(tensor), *traits)
        keys.setdefault(id(tensor), key)
    gaps = list(dict.fromkeys(_changes_unseen(modules)))
    for path, member in members.items():
        if isinstance(member, Unknown):
            blocks = member.blocks if isinstance(member, Opaque) else ()
            node = (blocks[-1] if blocks else Stored(member)).weight
            gaps.append(_gap(path, member, identities.setdefault(node, len(identities))))
    return Model(
        name=name,
        framework=rules.name,
        modules={path: _module_info(path, each) for path, each in modules.items()},
        tensors=tensors,
        parameters=tuple(keys[id(each)] for each in rules.parameters(root) if id(each) in keys),
        dataflow=cache(partial(trace, modules, identities)),
        gaps=tuple(gaps),
    )
