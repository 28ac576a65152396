"""Working out which parameters an optimizer holds, when it saved only their positions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ckptfix.recipes import Shape

_MAX_STEPS = 2_000_000

Assignment = list[list[str | None]]  # For each group, its parameters; None is another model's.


class Candidate(NamedTuple):
    key: str | None
    shape: Shape
    required: bool


class Ambiguous(Exception):
    """The shapes allow more than one assignment."""


def assign(
    groups: Sequence[Sequence[Shape | None]], candidates: Sequence[Candidate]
) -> Assignment | None:
    """The only way to deal the candidates out to the groups in order. A None fits any shape."""
    full = tuple(map(len, groups))
    total, steps = sum(full), 0
    # Choices are interned as (earlier choices, group, key), so that equal deals are equal numbers.
    choices: dict[tuple[int, int, str | None], int] = {}
    deals = {(0,) * len(groups): {-1}}  # How full each group is, to at most two ways there.
    for index, candidate in enumerate(candidates):
        left = len(candidates) - index - 1
        after: dict[tuple[int, ...], set[int]] = {}
        for filled, ways in deals.items():
            steps += len(groups)
            if steps > _MAX_STEPS:
                raise Ambiguous
            if not candidate.required and sum(filled) + left >= total:
                _add(after, filled, ways)
            for group, count in enumerate(filled):
                if count < full[group] and groups[group][count] in (None, candidate.shape):
                    made = {
                        choices.setdefault((w, group, candidate.key), len(choices)) for w in ways
                    }
                    _add(after, (*filled[:group], count + 1, *filled[group + 1 :]), made)
        deals = after
    if full not in deals:
        return None
    history = list(choices)
    first, *others = (_unwound(way, history, len(groups)) for way in deals[full])
    if others:
        raise Ambiguous
    return first


def _add(deals: dict[tuple[int, ...], set[int]], filled: tuple[int, ...], ways: set[int]) -> None:
    known = deals.setdefault(filled, set())
    for way in ways:
        if len(known) < 2:
            known.add(way)


def _unwound(way: int, history: list[tuple[int, int, str | None]], groups: int) -> Assignment:
    assignment: Assignment = [[] for _ in range(groups)]
    while way >= 0:
        way, group, key = history[way]
        assignment[group].append(key)
    return [group[::-1] for group in assignment]
