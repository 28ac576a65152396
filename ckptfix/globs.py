"""Which keys a glob, such as one of `--drop`, names."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase


def matches(keys: Iterable[str], globs: Sequence[str]) -> bool:
    return any(key == glob or fnmatchcase(key, glob) for key in keys for glob in globs)


def endings(key: str) -> Iterator[str]:
    """What a key may be to the model, whatever wrapper's prefix it has. The longest comes first."""
    while key:
        yield key
        key = key.partition(".")[2]
