"""The numbers by which a model looks up the elements of its learned axes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

from ckptfix.dataflow.axes import Axis, Source
from ckptfix.dataflow.graph import LAYOUT, Depends, Node
from ckptfix.dataflow.tensor import static
from ckptfix.dataflow.values import evaluate
from ckptfix.matching.spaces import Spaces

DEEPEST = 5  # Of an index's expression, as far as it is compared.
FURTHEST = 6  # Steps from a table of biases to the softmax that they enter.


# An index, as terms with their factors. A term of None is the number one.
_Sum = frozenset[tuple[Hashable, float]]


class _Uses(NamedTuple):
    digits: set[Hashable]  # Of the axis, that a lookup chooses among.
    sums: set[_Sum]
    lists: set[tuple[int, ...]]  # Known rows, unless they are one row or a run of them.
    normalised: set[Hashable]  # The axes of softmaxes over a grid of what was looked up.


class Lookups:
    def __init__(self, spaces: Spaces, name: Callable[[Node], Hashable]) -> None:
        self._name, self._consumers = name, spaces.graph.consumers
        self._uses = defaultdict[Source, _Uses](lambda: _Uses(set(), set(), set(), set()))
        for node in spaces.graph.recorded:
            for axis, index in _indexed(node):
                for digit in (each for each in axis.digits if each.source.learned):
                    uses = self._uses[spaces.find(digit.source)]
                    uses.digits.add(static((digit.size, digit.stride)))
                    self._note(uses, node, index)

    def _note(self, uses: _Uses, node: Node, index: Node) -> None:
        if (rows := _rows(index)) is None:
            terms = list(self._terms(index, 1))
            constant = sum(factor for term, factor in terms if term is None)
            uses.sums.add(frozenset([(None, constant), *(x for x in terms if x[0] is not None)]))
        elif len(set(rows)) > 1 and rows != list(range(rows[0], rows[0] + len(rows))):
            uses.lists.add(tuple(rows))
        if node.depends is not Depends.INPUTS:
            uses.normalised.update(self._softmaxes(node))

    def differ(self, space: Source, new: Lookups, twin: Source) -> bool:
        before, after = self._uses.get(space), new._uses.get(twin)
        if not (before and after):
            return bool((only := before or after) and only.lists)
        gone, come = before.sums - after.sums, after.sums - before.sums
        if not {*map(_terms_of, gone)}.isdisjoint(map(_terms_of, come)):
            return True
        pairs = (
            (before.digits, after.digits),
            (before.lists, after.lists),
            (before.normalised, after.normalised),
        )
        return any(a and b and a != b for a, b in pairs)

    def _terms(self, node: Node, factor: float) -> Iterator[tuple[Hashable, float]]:
        node = _bare(node)
        numbers = [x for each in node.inputs if (x := _number(each)) is not None]
        if (number := _number(node)) is not None:
            yield None, factor * number
        elif node.op in ("add", "sub", "neg"):
            for position, each in enumerate(node.inputs[::-1]):
                yield from self._terms(
                    each, -factor if node.op != "add" and not position else factor
                )
        elif node.op == "mul" and len(numbers) == 1:
            other = next(each for each in node.inputs if _number(each) is None)
            yield from self._terms(other, factor * numbers[0])
        elif node.op == "arange" and all(type(each) is int for each in node.detail):
            yield from ((None, factor * node.detail[0]), ("arange", factor * node.detail[1]))
        else:
            yield self._term(node, DEEPEST), factor

    def _term(self, node: Node, depth: int) -> Hashable:
        node = _bare(node)
        if node.op in ("input", "weight") or not depth:
            return self._name(node)
        return node.op, repr(node.arguments), *(self._term(x, depth - 1) for x in node.inputs)

    def _softmaxes(self, start: Node) -> Iterator[Hashable]:
        reached = [start]
        for _ in range(FURTHEST):
            users = dict.fromkeys(x for node in reached for x in self._consumers[node] if x)
            yield from (each.arguments for each in users if each.op == "softmax")
            reached = [each for each in users if each.op in LAYOUT | {"add"}]


def known_rows(node: Node) -> tuple[Source, Sequence[int]] | None:
    """Those that a lookup takes from a learned axis, whatever the inputs are."""
    for axis, index in _indexed(node):
        if axis.whole and axis.whole.learned and (rows := _rows(index)):
            return axis.whole, rows
    return None


def _terms_of(index: _Sum) -> frozenset[Hashable]:
    return frozenset(term for term, _ in index)


def _indexed(node: Node) -> Iterator[tuple[Axis, Node]]:
    if node.op == "gather" and len(node.detail) == len(node.inputs) - 1:
        yield from zip((node.inputs[0].axes[at] for at in node.detail), node.inputs[1:])
    elif node.op == "take_along":
        yield node.inputs[0].axes[node.arguments[0]], node.inputs[1]


def _bare(node: Node) -> Node:
    while node.op in LAYOUT or node.op == "to_int":
        node = node.inputs[0]
    return node


def _number(node: Node) -> float | None:
    node = _bare(node)
    is_number = node.op in ("scalar", "full") and isinstance(node.detail, int | float)
    return node.detail if is_number else None


def _rows(index: Node) -> list[int] | None:
    number = _number(index)
    rows = evaluate(_bare(index)) if number is None else [int(number)]
    return rows if isinstance(rows, list) and {*map(type, rows)} == {int} else None
