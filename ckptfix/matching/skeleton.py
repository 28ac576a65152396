"""The dataflow boiled down to junctions, where weights are used or different flows meet.

Whatever happens between two junctions becomes a label.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ckptfix.dataflow.graph import COMMUTATIVE, MIXING, PREDICATES, RECURRENT, Node, in_order
from ckptfix.matching import labels
from ckptfix.matching.labels import DIRECT, UNKNOWNS, UNSEEN_IN_KINDS, Label, joined
from ckptfix.matching.rewrites import Graph
from ckptfix.matching.stock import Part

LARGEST_BLEND = 8
LAYER_OPS = MIXING | RECURRENT | {"batch_norm"}
# These fetch a weight's values and do not change them.
_NOT_ARITHMETIC = UNSEEN_IN_KINDS | {"gather", "interpolate", "roll", "flip", "assign"}


@dataclass(eq=False, slots=True)
class Junction:
    node: Node
    label: Label
    operands: list[tuple[Label, Flow]] = field(default_factory=list)  # Each with its slot.
    weights: list[tuple[int, Label, Flow]] = field(default_factory=list)  # Position, slot, flow.
    token: Hashable = None  # Names an input of the model.
    primary: bool = True  # Whether the first entry reaches it.


class Blend(NamedTuple):
    """Vectors that are combined before they meet any data, as in a hand-written batch norm."""

    members: tuple[Flow, ...]


class Flow(NamedTuple):
    """A node as the last junction or weight before it, and what has happened since."""

    anchor: Junction | Part | Blend | None  # None for a constant.
    label: Label
    arithmetic: int = 0  # The same, counting only what changes a weight's values.
    offset: bool = False  # Last of all a constant tensor, such as a mask, was added.


def _continued(node: Node, flows: list[Flow], live: list[Flow]) -> Flow:
    """The flow after an operator that brings nothing new in."""
    first, op = live[0], node.op
    if op == "either" and all(each.label[:UNKNOWNS] == first.label[:UNKNOWNS] for each in flows):
        return first
    label = labels.of_step(node, [each.label for each in flows], [each.label for each in live])
    if isinstance(first.anchor, Junction):
        return Flow(first.anchor, label)
    if op in _NOT_ARITHMETIC or _adds_up_elements(op, live):
        return min(live, key=lambda each: abs(each.arithmetic))._replace(label=label)
    if op == "add" and len(live) == 1 and all(x.op not in ("scalar", "full") for x in node.inputs):
        return Flow(first.anchor, label, first.arithmetic, offset=True)
    terms = [each.arithmetic if each.anchor else each.label.scalars for each in flows]
    arithmetic = hash((op, first.offset, *(sorted(terms) if op in COMMUTATIVE else terms)))
    return Flow(first.anchor, label, arithmetic)


def _adds_up_elements(op: str, live: list[Flow]) -> bool:
    """As `w.sum(0)` and `w[0] + w[1]` both do."""
    arithmetic, picks = {x.arithmetic for x in live}, {x.label.picks for x in live}
    return op == "sum" or (op == "add" and len(arithmetic) == 1 < len(picks))


def _members(flow: Flow) -> list[Flow]:
    """One flow for each weight behind a flow."""
    if not isinstance(flow.anchor, Blend):
        return [flow]
    return [
        Flow(each.anchor, joined(each.label, flow.label), hash((each.arithmetic, flow.arithmetic)))
        for each in flow.anchor.members
    ]


def _is_vector(flow: Flow) -> bool:
    if isinstance(flow.anchor, Part):
        return sum(size != 1 for size in flow.anchor.shape) <= 1
    return isinstance(flow.anchor, Blend) and len(flow.anchor.members) <= LARGEST_BLEND


def _blended(node: Node, flows: list[Flow]) -> Iterator[Flow]:
    for position, flow in enumerate(flows):
        step = joined(labels.of_junction(node, ()), labels.of_slot(node, position))
        for each in _members(flow) if flow.anchor else ():
            arithmetic = hash((each.arithmetic, step.kinds))
            yield Flow(each.anchor, joined(each.label, step), arithmetic)


class Skeleton:
    """`tokens` names the model's inputs, and `entries` its entries, alike in both models."""

    def __init__(self, graph: Graph, tokens: Mapping[Hashable, Hashable]) -> None:
        self.graph, self._tokens = graph, tokens
        self.flows: dict[Node, Flow] = {}
        self.junctions: list[Junction] = []
        self.outputs: list[tuple[Label, Flow]] = []
        self._known: dict[Hashable, Junction] = {}
        for number, entry in enumerate(graph.flow.entries):
            roots = [graph.current(node) for _, node in entry.outputs]
            start = len(self.junctions)
            for node in in_order(roots, graph.inputs):
                if node not in self.flows:
                    self.flows[node] = self._flow(node)
            ends = [self._anchored(node) for node in roots]
            for junction in self.junctions[start:]:
                junction.primary = number == 0
            names = [name for name, _ in entry.outputs]
            self.outputs += _final(tokens.get(entry.name, entry.name), names, ends)

    def _anchored(self, node: Node) -> Flow:
        """An output that is a weight, give or take some arithmetic, is a use of it."""
        flow = self.flows[node]
        if not isinstance(flow.anchor, Part | Blend):
            return flow
        return self._junction(Node("output", (node,), (), node.axes), [flow])

    def _flow(self, node: Node) -> Flow:
        if part := self.graph.part_at(node):
            return Flow(part, DIRECT)
        if node.op == "input":
            token = self._tokens[node.arguments]
            if node.arguments not in self._known:
                self._known[node.arguments] = Junction(node, DIRECT, token=token)
                self.junctions.append(self._known[node.arguments])
            return Flow(self._known[node.arguments], DIRECT)
        flows = [self.flows[each] for each in self.graph.inputs(node)]
        live = [flow for flow in flows if flow.anchor]
        weighted = any(isinstance(flow.anchor, Part | Blend) for flow in live)
        # A mask made straight from an input, as of padding, tells no weight's job.
        masking = node.op in PREDICATES and all(getattr(x.anchor, "token", None) for x in live)
        if not live or masking:
            return Flow(None, labels.of_constant(node, [x.label for x in flows], bool(live)))
        if all(flow.anchor is live[0].anchor for flow in live):
            if not (weighted and node.op in LAYER_OPS):
                return _continued(node, flows, live)
        if node.pointwise and all(_is_vector(flow) for flow in live):
            return Flow(Blend(tuple(_blended(node, flows))), DIRECT)
        return self._junction(node, flows)

    def _junction(self, node: Node, flows: list[Flow]) -> Flow:
        key = (node.op, node.arguments, *((x.anchor, x.label[:UNKNOWNS]) for x in flows))
        if key not in self._known:
            label = labels.of_junction(node, [each.label for each in flows if not each.anchor])
            self._known[key] = junction = Junction(node, label)
            self.junctions.append(junction)
            for position, flow in enumerate(flows):
                if isinstance(flow.anchor, Part | Blend):
                    slot = labels.of_slot(node, position)
                    junction.weights += [(position, slot, each) for each in _members(flow)]
                elif flow.anchor:
                    junction.operands.append((labels.of_slot(node, position), flow))
        return Flow(self._known[key], DIRECT)


def _final(entry: Hashable, names: list[str], ends: list[Flow]) -> Iterator[tuple[Label, Flow]]:
    """Label the outputs, leaving out those that only tap what goes on to other layers."""
    anchors = [flow.anchor for flow in ends if isinstance(flow.anchor, Junction)]
    tapped: set[Junction] = set()
    for junction in reversed(in_order(anchors, _before)):
        if junction.weights or junction in tapped:
            tapped.update(_before(junction))
    kept = [(n, f) for n, f in zip(names, ends, strict=True) if f.anchor and f.anchor not in tapped]
    for number, (name, flow) in enumerate(kept):
        label = hash((entry, (name or number) if len(kept) > 1 else None))
        yield Label(label, label, label), flow


def _before(junction: Junction) -> list[Junction]:
    return [flow.anchor for _, flow in junction.operands if isinstance(flow.anchor, Junction)]
