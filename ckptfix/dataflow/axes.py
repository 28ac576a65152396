"""Where the elements along an axis come from, through reshapes, slices and concatenations.

A `Source` is a numbered run of elements, such as the rows of one weight. An axis is a product of
`Digit`s, each of which counts through a source with some stride. After `view(3, heads, width)`
the rows of a fused projection are three digits on three axes, and `flatten` joins them again.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple

from ckptfix.dataflow import sizes
from ckptfix.dataflow.sizes import Size, resolve, same

COPY = "copy"  # The tag of a source along which every element is the same.
BATCH = "batch"
PLACED = "placed"  # Begins the role of a digit of channels that has become a position.


@dataclass(eq=False, slots=True)
class Source:
    """A run of elements. It is plain unless it picks from an axis or joins several."""

    size: Size
    tag: str = ""  # Tells the spatial axes of a feature map apart, and marks copies.
    fixed: bool = False  # Its order cannot be changed by rearranging weights.
    learned: bool = False  # It runs along a weight.
    picked: tuple[Axis, Sequence[int]] | None = None
    members: tuple[tuple[Any, Axis], ...] = ()  # Of a concatenation: each operand and its axis.
    mixes: Source | None = None  # It combines several slices of that source.
    rejoined: bool = False  # Its slices are mixed and put together again, as in a rotation.
    folded: bool = False  # Its slices meet each other one to one, as in a rotation or a gate.
    serial: int = field(default_factory=count().__next__)  # Orders the axes of one tensor.

    @property
    def plain(self) -> bool:
        return self.picked is None and not self.members

    @property
    def has_channels(self) -> bool:
        inner = self.picked is not None and self.picked[0].has_channels
        return not self.tag and (self.learned or self.fixed or bool(self.members) or inner)


@dataclass(eq=False, slots=True)
class Digit:
    source: Source
    size: Size
    stride: Size = 1

    def like(self, other: Digit) -> bool:
        return same(resolve(self.size), resolve(other.size)) and same(self.stride, other.stride)


@dataclass(eq=False, slots=True)
class Axis:
    """Digits, slowest first. An axis of size one has none."""

    digits: tuple[Digit, ...] = ()

    @property
    def size(self) -> Size:
        if len(self.digits) == 1:
            return resolve(self.digits[0].size)
        return sizes.product(resolve(digit.size) for digit in self.digits)

    @property
    def whole(self) -> Source | None:
        """The source that this axis runs through from end to end, in order."""
        if len(self.digits) == 1:
            digit = self.digits[0]
            if digit.size is digit.source.size or same(self.size, resolve(digit.source.size)):
                return digit.source
        return None

    @property
    def tag(self) -> str:
        return self.digits[0].source.tag if len(self.digits) == 1 else ""

    @property
    def has_channels(self) -> bool:
        """Whether it may run over the features of an input or a layer, and not only positions."""
        return any(digit.source.has_channels for digit in self.digits)

    def like(self, other: Axis) -> bool:
        """Whether both count in the same way, each through its own sources."""
        return len(self.digits) == len(other.digits) and all(
            map(Digit.like, self.digits, other.digits)
        )

    def equals(self, other: Axis) -> bool:
        return self is other or (
            self.like(other)
            and all(a.source is b.source for a, b in zip(self.digits, other.digits, strict=True))
        )


class Mark(NamedTuple):
    """A digit that the code treats specially: the heads of attention, the halves of a rotation."""

    source: Source
    role: str
    size: int
    stride: int


class Cut(NamedTuple):
    """A slice of one source, whose elements are numbered anew as `child`."""

    parent: Source
    child: Source
    indices: Sequence[int]


UNIT = Axis()
Join = tuple[Axis, Axis]


def along(source: Source) -> Axis:
    return Axis((Digit(source, source.size),))


def new_axis(size: Any = None, **traits: Any) -> Axis:
    size = sizes.fresh() if size is None else resolve(size)
    return UNIT if type(size) is int and size == 1 else along(Source(size, **traits))


def parts_of_channels(axis: Axis, role: str) -> list[Mark]:
    """Mark those digits that count through only a part of some layer's channels."""
    return [
        Mark(digit.source, role, size, stride)
        for digit in axis.digits
        if digit.source.learned
        and isinstance(size := resolve(digit.size), int)
        and isinstance(stride := resolve(digit.stride), int)
        and not same(size, digit.source.size)
    ]


