"""Checking proposed pairs against their surroundings, and deciding whether equal keys move."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import NamedTuple

from ckptfix.dataflow.graph import MIXING
from ckptfix.matching import namesakes
from ckptfix.matching.groups import Groups
from ckptfix.matching.labels import LEVELS, Level
from ckptfix.matching.pairing import Pairing
from ckptfix.matching.sites import NEAR, Edge, Site, Sites
from ckptfix.matching.stock import Part

Token = Callable[[Site], Hashable]  # What a new site is taken to be in the old model.
MOST_EXCHANGES = 40  # Misfit layers of one kind among which every exchange is tried.


class Fit(NamedTuple):
    """How well two sites' neighbours agree. None is a side that stays within one layer."""

    before: Level | None
    after: Level | None

    @property
    def worst(self) -> Level:
        return max(self.before or Level.EXACT, self.after or Level.EXACT)

    @property
    def agrees(self) -> bool:
        return self.worst <= Level.OUTLINE


MISFIT = Fit(Level.NONE, Level.NONE)


@dataclass(eq=False, slots=True)
class Link:
    """An old part that does a new part's job."""

    old: Part
    new: Part
    sites: tuple[Site, Site] | None
    level: Level  # Of the agreement around it.
    basis: str  # "use", "name", "answer" or "layer".
    uses: list[tuple[Site, Site]] = field(default_factory=list)  # `sites` is the closest of these.


@dataclass
class Verdict:
    links: list[Link] = field(default_factory=list)
    unconfirmed: list[Link] = field(default_factory=list)  # Renamed, and not alike on both sides.
    contested: list[list[Link]] = field(default_factory=list)  # Equal keys that may have moved.


def _agreement(olds: Sequence[Edge], news: Sequence[Edge], token: Token) -> Level:
    sides = [(e.site.part or e.site.token, e) for e in olds], [(token(e.site), e) for e in news]
    worst = Level.EXACT
    for ours, theirs in (sides, sides[::-1]):
        labels: dict[Hashable, set[tuple[int, int]]] = defaultdict(set)
        for name, edge in theirs:
            labels[name].update(zip(LEVELS, edge.label))
        for name, edge in ours:
            if edge.hops <= NEAR:
                if name not in labels:
                    return Level.NONE
                found = (n for n in LEVELS if (n, edge.label[n]) in labels[name])
                worst = max(worst, next(found, Level.ENDS))
    return worst


def fit(old: Site, new: Site, token: Token) -> Fit:
    levels: list[Level | None] = []
    for olds, news in ((old.before, new.before), (old.after, new.after)):
        level = _agreement(olds, news, token)
        levels.append(None if level <= Level.KINDS and new.within_layer(news) else level)
    return Fit(*levels)


def _distance(each: Fit) -> int:
    return sum(level or 0 for level in each)


