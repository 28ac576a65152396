"""Working out an argument from what two of its values do to a size."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

MOST_ESTIMATES = 3


class Sight(NamedTuple):
    """One size or count: as it is, as the probe made it, and as the checkpoint has it."""

    have: int
    probed: int
    want: int


def estimates(was: float, probe: float, sights: Iterable[Sight], whole: bool) -> list[float]:
    """The values on which most sights agree."""
    votes: dict[float, float] = Counter()  # type: ignore[assignment]
    for sight in sights:
        found = [each for each in _solutions(was, probe, *sight) if 0 <= each < 2**40]
        for rank, value in enumerate(dict.fromkeys(_integers(found) if whole else _ratios(found))):
            votes[value] += 1 / (1 + rank)
    return sorted(votes.keys() - {was}, key=lambda x: (-votes[x], x))[:MOST_ESTIMATES]


def _solutions(x0: float, x1: float, y0: int, y1: int, want: int) -> list[float]:
    """Where `want` lies on the line through two points, and on power laws through them."""
    found = [x0 + (want - y0) * (x1 - x0) / (y1 - y0)]
    for offset in (0, 1, 2):  # Such as a class token beside the patches.
        if min(x0, x1, y0 - offset, y1 - offset, want - offset) > 0:
            power = math.log((y1 - offset) / (y0 - offset)) / math.log(x1 / x0)
            if abs(power) > 0.25:
                found.append(x0 * ((want - offset) / (y0 - offset)) ** (1 / power))
    return found


def _integers(found: list[float]) -> list[float]:
    exact = [round(each) for each in found if abs(each - round(each)) < 1e-6]
    return [*(exact or (max(1, round(each)) for each in found))]


def _ratios(found: list[float]) -> list[float]:
    """Short decimals first. The long one is rounded up, since sizes are rounded down."""
    short = [round(each, 2) for each in found[:2]]
    return [*short, *(math.ceil(each * 1e6 - 1e-3) / 1e6 for each in found[:1])]
