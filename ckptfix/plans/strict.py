"""Readers for untrusted JSON. Each returns its value, or raises a ValueError that says where."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

T = TypeVar("T")
Reader = Callable[[Any], T]


def text(data: Any) -> str:
    if not isinstance(data, str):
        raise ValueError("expected a string")
    data.encode()  # JSON can spell lone surrogates, which no checkpoint can hold.
    return data


def flag(data: Any) -> bool:
    if not isinstance(data, bool):
        raise ValueError("expected true or false")
    return data


def integer(data: Any, least: int = 0) -> int:
    if type(data) is not int or not least <= data < 2**62:
        raise ValueError(f"expected a whole number from {least} to 2**62")
    return data


def list_of(read: Reader[T]) -> Reader[tuple[T, ...]]:
    def read_list(data: Any) -> tuple[T, ...]:
        if not isinstance(data, list):
            raise ValueError("expected a list")
        return tuple(map(read, data))

    return read_list


def table_of(read: Reader[T]) -> Reader[dict[str, T]]:
    return lambda data: {text(name): _member(data, name, read) for name in _object(data)}


def record(
    data: Any, required: Mapping[str, Reader[Any]], optional: Mapping[str, Reader[Any]]
) -> dict[str, Any]:
    """An object with every `required` member, and no other than the `optional` ones."""
    readers = {**required, **optional}
    if unknown := _object(data).keys() - readers:
        raise ValueError(f"{min(unknown)!r} does not belong here")
    if missing := required.keys() - data.keys():
        raise ValueError(f"{min(missing)!r} is missing")
    return {name: _member(data, name, readers[name]) for name in data}


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An `object_pairs_hook`. By itself, `json` lets the last of two equal names win."""
    members: dict[str, Any] = {}
    for name, value in pairs:
        if name in members:
            raise ValueError(f"{name!r} is given twice")
        members[name] = value
    return members


def _object(data: Any) -> dict[str, Any]:
    if not isinstance(data, dict):
        raise ValueError("expected an object")
    return data


def _member(data: dict[str, Any], name: str, read: Reader[T]) -> T:
    try:
        return read(data[name])
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
