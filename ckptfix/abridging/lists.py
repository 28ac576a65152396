"""Numbered members in keys: the `7` of `layers.3.experts.7.up.weight`."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from ckptfix.analysis.arguments.trials import measures

_NUMBER = re.compile(r"[0-9]{1,9}")


class Member(NamedTuple):
    """A key or a path, cut at the number of a member."""

    list: str
    number: int
    rest: str

    def numbered(self, number: int) -> str:
        return f"{self.list}{number}{self.rest}"


def lengths(keys: Iterable[str]) -> dict[str, int]:
    """For each text that a number follows, how far those numbers run."""
    return {start: count for (start, _), count in measures(dict.fromkeys(keys)).items()}


def member_of(lists: Collection[str], key: str) -> Member | None:
    for number in _NUMBER.finditer(key):
        if (start := key[: number.start()]) in lists:
            return Member(start, int(number[0]), key[number.end() :])
    return None
