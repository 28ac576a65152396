"""One reading of the two graphs, paired as far as the evidence goes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Set
from dataclasses import replace
from functools import cached_property

from ckptfix.matching.answers import Given
from ckptfix.matching.channels import Channels
from ckptfix.matching.entries import name_alike
from ckptfix.matching.holdings import Holdings
from ckptfix.matching.judging import Link, pair_parts
from ckptfix.matching.labels import Level
from ckptfix.matching.leftovers import follow_layers
from ckptfix.matching.operands import Origins
from ckptfix.matching.patches import takes_patches
from ckptfix.matching.stock import Part, Stock
from ckptfix.matching.view import Reading, View


class Alignment:
    def __init__(
        self, old: Holdings, new: Holdings, given: Given, left_out: Set[Stock], reading: Reading
    ) -> None:
        self.reading, self.given = reading, given
        self.old = View(old, left_out, reading)
        self.new = View(new, left_out, replace(reading, folded=frozenset()))
        old_tokens, new_tokens = name_alike(self.old.graph, self.new.graph)
        self.old.chart(old_tokens)
        self.new.chart(new_tokens)
        answered = list(self._answered_parts())
        self.verdict, self.judge = pair_parts(self.old.sites, self.new.sites, answered)
        self.links: dict[Part, list[Link]] = {}  # Several, where old tensors became one.
        for link in self._without_accidents(self.verdict.links):
            self.links.setdefault(link.new, []).append(link)
        for source, target in answered:
            if target not in self.links:
                self._link(source, target, "answer")
        if any(self.unpaired()):
            self._link_unread_rows()
            self._link_by_layer()
            self._link_ties()

    def _link(self, old: Part, new: Part, basis: str) -> None:
        self.links.setdefault(new, []).append(Link(old, new, None, Level.NONE, basis))

    def _answered_stocks(self) -> dict[tuple[Stock, Stock], None]:
        old, new = self.old.stand_ins, self.new.stand_ins
        return {(old.get(a, a), new.get(b, b)): None for a, b in self.given.mapped}

    def _answered_parts(self) -> Iterator[tuple[Part, Part]]:
        for source, target in self._answered_stocks():
            olds = {part.selection: part for part in self.old.parts[source]}
            news = self.new.parts[target]
            if all(part.selection in olds for part in news):
                yield from ((olds[part.selection], part) for part in news)

    def _is_firm(self, link: Link) -> bool:
        if link.basis == "answer" or link.old in self.judge.pairing.namesakes.get(link.new, ()):
            return True
        primary = link.sites and all(x.junction and x.junction.primary for x in link.sites)
        return bool(primary) and link.level <= Level.KINDS

    def _without_accidents(self, links: list[Link]) -> list[Link]:
        """Sharing a tensor anew, or no longer, takes equal keys or close agreement."""
        sharers: dict[Part, list[Link]] = defaultdict(list)
        for link in links:
            sharers[link.old].append(link)
            sharers[link.new].append(link)
        accidents: set[Link] = set()
        for rivals in (each for each in sharers.values() if len(each) > 1):
            kept = list(filter(self._is_firm, rivals)) or [min(rivals, key=lambda x: x.level)]
            accidents.update(link for link in rivals if link not in kept)
        return [link for link in links if link not in accidents]

    def every_link(self) -> Iterator[Link]:
        return (link for links in self.links.values() for link in links)

    def _stock_pairs(self) -> list[tuple[Stock, Stock]]:
        return list(dict.fromkeys((x.old.stock, x.new.stock) for x in self.every_link()))

    def _link_unread_rows(self) -> None:
        for source, target in self._stock_pairs():
            for old, new in zip(self.old.unused_parts(source), self.new.unused_parts(target)):
                if old.shape == new.shape and new not in self.links:
                    self._link(old, new, "layer")

    def _link_by_layer(self) -> None:
        olds, news = ([p.stock for p in each if not p.selection] for each in self.unpaired())
        held, used = (self.old.held, self.new.held), self.old.used | self.new.used
        for source, target in follow_layers(*held, self._stock_pairs(), (olds, news), used):
            basis = "name" if source.key in target.keys else "layer"
            self._link(source.part(), target.part(), basis)

    def _link_ties(self) -> None:
        """Keys that were apart and are now tied, or the reverse."""
        olds, news = self.unpaired()
        for part, tied in _tied_in(self.new, olds):
            self._link(part, tied, "name")
        for part, tied in _tied_in(self.old, news):
            self._link(tied, part, "name")

    def unpaired(self) -> tuple[list[Part], list[Part]]:
        taken = {link.old for link in self.every_link()}
        olds, news = ([p for s in v.stocks for p in v.parts[s]] for v in (self.old, self.new))
        return [p for p in olds if p not in taken], [p for p in news if p not in self.links]

    @cached_property
    def origins(self) -> tuple[Origins, Origins]:
        old_of = self.judge.pairing.old_of
        return (
            self.old.origins(lambda x: x.token or x, lambda x: x.token or x.part),
            self.new.origins(lambda x: x.token or old_of.get(x, x), self.judge.token),
        )

    @cached_property
    def channels(self) -> Channels:
        return Channels(self.old, self.new, self.origins)

    def other_readings(self) -> Iterator[Reading]:
        """Readings under which what is left over might find its place."""
        olds, news = ({part.stock for part in each} for each in self.unpaired())
        now, left = self.reading, olds | news
        statistics = {x.weight.stock for x in self.old.sites.uses if x.node.op == "batch_norm"}
        for folded in (statistics & olds, statistics) if statistics & olds else ():
            yield replace(now, folded=now.folded | {each.key for each in folded})
        if stacks := {each.key for each in left if len(each.shape or ()) == 3}:
            if self.old.indexes_a_stack or self.new.indexes_a_stack:
                yield replace(now, unrolled=True)
            yield replace(now, unstacked=now.unstacked | stacks)
        uses = [site for view in (self.old, self.new) for site in view.sites.uses]
        if tiling := left & {x.weight.stock for x in uses if takes_patches(x.node)}:
            yield replace(now, in_patches=now.in_patches | {each.key for each in tiling})
        if sliced := {x.weight.stock for x in uses if x.node.inputs[0].op == "slice"}:
            if sliced & left:
                yield replace(now, rejoined=now.rejoined | {each.key for each in sliced})
        if olds and news:
            yield replace(now, merged=now.merged | {each.key for each in left})
        uncut = _cut_alone(self.old, olds, self.new, news) | _cut_alone(
            self.new, news, self.old, olds
        )
        uncut |= {s.key for pair in self._answered_stocks() if left & {*pair} for s in pair}
        if uncut:
            yield replace(now, uncut=now.uncut | uncut)


def _tied_in(view: View, parts: list[Part]) -> Iterator[tuple[Part, Part]]:
    """For each part, the tensor of the other model that has its key among several."""
    tied = {key: stock for stock in view.stocks if len(stock.keys) > 1 for key in stock.keys}
    for part in parts:
        other = next((tied[key] for key in part.stock.keys if key in tied), None)
        if other and other.shape == part.shape and not part.selection:
            yield part, other.part()


def _cut_alone(view: View, left: set[Stock], other: View, others_left: set[Stock]) -> set[str]:
    """The keys that one model slices, where the other may pass the same tensor on whole."""
    whole = {stock.shape for stock in others_left if not other.is_cut(stock)}
    return {stock.key for stock in left if view.is_cut(stock) and stock.shape in whole}
