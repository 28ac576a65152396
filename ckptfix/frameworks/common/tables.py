"""Helpers for writing tables of names."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from types import FunctionType
from typing import Any

from ckptfix.dataflow import ops
from ckptfix.dataflow.graph import recording
from ckptfix.dataflow.sizes import Symbol
from ckptfix.dataflow.tensor import Tensor
from ckptfix.dataflow.unknown import Undecided, Unknown

Function = Callable[..., Any]

_IRRELEVANT = {"dtype", "device", "out", "name", "inplace", "requires_grad", "layout", "generator"}
_IRRELEVANT |= {"pin_memory", "memory_format"}
_SYNONYMS = {"axis": "dim", "keepdims": "keepdim"}


def under(prefixes: str, table: Mapping[str, Any]) -> dict[str, Any]:
    """Return a table's entries below each of some prefixes, which spaces separate."""
    return {f"{prefix}.{name}": each for prefix in prefixes.split() for name, each in table.items()}


def spread(rows: Mapping[str, Any]) -> dict[str, Any]:
    """Return a table from rows whose keys list several names, separated by spaces."""
    return {name: each for names, each in rows.items() for name in names.split()}


def defined_in(namespace: Mapping[str, Any]) -> dict[str, Any]:
    """Return the public functions that a module defines, given its `globals()`."""
    return {
        name.removesuffix("_"): each
        for name, each in namespace.items()
        if isinstance(each, FunctionType)
        and each.__module__ == namespace["__name__"]
        and not name.startswith("_")
    }


def operation(name: str, function: Function) -> Function:
    """Let a function take keywords that do not matter, and arguments that are not known."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if kwargs:
            kwargs = {_SYNONYMS.get(k, k): v for k, v in kwargs.items() if k not in _IRRELEVANT}
        try:
            return function(*args, **kwargs)
        except Undecided:
            return ops.opaque(name, *args, **kwargs)

    call.__name__ = name
    return call


def operations(table: Mapping[str, Function]) -> dict[str, Function]:
    return {name: operation(name, function) for name, function in table.items()}


def in_place(function: Function) -> Function:
    """Return the form of a function that leaves its result in its first argument."""

    def call(input: Any, *args: Any, **kwargs: Any) -> Any:
        result = function(input, *args, **kwargs)
        return input.overwrite(result) if isinstance(input, Tensor) else result

    return call


def bind(defaults: Mapping[str, Any], args: Iterable[Any], kwargs: Mapping[str, Any]) -> Any:
    """Return the value of each parameter in `defaults` for one call."""
    given = {name: value for name, value in kwargs.items() if name in defaults}
    return {**defaults, **dict(zip(defaults, args)), **given}


def always(value: Any) -> Function:
    return lambda *args, **kwargs: value


def unknown(reason: str) -> Function:
    return lambda *args, **kwargs: Unknown(reason, recording.here())


def first_argument(*args: Any, **kwargs: Any) -> Any:
    return args[0] if args else next(iter(kwargs.values()))


def decorator(*args: Any, **kwargs: Any) -> Any:
    """A decorator that changes nothing, whether or not it is given options first."""
    return args[0] if args and (callable(args[0]) or is_unknown(args[0])) else first_argument


class Context:
    """A context manager that changes nothing. It decorates too, with or without brackets."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        return args[0] if args and callable(args[0]) else super().__new__(cls)

    def __enter__(self) -> Context:
        return self

    def __exit__(self, *failure: object) -> None:
        return None

    def __call__(self, function: Any) -> Any:
        return function


def is_unknown(value: Any) -> bool:
    """Whether nothing is known of a value, not even that it is one size."""
    return isinstance(value, Unknown) and not isinstance(value, Symbol)


def listed(args: Sequence[Any]) -> Any:
    """Return the numbers of a call that takes them either one by one or as a sequence."""
    if len(args) == 1 and (isinstance(args[0], tuple | list | range) or is_unknown(args[0])):
        return args[0]
    return args


def repeated(value: Any, count: int) -> tuple[Any, ...]:
    """Return a setting for each of `count` axes, from one for all or from a sequence."""
    if isinstance(value, Tensor):
        value = [each.item() for each in value] if value.rank else value.item()
    return tuple(value) if isinstance(value, tuple | list | range) else (value,) * count
