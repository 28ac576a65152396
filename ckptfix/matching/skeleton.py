"""The dataflow boiled down to junctions, where weights are used or different flows meet.

Whatever happens between two junctions becomes a label, at each of four levels of detail.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from ckptfix.dataflow.axes import Cut
from ckptfix.dataflow.graph import COMMUTATIVE, LAYOUT, PREDICATES, SELECTION, Node, in_order
from ckptfix.matching.rewrites import Graph
from ckptfix.matching.stock import Part


class Level(IntEnum):
    """How closely two paths agree."""

    EXACT = 0
    SCALARS = 1  # But for reshapes and transposes.
    KINDS = 2  # The same operators, whatever their numbers, slices and order in a concatenation.
    OUTLINE = 3  # The same gates, products and softmaxes.
    ENDS = 4  # They only join the same weights.
    NONE = 5


LEVELS = (Level.EXACT, Level.SCALARS, Level.KINDS, Level.OUTLINE)
# A hash for each level; then one of the places in stacks and concatenations, which breaks ties.
Label = tuple[int, ...]
PLACE = len(LEVELS)
DIRECT: Label = (0, 0, 0, 0, 0)
LARGEST_BLEND = 8

_UNSEEN_IN_KINDS = LAYOUT | SELECTION | {"pad", "either", "to_int"}
# These fetch a weight's values and do not change them.
_NOT_ARITHMETIC = _UNSEEN_IN_KINDS | {"gather", "interpolate", "cat", "roll", "flip", "assign"}
LAYER_OPS = frozenset({"product", "conv", "conv_transpose", "batch_norm", "lstm", "gru", "rnn"})
_IN_OUTLINE = frozenset({"product", "mul", "div", "lstm", "gru", "rnn"})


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


def joined(first: Label, second: Label) -> Label:
    """The label of one path after another."""
    if first is DIRECT or second is DIRECT:
        return second if first is DIRECT else first
    return tuple([hash(pair) if all(pair) else sum(pair) for pair in zip(first, second)])


def _slot(node: Node, position: int) -> Label:
    if node.op in COMMUTATIVE:
        return DIRECT
    if node.op == "product":
        role = 0 if node.detail.keys is None else 1 + (node.detail.keys == position)
        return (hash((role, position)), role, role, role, 0)
    if node.op == "cat":
        return (position, position, 0, 0, position + 1)
    return (position, position, position, position if node.op in _IN_OUTLINE else 0, 0)


def _own_label(node: Node) -> Label:
    kind, exact = hash(node.op), hash((node.op, node.arguments))
    return (exact, kind if node.op == "cat" else exact, kind, kind * (node.op in _IN_OUTLINE), 0)


def _place(node: Node, live: list[Flow]) -> int:
    """The first single index that is picked on the way, as an expert's mask is picked."""
    before = max(each.label[PLACE] for each in live)
    if node.op == "slice" and isinstance(node.detail, Cut) and len(node.detail.indices) == 1:
        return before or node.detail.indices[0] + 1
    return before


def _combined(node: Node, flows: list[Flow], level: int) -> int:
    labels = [flow.label[level] for flow in flows]
    unordered = node.op in COMMUTATIVE or (node.op == "cat" and level == Level.KINDS)
    arguments = node.arguments if level < Level.KINDS else ()
    return hash((node.op, arguments, *(sorted(labels) if unordered else labels)))


def _constant(node: Node, flows: list[Flow]) -> Flow:
    exact = hash("weight") if node.op == "weight" else _combined(node, flows, Level.EXACT)
    return Flow(None, (exact, exact if node.op == "scalar" else 1, 1, 0, 0))


def _continued(node: Node, flows: list[Flow], live: list[Flow]) -> Flow:
    """The flow after an operator that brings nothing new in."""
    first, op = live[0], node.op
    alike = all(each.label[Level.KINDS] == first.label[Level.KINDS] for each in live)
    scaling = len(live) == 1 and (op == "mul" or (op == "div" and flows[0] is first))
    outline = max(each.label[Level.OUTLINE] for each in live)
    if op == "either" and all(each.label == first.label for each in flows):
        return first
    label = (
        _combined(node, flows, Level.EXACT),
        first.label[1] if op in LAYOUT else _combined(node, flows, Level.SCALARS),
        first.label[2]
        if scaling or (alike and op in _UNSEEN_IN_KINDS)
        else _combined(node, flows, Level.KINDS),
        hash((op, outline)) if op == "softmax" else outline,
        _place(node, live),
    )
    if op in _NOT_ARITHMETIC:
        return min(live, key=lambda each: abs(each.arithmetic))._replace(label=label)
    if op == "add" and len(live) == 1 and all(x.op not in ("scalar", "full") for x in node.inputs):
        return Flow(first.anchor, label, first.arithmetic, offset=True)
    terms = [each.arithmetic if each.anchor else each.label[Level.SCALARS] for each in flows]
    arithmetic = hash((op, first.offset, *(sorted(terms) if op in COMMUTATIVE else terms)))
    return Flow(first.anchor, label, arithmetic)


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
        step = joined(_own_label(node), _slot(node, position))
        for each in _members(flow) if flow.anchor else ():
            arithmetic = hash((each.arithmetic, step[Level.KINDS]))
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
        if not live or (node.op in PREDICATES and not weighted):
            return _constant(node, flows)
        if all(flow.anchor is live[0].anchor for flow in live):
            if not (weighted and node.op in LAYER_OPS):
                return _continued(node, flows, live)
        if node.pointwise and all(_is_vector(flow) for flow in live):
            return Flow(Blend(tuple(_blended(node, flows))), DIRECT)
        return self._junction(node, flows)

    def _junction(self, node: Node, flows: list[Flow]) -> Flow:
        key = (node.op, node.arguments, *flows)
        if key not in self._known:
            self._known[key] = junction = Junction(node, _own_label(node))
            self.junctions.append(junction)
            for position, flow in enumerate(flows):
                if isinstance(flow.anchor, Part | Blend):
                    slot = _slot(node, position)
                    junction.weights += [(position, slot, each) for each in _members(flow)]
                elif flow.anchor:
                    junction.operands.append((_slot(node, position), flow))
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
        yield (label, label, label, 0, 0), flow


def _before(junction: Junction) -> list[Junction]:
    return [flow.anchor for _, flow in junction.operands if isinstance(flow.anchor, Junction)]
