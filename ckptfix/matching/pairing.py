"""Proposing pairs of sites: by whole-graph signatures, by growth from pairs, and last by name."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

from ckptfix.matching.labels import UNKNOWNS, Level
from ckptfix.matching.sites import Edge, Site, Sites
from ckptfix.matching.stock import Part

T = TypeVar("T")
Keyed = Iterable[tuple[Hashable, T]]


def _groups(olds: Keyed[T], news: Keyed[T]) -> Iterator[tuple[list[T], list[T]]]:
    """The things that share a key, where both sides have as many."""
    groups: dict[Hashable, tuple[dict[T, None], dict[T, None]]] = defaultdict(lambda: ({}, {}))
    for side, keyed in enumerate((olds, news)):
        for key, each in keyed:
            groups[key][side][each] = None
    return ((list(old), list(new)) for old, new in groups.values() if len(old) == len(new))


def unique_pairs(olds: Keyed[T], news: Keyed[T]) -> Iterator[tuple[T, T]]:
    """Pair the things whose key occurs once on each side."""
    return ((old[0], new[0]) for old, new in _groups(olds, news) if len(old) == 1)


def _two_sided(level: Level) -> Callable[[Edge], Hashable]:
    return lambda edge: (edge.label[level], edge.site.look[level])


def _one_sided(level: Level) -> Callable[[Edge], Hashable]:
    return lambda edge: (edge.label[level], edge.site.colour[level])


def _roughly(side: int, placed: bool) -> Callable[[Edge], Hashable]:
    """A path that agrees in outline, to a site that agrees closely on one of its sides."""
    return lambda edge: (
        edge.label.outline,
        edge.label.place * placed,
        edge.site.kind,
        edge.site.outlooks[side][Level.KINDS],
    )


_FINE = (Level.EXACT, Level.SCALARS, Level.KINDS)
# How a pair's neighbours are told apart, from the strongest evidence to the weakest.
_STAGES: list[Callable[[Edge], Hashable]] = [
    *map(_two_sided, _FINE),
    lambda edge: (edge.label.kinds, edge.site.look[Level.KINDS], edge.site.node.arm),
    *map(_one_sided, _FINE),
    lambda edge: (edge.label.outline, edge.site.look[Level.KINDS]),
    _two_sided(Level.OUTLINE),
    _one_sided(Level.OUTLINE),
    *(_roughly(side, placed) for placed in (False, True) for side in (0, 1)),
    lambda edge: (edge.label.outline, edge.label.place, edge.site.kind),
    lambda edge: (edge.label.outline, edge.site.kind, edge.hops),
]
Step = tuple[Callable[[Edge], Hashable], bool]
# Downstream first: what a weight is fed says more than its place in a concatenation.
_STEPS: list[Step] = [(key, downstream) for key in _STAGES for downstream in (True, False)]


class Pairing:
    def __init__(self, old: Sites, new: Sites, namesakes: dict[Part, list[Part]]) -> None:
        self.old, self.new = old, new
        self.old_of: dict[Site, Site] = {}
        self.new_of: dict[Site, Site] = {}
        self.certain: dict[Site, Level] = {}  # New sites that the whole graph vouches for.
        self.guessed: set[Site] = set()  # Those that took a name, or elimination, to pair.
        self.settled: dict[Part, set[Part]] = defaultdict(set)  # Parts that can pair no other way.
        self.namesakes = namesakes
        self._queues: list[deque[tuple[Site, Site]]] = [deque() for _ in _STEPS]
        by_token = [[(each.token, each) for each in side.inputs] for side in (old, new)]
        self._ends = [(old.output, new.output)]
        self._ends += [(a, b) for x, a in by_token[0] for y, b in by_token[1] if x == y]

    def _pair(self, old: Site, new: Site) -> bool:
        if old in self.new_of or new in self.old_of:
            return False
        for part, other in ((old.weight, new.weight), (new.weight, old.weight)):
            if part in self.settled and other not in self.settled[part]:
                return False
        self.old_of[new], self.new_of[old] = old, new
        for queue in self._queues:
            queue.append((old, new))
        # A layer's tensors stay together, whichever end the evidence came from.
        for ours, theirs in ((old.before, new.before), (old.after, new.after)):
            if old.within_layer(ours) and new.within_layer(theirs):
                for pair in unique_pairs(
                    *([(e.site.kind, e.site) for e in x] for x in (ours, theirs))
                ):
                    self._pair(*pair)
        return True

    def _free(self) -> tuple[list[Site], list[Site]]:
        return (
            [site for site in self.old.uses if site not in self.new_of],
            [site for site in self.new.uses if site not in self.old_of],
        )

    def _pair_by(
        self, old_key: Callable[[Site], Hashable], new_key: Callable[[Site], Hashable]
    ) -> list[Site]:
        olds, news = self._free()
        found = unique_pairs(((old_key(x), x) for x in olds), ((new_key(x), x) for x in news))
        return [new for old, new in found if self._pair(old, new) or self.old_of.get(new) is old]

    def settle(self, old: Part, new: Part) -> None:
        """Pair two parts whatever the graph says: their uses, in order, where they are alike."""
        self.settled[old].add(new)
        self.settled[new].add(old)
        self._pair_uses(old, new, lambda site: site.kind)

    def _pair_uses(self, old: Part, new: Part, key: Callable[[Site], Hashable]) -> None:
        waiting: dict[Hashable, deque[Site]] = defaultdict(deque)
        for site in self.old.of_part.get(old, ()):
            if site not in self.new_of:
                waiting[key(site)].append(site)
        for site in self.new.of_part.get(new, ()):
            if site not in self.old_of and waiting[key(site)]:
                self._pair(waiting[key(site)].popleft(), site)

    def _signatures(self, level: int) -> list[dict[Site, int]]:
        """Each model's signatures, in which what is paired already counts as itself."""
        numbers: dict[Site | Part, int] = {}
        for new, old in self.old_of.items():
            numbers[old] = numbers[new] = id(new)
            numbers[new.weight] = numbers.setdefault(old.weight, id(old.weight))
        return [side.signatures(level, numbers) for side in (self.old, self.new)]

    def by_signature(self) -> None:
        for level in _FINE:
            while all(self._free()):
                old, new = self._signatures(level)
                found = self._pair_by(old.__getitem__, new.__getitem__)
                if not found:
                    olds, news = self._free()
                    tied = _groups(((old[x], x) for x in olds), ((new[x], x) for x in news))
                    found = self._choose_among_twins(tied)
                if not found:
                    break
                self.certain.update(dict.fromkeys(found, level))

    def _choose_among_twins(self, ties: Iterable[tuple[list[Site], list[Site]]]) -> list[Site]:
        """Where the old model is the same program with two uses exchanged, either pairing is."""
        exact = unknowns = None
        for olds, news in ties:
            exact = exact or self._signatures(Level.EXACT)[0]
            unknowns = unknowns or self._signatures(UNKNOWNS)[0]
            uses = {len(self.old.of_part[site.weight]) for site in olds}
            if len({(exact[site], unknowns[site]) for site in olds}) == len(uses) == 1:
                named = (
                    (a, b) for b in news for a in olds if a.part in self.namesakes.get(b.weight, ())
                )
                old, new = next(named, (olds[0], news[0]))
                if self._pair(old, new):
                    return [new]
        return []

    def _open_edges(self, old: Site, new: Site, downstream: bool) -> tuple[list[Edge], ...]:
        """Those that lead to free sites, if both have some."""
        ours, theirs = (old.after, new.after) if downstream else (old.before, new.before)
        olds = [e for e in ours if e.site.part and e.site not in self.new_of]
        news = [e for e in theirs if e.site.part and e.site not in self.old_of] if olds else []
        return (olds, news) if news else ()

    def _neighbours(
        self, old: Site, new: Site, step: Step
    ) -> Iterator[tuple[list[Site], list[Site]]]:
        key, downstream = step
        if sides := self._open_edges(old, new, downstream):
            yield from _groups(*([(key(e), e.site) for e in side] for side in sides))

    def grow(self) -> None:
        """Pair the neighbours of pairs, always on the strongest evidence that is left."""
        while all(self._free()):
            count, every = len(self.old_of), [*self._ends, *self.new_of.items()]
            pairs = [x for x in every if self._open_edges(*x, True) or self._open_edges(*x, False)]
            for queue in self._queues:
                queue.clear()
                queue.extend(pairs)
            while (stage := next((n for n, each in enumerate(self._queues) if each), -1)) >= 0:
                for olds, news in self._neighbours(*self._queues[stage].popleft(), _STEPS[stage]):
                    if len(olds) == 1:
                        self._pair(olds[0], news[0])
            if count == len(self.old_of):
                ties = (tie for step in _STEPS for x in pairs for tie in self._neighbours(*x, step))
                if not self._choose_among_twins(ties):
                    return

    def propose(self) -> None:
        self.by_signature()
        self.grow()
        self.guessed = set(self._free()[1])
        for key in (lambda site: site.look[Level.KINDS], lambda site: site.kind):
            for new, olds in self.namesakes.items():
                for old in olds:
                    self._pair_uses(old, new, key)
            self.grow()
        for key in (lambda site: site.look[Level.KINDS], lambda site: site.kind):
            self._pair_by(key, key)
            self.grow()
