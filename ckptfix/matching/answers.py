"""The user's answers, which apply before any matching and always win."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from ckptfix.errors import BadInput
from ckptfix.matching.holdings import Holdings
from ckptfix.matching.pairing import unique_pairs
from ckptfix.matching.paths import under
from ckptfix.matching.stock import Stock
from ckptfix.plan import Answers

ROOT = "."  # `--map .=.` vouches for code that is handed the whole model and cannot be followed.


@dataclass(frozen=True, slots=True)
class Given:
    dropped: frozenset[str]
    fresh: frozenset[str]
    mapped: tuple[tuple[Stock, Stock], ...]
    modules: frozenset[str]  # New modules that `--map` named.


def _matched(flag: str, globs: Sequence[str], held: Holdings, side: str) -> frozenset[str]:
    keys = dict.fromkeys([*held.model.tensors, *held.shapes])
    blocks = [stock.path for stock in held.stocks.values() if stock.block]
    found: set[str] = set()
    for glob in globs:
        hits = [glob] if glob in keys else [key for key in keys if fnmatchcase(key, glob)]
        hits += [path for path in blocks if fnmatchcase(f"{path}.*", glob) or path == glob]
        if not hits:
            whole = any(under(key, glob) for key in keys)
            remedy = f"write {glob}.* for a whole module" if whole else "list the keys with `show`"
            raise BadInput(f"{flag} {glob}", f"it matches no key of the {side} model", remedy)
        found.update(hits)
    return frozenset(found)


def _inside(name: str, held: Holdings) -> dict[str, Stock]:
    """The stocks that a key or a module names, by the rest of their key or path."""
    stocks = held.stocks.values()
    by_key = {k[len(name) :]: s for s in stocks for k in s.keys if under(k, name)}
    return by_key or {s.path[len(name) :]: s for s in stocks if under(s.path, name)}


def _mapped(
    old_name: str, new_name: str, old: Holdings, new: Holdings
) -> Iterator[tuple[Stock, Stock]]:
    olds, news = _inside(old_name, old), _inside(new_name, new)
    flag = f"--map {old_name}={new_name}"
    for found, name, side in ((olds, old_name, "old"), (news, new_name, "new")):
        if not found:
            cause = f"{name} is no key or module of the {side} model"
            raise BadInput(flag, cause, "list the keys with `show`")
    olds, news = ({rest.lstrip("."): s for rest, s in each.items()} for each in (olds, news))
    pairs = [(olds[rest], news[rest]) for rest in olds if rest in news]
    if not pairs:
        pairs = list(
            unique_pairs(*([(s.shape, s) for s in each.values()] for each in (olds, news)))
        )
    if not pairs:
        raise BadInput(flag, "their tensors have other names and shapes", "map them one by one")
    yield from pairs


def resolve(answers: Answers, old: Holdings, new: Holdings) -> Given:
    dropped = _matched("--drop", answers.drop, old, "old")
    fresh = _matched("--fresh", answers.fresh, new, "new")
    sources: dict[Stock, Stock] = {}
    # A longer name is the more particular answer.
    named = [pair for pair in answers.map if pair != (ROOT, ROOT)]
    for old_name, new_name in sorted(named, key=lambda pair: pair[1].count(".")):
        for source, target in _mapped(old_name, new_name, old, new):
            if not (dropped.issuperset(source.keys) or fresh.issuperset(target.keys)):
                sources[target] = source
    mapped = tuple((source, target) for target, source in sources.items())
    return Given(dropped, fresh, mapped, frozenset(name for _, name in answers.map))
