"""The values that arguments take here: plain data, or source text for anything else."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

Path = tuple[str, ...]  # An argument's name, after those of the config objects around it.
Values = Mapping[Path, Any]  # Only what is passed: the rest keeps its default.


@dataclass(frozen=True, slots=True)
class Source:
    """A class, say: it means whatever its text means in the script at hand."""

    text: str

    def __repr__(self) -> str:
        return self.text


UNKNOWN = Source("...")  # An object that cannot be made up, and that the code may do without.


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def is_integer(value: Any) -> bool:
    return isinstance(value, int) and not isinstance(value, bool)


def is_list(value: Any) -> bool:
    return type(value) in (list, tuple)


def is_plain(value: Any) -> bool:
    if is_list(value):
        return all(map(is_plain, value))
    if type(value) is dict:
        return all(map(is_plain, value.items()))
    return value is None or type(value) in (bool, int, float, str)


def copied(value: Any) -> Any:
    """A copy in which no two members are one object. A constructor may use up each that it gets."""
    if type(value) is dict:
        return {key: copied(each) for key, each in value.items()}
    return type(value)(map(copied, value)) if is_list(value) else value


def same(one: Any, other: Any) -> bool:
    """Equality that is safe for any value of a script, and for which a list equals a tuple."""
    if is_list(one) and is_list(other):
        return len(one) == len(other) and all(map(same, one, other))
    comparable = all(is_plain(each) or isinstance(each, Source) for each in (one, other))
    return bool(one == other) if comparable else one is other


def spell(value: Any) -> str:
    """Python for a value, with double quotes so that a shell's single ones can go around it."""
    if isinstance(value, str):
        return '"' + value.encode("unicode_escape").decode().replace('"', '\\"') + '"'
    if isinstance(value, dict):
        return "{" + ", ".join(f"{spell(k)}: {spell(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(spell, value))}]"
    if isinstance(value, tuple):
        return f"({', '.join(map(spell, value))}{',' * (len(value) == 1)})"
    if isinstance(value, float) and value - value != 0:
        return f'float("{value}")'
    return repr(value)


def kind_of(value: Any) -> str | None:
    """What a value is, or a list is a list of. None if that does not show."""
    if is_list(value):
        return kind_of(value[0]) if value else None
    if value is None or is_number(value):
        return None if value is None else "number"
    return type(value).__name__ if is_plain(value) else "class"
