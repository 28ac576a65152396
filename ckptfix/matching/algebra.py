"""Respellings by algebra, which give the old outputs only if some weights are changed too."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import combinations

from ckptfix.dataflow.graph import LAYOUT, Depends, Node
from ckptfix.matching.alignment import Alignment
from ckptfix.matching.judging import Link
from ckptfix.matching.labels import Level
from ckptfix.matching.operands import Origins
from ckptfix.matching.sites import Site
from ckptfix.matching.view import View

MOST_STEPS = 24  # Nodes that are looked at on either side of a layer.
MOST_ALIKE = 12  # Layers of one kind among which exchanges are looked for.
_PASSING = LAYOUT | {"cat"}  # These keep each value's sign.

Signs = dict[Hashable, dict[bool, list[Site]]]  # For a place, the uses that each sign concerns.


def rearranged(alignment: Alignment) -> Iterator[tuple[Link, str]]:
    links = [each for each in alignment.every_link() if each.basis != "answer"]
    if all(each.level <= Level.SCALARS for each in links):
        return
    for signs, why in (
        (_differences, "a difference that it reads is taken the other way round"),
        (_gates, "the gate that it makes now weighs the other side"),
    ):
        old, new = map(signs, (alignment.old, alignment.new), alignment.origins)
        flipped = (x for x in new if x in old and old[x].keys().isdisjoint(new[x]))
        parts = {site.weight for x in flipped for sites in new[x].values() for site in sites}
        yield from ((each, why) for each in links if each.new in parts)
    asked = {each.new for group in alignment.verdict.contested for each in group}
    for link in _exchanged(alignment, (each for each in links if each.new not in asked)):
        yield link, "it is now on the path that a layer like it was on"


def _ahead(view: View, start: Node, passes: Callable[[Node], bool]) -> Iterator[tuple[Node, Node]]:
    """The first nodes downstream that do not just pass a value on, each with its operand."""
    waiting = [start]
    for node in waiting:
        for user in filter(None, view.graph.consumers[node]):
            if not passes(user):
                yield user, node
            elif user not in waiting and len(waiting) < MOST_STEPS:
                waiting.append(user)


def _differences(view: View, origins: Origins) -> Signs:
    found: Signs = defaultdict(dict)
    layers = view.sites.layers
    for node in (each for each in view.graph.recorded if each.op == "add"):
        first, second = sorted(node.inputs, key=lambda each: each.op == "neg")
        if first.op != "neg" == second.op and min(first.depends, second.depends) is Depends.INPUTS:
            reached = _ahead(view, node, lambda each: each.op in _PASSING)
            if sites := [layers[each] for each, _ in reached if each in layers]:
                terms = [origins(each)[Level.KINDS] for each in (first, second.inputs[0])]
                found[terms[0], terms[1]][True] = found[terms[1], terms[0]][False] = sites
    return found


def _gates(view: View, origins: Origins) -> Signs:
    """`1 - sigmoid(x)` is `sigmoid(-x)`."""
    found: Signs = defaultdict(dict)
    for gate in (each for each in view.graph.recorded if each.op == "sigmoid"):
        flow = view.sites.skeleton.flows.get(view.graph.current(gate))
        if flow and gate.inputs[0].op != "neg":
            sites = [each.site for each in view.sites.upstream(flow) if not each.hops]
            for weighed, is_plain in _weighed(view, gate):
                place = origins(gate)[-1], origins(weighed)[-1]
                found[place][is_plain] = [each for each in sites if each.part]
    return found


def _weighed(view: View, gate: Node, is_plain: bool = True) -> Iterator[tuple[Node, bool]]:
    """What a gate multiplies, and whether as it is or negated."""

    def passes(node: Node) -> bool:
        is_shift = node.op == "add" and not all(each.depends for each in node.inputs)
        return is_shift or node.op in LAYOUT

    for user, own in _ahead(view, gate, passes):
        if user.op == "neg":
            yield from _weighed(view, user, not is_plain)
        elif user.op == "lerp" and user.inputs[2] is own:
            yield from zip(user.inputs, (not is_plain, is_plain))
        elif user.op == "mul":
            is_negated = all(x and x.op == "neg" for x in view.graph.consumers[user])
            yield from ((each, is_plain != is_negated) for each in user.inputs if each is not own)


def _exchanged(alignment: Alignment, links: Iterable[Link]) -> Iterator[Link]:
    """Linear steps can pass through a layer, so those before and after it count together."""
    alike = defaultdict[Hashable, list[tuple[Link, Hashable, Hashable]]](list)
    for link in links:
        if link.sites and link.level > Level.KINDS:
            old, new = map(_path_through, (alignment.old, alignment.new), link.sites)
            alike[link.sites[1].kind] += [(link, old, new)] * (old != new)
    for group in (each for each in alike.values() if len(each) <= MOST_ALIKE):
        for (first, *ours), (second, *theirs) in combinations(group, 2):
            if ours == theirs[::-1]:
                yield from (first, second)


def _path_through(view: View, site: Site) -> Hashable:
    """What follows a bias, or the products without weights between a layer and its neighbours."""
    if site.node.pointwise:
        return frozenset(site.sequels)
    layers, count = view.sites.layers, 0
    for step in (lambda x: x.inputs, lambda x: view.graph.consumers.get(x, ())):
        waiting = [site.node]
        for node in waiting:
            onward = (x for x in step(node) if x and x.depends is Depends.INPUTS)
            fresh = [each for each in onward if each not in layers and each not in waiting]
            waiting += fresh[: MOST_STEPS - len(waiting)]
        count += sum(each.op == "product" for each in waiting[1:])
    return count
