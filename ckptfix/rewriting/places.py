"""What a `--key` names, as places: dotted paths from the top of a file.

A key is a path from the top, or a prefix in any dict, so one copy of a model has several.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

from ckptfix.rewriting import keys
from ckptfix.rewriting.tree import dotted, is_at, tensors_in, walk


class Spot(NamedTuple):
    """Where a copy of a model stands."""

    holder: str  # The path of its dict or list.
    prefix: str

    @property
    def name(self) -> str:
        return keys.join(self.holder, self.prefix.rstrip("._"))

    def is_named(self, key: str | None) -> bool:
        return is_at(self.name, key) or is_at(self.prefix, key)


def is_within(place: str, other: str) -> bool:
    return is_at(place, other or None)


def possible_spots(root: Any) -> list[Spot]:
    """Without a model to look for, a copy may stand behind any prefix."""
    return [
        Spot(node.name, prefix)
        for node in walk(root)
        for prefix in dict.fromkeys(map(keys.parent, tensors_in(node.value)))
    ]


def named(key: str, spots: Sequence[Spot], stripped: bool, file: str = "") -> list[str]:
    """The places in one file. With `stripped`, the key may be a prefix that has been removed."""
    found = []
    for spot in spots:
        if is_at(keys.join(file, spot.name), key):
            found.append(_inside(file, key))
        elif is_at(spot.prefix, key):
            place = dotted(keys.join(spot.holder, key))
            found.append(place if is_at(spot.name, place) else dotted(spot.name))
    if stripped and not found:
        bare = [dotted(spot.holder) for spot in spots if not spot.prefix]
        if not any(is_at(key, keys.join(file, holder)) for holder in bare):
            found = [keys.join(holder, key) for holder in bare]
    return _outermost(found)


def chosen(
    files: Collection[str],
    key: str | None,
    spots_in: Callable[[str], Sequence[Spot]],
    stripped: bool = False,
) -> dict[str, list[str]]:
    """The files that `--key` is about, each with the places in it."""
    key = dotted(key or "")
    by_path = {name: [""] for name in files if is_within(name, key)}
    by_path |= {name: [_inside(name, key)] for name in files if name and is_at(key, name)}
    rest = [name for name in files if by_path.get(name) != [""]]
    # A prefix is looked for in every file before it is taken to have been removed.
    for is_gone in (False, True) if stripped and not by_path else (False,):
        if found := {x: each for x in rest if (each := named(key, spots_in(x), is_gone, x))}:
            # A file without the model may hold its optimizer.
            return (by_path or {name: [key] for name in rest if not spots_in(name)}) | found
    return by_path or {name: [key] for name in files}


def _inside(file: str, key: str) -> str:
    return dotted(key.removeprefix(dotted(file)))


def _outermost(places: Iterable[str]) -> list[str]:
    every = dict.fromkeys(places)
    return [x for x in every if not any(x != other and is_within(x, other) for other in every)]
