"""Arithmetic on the runs of a `Slice`. Like layers repeat the same runs, hence the caches."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable
from functools import lru_cache
from itertools import accumulate, chain

from ckptfix.errors import Refusal

Runs = tuple[range, ...]

MAX_INDICES = 1 << 24


def indices(runs: Runs) -> list[int]:
    if (count := sum(map(len, runs))) > MAX_INDICES:
        raise Refusal(
            "plan",
            f"a slice of {count:,} indices is too long to reverse or compose "
            f"(the limit is {MAX_INDICES:,})",
            "make the plan that you need from the source code, with `ckptfix diff`",
        )
    return list(chain.from_iterable(runs))


def as_runs(wanted: Iterable[int]) -> Runs:
    """The same indices as runs of neighbours."""
    bounds: list[list[int]] = []
    for index in wanted:
        if bounds and bounds[-1][1] == index:
            bounds[-1][1] += 1
        else:
            bounds.append([index, index + 1])
    return tuple(range(start, stop) for start, stop in bounds)


@lru_cache(maxsize=1024)
def joined(runs: Runs) -> Runs:
    """The same indices, with runs that continue one another made one."""
    return min(as_runs(indices(runs)), runs, key=len)


@lru_cache(maxsize=1024)
def within(outer: Runs, inner: Runs) -> Runs:
    """One slice that does what slicing by `inner` and then by `outer` does."""
    available = indices(inner)
    return as_runs(available[index] for index in indices(outer))


@lru_cache(maxsize=1024)
def inverse(runs: Runs, size: int) -> Runs | None:
    """The slice that restores the order, if `runs` holds each index below `size` exactly once."""
    taken = indices(runs)
    if len(taken) != size or len(set(taken)) != size:
        return None
    return as_runs(sorted(range(size), key=taken.__getitem__))


@lru_cache(maxsize=1024)
def by_part(runs: Runs, sizes: tuple[int, ...]) -> tuple[tuple[tuple[int, Runs], ...], Runs]:
    """A slice of joined parts, as one cut from each part and a shuffle of the joined cuts."""
    starts = [0, *accumulate(sizes)]
    cuts: dict[int, list[int]] = {}
    places = []
    for index in indices(runs):
        part = bisect_right(starts, index) - 1
        cut = cuts.setdefault(part, [])
        places.append((part, len(cut)))
        cut.append(index - starts[part])
    offsets = dict(zip(cuts, accumulate(map(len, cuts.values()), initial=0)))
    order = as_runs(offsets[part] + place for part, place in places)
    return tuple((part, as_runs(cut)) for part, cut in cuts.items()), order
