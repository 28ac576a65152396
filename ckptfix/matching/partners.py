"""Telling a square weight's axes apart by the other weights that they meet."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from functools import cache
from itertools import combinations

from ckptfix.dataflow.axes import Source
from ckptfix.matching.channels import Channels
from ckptfix.matching.judging import Link

_INPUT = "an order that is fixed"


class Partners:
    def __init__(self, links: Iterable[Link], channels: Channels) -> None:
        self._sides = channels.old, channels.new
        self._members: dict[Source, set[Hashable]] = defaultdict(set)
        for link in links:
            for spaces, part in zip(self._sides, (link.old, link.new), strict=True):
                for source in part.sources.values():
                    self._members[spaces.find(source)].add(link)
        for space in (each for spaces in self._sides for each in spaces.fixed):
            self._members[space].add(_INPUT)
        self._shared = cache(self._count_shared)

    def _count_shared(self, old: Source, new: Source) -> int:
        return len(self._members[old] & self._members[new])

    def are_crossed(self, link: Link, axes: Mapping[int, int]) -> bool:
        """Whether two new axes each meet what the other's old axis met."""
        before, after = self._sides
        spaces = [
            (link.new.shape[new], before.find(link.old.sources[old]), after.find(source))
            for new, old in axes.items()
            if (source := link.new.sources.get(new)) and old in link.old.sources
        ]
        return any(
            self._shared(a, y) + self._shared(b, x) > self._shared(a, x) + self._shared(b, y)
            for (size, a, x), (other, b, y) in combinations(spaces, 2)
            if size == other
        )
