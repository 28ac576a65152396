"""Changes to the order of channels that cannot be followed as far as the weights that read them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator

from ckptfix.dataflow.axes import COPY, Source
from ckptfix.dataflow.graph import Depends, Node
from ckptfix.matching.alignment import Alignment
from ckptfix.matching.judging import Link
from ckptfix.matching.labels import Level
from ckptfix.matching.operands import Origins
from ckptfix.matching.spaces import order_of
from ckptfix.matching.view import View

Keys = tuple[Hashable, ...]  # What tells the operands of a concatenation apart.


def lost_orders(alignment: Alignment) -> Iterator[tuple[Link, str]]:
    for node, is_followed, what in (*_reordered(alignment), *_flattened_otherwise(alignment)):
        where = f" at {node.where()}" if node.where else ""
        readers = _readers(alignment.new, node, only_past_unknown_calls=is_followed)
        for site in (each for each in alignment.new.sites.uses if each.node in readers):
            for link in alignment.links.get(site.weight, ()):
                if link.basis != "answer":
                    yield link, f"{what}{where} has another order, which cannot be followed"


def _concatenations(view: View, origins: Origins) -> Iterator[tuple[Node, Source, Keys]]:
    """Concatenations of channels, each with what tells its operands apart."""
    for node in view.graph.recorded:
        source = node.axes[node.arguments[0]].whole if node.op == "cat" else None
        users = view.graph.consumers[node] if source else ()
        taken_apart = all(x and x.op == "slice" and x in view.graph.replaced for x in users)
        if source and source.members and node.depends is Depends.INPUTS and not taken_apart:
            are_channels = all(axis.tag in ("", COPY) for _, axis in source.members)
            if are_channels and not any(each.depends is Depends.WEIGHTS for each in node.inputs):
                levels = [origins(each) for each in node.inputs]
                every = (tuple(x[level] for x in levels) for level in (Level.KINDS, Level.SCALARS))
                for keys in [each for each in every if len(set(each)) == len(each)][:1]:
                    yield node, source, keys


def _reordered(alignment: Alignment) -> Iterator[tuple[Node, bool, str]]:
    orders: dict[Hashable, set[Keys]] = defaultdict(set)
    for _, _, keys in _concatenations(alignment.old, alignment.origins[0]):
        orders[frozenset(keys)].add(keys)
    for node, source, keys in _concatenations(alignment.new, alignment.origins[1]):
        known = orders.get(frozenset(keys))
        has_moved = keys not in known if known else _has_moved_but_for_one(keys, orders.values())
        if has_moved:
            yield node, alignment.channels.allows_for(source), "the concatenation"


def _has_moved_but_for_one(keys: Keys, olds: Iterable[set[Keys]]) -> bool:
    """Whether one operand has changed, and the others are not where they were."""
    shared = set(keys).intersection
    alike = [x for each in olds for x in each if len(x) == len(keys) == len(shared(x)) + 1 > 2]
    return bool(alike) and all(sum(a != b for a, b in zip(x, keys)) > 1 for x in alike)


def _flattened_otherwise(alignment: Alignment) -> Iterator[tuple[Node, bool, str]]:
    """Unknown calls that get channels and positions in one axis, and not as they did."""
    before: dict[Hashable, set[tuple[int, ...]]] = defaultdict(set)
    for node, order in _flattenings(alignment.old):
        before[node.op, len(order)].add(order)
    for node, order in _flattenings(alignment.new):
        if order not in before.get((node.op, len(order)), {order}):
            yield node, True, "the input of the call"


def _flattenings(view: View) -> Iterator[tuple[Node, tuple[int, ...]]]:
    for node in (each for each in view.graph.recorded if each.is_opaque):
        for digits in (axis.digits for operand in node.inputs for axis in operand.axes):
            if len({x.source for x in digits}) > 1 and any(x.source.learned for x in digits):
                yield node, order_of(digits)


def _keeps_channels(use: Node) -> bool:
    """As a norm's scale and a depthwise convolution do."""
    return use.pointwise or (use.op == "conv" and not use.inputs[1].axes[1].digits)


def _readers(view: View, start: Node, only_past_unknown_calls: bool) -> set[Node]:
    """The uses of weights downstream of a node, up to the first that mix its channels."""
    uses = {site.node for site in view.sites.uses}
    reached, found = [(start, start.is_opaque or not only_past_unknown_calls)], set[Node]()
    seen = set(reached)
    for node, counts in reached:
        for user in filter(None, view.graph.consumers[node]):
            if counts and user in uses:
                found.add(user)
            elif user.is_opaque or user not in uses or _keeps_channels(user):
                if (step := (user, counts or user.is_opaque)) not in seen:
                    seen.add(step)
                    reached.append(step)
    return found
