"""Tensors as a tree of modules, with like siblings folded."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from ckptfix.cli.output import Line, Span
from ckptfix.plans.folding import fold, skeleton

_MOST_LEVELS = 64  # The rest of a longer key is shown in one piece.
_WIDTH = 100


class Leaf(NamedTuple):
    path: str
    shape: str
    remark: str = ""


@dataclass
class _Node:
    label: str = ""
    leaves: list[Leaf] = field(default_factory=list)
    children: dict[str, _Node] = field(default_factory=dict)

    @cached_property
    def likeness(self) -> Hashable:
        """Equal for nodes that would be drawn alike, but for the numbers in remarks."""
        leaves = tuple((leaf.path, leaf.shape, skeleton(leaf.remark)) for leaf in self.leaves)
        return self.label, leaves, tuple((name, n.likeness) for name, n in self.children.items())


def tree_lines(leaves: Iterable[Leaf], classes: Mapping[str, str]) -> Iterator[Line]:
    root = _Node()
    for leaf in leaves:
        *modules, name = leaf.path.split(".", _MOST_LEVELS)
        node = root
        for depth, module in enumerate(modules, 1):
            if module not in node.children:
                node.children[module] = _Node(classes.get(".".join(modules[:depth]), ""))
            node = node.children[module]
        node.leaves.append(leaf._replace(path=name))
    return _contents(root, "  ")


def _contents(node: _Node, indent: str) -> Iterator[Line]:
    for _, run in groupby(node.leaves, lambda leaf: (skeleton(leaf.path), leaf[1:])):
        alike = list(run)
        yield [(indent, ""), *_spans(alike[0]._replace(path=fold([leaf.path for leaf in alike])))]
    for _, siblings in groupby(node.children.items(), lambda c: (skeleton(c[0]), c[1].likeness)):
        names, (child, *_) = zip(*siblings)
        heading = [(indent + fold(names), "cyan"), (f": {child.label}" * bool(child.label), "bold")]
        line = [*heading, *(span for leaf in child.leaves for span in [("  ", ""), *_spans(leaf)])]
        if not child.children and sum(len(text) for text, _ in line) <= _WIDTH:
            yield line
        else:
            yield heading
            yield from _contents(child, indent + "  ")


def _spans(leaf: Leaf) -> list[Span]:
    remark = f" ({leaf.remark})" if leaf.remark else ""
    return [(f"{leaf.path} ", ""), (leaf.shape, "green"), (remark, "dim")]


def shape_text(shape: Iterable[int | None] | None) -> str:
    if shape is None:
        return "[...]"
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"
