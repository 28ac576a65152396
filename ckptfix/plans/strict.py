"""Readers for untrusted JSON. Each returns its value, or raises a ValueError that says where."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from itertools import repeat
from typing import Any, TypeVar

T = TypeVar("T")
Reader = Callable[[Any], T]


def text(data: Any) -> str:
    if not isinstance(data, str):
        raise ValueError("expected a string")
    if not data.isascii():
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
    def read_table(data: Any) -> dict[str, T]:
        text("".join(_object(data)))
        return _members(data, repeat(read))

    return read_table


def record(
    data: Any, required: Mapping[str, Reader[Any]], optional: Mapping[str, Reader[Any]]
) -> dict[str, Any]:
    """An object with every `required` member, and no other than the `optional` ones."""
    readers = {**required, **optional}
    if not _object(data).keys() <= readers.keys():
        raise ValueError(f"{min(data.keys() - readers)!r} does not belong here")
    if not required.keys() <= data.keys():
        raise ValueError(f"{min(required.keys() - data.keys())!r} is missing")
    return _members(data, map(readers.__getitem__, data))


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An `object_pairs_hook`. By itself, `json` lets the last of two equal names win."""
    members = dict(pairs)
    if len(members) < len(pairs):
        ((name, _),) = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"{name!r} is given twice")
    return members


def _object(data: Any) -> dict[str, Any]:
    if not isinstance(data, dict):
        raise ValueError("expected an object")
    return data


def _members(data: dict[str, Any], readers: Iterable[Reader[T]]) -> dict[str, T]:
    members = {}
    for (name, value), read in zip(data.items(), readers):
        try:
            members[name] = read(value)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    return members
