"""Each use of a weight, with the uses that are nearest to it upstream and downstream."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from ckptfix.dataflow.graph import Node
from ckptfix.matching.labels import DIRECT, LEVELS, Label, joined
from ckptfix.matching.skeleton import Flow, Junction, Skeleton
from ckptfix.matching.stock import Part

REACH = 4  # Junctions that a path between neighbours may pass.
NEAR = 2  # Neighbours this close must be within reach in the other model too.
OUTPUT = "output"
BESIDE = Label(1, 1, 1, 1)  # Joins weights that one operator uses together.


class Edge(NamedTuple):
    site: Site
    label: Label
    hops: int


@dataclass(eq=False)
class Site:
    """A use of a weight. Without a part, it is an input or an output of the model."""

    part: Part | None
    junction: Junction | None = None
    position: int = 0  # Among the operands.
    colour: Label = DIRECT  # What the use is like in itself.
    arithmetic: int = 0
    path: Label = DIRECT  # From the weight to this use.
    token: Hashable = None
    before: list[Edge] = field(default_factory=list)
    after: list[Edge] = field(default_factory=list)
    # What first becomes of its result, such as an activation, whatever that then meets.
    sequels: set[int] = field(default_factory=set)

    @property
    def kind(self) -> int:
        """Sites can pair only if this is equal."""
        return self.colour.outline

    @property
    def weight(self) -> Part:
        assert self.part
        return self.part

    @property
    def node(self) -> Node:
        assert self.junction
        return self.junction.node

    def within_layer(self, edges: list[Edge]) -> bool:
        """Whether the edges only join the tensors of one layer, as a weight's does its bias."""
        layer = self.weight.stock.layer
        direct = all(not each.hops and each.label.kinds in (0, BESIDE.kinds) for each in edges)
        parts = [each.site.part for each in edges]
        return bool(edges) and direct and all(x and x.stock.layer == layer for x in parts)

    def _beyond_layer(self, downstream: bool) -> list[Edge]:
        """The near edges on one side. A weight looks past its bias, and a bias past its weight."""
        edges = self.after if downstream else self.before
        if len(edges) == 1 and self.part and edges[0].label is not BESIDE:
            if self.within_layer(edges):
                return edges[0].site._beyond_layer(downstream)
        return [edge for edge in edges if edge.hops <= NEAR]

    @cached_property
    def outlooks(self) -> list[list[int]]:
        """Upstream and downstream, at each level: its near neighbours' kinds, and the paths."""
        sides = (
            {(x.label, x.site.kind) for x in self._beyond_layer(down)} for down in (False, True)
        )
        return [
            [hash(frozenset([(label[n], kind) for label, kind in side])) for n in LEVELS]
            for side in sides
        ]

    @cached_property
    def look(self) -> tuple[int, ...]:
        return tuple(map(hash, zip(self.colour, *self.outlooks)))


def _extent(part: Part, node: Node, position: int) -> Hashable:
    """A weight's shape, without what mere storage decides."""
    if part.stock.block:
        return part.stock.block.call
    sizes = [size for size in part.shape if size != 1]
    if node.op.startswith("conv"):  # A kernel's width is not a channel, even if it is as long.
        return tuple(sizes), bool(node.inputs[position].axes[1].digits)
    if node.op != "product" or None in sizes:
        return tuple(sizes)
    axes = node.inputs[position].axes
    summed = {digit.source for at in node.detail.summed[position] for digit in axes[at].digits}
    inner = [size or 0 for at, size in enumerate(part.shape) if part.sources.get(at) in summed]
    return math.prod(size or 0 for size in sizes), math.prod(inner) if len(sizes) == 2 else 0


def _site(junction: Junction, position: int, slot: Label, flow: Flow) -> Site:
    assert isinstance(flow.anchor, Part)
    node = junction.node
    sizes = _extent(flow.anchor, node, position)
    if node.op == "product":  # Either operand may be the weight.
        slot = Label(slot.exact)
    # Weights that share an operand are told apart by what is done to them.
    shared = sum(at == position for at, _, _ in junction.weights) > 1
    kind = hash((node.op, sizes, slot.kinds, shared and flow.arithmetic))
    # Which way round a matrix is stored is worked out later, from the roles of its axes.
    own = flow.label.scalars if node.op == "product" else flow.label.exact
    exact = hash((kind, junction.label.exact, slot.exact, own, node.arm))
    scalars = hash((kind, junction.label.scalars, slot.scalars, flow.label.scalars))
    # What is added to a term of a sum could as well be added to the sum.
    arithmetic = flow.arithmetic + (flow.offset and node.op != "add")
    colour = Label(exact, scalars, kind, kind, unknowns=flow.label.unknowns)
    return Site(flow.anchor, junction, position, colour, arithmetic, flow.label)


