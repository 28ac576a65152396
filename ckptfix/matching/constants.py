"""Buffers that are no longer saved, and that the new code rebuilds for certain."""

from __future__ import annotations

from collections.abc import Iterator

from ckptfix.dataflow.graph import (
    COMMUTATIVE,
    LAYOUT,
    PREDICATES,
    SELECTION,
    Node,
    in_order,
)
from ckptfix.matching.holdings import Holdings
from ckptfix.matching.stock import Stock

# What indices and masks are made with. Nothing here is random, or leaves the whole numbers.
_EXACT = (
    LAYOUT
    | SELECTION
    | PREDICATES
    | {
        *"arange full scalar literal eye tril triu cat assign gather where sum cumsum".split(),
        *"flip roll".split(),
        *"add sub mul neg abs floordiv mod not and or maximum minimum clamp to_int".split(),
    }
)


def _whole_numbers(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_whole_numbers, value))
    return not isinstance(value, float) or value in (float("inf"), float("-inf"))


def _fingerprints(roots: list[Node]) -> dict[Node, int | None]:
    """A hash of how each constant is made, or None if it is no index or mask."""
    found: dict[Node, int | None] = {}
    for node in in_order(roots, _made_from):
        inputs = [found[each] for each in _made_from(node)]
        if None in inputs or not (inputs if node.op == "weight" else node.op in _EXACT):
            found[node] = None
        elif node.op == "weight" or node.op in ("reshape", "expand"):
            found[node] = inputs[0]
        elif _whole_numbers(node.arguments) and "?" not in repr(node.arguments):
            ordered = sorted(inputs) if node.op in COMMUTATIVE else inputs  # type: ignore[type-var]
            found[node] = hash((node.op, node.arguments, *ordered))
        else:
            found[node] = None
    return found


def _made_from(node: Node) -> tuple[Node, ...]:
    if node.op != "weight":
        return node.inputs
    fixed = not node.detail.parameter and not node.detail.initial.depends
    return (node.detail.initial,) if fixed else ()


def rebuilt_buffers(old: Holdings, new: Holdings) -> Iterator[Stock]:
    """Old buffers that hold an index or a mask which the new code makes for itself."""
    flow = old.model.dataflow()
    buffers = {
        node: stock
        for node, identity in flow.identities.items()
        if (stock := old.stocks[identity]).info and not stock.info.parameter
        # A buffer that starts out filled with one value is there to be filled with others.
        if node.detail.initial.op not in ("full", "scalar", "literal", "random")
    }
    ours = _fingerprints(list(buffers))
    if not any(ours[node] for node in buffers):
        return
    theirs = new.model.dataflow()
    saved = _fingerprints(list(theirs.identities))
    still_saved = {saved[node] for node in theirs.identities}
    made = set(
        _fingerprints([node for entry in theirs.entries for _, node in entry.outputs]).values()
    )
    made |= set(_fingerprints(list(theirs.unsaved)).values())
    made -= {None, *still_saved}
    yield from (stock for node, stock in buffers.items() if ours[node] in made)
