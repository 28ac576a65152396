"""Giving the same names to the two models' entries and inputs."""

from __future__ import annotations

from collections.abc import Hashable

from ckptfix.matching.rewrites import Graph

Tokens = dict[Hashable, Hashable]


def _inputs(graph: Graph) -> dict[str, dict[str, int]]:
    """By entry, the position of each input that is used."""
    found: dict[str, dict[str, int]] = {}
    for node in graph.recorded:
        if node.op == "input":
            entry, name, position = node.arguments
            found.setdefault(entry, {})[name] = position
    return {
        entry: dict(sorted(names.items(), key=lambda x: x[1])) for entry, names in found.items()
    }


def _counterparts(olds: list[str], news: list[str], in_order: bool) -> dict[str, str]:
    """For new names, the old ones: the same name, or else what is left over."""
    left = [x for x in olds if x not in news], [x for x in news if x not in olds]
    renamed = (
        zip(left[1], left[0], strict=False) if in_order or list(map(len, left)) == [1, 1] else ()
    )
    return {name: name for name in news} | dict(renamed)


def name_alike(old: Graph, new: Graph) -> tuple[Tokens, Tokens]:
    ours, theirs = _inputs(old), _inputs(new)
    entries = _counterparts(list(ours), list(theirs), in_order=False)
    old_tokens: Tokens = {
        (e, n, at): (e, n) for e, names in ours.items() for n, at in names.items()
    }
    new_tokens: Tokens = dict(entries.items())
    for entry, names in theirs.items():
        before = ours.get(entries[entry], {})
        same = _counterparts(list(before), list(names), in_order=True)
        # Parameters that traded places may be passed by name or by position, so tell nothing.
        shared = [name for name in names if name in before]
        traded = {
            a for a, b in zip(shared, (x for x in before if x in names), strict=True) if a != b
        }
        for name, position in names.items():
            token = entries[entry], "" if name in traded else same[name]
            new_tokens[entry, name, position] = token
            if name in traded:
                old_tokens[entries[entry], name, before[name]] = token
    return old_tokens, new_tokens
