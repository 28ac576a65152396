"""One reading of the two graphs, paired as far as the evidence goes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property

from ckptfix.dataflow.graph import Node
from ckptfix.matching.answers import Given
from ckptfix.matching.channels import Channels, Origins
from ckptfix.matching.entries import name_alike
from ckptfix.matching.fusion import Splitter, compact
from ckptfix.matching.holdings import Holdings
from ckptfix.matching.judging import Link, Token, pair_parts
from ckptfix.matching.labels import LEVELS, Level
from ckptfix.matching.leftovers import follow_layers
from ckptfix.matching.rewrites import Graph
from ckptfix.matching.siblings import Merger
from ckptfix.matching.sites import NEAR, Sites
from ckptfix.matching.skeleton import Skeleton
from ckptfix.matching.stock import Part, Stock


@dataclass(frozen=True, slots=True)
class Reading:
    """Rewrites that are tried only for tensors that would otherwise be left over."""

    folded: frozenset[Stock] = frozenset()  # Statistics of old batch norms.
    unstacked: frozenset[Stock] = frozenset()
    uncut: frozenset[str] = frozenset()
    merged: frozenset[str] = frozenset()
    unrolled: bool = False


class View:
    """One model under a reading."""

    def __init__(self, held: Holdings, left_out: Set[Stock], reading: Reading) -> None:
        self.held = held
        flow = held.model.dataflow(unrolled=True) if reading.unrolled else held.model.dataflow()
        self.graph = Graph.of(flow, held.stocks, left_out)
        if reading.folded:
            self.graph.fold_batch_norms(reading.folded)
        if reading.merged:
            Merger(self.graph, reading.merged).merge()
        splitter = Splitter(self.graph, reading.uncut)
        splitter.split()
        splitter.unstack(reading.unstacked)
        self.stocks = list(dict.fromkeys(self.graph.stocks.values()))
        self.stand_ins = {each: stock for stock in self.stocks for each in stock.made_of}

    def chart(self, tokens: dict[Hashable, Hashable]) -> None:
        self.sites = Sites(Skeleton(self.graph, tokens))
        self.parts: dict[Stock, list[Part]] = defaultdict(list)
        for part in self.sites.of_part:
            self.parts[part.stock].append(part)
        self.used = set(self.parts)
        for stock in self.stocks:
            self.parts[stock] += _unused_parts(stock, self.parts[stock])

    def origins(self, token: Token) -> Origins:
        def describe(node: Node | None) -> Sequence[Hashable]:
            flow = self.sites.skeleton.flows.get(self.graph.current(node)) if node else None
            if flow is None:
                return [None] * (len(LEVELS) + 1)
            if isinstance(flow.anchor, Part):
                return [token(self.sites.of_part[flow.anchor][0])] * (len(LEVELS) + 1)
            edges = [edge for edge in self.sites.upstream(flow) if edge.hops <= NEAR]
            nearest = min((edge.hops for edge in edges), default=0)
            keys: list[Hashable] = [
                (flow.label[n], frozenset((token(e.site), e.label[n]) for e in edges))
                for n in LEVELS
            ]
            return [*keys, frozenset(token(e.site) for e in edges if e.hops == nearest)]

        return describe


def _unused_parts(stock: Stock, parts: list[Part]) -> list[Part]:
    if not parts:
        return [stock.part()]
    if all(len(part.selection) == 1 for part in parts):
        axis = parts[0].selection[0][0]
        taken = {index for part in parts for index in part.selection[0][1]}
        if rest := [n for n in range((stock.shape or ())[axis] or 0) if n not in taken]:
            return [stock.part(((axis, compact(rest)),))]
    return []


class Alignment:
    def __init__(
        self, old: Holdings, new: Holdings, given: Given, left_out: Set[Stock], reading: Reading
    ) -> None:
        self.reading, self.given = reading, given
        self.old = View(old, left_out, reading)
        self.new = View(new, left_out, replace(reading, folded=frozenset()))
        for view, tokens in zip(
            (self.old, self.new), name_alike(self.old.graph, self.new.graph), strict=True
        ):
            view.chart(tokens)
        answered = list(self._answered_parts())
        self.verdict, self.judge = pair_parts(self.old.sites, self.new.sites, answered)
        self.links: dict[Part, list[Link]] = defaultdict(list)
        for link in self.verdict.links:
            self.links[link.new].append(link)
        for source, target in answered:
            if target not in self.links:
                self._link(source, target, "answer")
        self._discard_accidents()
        self._link_the_rest()

    def _link(self, old: Part, new: Part, basis: str) -> None:
        self.links[new].append(Link(old, new, None, Level.NONE, basis))

    def _answered_parts(self) -> Iterator[tuple[Part, Part]]:
        pairs = (
            (self.old.stand_ins.get(a, a), self.new.stand_ins.get(b, b))
            for a, b in self.given.mapped
        )
        for source, target in dict.fromkeys(pairs):
            olds = {part.selection: part for part in self.old.parts[source]}
            for part in self.new.parts[target]:
                if part.selection in olds:
                    yield olds[part.selection], part

    def _discard_accidents(self) -> None:
        """Sharing a tensor anew, or no longer, takes equal keys or close agreement."""
        namesakes = self.judge.pairing.namesakes
        sharers: dict[Part, list[Link]] = defaultdict(list)
        for link in self.verdict.links:
            sharers[link.old].append(link)
            sharers[link.new].append(link)

        def firm(link: Link) -> bool:
            if link.basis == "answer" or link.old in namesakes.get(link.new, ()):
                return True
            primary = link.sites and all(x.junction and x.junction.primary for x in link.sites)
            return bool(primary) and link.level <= Level.KINDS

        for links in (each for each in sharers.values() if len(each) > 1):
            keep = [link for link in links if firm(link)] or [min(links, key=lambda x: x.level)]
            for link in links:
                if link not in keep and link in self.links[link.new]:
                    self.links[link.new].remove(link)
        self.links = defaultdict(list, {part: links for part, links in self.links.items() if links})

    def _stock_pairs(self) -> list[tuple[Stock, Stock]]:
        return list(
            dict.fromkeys(
                (x.old.stock, x.new.stock) for links in self.links.values() for x in links
            )
        )

    def _link_the_rest(self) -> None:
        if not any(self.unpaired()):
            return
        for source, target in self._stock_pairs():  # The rows of a fused layer that nothing reads.
            idle = (
                [p for p in v.parts[s] if p not in v.sites.of_part]
                for v, s in ((self.old, source), (self.new, target))
            )
            for old, new in zip(*idle, strict=False):
                if old.shape == new.shape and new not in self.links:
                    self._link(old, new, "layer")
        olds, news = (
            [part.stock for part in each if not part.selection] for each in self.unpaired()
        )
        used = self.old.used | self.new.used
        held = self.old.held, self.new.held
        for source, target in follow_layers(*held, self._stock_pairs(), (olds, news), used):
            self._link(
                source.part(), target.part(), "name" if source.key in target.keys else "layer"
            )
        # Keys that were tied and are now apart, or the reverse.
        by_key = [{key: s for s in view.stocks for key in s.keys} for view in (self.old, self.new)]
        for side, parts in enumerate(self.unpaired()):
            for part in parts:
                other = next(
                    (by_key[1 - side][k] for k in part.stock.keys if k in by_key[1 - side]), None
                )
                if (
                    other
                    and len(other.keys) > 1
                    and other.shape == part.shape
                    and not part.selection
                ):
                    self._link(
                        *((part, other.part()) if side == 0 else (other.part(), part)), "name"
                    )

    def unpaired(self) -> tuple[list[Part], list[Part]]:
        taken = {link.old for links in self.links.values() for link in links}
        return (
            [
                part
                for stock in self.old.stocks
                for part in self.old.parts[stock]
                if part not in taken
            ],
            [
                part
                for stock in self.new.stocks
                for part in self.new.parts[stock]
                if part not in self.links
            ],
        )

    @cached_property
    def origins(self) -> tuple[Origins, Origins]:
        return self.old.origins(lambda site: site.part or site.token), self.new.origins(
            self.judge.token
        )

    @cached_property
    def channels(self) -> Channels:
        return Channels(self.old.graph, self.new.graph, self.origins)

    def other_readings(self) -> Iterator[Reading]:
        """Readings under which what is left over might find its place."""
        olds, news = (list(dict.fromkeys(part.stock for part in each)) for each in self.unpaired())
        ours, theirs = self.old, self.new
        statistics = {
            p.stock for p, sites in ours.sites.of_part.items() if sites[0].node.op == "batch_norm"
        }
        for folded in (statistics.intersection(olds), statistics):
            if folded:
                yield replace(self.reading, folded=frozenset(folded))
        if stacked := {s for s in (*olds, *news) if len(s.shape or ()) == 3}:
            yield replace(self.reading, unrolled=True)
            yield replace(self.reading, unstacked=frozenset(stacked))
        if merged := {each.key for each in (*olds, *news)} - self.reading.merged:
            if len(olds) != len(news) and olds and news:
                yield replace(self.reading, merged=self.reading.merged | merged)
        # One side may slice what the other passes on whole.
        uncut = {
            stock.key
            for left, view, other in ((olds, ours, theirs), (news, theirs, ours))
            for stock in left
            if view.parts[stock][0].selection
            and any(
                s.shape == stock.shape and not other.parts[s][0].selection
                for s in (*olds, *news)
                if s in other.parts
            )
        }
        if uncut:
            yield replace(self.reading, uncut=self.reading.uncut | uncut)
