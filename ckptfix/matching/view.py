"""One model's graph, rewritten and charted for matching."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence, Set
from dataclasses import dataclass
from functools import cached_property

from ckptfix.dataflow.graph import Depends, Node
from ckptfix.matching.feeding import Feeds, feeds
from ckptfix.matching.folding import fold_batch_norms
from ckptfix.matching.fusion import Splitter, compact
from ckptfix.matching.holdings import Holdings
from ckptfix.matching.judging import Token
from ckptfix.matching.labels import LEVELS
from ckptfix.matching.operands import Origins
from ckptfix.matching.patches import read_as_linear
from ckptfix.matching.rewrites import Graph
from ckptfix.matching.siblings import Merger
from ckptfix.matching.sites import NEAR, Sites
from ckptfix.matching.skeleton import Skeleton
from ckptfix.matching.stock import Part, Stock


@dataclass(frozen=True, slots=True)
class Reading:
    """Rewrites that are tried only for the keys that would otherwise be left over."""

    folded: frozenset[str] = frozenset()  # Statistics of old batch norms.
    unstacked: frozenset[str] = frozenset()  # Stacks of experts that are run all at once.
    unrolled: bool = False  # Whether stacks that a loop indexes are taken apart too.
    in_patches: frozenset[str] = frozenset()  # Convolutions that are read as linear layers.
    uncut: frozenset[str] = frozenset()  # Keys that stay whole although they are used in slices.
    merged: frozenset[str] = frozenset()  # Keys that may be read as one with their siblings.
    rejoined: frozenset[str] = frozenset()  # The same, if together they read just one value.


class View:
    """One model under a reading."""

    def __init__(self, held: Holdings, left_out: Set[Stock], reading: Reading) -> None:
        self.held = held
        flow = held.model.dataflow(unrolled=True) if reading.unrolled else held.model.dataflow()
        self.graph = Graph.of(flow, held.stocks, left_out)
        if reading.folded:
            fold_batch_norms(self.graph, reading.folded)
        if reading.in_patches:
            read_as_linear(self.graph, reading.in_patches)
        if reading.rejoined:
            Merger(self.graph, reading.rejoined).rejoin()
        if reading.merged:
            Merger(self.graph, reading.merged).merge()
        splitter = Splitter(self.graph, reading.uncut)
        splitter.split()
        splitter.unstack(reading.unstacked)
        self.stocks = list(dict.fromkeys(self.graph.stocks.values()))
        self.stand_ins = {each: stock for stock in self.stocks for each in stock.made_of}

    def chart(self, tokens: dict[Hashable, Hashable]) -> None:
        """Find the sites, once the inputs have the same names as the other model's."""
        self.sites, self._tokens = Sites(Skeleton(self.graph, tokens)), tokens
        self.parts: dict[Stock, list[Part]] = defaultdict(list)
        for part in self.sites.of_part:
            self.parts[part.stock].append(part)
        self.used = set(self.parts)
        for stock in self.stocks:
            self.parts[stock] += _remainder(stock, self.parts[stock])

    def unused_parts(self, stock: Stock) -> list[Part]:
        return [part for part in self.parts[stock] if part not in self.sites.of_part]

    @property
    def indexes_a_stack(self) -> bool:
        slices = (node for node in self.graph.recorded if node.op == "slice")
        return any(node.depends is Depends.WEIGHTS and node.detail is None for node in slices)

    @cached_property
    def feeds(self) -> dict[Node, Feeds]:
        return feeds(self.graph, self._tokens)

    def is_cut(self, stock: Stock) -> bool:
        return bool(self.parts[stock][0].selection)

    def origins(self, use: Token, token: Token) -> Origins:
        """Tell the operands of concatenations by the uses, or else the weights, behind them."""

        def describe(node: Node | None) -> Sequence[Hashable]:
            flow = self.sites.skeleton.flows.get(self.graph.current(node)) if node else None
            if flow is None:
                return [None] * (2 * len(LEVELS) + 1)
            if isinstance(flow.anchor, Part):
                return [token(self.sites.of_part[flow.anchor][0])] * (2 * len(LEVELS) + 1)
            edges = [edge for edge in self.sites.upstream(flow) if edge.hops <= NEAR]
            nearest = min((edge.hops for edge in edges), default=0)
            keys: list[Hashable] = [
                (flow.label[n], frozenset((name(e.site), e.label[n]) for e in edges))
                for name in (use, token)
                for n in LEVELS
            ]
            return [*keys, frozenset(token(e.site) for e in edges if e.hops == nearest)]

        return describe


def _remainder(stock: Stock, parts: list[Part]) -> list[Part]:
    """What no use covers of a stock."""
    if not parts:
        return [stock.part()]
    if all(len(part.selection) == 1 for part in parts):
        axis = parts[0].selection[0][0]
        taken = {index for part in parts for index in part.selection[0][1]}
        if rest := [n for n in range((stock.shape or ())[axis] or 0) if n not in taken]:
            return [stock.part(((axis, compact(rest)),))]
    return []
