"""Equal names: the weakest evidence, and the normal case."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from ckptfix.matching.paths import ancestors
from ckptfix.matching.sites import Sites
from ckptfix.matching.stock import Part, Stock

_INDEX = re.compile(r"(?<![^.])\d+(?![^.])")

Namesakes = dict[Part, list[Part]]  # For a new part, the old ones of the same name.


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


class Precedents:
    """What confirmed pairs say of the names of their neighbours."""

    def __init__(self, confirmed: Sequence[tuple[Part, Part]]) -> None:
        self._origins: dict[str, set[str | None]] = defaultdict(set)
        self._witnesses: dict[str, set[str]] = defaultdict(set)
        self._patterns: dict[str, set[str | None]] = defaultdict(set)
        for source, target in confirmed:
            before, after = source.stock.path, target.stock.path
            in_step = _INDEX.findall(before) == _INDEX.findall(after)
            self._patterns[_INDEX.sub("{}", after)].add(
                _INDEX.sub("{}", before) if in_step else None
            )
            for module in ancestors(after):
                rest = after[len(module) :] if module else f".{after}"
                moved = f".{before}".endswith(rest)
                self._origins[module].add(f".{before}".removesuffix(rest)[1:] if moved else None)
                self._witnesses[module].add(target.stock.layer)

    def former_path(self, stock: Stock) -> str | None:
        """The same name in a module that moved whole, or the renaming of like repeats."""
        path = stock.path
        home = next((x for x in ancestors(path) if self._witnesses[x] - {stock.layer}), None)
        if home is not None and (origin := _agreed(self._origins[home])) is not None:
            return f"{origin}.{path[len(home) :].lstrip('.')}".lstrip(".")
        pattern, indices = (
            _agreed(self._patterns[_INDEX.sub("{}", path)]),
            iter(_INDEX.findall(path)),
        )
        return pattern and re.sub("{}", lambda _: next(indices, ""), pattern)


def _agreed(choices: set[str | None]) -> str | None:
    return next(iter(choices)) if len(choices) == 1 else None


def by_precedent(
    old: Sites, new: Sites, confirmed: Sequence[tuple[Part, Part]], left: Iterable[Part]
) -> Namesakes:
    """Names that count as equal, given how the dataflow shows those around them to have moved."""
    named = {(part.stock.path, part.rows): part for part in old.of_part}
    precedents, taken, found = Precedents(confirmed), {source for source, _ in confirmed}, {}
    for part in left:
        same = named.get((precedents.former_path(part.stock) or "", part.rows))
        if same and same not in taken and _could_be(old, new, same, part):
            found[part] = [same]
    return found
