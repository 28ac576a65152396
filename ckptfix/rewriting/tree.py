"""Finding one's way in the tree that a checkpoint holds."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ckptfix.formats.checkpoint import Unsupported
from ckptfix.formats.tensor import Tensor
from ckptfix.formats.unpickling import Instance

_MAX_DEPTH = 100


class Node(NamedTuple):
    """A dict, list or tuple in the tree."""

    path: tuple[str, ...]
    value: Any
    parent: Any

    @property
    def name(self) -> str:
        return ".".join(self.path)


def is_at(name: str, key: str | None) -> bool:
    """Whether `--key` names this place, or one around it."""
    return key is None or f"{dotted(name)}.".startswith(f"{dotted(key)}.")


def dotted(path: str) -> str:
    return path.replace("/", ".").strip(".")


def state_of(value: Any) -> dict[Any, Any]:
    """The attributes of a pickled object."""
    state = getattr(value, "state", None)
    return state if isinstance(state, dict) else {}


def is_module(value: Any) -> bool:
    return "_modules" in state_of(value) and "_parameters" in state_of(value)


def is_optimizer(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("param_groups"), list | tuple)


def children(value: Any) -> Iterable[tuple[Any, Any]]:
    if type(value) is Instance:
        return [*value.items(), *enumerate(value.elements or ()), (None, value.state)]
    return value.items() if isinstance(value, dict) else enumerate(value)


def walk(root: Any, everywhere: bool = False) -> Iterator[Node]:
    """Each container once, parents first. Modules and optimizers are entered only on request."""
    pending, seen = [Node((), root, None)], set()
    while pending:
        node = pending.pop()
        if not isinstance(node.value, dict | list | tuple) or id(node.value) in seen:
            continue
        if len(node.path) > _MAX_DEPTH:
            raise Unsupported(
                f"it is nested more than {_MAX_DEPTH} levels deep", "save the weights on their own"
            )
        seen.add(id(node.value))
        yield node
        if everywhere or not (is_module(node.value) or is_optimizer(node.value)):
            inner = [
                Node(node.path + _step(key), child, node.value)
                for key, child in children(node.value)
                if isinstance(child, (dict, list, tuple)) and key != "_metadata"
            ]
            pending += reversed(inner)


def _step(key: Any) -> tuple[str, ...]:
    if key is None:
        return ()
    return (str(key) if isinstance(key, (str, int)) else "?",)


def tensors_in(value: Any) -> dict[str, Tensor]:
    """The tensors that a dict holds directly, under names."""
    if not isinstance(value, dict):
        return {}
    return {k: v for k, v in value.items() if type(v) is Tensor and isinstance(k, str)}


def all_tensors(root: Any) -> Iterator[tuple[str, Tensor]]:
    """Every tensor in the tree, with its dotted path."""
    for node in walk(root, everywhere=True):
        for key, child in children(node.value):
            if type(child) is Tensor:
                yield ".".join(node.path + _step(key)), child


def listed(names: Iterable[str], limit: int = 3) -> str:
    """Some names for a message: `'a', 'b', 'c' and 4 more`."""
    every = list(names)
    more = f" and {len(every) - limit:,} more" if len(every) > limit else ""
    return ", ".join(f"'{name}'" for name in every[:limit]) + more
