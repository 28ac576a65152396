"""Keys with holes.

In a *pattern*, `{i}` runs over every index of a list, and `{i=1:-1:2}` over that slice of them.
In a *template*, a hole holds an expression: `{2*i+1}`. A pattern is a template too. As in Python,
`{{` and `}}` are plain braces.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from ckptfix.migrations.rules import expressions
from ckptfix.migrations.rules.expressions import Values

BLANK = "{}"
POSITIONAL = ("torch", "paddle")  # Whose optimizer state goes by the order of parameters.
ANYTHING = ".*"  # Ends the one key that stands for a module whose code could not be followed.

_HOLE = re.compile(r"\{\{|\}\}|\{([^{}=]+)(?:=([^{}]*))?\}|[{}]")
_NUMBER = re.compile(r"(?<![0-9])(0|[1-9][0-9]{0,8})(?![0-9])")
_SLICE = re.compile(r"(-?[0-9]{1,9})?:(-?[0-9]{1,9})?(?::([1-9][0-9]{0,8}))?")


class Loop(NamedTuple):
    """A hole of a pattern."""

    variable: str
    indices: slice
    list: str  # The pattern up to the hole, with earlier holes blank: `stages.{}.blocks.`.


class Located(NamedTuple):
    """A key, with its indices into known lists taken out."""

    blanked: str
    lists: tuple[str, ...]
    indices: tuple[int, ...]


def escape(key: str) -> str:
    return key.replace("{", "{{").replace("}", "}}")


def split_numbers(key: str) -> tuple[list[str], list[int]]:
    """The texts around a key's numbers, escaped, and the numbers."""
    pieces = _NUMBER.split(escape(key))
    return pieces[::2], list(map(int, pieces[1::2]))


def family(key: str) -> str:
    """What the keys that differ only in their numbers have in common."""
    return BLANK.join(split_numbers(key)[0])


def locate(key: str, known: Container[str]) -> Located:
    (text, *rest), numbers = split_numbers(key)
    lists, indices = [], []
    for number, after in zip(numbers, rest):
        if text in known:
            lists.append(text)
            indices.append(number)
        text += (BLANK if text in known else str(number)) + after
    return Located(text, tuple(lists), tuple(indices))


def _holes(text: str) -> Iterator[re.Match[str]]:
    for found in _HOLE.finditer(text):
        if len(found[0]) == 1:
            raise ValueError(f"{text!r} has a stray brace")
        if found[1]:
            yield found


def _replaced(text: str, spell: Callable[[str], str]) -> str:
    return _HOLE.sub(lambda found: spell(found[1]) if found[1] else found[0], text)


@lru_cache(maxsize=1 << 16)
def loops(pattern: str) -> tuple[Loop, ...]:
    """Raises ValueError if the text is not a pattern."""
    found = []
    for hole in _holes(pattern):
        bounds = _SLICE.fullmatch(":" if hole[2] is None else hole[2])
        if not (bounds and hole[1].isidentifier()):
            raise ValueError(f"{hole[0]} is not a hole such as {{i}} or {{i=1:-1}}")
        indices = slice(*(each and int(each) for each in bounds.groups()))
        found.append(Loop(hole[1], indices, _replaced(pattern[: hole.start()], lambda _: BLANK)))
    return tuple(found)


@lru_cache(maxsize=1 << 16)
def _parts(template: str) -> tuple[str, Sequence[str]]:
    holes = [hole[1] for hole in _holes(template)]
    return _replaced(template, lambda _: BLANK), holes


def check_template(template: str) -> str:
    for expression in _parts(template)[1]:
        expressions.parse(expression)
    return template


def fill(template: str, values: Values) -> str:
    blanked, holes = _parts(template)
    return blanked.format(*(expressions.whole(each, values) for each in holes))


def without_slices(pattern: str) -> str:
    return _replaced(pattern, lambda variable: f"{{{variable}}}")


def count_of(variable: str) -> str:
    """The name for the length of the list that a variable runs over."""
    return f"n_{variable}"