class Judge:
    def __init__(self, pairing: Pairing) -> None:
        self.pairing = pairing
        self.sources: dict[Part, Part] = {}
        for site in pairing.new.uses:
            if site in pairing.old_of:
                self.sources.setdefault(site.weight, pairing.old_of[site].weight)
        for part, olds in pairing.namesakes.items():
            if part in pairing.settled:
                self.sources.setdefault(part, olds[0])

    def token(self, site: Site) -> Hashable:
        if site in self.pairing.old_of:
            return self.pairing.old_of[site].part
        return self.sources.get(site.part, site) if site.part else site.token

    def fit_if(self, new: Part, old: Part | None, guess: Mapping[Part, Part | None]) -> Fit:
        """How well two parts' uses fit, were the parts in `guess` paired that way."""

        def token(site: Site) -> Hashable:
            guessed = site.part and site.part in guess
            return (guess[site.weight] or site) if guessed else self.token(site)

        olds = self.pairing.old.of_part[old][:4] if old else []
        news = self.pairing.new.of_part[new][:4]
        fits = [[fit(a, b, token) for a in olds if a.kind == b.kind] or [MISFIT] for b in news]
        closest = [min(each, key=_distance) for each in fits]
        # A use that was added or removed is no sign of another job.
        return (max if len(olds) == len(news) else min)(closest, key=_distance)

    def links(self) -> Iterator[Link]:
        """One link for each pair of parts, with the pair of sites that supports it best."""
        pairing, best = self.pairing, dict[tuple[Part, Part], Link]()
        for new, old in pairing.old_of.items():
            level = pairing.certain.get(new)
            level = fit(old, new, self.token).worst if level is None else level
            parts = old.weight, new.weight
            link = best.setdefault(parts, Link(*parts, None, Level.NONE, "name"))
            link.uses.append((old, new))
            if link.sites is None or level < link.level:
                link.sites, link.level = (old, new), level
                link.basis = "use" if level <= Level.OUTLINE else "name"
        return iter(best.values())

    def displaced(self) -> list[list[Part]]:
        """Groups of new parts whose namesakes were proposed for something else, or the reverse."""
        pairing = self.pairing
        takers: dict[Part, list[Part]] = defaultdict(list)
        kept = set()
        for new, old in pairing.old_of.items():
            takers[old.weight].append(new.weight)
            if old.weight in pairing.namesakes.get(new.weight, ()):
                kept.add(new.weight)
        groups = Groups[Hashable]()
        moved = [
            part
            for part, olds in pairing.namesakes.items()
            if part not in kept and part not in pairing.settled
            if part in self.sources or any(each in takers for each in olds)
        ]
        members = dict.fromkeys(moved)
        for part in moved:
            for taker in takers.get(pairing.namesakes[part][0], ()):
                members[taker] = None
                groups.join(part, taker)
        for part in members:
            groups.join(part, part.stock.layer)
            for edge in (e for site in pairing.new.of_part[part] for e in site.before):
                if edge.site.part in members and edge.hops <= NEAR:
                    groups.join(part, edge.site.part)
        return groups.among(members)

    def weigh(self, group: Sequence[Part], moves: Mapping[Part, Part | None]) -> str:
        """Say whether the equal keys in a group "move" as proposed, "stay", or we must "ask"."""
        names, certain = self.pairing.namesakes, self.pairing.certain
        if all(moves[p] and moves[p] is self.sources.get(p) for p in group):
            if all(any(site in certain for site in self.pairing.new.of_part[p]) for p in group):
                return "move"
        stays = {part: names[part][0] if part in names else None for part in group}
        moving = {part: self.fit_if(part, moves[part], moves) for part in group}
        staying = {p: self.fit_if(p, stays[p], stays) for p in group if p in names}
        sides = [
            (a or Level.EXACT, b or Level.EXACT)
            for part, stay in staying.items()
            for a, b in zip(moving[part], stay, strict=True)
        ]
        worst_move = max(each.worst for each in moving.values())
        worst_stay = max(each.worst for each in staying.values())
        gains = [_weight(b) - _weight(a) for a, b in sides]
        own = [self._goes_on_alike(p, moves[p]) - self._goes_on_alike(p, stays[p]) for p in staying]
        if worst_move <= Level.OUTLINE and worst_move < worst_stay and min(gains, default=0) >= 0:
            return "move" if sum(own) >= 0 else "ask"  # Each may have kept its activation.
        gains += own
        # A dilation or a pool's size tells branches apart better than their order does.
        gains += [a <= Level.SCALARS and b == Level.KINDS for a, b in sides]
        leans = sum(gains) >= 0 and max(gains) > 0
        return "ask" if leans and (_credible(moving) or self._are_astray(staying)) else "stay"

    def _are_astray(self, staying: Mapping[Part, Fit]) -> bool:
        """Whether several layers that mix channels would have other neighbours all round."""
        fitting = {
            part.stock.layer
            for part, each in staying.items()
            if any(level is not None and level < Level.NONE for level in each)
        }
        mixing = (p for p in staying if self.pairing.new.of_part[p][0].node.op in MIXING)
        return len({part.stock.layer for part in mixing} - fitting) > 1

    def _goes_on_alike(self, new: Part, old: Part | None) -> int:
        """How alike two parts are in their own settings, and in what comes straight after."""
        if old is None:
            return 0
        ours, theirs = self.pairing.old.of_part[old][0], self.pairing.new.of_part[new][0]
        return (ours.sequels == theirs.sequels) + (ours.colour.scalars == theirs.colour.scalars)

    def better_exchanged(self, links: Iterable[Link]) -> Iterator[list[Link]]:
        """Pairs of layers that kept their keys, and that would fit better in each other's place."""
        layers: dict[Hashable, list[Link]] = defaultdict(list)
        for link in links:
            if link.sites and link.old in self.pairing.namesakes.get(link.new, ()):
                layers[link.new.stock.layer, link.new.rows].append(link)
        alike: dict[Hashable, list[list[Link]]] = defaultdict(list)
        for layer in layers.values():
            # The tensors of a built-in layer move together; a script's own move one by one.
            distinct = len({link.sites[1].kind for link in layer if link.sites}) == len(layer)
            for unit in [layer] if distinct else [[link] for link in layer]:
                if any(link.level > Level.KINDS or _settings_differ(link) for link in unit):
                    unit.sort(key=lambda link: link.sites[1].kind if link.sites else 0)
                    alike[tuple(link.sites[1].kind for link in unit if link.sites)].append(unit)
        for first, second in _rivals(alike):
            if all(x.level <= Level.KINDS for x in first + second) and not _traded(first, second):
                continue
            pairs = zip(first + second, second + first, strict=True)
            swapped = [Link(b.old, a.new, None, Level.NONE, "use") for a, b in pairs]
            moves = {link.new: link.old for link in swapped}
            if self.weigh(list(moves), moves) != "stay":
                yield swapped