def placed(axes: Sequence[Axis], *destination: object) -> list[Mark]:
    """Where the digits of a layer's channels stand in a tensor that leaves our sight."""
    return [
        mark._replace(role=f"{PLACED} {destination} {at} {number}")
        for at, axis in enumerate(reversed(axes))
        for number, mark in enumerate(parts_of_channels(_within(axis), ""))
    ]


def _within(axis: Axis) -> Axis:
    """The first piece of a concatenation of positions, as of the levels of a feature pyramid."""
    members = axis.whole.members if axis.whole and not isinstance(axis.size, int) else ()
    return members[0][1] if members else axis


def merge(digits: Sequence[Digit]) -> Axis:
    """Make one axis of digits, reuniting neighbours that a reshape took apart."""
    merged: list[Digit] = []
    for digit in digits:
        last = merged[-1] if merged else None
        if same(resolve(digit.size), 1):
            continue
        if (
            last
            and last.source is digit.source
            and same(resolve(last.stride), resolve(sizes.times(digit.size, digit.stride)))
        ):
            merged[-1] = Digit(digit.source, sizes.times(last.size, digit.size), digit.stride)
        else:
            merged.append(digit)
    return Axis(tuple(merged))


def _peel(digits: list[Digit], size: Size, from_left: bool) -> Axis | None:
    """Take an axis of `size` off one end of `digits`, which stay as they are on failure."""
    rest, taken = digits[::-1] if from_left else digits[:], []
    while not same(size, 1):
        if not rest:
            return None
        digit = rest.pop()
        have = resolve(digit.size)
        # A plain number inside a symbolic size is not evidence that a later digit divides it.
        exact = not isinstance(have, int) or isinstance(size, int) or size.factor % have == 0
        if exact and (remaining := sizes.divide(size, have)) is not None:
            taken.append(digit)
            size = remaining
            continue
        other = sizes.divide(have, size)
        if other is None or (not isinstance(have, int) and digit.source.tag == BATCH):
            return None
        outer, inner = (size, other) if from_left else (other, size)
        slow = Digit(digit.source, outer, sizes.times(digit.stride, inner))
        fast = Digit(digit.source, inner, digit.stride)
        taken.append(slow if from_left else fast)
        rest.append(fast if from_left else slow)
        break
    digits[:] = rest[::-1] if from_left else rest
    return merge(taken if from_left else taken[::-1])


def regroup(axes: Sequence[Axis], shape: Sequence[Size]) -> tuple[tuple[Axis, ...], list[Digit]]:
    """Reshape. Also return the digits that could not be followed."""
    digits = list(merge([digit for axis in axes for digit in axis.digits]).digits)
    wanted, left, right = list(shape), list[Axis](), list[Axis]()
    while wanted and (axis := _peel(digits, wanted[-1], from_left=False)) is not None:
        right.insert(0, axis)
        wanted.pop()
    while wanted and (axis := _peel(digits, wanted[0], from_left=True)) is not None:
        left.append(axis)
        wanted.pop(0)
    if len(wanted) == 1 and digits and sizes.agree(wanted[0], merge(digits).size):
        if isinstance(wanted[0], int) == isinstance(merge(digits).size, int):
            return (*left, merge(digits), *right), []
    unfolded = len(wanted) > 1
    middle = [
        new_axis(size, tag=f"space{number}" if unfolded else "")
        for number, size in enumerate(wanted)
    ]
    return (*left, *middle, *right), digits


@lru_cache(maxsize=1024)
def _positions(total: int, size: int, stride: int, chosen: range) -> Sequence[int]:
    if size * stride == total and chosen.step == 1:
        return range(chosen.start * stride, chosen.stop * stride)
    return tuple(
        block + value * stride + offset
        for block in range(0, total, size * stride)
        for value in chosen
        for offset in range(stride)
    )


