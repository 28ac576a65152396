"""Which inputs each value comes from. That tells apart the results of one shared layer."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

from ckptfix.dataflow.graph import Node
from ckptfix.matching.rewrites import Graph

# One set, or one for each piece of a batch that was put together from several.
Feeds = tuple[frozenset[Hashable], ...]


def feeds(graph: Graph, tokens: Mapping[Hashable, Hashable]) -> dict[Node, Feeds]:
    found: dict[Node, Feeds] = {}
    for node in graph.recorded:
        given = [found[each] for each in node.inputs]
        if node.op == "input":
            found[node] = (frozenset([tokens[node.arguments]]),)
        elif node.op == "cat" and node.arguments[0] == -len(node.axes):
            found[node] = tuple(frozenset().union(*each) for each in given)
        elif node.op == "slice" and node.arguments[0] == -len(node.axes):
            found[node] = _piece(given[0], node.arguments[1])
        else:
            found[node] = _together(given)
    return found


def _piece(batch: Feeds, which: object) -> Feeds:
    match which:
        case int(number), int(count) if count == len(batch):
            return (batch[number],)
        case "slice", 0, "?", 1 if len(batch) == 2:
            return batch[:1]
        case "slice", "?", None | "?", 1 if len(batch) == 2:
            return batch[1:]
    return (frozenset().union(*batch),)


def _together(given: list[Feeds]) -> Feeds:
    count = max(map(len, given), default=1)
    pieces = [each if len(each) == count else (frozenset().union(*each),) * count for each in given]
    return tuple(frozenset().union(*(each[at] for each in pieces)) for at in range(count))
