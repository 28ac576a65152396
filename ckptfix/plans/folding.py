"""Folding texts that differ only in their numbers: `blocks.{0..31}.attn`."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import pairwise
from typing import TypeVar

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)

_NUMBER = re.compile(r"([0-9]{1,18})")


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def skeleton(text: str) -> tuple[str, ...]:
    """What is left of a text without its numbers."""
    return tuple(_NUMBER.split(text)[::2])


def fold(texts: Sequence[str]) -> str:
    """One text for several with the same skeleton."""
    return "".join(_braces(list(dict.fromkeys(each))) for each in zip(*map(_NUMBER.split, texts)))


def fold_all(texts: Iterable[str]) -> list[str]:
    return [fold(group) for group in grouped(texts, skeleton).values()]


def _braces(numbers: list[str]) -> str:
    if len(numbers) == 1:
        return numbers[0]
    steps = {int(later) - int(earlier) for earlier, later in pairwise(numbers)}
    if len(numbers) > 2 and len(steps) == 1:
        step = abs(steps.pop())
        return f"{{{numbers[0]}..{numbers[-1]}{'' if step == 1 else f'..{step}'}}}"
    return f"{{{','.join(abridged(numbers))}}}"


def abridged(items: Sequence[str], most: int = 4) -> Sequence[str]:
    return items if len(items) <= most else [*items[: most - 2], "...", items[-1]]