def cut(axes: Sequence[Axis], at: int, chosen: range) -> tuple[list[Axis], Cut, list[Mark]] | None:
    """Keep `chosen` of one axis, if that is a slice of a single digit."""
    if not axes[at].digits or chosen.step < 0:
        return None
    digit, inner = axes[at].digits[0], Axis(axes[at].digits[1:]).size
    source, size, stride = digit.source, resolve(digit.size), resolve(digit.stride)
    total = resolve(source.size)
    if not (
        isinstance(inner, int)
        and isinstance(size, int)
        and isinstance(stride, int)
        and isinstance(total, int)
        and total % (size * stride) == 0
    ):
        return None
    if inner > 1:
        if chosen.step != 1 or chosen.start % inner or chosen.stop % inner:
            return None
        chosen = range(chosen.start // inner, chosen.stop // inner)
    indices = _positions(total, size, stride, chosen)
    child = Source(len(indices), source.tag, learned=source.learned)
    child.picked = (along(source), indices)

    def renumber(each: Digit) -> Digit:
        step, pieces = resolve(each.stride), each.source.members
        if any(source in _run_through(axis) for _, axis in pieces):  # They are positions.
            pieces = tuple((node, merge([*map(renumber, axis.digits)])) for node, axis in pieces)
            return Digit(Source(each.source.size, members=pieces), each.size, each.stride)
        if each.source is not source:
            return each
        if each is digit:
            return Digit(child, len(chosen), stride)
        slower = isinstance(step, int) and step > stride
        return Digit(child, each.size, int(step) // size * len(chosen) if slower else step)

    result = [merge([renumber(each) for each in axis.digits]) for axis in axes]
    marks = []
    if len(chosen) * 2 == size:
        marks = [Mark(source, "halves", 2, stride * (len(chosen) if chosen.step == 1 else 1))]
    return result, Cut(source, child, indices), marks


def pick(axis: Axis, indices: Sequence[int]) -> Axis:
    return new_axis(len(indices), tag=axis.tag, picked=(axis, indices))


def cut_from(axis: Axis) -> Source | None:
    """The source of which this axis is a slice, or a mixture of slices."""
    source = axis.digits[-1].source if axis.digits else None
    return source and (source.picked[0].whole if source.picked else source.mixes)


def _run_through(axis: Axis) -> set[Source]:
    return {digit.source for digit in axis.digits}


def _cut_up(axis: Axis) -> set[Source]:
    """The sources whose slices make up an axis."""
    found: set[Source] = set()
    for source in (digit.source for digit in axis.digits):
        if source.picked:
            found |= _run_through(source.picked[0])
        elif source.mixes:
            found.add(source.mixes)
        for _, member in source.members[:2]:
            found |= {parent} if (parent := cut_from(member)) else set()
    return found


def _obscurity(axis: Axis) -> tuple[bool, int, bool]:
    """Of two axes of unknown size, the one that says more: heads folded into the batch, say."""
    return not any(each.source.learned for each in axis.digits), len(axis.digits), not axis.tag


def join(a: Axis, b: Axis, joins: list[Join]) -> Axis:
    """Return the axis of a result in which the elements of `a` meet those of `b` one to one."""
    if not b.digits or a.equals(b) or (a.digits and b.tag == COPY):
        return a
    if not a.digits or a.tag == COPY:
        return b
    if not (isinstance(a.size, int) or isinstance(b.size, int)):
        return min(a, b, key=_obscurity)
    ours, theirs = _cut_up(a), _cut_up(b)
    if ours or theirs:
        for source in ours & (theirs | _run_through(b)) | theirs & _run_through(a):
            source.folded = True
    first, second = a.whole, b.whole
    if (second and second.plain) or (not first and not second and a.like(b)):
        result = a
    elif first and first.plain:
        result = b
    else:  # Neither order leads, so a change on either side must show in the result.
        parents = {each for each in map(cut_from, (a, b)) if each and each.learned}
        size = a.size if isinstance(a.size, int) else b.size
        mixes = parents.pop() if len(parents) == 1 else None
        result = new_axis(size, mixes=mixes, learned=a.has_channels or b.has_channels)
        joins += [(result, a), (result, b)]
        return result
    joins.append((a, b))
    return result
