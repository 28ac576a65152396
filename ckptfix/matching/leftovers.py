"""Tensors that no method uses. They follow their layer, as the graph says nothing of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Set

from ckptfix.matching.holdings import Holdings
from ckptfix.matching.pairing import unique_pairs
from ckptfix.matching.paths import ancestors, under
from ckptfix.matching.stock import Stock


def _shared(a: str, b: str) -> str:
    return a if under(b, a) else next(each for each in ancestors(a) if under(b, each))


class Homes:
    """Where each old module's paired tensors have gone."""

    def __init__(self, pairs: Iterable[tuple[Stock, Stock]]) -> None:
        self._whole: dict[str, str] = {}
        self._same_depth: dict[str, dict[str, None]] = defaultdict(dict)
        self.inhabited: set[str] = {""}
        for old, new in dict.fromkeys((old.path, new.path) for old, new in pairs):
            layer = new.rpartition(".")[0]
            self.inhabited.update(ancestors(new))
            for module in ancestors(old):
                self._whole[module] = _shared(self._whole.get(module, layer), layer)
            for ours, theirs in zip(ancestors(old), ancestors(new), strict=False):
                self._same_depth[ours][theirs] = None

    def of(self, path: str) -> tuple[str, list[str]]:
        """The nearest old module around `path` that has a counterpart, and what that may be."""
        home = next((each for each in ancestors(path) if each in self._whole), "")
        found = [*self._same_depth[home], self._whole.get(home, ""), *[""] * (not home)]
        return home, list(dict.fromkeys(found))


def _units(
    stocks: Iterable[Stock], homes: dict[Stock, str], held: Holdings
) -> dict[tuple[Stock, ...], Hashable]:
    """Group tensors by the attribute of their home that holds them, and say how each is built."""
    grouped: dict[str, list[Stock]] = defaultdict(list)
    for stock in stocks:
        home = homes[stock]
        name = stock.path[len(home) :].lstrip(".").partition(".")[0]
        grouped[f"{home}.{name}".lstrip(".")].append(stock)
    units: dict[tuple[Stock, ...], Hashable] = {}
    for path, members in grouped.items():
        members.sort(key=lambda each: each.path)
        module = held.model.modules.get(path)
        built = [(s.path[len(path) :], s.shape, s.block and s.block.call) for s in members]
        kinds = [each.info.parameter for each in members if each.info]
        units[tuple(members)] = (module and module.builtin and module.class_name, *built, *kinds)
    return units


def _alike(old: Stock, new: Stock) -> bool:
    calls = [each.block and each.block.call for each in (old, new)]
    sizes = zip(old.shape or (), new.shape or (), strict=False)
    unknown = old.shape is None or new.shape is None
    same = unknown or (
        len(old.shape or ()) == len(new.shape or ())
        and all(None in p or p[0] == p[1] for p in sizes)
    )
    return same and calls[0] == calls[1]


def follow_layers(
    old: Holdings,
    new: Holdings,
    pairs: list[tuple[Stock, Stock]],
    left: tuple[list[Stock], list[Stock]],
    used: Set[Stock],
) -> list[tuple[Stock, Stock]]:
    """Pair what is left: by its name under paired parents, or as the only candidate there."""
    homes, found = Homes(pairs), list[tuple[Stock, Stock]]()
    olds, news = dict.fromkeys(left[0]), {stock.path: stock for stock in left[1]}
    by_key = {key: stock for stock in left[1] for key in stock.keys}

    frameworks = old.model.framework, new.model.framework

    def take(source: Stock, target: Stock | None) -> None:
        # Only a use shows which way round a matrix is, and Paddle's are the other way.
        unsure = frameworks.count("paddle") == 1 and len(source.shape or ()) == 2
        if (
            target
            and source in olds
            and target.path in news
            and _alike(source, target)
            and not unsure
        ):
            found.append((source, target))
            del olds[source], news[target.path]

    for stock in list(olds):
        home, candidates = homes.of(stock.path)
        rest = stock.path[len(home) :].lstrip(".")
        named = [news[p] for each in candidates if (p := f"{each}.{rest}".lstrip(".")) in news]
        if len(named) == 1 and not (stock in used and named[0] in used):
            take(stock, named[0])
    for stock in list(olds):
        take(stock, next((by_key[key] for key in stock.keys if key in by_key), None))
    idle = [each for each in olds if each not in used], [s for s in news.values() if s not in used]
    old_homes = {stock: homes.of(stock.path)[0] for stock in idle[0]}
    new_homes = {s: next(x for x in ancestors(s.path) if x in homes.inhabited) for s in idle[1]}
    ours, theirs = _units(idle[0], old_homes, old), _units(idle[1], new_homes, new)
    keyed = [((at, how), unit) for unit, how in ours.items() for at in homes.of(unit[0].path)[1]]
    unique = list(unique_pairs(keyed, [((new_homes[u[0]], how), u) for u, how in theirs.items()]))
    for sources, targets in unique:
        if sum(each is sources for each, _ in unique) == 1:
            for source, target in zip(sources, targets, strict=True):
                take(source, target)
    return found
