"""Checks on what callers pass, so that a slip is a `BadInput` that names it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from os import PathLike, fspath
from typing import TYPE_CHECKING, Any

from ckptfix.errors import BadInput

if TYPE_CHECKING:
    from ckptfix.plan import PathName

_FLAGS = ("force", "in_place", "dry_run", "partial", "strip_prefix", "drop_optimizer", "again")
WRITING = (*_FLAGS, "key", "jobs")
COMPARING = ("map", "drop", "fresh", "config", "paths")


def _is_path(value: object) -> bool:
    return isinstance(value, str | PathLike)


def _is_map(value: object) -> bool:
    return isinstance(value, Mapping) and all(isinstance(x, str) for x in (*value, *value.values()))


_OPTIONAL = {"dst", "checkpoint", "map", "config", "key", "since", "to", "model", "values"}
_KINDS: list[tuple[Collection[str], Callable[[Any], bool], str]] = [
    (("old", "new"), _is_path, 'a script or a class in one, as in "model.py::Net"'),
    (("src", "dst", "checkpoint", "path", "migrations"), _is_path, "a path"),
    (("paths",), _is_path, "a folder, or several"),
    (("drop", "fresh"), lambda x: isinstance(x, str), "a glob, or several"),
    (("map",), _is_map, 'a dict of names, as in {"old.name": "new.name"}'),
    (("config",), lambda x: _is_path(x) or isinstance(x, Mapping), "a dict or a path"),
    (("values",), lambda x: isinstance(x, Mapping), "a dict of the model's arguments"),
    (("key", "model"), lambda x: isinstance(x, str), "a string"),
    (("since", "to"), lambda x: type(x) in (str, int), "a migration's number or name"),
    (("jobs",), lambda x: type(x) is int and x > 0, "a number from 1 up"),
    (_FLAGS, lambda x: x in (True, False), "True or False"),
]


def instead(value: object) -> str:
    if isinstance(value, type):
        return f"it cannot be the class {value.__name__}"
    is_short = value is None or isinstance(value, str | int | float)
    return f"it cannot be {repr(value) if is_short else f'this {type(value).__name__}'}"


def check(**given: object) -> None:
    """An argument's name means the same in every function of the API."""
    for name, value in given.items():
        accepts, wanted = next(kind[1:] for kind in _KINDS if name in kind[0])
        if not ((value is None and name in _OPTIONAL) or accepts(value)):
            raise BadInput(name, instead(value), f"give {wanted}")


def check_names(given: Iterable[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            raise BadInput(name, "there is no such keyword", "see docs/python.md")


def check_state(state: object) -> None:
    where = "the state dict"
    if not isinstance(state, Mapping):
        remedy = "give model.state_dict(), or what a checkpoint loads as"
        raise BadInput(where, instead(state), remedy)
    inner = {key: _tensors(value) for key, value in state.items() if isinstance(value, Mapping)}
    if max(inner.values(), default=0) > _tensors(state):
        key = max(inner, key=lambda each: inner[each])
        remedy = f"give state[{key!r}], or rewrite the file, which carries optimizer state along"
        raise BadInput(where, "it is a checkpoint that holds a state dict", remedy)
    if not all(isinstance(key, str) for key in state):
        raise BadInput(where, "its keys are not all strings", "give a model's state dict")


def _tensors(state: Mapping[Any, Any]) -> int:
    return sum(hasattr(value, "shape") for value in state.values())


def check_models(*models: PathName) -> None:
    """A checkpoint in a script's place would otherwise be blamed for its syntax."""
    for file in (fspath(model).partition("::")[0] for model in models):
        if not file.endswith(".py"):
            from ckptfix.rewriting.paths import is_checkpoint

            if is_checkpoint(file):
                remedy = "OLD and NEW are the models' Python files, and come before any checkpoint"
                raise BadInput(file, "it is a checkpoint, not a script", remedy)