def _rivals(alike: Mapping[Hashable, list[list[Link]]]) -> Iterator[tuple[list[Link], list[Link]]]:
    """Two layers of a kind; or one without a bias, and the weight of one that has a bias."""
    for units in alike.values():
        for start in range(0, len(units), MOST_EXCHANGES // 2):
            yield from combinations(units[start : start + MOST_EXCHANGES], 2)
        for link in (each for unit in units[:MOST_EXCHANGES] if unit[1:] for each in unit):
            if link.sites and link.level == Level.NONE and link.sites[1].node.op in MIXING:
                alone = alike.get((link.sites[1].kind,), [])[:MOST_EXCHANGES]
                yield from (([link], each) for each in alone if each[0].level == Level.NONE)


def _settings(site: Site) -> tuple[int, int]:
    """A use's own numbers, such as a dilation, and those of what comes just before it."""
    return site.colour.scalars, site.outlooks[0][Level.SCALARS]


def _settings_differ(link: Link) -> bool:
    return link.sites is not None and _settings(link.sites[0]) != _settings(link.sites[1])


def _traded(first: Sequence[Link], second: Sequence[Link]) -> bool:
    """Whether one of two layers now has the settings that the other had."""
    return any(
        a.sites
        and b.sites
        and _settings_differ(a)
        and _settings(a.sites[1]) == _settings(b.sites[0])
        for a, b in zip([*first, *second], [*second, *first])
    )


def _credible(moving: Mapping[Part, Fit]) -> bool:
    """A layer that changed its place, such as a norm, resembles another on one side by accident."""
    support: dict[str, set[bool]] = defaultdict(set)
    for part, each in moving.items():
        support[part.stock.layer] |= {x <= Level.OUTLINE for x in each if x is not None}
    return {True} in support.values() or all(True in each for each in support.values())


def _weight(level: Level) -> int:
    """Differences in reshapes and numbers are too weak to unsettle equal keys."""
    return 0 if level <= Level.KINDS else 1 if level == Level.OUTLINE else 3


def pair_parts(
    old: Sites, new: Sites, answered: Sequence[tuple[Part, Part]]
) -> tuple[Verdict, Judge]:
    names = namesakes.by_key(old, new)
    verdict, judge = _pair_parts(old, new, answered, names)
    confirmed = [(link.old, link.new) for link in verdict.links if link.basis != "name"]
    left = new.of_part.keys() - {link.new for link in verdict.links} - names.keys()
    ordered = (part for part in new.of_part if part in left)
    if left and (more := namesakes.by_precedent(old, new, confirmed, ordered)):
        return _pair_parts(old, new, answered, names | more)
    return verdict, judge


def _pair_parts(
    old: Sites, new: Sites, answered: Sequence[tuple[Part, Part]], names: namesakes.Namesakes
) -> tuple[Verdict, Judge]:
    """Propose, let equal keys stay where moving is not borne out, and propose again."""
    verdict, staying = Verdict(), list[tuple[Part, Part]]()
    while True:
        pairing = Pairing(old, new, names)
        for pair in (*answered, *staying):
            pairing.settle(*pair)
        pairing.propose()
        judge, count = Judge(pairing), len(staying)
        for group in judge.displaced():
            moves = {part: judge.sources.get(part) for part in group}
            outcome = judge.weigh(group, moves)
            if outcome == "ask":
                proposed = [Link(o, n, None, Level.NONE, "use") for n, o in moves.items() if o]
                verdict.contested.append(proposed)
            if outcome != "move":
                staying += [(o, n) for n in group for o in pairing.namesakes.get(n, ())]
        if len(staying) == count:
            break
    forced = set(answered)
    for link in judge.links():
        if (link.old, link.new) in forced:
            link.basis = "answer"
        named = link.basis == "answer" or link.old in pairing.namesakes.get(link.new, ())
        (verdict.links if named or link.basis == "use" else verdict.unconfirmed).append(link)
    doubted = {link.new for links in verdict.contested for link in links}
    kept = (x for x in verdict.links if x.basis != "answer" and x.new not in doubted)
    for links in judge.better_exchanged(kept):
        if doubted.isdisjoint(link.new for link in links):
            doubted.update(link.new for link in links)
            verdict.contested.append(links)
    return verdict, judge