class Sites:
    """All of one model's sites."""

    def __init__(self, skeleton: Skeleton) -> None:
        self.skeleton = skeleton
        self._at: dict[object, list[Site]] = {}
        self._reached: dict[Junction, list[Edge]] = {}
        self.uses: list[Site] = []
        self.inputs: list[Site] = []
        self.output = Site(None, token=OUTPUT)
        for junction in skeleton.junctions:
            self._add(junction)
        for label, flow in skeleton.outputs:
            for site, path, hops in self.upstream(flow, label):
                if not any(edge.site.part for edge in site.after):
                    self._link(Edge(site, path, hops), self.output)
        self.of_part: dict[Part, list[Site]] = defaultdict(list)
        for site in self.uses:
            self.of_part[site.weight].append(site)

    @cached_property
    def layers(self) -> dict[Node, Site]:
        """The uses that do more with a weight than scale or shift each channel."""
        return {site.node: site for site in self.uses if not site.node.pointwise}

    def _link(self, edge: Edge, site: Site) -> None:
        site.before.append(edge)
        edge.site.after.append(Edge(site, edge.label, edge.hops))

    def _add(self, junction: Junction) -> None:
        sites = self._at[junction] = [_site(junction, *each) for each in junction.weights]
        for _, flow in junction.operands:
            for site in self._at[flow.anchor]:
                site.sequels.add(flow.label.kinds)
        if junction.token is not None:
            self.inputs.append(Site(None, junction, token=junction.token))
            self._reached[junction] = [Edge(self.inputs[-1], DIRECT, 0)]
        elif not sites:
            passed = (
                Edge(site, label, hops + 1)
                for slot, flow in junction.operands
                for site, label, hops in self.upstream(flow, joined(slot, junction.label))
                if hops < REACH
            )
            self._reached[junction] = list(dict.fromkeys(passed))
        else:
            self.uses += sites
            self._reached[junction] = [Edge(site, DIRECT, 0) for site in sites]
            alone = len(junction.operands) == 1
            edges = [
                e for s, f in junction.operands for e in self.upstream(f, DIRECT if alone else s)
            ]
            for site in sites:
                for edge in edges:
                    self._link(edge, site)
                site.before += [Edge(other, BESIDE, 0) for other in sites if other is not site]

    def upstream(self, flow: Flow, then: Label = DIRECT) -> Iterator[Edge]:
        """The nearest sites that a flow comes from."""
        if isinstance(flow.anchor, Junction):
            rest = joined(flow.label, then)
            for site, label, hops in self._reached[flow.anchor]:
                yield Edge(site, joined(label, rest), hops)

    def signatures(self, level: int, paired: dict[Site | Part, int]) -> dict[Site, int]:
        """For each use, a hash of all that leads to it and all that it leads to."""

        def colour(site: Site) -> int:
            return paired.get(site) or hash((site.colour[level], paired.get(site.weight)))

        junctions = self.skeleton.junctions
        up: dict[object, int] = {}
        own: dict[Junction, int] = {}
        for junction in junctions:
            held = sorted(map(colour, self._at[junction]))
            own[junction] = hash((junction.label[level], junction.token, *held))
            given = (hash((s[level], f.label[level], up[f.anchor])) for s, f in junction.operands)
            up[junction] = hash((own[junction], *sorted(given)))
        down: dict[object, list[int]] = defaultdict(list)
        for label, flow in self.skeleton.outputs:
            down[flow.anchor].append(hash((label[level], flow.label[level])))
        signatures = {}
        for junction in reversed(junctions):
            whole = hash((up[junction], *sorted(down[junction])))
            for slot, flow in junction.operands:
                down[flow.anchor].append(hash((slot[level], flow.label[level], whole)))
            for site in self._at[junction]:
                signatures[site] = hash((colour(site), whole))
        return signatures
