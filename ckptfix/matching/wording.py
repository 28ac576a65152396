"""Doubts that the text of the scripts raises, where their dataflow shows too little.

Text settles nothing: all that can come of it is a question.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from functools import cache
from itertools import combinations

from ckptfix.dataflow.graph import Node
from ckptfix.matching.alignment import Alignment
from ckptfix.matching.judging import Link
from ckptfix.matching.labels import Level
from ckptfix.matching.paths import ancestors
from ckptfix.matching.skeleton import LAYER_OPS
from ckptfix.matching.view import View

NEARBY = 12  # Operators after a layer, among which its slices are looked for.
_ATTRIBUTE = re.compile(r"(?<=\.)\w+")
_TOKEN = re.compile(r"\w+|\S")
_ARRANGES = re.compile(r"cat|stack|chunk|split|unbind|permute")
_REORDERED = "channels are cut or joined in another order, in code that cannot be followed"
_TREATED = "its slices have traded the steps that come after them"
_TRADED = "its slices have been reordered, and their uses do not tell which is which"


def untold_slices(alignment: Alignment) -> Iterator[tuple[Link, str]]:
    """Layers that are used in like slices, which have been reordered and cannot be told apart."""
    by_stock: dict[object, list[Link]] = defaultdict(list)
    for link in alignment.every_link():
        if link.basis != "answer" and link.uses:
            if link.old.selection and link.new.selection:
                by_stock[link.new.stock].append(link)
            elif link.level > Level.SCALARS and _trades_slices(alignment, link):
                yield link, _TRADED
    for links in by_stock.values():
        yield from ((each, _TRADED) for each in _untold(alignment, links))
        yield from ((each, _TREATED) for each in _treated_as_another(links))


def _treated_as_another(links: list[Link]) -> list[Link]:
    """Like slices that now go through the very steps that another went through, as a shift."""
    steps = [
        [(link.new.shape, sorted(edge.label.steps for edge in site.after)) for site in link.uses[0]]
        for link in links
    ]
    left = [old for old, new in steps if old != new]
    return [link for link, (old, new) in zip(links, steps) if old != new and new in left]


def _untold(alignment: Alignment, links: list[Link]) -> list[Link]:
    pairing = alignment.judge.pairing
    untold = [
        link
        for link in links
        if link.new in pairing.settled or all(new in pairing.guessed for _, new in link.uses)
    ]
    shapes = Counter(link.new.shape for link in untold)
    untold = [link for link in untold if shapes[link.new.shape] > 1]
    before, after = (
        [set(filter(None, map(view.graph.variables.get, x.sources.values()))) for x in parts]
        for view, parts in (
            (alignment.old, [link.old for link in untold]),
            (alignment.new, [link.new for link in untold]),
        )
    )
    traded = any(a != b and b in before for a, b in zip(before, after))
    return untold if traded or any(x.old.rows != x.new.rows for x in links) else []


def _trades_slices(alignment: Alignment, link: Link) -> bool:
    """Whether a layer is taken whole, and the same variables now hold other slices of it."""
    old, new = link.uses[0]
    before, after = _slices(alignment.old, old.node), _slices(alignment.new, new.node)
    are_the_same = before.keys() == after.keys() and {*before.values()} == {*after.values()}
    return are_the_same and before != after


def _slices(view: View, start: Node) -> dict[str, object]:
    """The named slices of a result, before it meets another layer."""
    found, reached = dict[str, object](), [start]
    for node in reached:
        for user in view.graph.consumers.get(node, ()):
            if user and user.variable:
                found[user.variable] = user.arguments
            elif user and user.op not in LAYER_OPS and len(reached) < NEARBY:
                reached.append(user)
    return found


def _is_unseen(link: Link) -> bool:
    """Whether no followed code uses it."""
    info = link.new.stock.info
    return link.sites[1].node.is_opaque if link.sites else not info or info.parameter


def _members(
    alignment: Alignment, is_wanted: Callable[[Link], bool]
) -> Iterator[tuple[dict[str, list[Link]], str, str]]:
    """For each module whose code changed, some links by member, and its old and new code."""
    members: dict[str, dict[str, list[Link]]] = defaultdict(lambda: defaultdict(list))
    for link in alignment.every_link():
        path = link.new.stock.path
        if is_wanted(link) and link.basis != "answer" and path == link.old.stock.path:
            for owner in ancestors(path):
                members[owner][path[len(owner) :].lstrip(".").partition(".")[0]].append(link)
    for owner, named in members.items():
        old, new = (view.held.model.modules.get(owner) for view in (alignment.old, alignment.new))
        if old and new and (before := old.methods()) != (after := new.methods()):
            yield named, before, after


def reordered_unseen(alignment: Alignment) -> Iterator[tuple[Link, str]]:
    """Members that no followed code uses, in a method that now cuts or joins in another order."""
    for named, before, after in _members(alignment, _is_unseen):
        known = _arrangements(before)
        unordered = [sorted(line) for line in known]
        for method in re.split(r"\bdef ", after):
            if any(sorted(line) in unordered for line in _arrangements(method) - known):
                used = named.keys() & _ATTRIBUTE.findall(method)
                links = (link for name in sorted(used) for link in named[name])
                yield from ((link, _REORDERED) for link in links if not link.sites)


def _arrangements(code: str) -> set[tuple[str, ...]]:
    return {tuple(_TOKEN.findall(line)) for line in code.splitlines() if _ARRANGES.search(line)}


def exchanged_unseen(alignment: Alignment) -> Iterator[list[tuple[Link, Link]]]:
    """Members that no followed code uses, and whose names have traded places in their class."""
    return _exchanged(alignment, _is_unseen)


def exchanged_beside_change(alignment: Alignment) -> Iterator[list[tuple[Link, Link]]]:
    """Members that stay for want of proof, though the text suggests that they traded names."""
    certain = alignment.judge.pairing.certain
    yield from _exchanged(alignment, lambda x: bool(x.sites and x.sites[1] not in certain))
    yield from _astray(alignment)


def _exchanged(
    alignment: Alignment, is_wanted: Callable[[Link], bool]
) -> Iterator[list[tuple[Link, Link]]]:
    contexts = cache(_contexts)
    for named, *codes in _members(alignment, is_wanted):
        if len(named) > 1:
            before, after = (contexts(code, frozenset(named)) for code in codes)
            former = {context: name for name, context in before.items()}
            pairs = [
                pair
                for name, context in after.items()
                if context != before.get(name) and (other := former.get(context))
                if _shapes(named[name]) == _shapes(named[other])
                for pair in zip(named[other], named[name], strict=True)
            ]
            if pairs:
                yield pairs


def _astray(alignment: Alignment) -> Iterator[list[tuple[Link, Link]]]:
    """Like members that have lost their neighbours, and are now mentioned in the other order."""
    fitting = {x.new.stock.layer for x in alignment.every_link() if x.level < Level.NONE}
    astray = _members(alignment, lambda x: bool(x.sites) and x.new.stock.layer not in fitting)
    for named, *codes in astray:
        before, after = (_ATTRIBUTE.findall(code) for code in codes)
        for first, second in combinations([x for x in named if x in before and x in after], 2):
            orders = {each.index(first) < each.index(second) for each in (before, after)}
            ours, theirs = named[first], named[second]
            if len(orders) > 1 and _kinds(ours) == _kinds(theirs):
                yield [*zip(ours + theirs, theirs + ours, strict=True)]


def _kinds(links: list[Link]) -> list[object]:
    return [(link.new.shape, link.sites and link.sites[1].kind) for link in links]


def _shapes(links: list[Link]) -> list[object]:
    return [link.new.shape for link in links]


def _contexts(code: str, names: Collection[str]) -> dict[str, tuple[tuple[str, str, int], ...]]:
    """For each attribute, the lines that mention it, each after the line above, less all names."""
    found, above = defaultdict(list), ""
    for line in filter(None, map(str.strip, code.splitlines())):
        blanked = _ATTRIBUTE.sub(lambda each: "_" if each[0] in names else each[0], line)
        for place, name in enumerate(x for x in _ATTRIBUTE.findall(line) if x in names):
            found[name].append((above, blanked, place))
        above = blanked
    return {name: tuple(mentions) for name, mentions in found.items()}
