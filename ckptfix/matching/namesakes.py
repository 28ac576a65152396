"""Equal names: the weakest evidence, and the normal case."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from ckptfix.matching.sites import Sites
from ckptfix.matching.stock import Part

Namesakes = dict[Part, list[Part]]  # For a new part, the old ones of the same name.


def ancestors(path: str) -> Iterator[str]:
    """The modules around a path, innermost first. The last is the root, which is ""."""
    while path:
        path = path.rpartition(".")[0]
        yield path


def _could_be(old: Sites, new: Sites, source: Part, target: Part) -> bool:
    kinds = {site.kind for site in new.of_part[target]}
    return source.shape == target.shape or any(site.kind in kinds for site in old.of_part[source])


def by_key(old: Sites, new: Sites) -> Namesakes:
    """What a plain load would do."""
    named = {(key, part.rows): part for part in old.of_part for key in part.stock.keys}
    found = {}
    for part in new.of_part:
        same = dict.fromkeys(
            named[k, part.rows] for k in part.stock.keys if (k, part.rows) in named
        )
        if viable := [each for each in same if _could_be(old, new, each, part)]:
            found[part] = viable
    return found


def within_moved_modules(
    old: Sites, new: Sites, confirmed: Sequence[tuple[Part, Part]], left: Iterable[Part]
) -> Namesakes:
    """The same names inside a module that the dataflow shows to have moved as a whole."""
    origins: dict[str, set[str | None]] = defaultdict(set)
    witnesses: dict[str, set[str]] = defaultdict(set)
    for source, target in confirmed:
        before, after = f".{source.stock.path}", target.stock.path
        for module in ancestors(after):
            rest = after[len(module) :] if module else f".{after}"
            origins[module].add(before.removesuffix(rest)[1:] if before.endswith(rest) else None)
            witnesses[module].add(target.stock.layer)
    named = {(part.stock.path, part.rows): part for part in old.of_part}
    taken, found = {source for source, _ in confirmed}, {}
    for part in left:
        path = part.stock.path
        home = next((x for x in ancestors(path) if witnesses[x] - {part.stock.layer}), None)
        if home is not None and len(origins[home]) == 1 and None not in origins[home]:
            former = f"{next(iter(origins[home]))}.{path[len(home) :].lstrip('.')}".lstrip(".")
            same = named.get((former, part.rows))
            if same and same not in taken and _could_be(old, new, same, part):
                found[part] = [same]
    return found
