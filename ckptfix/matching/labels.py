"""Labels: what happens along a path of the dataflow, hashed at several levels of detail."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from ckptfix.dataflow.axes import Cut
from ckptfix.dataflow.graph import COMMUTATIVE, LAYOUT, RECURRENT, SELECTION, Node


class Level(IntEnum):
    """How closely two paths agree."""

    EXACT = 0
    SCALARS = 1  # But for reshapes and transposes.
    KINDS = 2  # The same operators, whatever their numbers, slices and order in a concatenation.
    OUTLINE = 3  # The same gates, products and softmaxes.
    ENDS = 4  # They only join the same weights.
    NONE = 5


class Label(NamedTuple):
    """Zero means that nothing happens. The first four fields can be indexed by `Level`."""

    exact: int = 0
    scalars: int = 0
    kinds: int = 0
    outline: int = 0
    place: int = 0  # In a stack or a concatenation. It only breaks ties.
    picks: int = 0  # The slices and lookups alone.
    steps: int = 0  # All the operators, whatever their arrangement.
    unknowns: int = 0  # Which unknown values take part. It means nothing in another model.


LEVELS = (Level.EXACT, Level.SCALARS, Level.KINDS, Level.OUTLINE)
UNKNOWNS = Label._fields.index("unknowns")
DIRECT = Label()

UNSEEN_IN_KINDS = LAYOUT | SELECTION | {"pad", "either", "to_int", "cat"}
_IN_OUTLINE = RECURRENT | {"product", "mul", "div", "lerp"}
_UNKNOWN_VALUES = frozenset({"random", "unknown", "weight"})


def joined(first: Label, second: Label) -> Label:
    """The label of one path after another."""
    if first is DIRECT or second is DIRECT:
        return second if first is DIRECT else first
    return Label._make([hash((a, b)) if a and b else a or b for a, b in zip(first, second)])


def of_slot(node: Node, position: int) -> Label:
    if node.op in COMMUTATIVE:
        return DIRECT
    if node.op == "product":
        role = 0 if node.detail.keys is None else 1 + (node.detail.keys == position)
        return Label(hash((role, position)), role, role, role)
    if node.is_opaque:  # Nothing says which position a keyword stands for.
        slot = hash(node.detail[position])
        return Label(slot, slot, slot)
    if node.op == "cat":
        return Label(position, position, place=position + 1)
    return Label(position, position, position, position * (node.op in _IN_OUTLINE))


def _spelt(node: Node) -> str:
    """As text, since -1 and -2 have the same hash."""
    match node.op, node.arguments:  # Unpacking an input and indexing it give the same.
        case "slice", (axis, ("slice", int(at), stop, 1)) if stop == at + 1:
            if node.inputs[0].op == "input" and axis == -len(node.axes):
                return f"item{(at,)}"
    return f"{node.op}{node.arguments}"


def _unknowns(node: Node, spelt: str, operands: Sequence[Label], unknown: bool = False) -> int:
    if unknown or node.op in _UNKNOWN_VALUES or ("?" in spelt and node.op not in LAYOUT):
        return id(node)
    return sum(each.unknowns for each in operands)


def _steps(spelt: str, operands: Sequence[Label]) -> int:
    return (hash(spelt) + sum(each.steps for each in operands)) % 2**61


def of_junction(node: Node, constants: Sequence[Label]) -> Label:
    spelt, kind = _spelt(node), hash(node.op)
    return Label(
        hash((spelt, *(each.exact for each in constants))),
        kind if node.op in ("cat", "product") else hash(spelt),
        kind,
        kind * (node.op in _IN_OUTLINE),
        unknowns=_unknowns(node, spelt, constants),
    )


def _combined(node: Node, name: str, operands: Sequence[Label], level: Level) -> int:
    labels = [each[level] for each in operands]
    unordered = node.op in COMMUTATIVE or (node.op == "cat" and level == Level.KINDS)
    return hash((name, *(sorted(labels) if unordered else labels)))


def of_constant(node: Node, operands: Sequence[Label], unknown: bool) -> Label:
    spelt = _spelt(node)
    exact = _combined(node, spelt, operands, Level.EXACT)
    scalars = exact if node.op == "scalar" else 1
    steps, unknowns = _steps(spelt, operands), _unknowns(node, spelt, operands, unknown)
    return Label(exact, scalars, 1, steps=steps, unknowns=unknowns)


def of_step(node: Node, operands: Sequence[Label], live: Sequence[Label]) -> Label:
    """The label after an operator whose `live` operands, those not constant, share one origin."""
    first, op, spelt = live[0], node.op, _spelt(node)
    scaling = len(live) == 1 and (op == "mul" or (op == "div" and operands[0] is first))
    unseen = scaling or (op in UNSEEN_IN_KINDS and all(x.kinds == first.kinds for x in live))
    outline, place = max(x.outline for x in live), max(x.place for x in live)
    picks = hash(tuple(sorted({x.picks for x in live}))) if live[1:] else first.picks
    picks *= any(x.picks for x in live)
    if not place and isinstance(node.detail, Cut) and len(node.detail.indices) == 1:
        place = node.detail.indices[0] + 1  # As an expert's mask is picked.
    return Label(
        _combined(node, spelt, operands, Level.EXACT),
        first.scalars if op in LAYOUT else _combined(node, spelt, operands, Level.SCALARS),
        first.kinds if unseen else _combined(node, op, operands, Level.KINDS),
        hash((op, outline)) if op == "softmax" else outline,
        place,
        hash((spelt, picks)) if op in SELECTION or op == "gather" else picks,
        _steps(spelt, operands),
        _unknowns(node, spelt, operands),
    )
