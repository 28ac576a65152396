"""Taking tensors apart and putting them together."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

from ckptfix.dataflow import axes as algebra
from ckptfix.dataflow import sizes
from ckptfix.dataflow.axes import BATCH, COPY, UNIT, Axis, Cut, Digit, Join, Source, new_axis
from ckptfix.dataflow.graph import OPAQUE, PREDICATES, Depends, Node, recording, unlaid
from ckptfix.dataflow.ops.create import item, opaque, tensors_in
from ckptfix.dataflow.ops.elementwise import broadcast, meet
from ckptfix.dataflow.ops.layout import permute, squeeze, unsqueeze
from ckptfix.dataflow.sizes import Symbol, resolve, same
from ckptfix.dataflow.tensor import Tensor, as_tensor, make, static
from ckptfix.dataflow.unknown import Unknown


def _bound(value: Any) -> Any:
    return None if value is None else resolve(value.item() if isinstance(value, Tensor) else value)


def _replaced(x: Tensor, at: int, axis: Axis) -> tuple[Axis, ...]:
    return (*x.node.axes[:at], axis, *x.node.axes[at + 1 :])


def _cut_position(x: Tensor, axis: int) -> int:
    """Code that counts axes from the end does not mean the batch."""
    at = x.position(axis)
    if axis < 0 and x.node.axes[at].tag == BATCH:
        recording.misfit(x.node)
    return at


def narrow(x: Any, axis: int, start: Any = None, stop: Any = None, step: Any = None) -> Tensor:
    """`x[start:stop:step]` along one axis."""
    x = as_tensor(x)
    at = _cut_position(x, axis)
    old, start, stop, step = x.node.axes[at], _bound(start), _bound(stop), _bound(step)
    size = old.size
    if isinstance(size, int) and not any(isinstance(b, Symbol) for b in (start, stop, step)):
        chosen = range(size)[start:stop:step]
        if chosen == range(size):
            return Tensor(x.node)
        if chosen.step < 0:
            return pick(x, axis, chosen)
        where = (at - x.rank, static(slice(chosen.start, chosen.stop, chosen.step)))
        if chosen and (made := algebra.cut(x.node.axes, at, chosen)):
            return make("slice", (x.node,), made[0], *where, detail=made[1], marks=made[2])
        return make("slice", (x.node,), _replaced(x, at, algebra.pick(old, chosen)), *where)
    if start is stop is None and step is not None and same(step, -1):
        return flip(x, at)
    start, step = 0 if start is None else start, 1 if step is None else step
    end = size if stop is None else size + stop if isinstance(stop, int) and stop < 0 else stop
    if same(start, 0) and same(step, 1) and same(end, size):
        return Tensor(x.node)
    begin = size + start if isinstance(start, int) and start < 0 else start
    if stop is None and isinstance(start, int) and isinstance(step, int) and step > max(1, start):
        length = size // step
    elif isinstance(start, int) and start < 0 and (stop is None or isinstance(stop, int)):
        length = min(stop or 0, 0) - start
    else:
        length = (end - begin) // step
    axes = _replaced(x, at, new_axis(length, tag=old.tag))
    return make("slice", (x.node,), axes, at - x.rank, static(slice(start, stop, step)))


def name_slice(x: Tensor, variable: str) -> None:
    """Note the first variable that holds a slice, or a reshape of it."""
    node = unlaid(x.node)
    if node.op in ("slice", "item"):
        node.variable = node.variable or variable


def pick(x: Any, axis: int, indices: Sequence[int]) -> Tensor:
    """Known elements of one axis, in the order given."""
    x = as_tensor(x)
    at = x.position(axis)
    old = x.node.axes[at]
    if old.has_channels and sorted(indices) == list(range(len(indices))) != list(indices):
        sizes.agree(old.size, len(indices))  # A reordering, such as of colours, names them all.
    size = old.size
    if isinstance(size, int):
        indices = tuple(index % size for index in indices)
    new = algebra.pick(old, indices) if isinstance(size, int) else new_axis(len(indices))
    axes, is_unsure = _replaced(x, at, new), _may_mean_positions(x, axis)
    return make("pick", (x.node,), axes, at - x.rank, tuple(indices), detail=is_unsure)


def _may_mean_positions(x: Tensor, axis: int) -> bool:
    """And not channels, as it would with one axis more in front."""
    return 0 < axis == x.rank - 1 and x.rank_is_guessed


def select(x: Any, axis: int, index: Any) -> Tensor:
    """One element of an axis, which goes."""
    x = as_tensor(x)
    at, index = x.position(axis), resolve(index)
    if x.node.op == "cat" and x.node.arguments == (at - x.rank,) and isinstance(index, int):
        if len(x.node.inputs) > index >= 0 and not any(n.axes[at].digits for n in x.node.inputs):
            return squeeze(Tensor(x.node.inputs[index]), at)
    one = narrow(x, at, index, None if same(index, -1) else index + 1)
    return squeeze(one, at)


def element(x: Tensor, position: Any) -> Tensor:
    """What iterating gives at a position. An unknown one stands for all."""
    if x.node.guessed >= OPAQUE and not isinstance(position, int):
        return item(x, "*")
    return index(x, position)


def flip(x: Any, axes: int | Sequence[int]) -> Tensor:
    x = as_tensor(x)
    for axis in axes if isinstance(axes, Sequence) else [axes]:
        size = x.shape[axis]
        known = isinstance(size, int)
        x = (
            pick(x, axis, range(size)[::-1])
            if known
            else make("flip", (x.node,), x.node.axes, axis)
        )
    return Tensor(x.node)


def roll(x: Any, shifts: Any, axes: Any = None) -> Tensor:
    x = as_tensor(x)
    listed = [list(each) if isinstance(each, Sequence) else [each] for each in (shifts, axes)]
    for shift, axis in zip(*listed, strict=True):
        along = x.node.axes[x.position(axis)] if axis is not None else UNIT
        size = along.size
        is_known = isinstance(size, int) and isinstance(shift, int)
        if is_known and along.has_channels and not _may_mean_positions(x, axis):
            x = pick(x, axis, [(index - shift) % int(size) for index in range(int(size))])
        else:
            x = make("roll", (x.node,), x.node.axes, *static((shift, axis)))
    return Tensor(x.node)


def gather(x: Any, axis: int, *indices: Any) -> Tensor:
    """Look elements up by tensors, one for each axis from `axis` on: an embedding, say."""
    x, nodes = as_tensor(x), [as_tensor(each).node for each in indices]
    at = x.position(axis)
    mask = len(nodes) == 1 and nodes[0].op in PREDICATES | {"not", "and", "or"}
    if len(nodes) == 1 and not mask and nodes[0].depends is Depends.NOTHING:
        known = Tensor(nodes[0]).tolist()
        if isinstance(known, int):
            return select(x, at, known)
        if x.node.depends is not Depends.WEIGHTS or at == x.rank - 1:
            if isinstance(known, list) and all(type(each) is int for each in known):
                return pick(x, axis, known)
    stop = min(x.rank, at + (len(nodes[0].axes) if mask else len(nodes)))
    found = (new_axis(),) if mask else broadcast(nodes, [])
    result = make("gather", (x.node, *nodes), (*x.node.axes[:at], *found, *x.node.axes[stop:]))
    # The indices were written for this order, so it cannot be changed behind their back.
    looked_up = [each for each in x.node.axes[at:stop] if isinstance(each.size, int)]
    result.node.joins = [(each, new_axis(each.size, fixed=True)) for each in looked_up]
    result.node.detail = range(at, stop)
    result.node.marks = algebra.placed(x.node.axes[at:stop], "gather")
    return result


def index(x: Any, key: Any) -> Tensor:
    """`x[key]`."""
    x = as_tensor(x)
    keys = list(key) if isinstance(key, tuple) else [key]
    if isinstance(key, str) or (isinstance(key, int) and x.node.where and x.node.guessed >= OPAQUE):
        return item(x, key)
    used = sum(each is not None and each is not ... for each in keys)
    x.require_rank(used, exactly=False)
    x, at, lookups = Tensor(x.node), 0, list[tuple[int, Any]]()
    for each in keys:
        if each is None:
            x, at = unsqueeze(x, at), at + 1
        elif each is ...:
            rest = keys[next(n for n, k in enumerate(keys) if k is ...) + 1 :]
            at = x.rank - sum(k is not None for k in rest)
        elif isinstance(each, slice):
            x, at = narrow(x, at, each.start, each.stop, each.step), at + 1
        elif isinstance(each, int | Unknown):
            x = select(x, at, each)
        else:
            lookups.append((at, each))
            at += 1
    if not lookups:
        return as_tensor(x)
    places, indices = zip(*lookups, strict=True)
    if places[-1] - places[0] >= len(places):  # What is looked up then comes first.
        order = [*places, *(n for n in range(x.rank) if n not in places)]
        return gather(permute(x, order), 0, *indices)
    return gather(
        x, places[0] - x.rank * any(each is ... for each in keys[: -len(places)]), *indices
    )


def varied(x: Tensor) -> list[Axis]:
    """The axes of a tensor that has been written to, and so is no longer the same throughout."""
    return [new_axis(axis.size) if axis.tag == COPY else axis for axis in x.node.axes]


def scatter(name: str, x: Any, axis: int, index: Any, *given: Any) -> Tensor:
    """Write a source to places along one axis. The other axes meet its own."""
    x = as_tensor(x)
    at, sources = x.position(axis), [each.node for each in tensors_in(given)]
    axes, joins = varied(x), list[Join]()
    if sources and len(sources[0].axes) == x.rank:
        for n, (own, written) in enumerate(zip(x.node.axes, sources[0].axes, strict=True)):
            if n != at and written.tag != COPY and sizes.same(own.size, written.size):
                axes[n] = algebra.join(own, written, joins)
    nodes = [x.node, as_tensor(index).node, *sources]
    return make(name, nodes, axes, at - x.rank, *static(given), joins=joins, guessed=x.node.guessed)


def assign(x: Tensor, key: Any, value: Any) -> None:
    """`x[key] = value`."""
    keys, written = list(key) if isinstance(key, tuple) else [key], as_tensor(value).node
    if isinstance(key, Tensor) and written.op == "add":
        before, added = written.inputs
        if before.op == "gather" and before.inputs == (x.node, key.node):  # `x[key] += added`
            x.overwrite(scatter("index_add", x, 0, key, Tensor(added)))
            return
    nodes = [x.node, written, *(each.node for each in keys if isinstance(each, Tensor))]
    arguments, axes, joins = static(keys), list(x.node.axes), list[Join]()
    gap = next((n for n, each in enumerate(keys) if each is ...), len(keys))
    keys[gap : gap + 1] = [slice(None)] * (x.rank - len(keys) + (gap < len(keys)))
    if written.depends and len(keys) == x.rank:
        theirs = list(written.axes)
        for at, each in reversed(list(enumerate(keys))):
            if isinstance(each, Tensor | None):
                break
            axis = theirs.pop() if theirs and isinstance(each, slice) else UNIT
            if static(each) == static(slice(None)):
                axes[at] = meet(axes[at], axis, joins)
            else:
                axes[at] = _overwritten((x.node, axes[at]), (written, axis), each)
    x.overwrite(make("assign", nodes, axes, arguments, joins=joins, guessed=x.node.guessed))


def _overwritten(old: tuple[Node, Axis], new: tuple[Node, Axis], key: Any) -> Axis:
    """An axis of which `key` now holds other elements: a concatenation, spelt piece by piece."""
    size, count = old[1].size, new[1].size
    bounds = [key.start, key.stop, key.step] if isinstance(key, slice) else [key]
    bounds = [_bound(each) for each in bounds]
    if not isinstance(size, int) or any(isinstance(each, Symbol) for each in (count, *bounds)):
        return new_axis(size)
    places = range(size)[slice(*bounds)] if isinstance(key, slice) else [bounds[0] % size]
    order = list(range(size))
    for number, place in enumerate(places):
        order[place] = size + number % int(count)
    return new_axis(size, picked=(new_axis(size + count, members=(old, new)), order))


def split(x: Any, lengths: Any, axis: int = 0) -> tuple[Tensor, ...]:
    """Consecutive pieces: of the given lengths, or all of one length but the last."""
    x = as_tensor(x)
    size = x.shape[_cut_position(x, axis)]
    if not isinstance(lengths, tuple | list):
        count = sizes.divide(size, resolve(lengths))
        count = count if isinstance(count, int) else -(-int(size) // int(lengths))
        lengths = [lengths] * count
    elif all(isinstance(resolve(each), int) for each in lengths):
        if not sizes.agree(size, sum(map(int, lengths))):
            recording.misfit(x.node)
    edges = [0, *accumulate(resolve(each) for each in lengths)]
    return tuple(narrow(x, axis, start, stop) for start, stop in pairwise(edges))


def chunk(x: Any, count: int, axis: int = 0) -> tuple[Tensor, ...]:
    x = as_tensor(x)
    size, count = x.shape[_cut_position(x, axis)], int(count)
    if isinstance(size, int):
        return split(x, -(-size // count), axis)
    at = x.position(axis)
    axes = _replaced(x, at, new_axis(size // count))
    return tuple(make("slice", (x.node,), axes, at - x.rank, (n, count)) for n in range(count))


def unbind(x: Any, axis: int = 0) -> tuple[Tensor, ...]:
    x = as_tensor(x)
    return tuple(select(x, axis, at) for at in range(x.shape[axis]))


def cat(tensors: Sequence[Any], axis: int = 0) -> Tensor:
    if isinstance(tensors, Tensor | Unknown):
        return opaque("cat", tensors)
    parts = [as_tensor(each) for each in tensors]
    parts = [p for p in parts if not any(same(size, 0) for size in p.shape)] or parts[:1]
    if len(parts) == 1:
        return Tensor(parts[0].node)
    rank = max(part.rank for part in parts if not part.node.guessed >= OPAQUE or part is parts[0])
    for part in parts:
        part.require_rank(max(rank, 1), exactly=part.rank > rank)
    at = max(part.position(axis) for part in parts)
    nodes = [part.node for part in parts]
    if (folded := _space_to_depth(nodes, at)) is not None:
        return folded
    if (folded := _phases_in_any_order(nodes, at)) is not None:
        return folded
    joins: list[Join] = []
    lead, *others = sorted(nodes, key=lambda node: -node.depends)
    axes = list(lead.axes)
    for other in others:
        for n, each in enumerate(other.axes[: len(axes)]):
            axes[n] = axes[n] if n == at else meet(axes[n], each, joins, lead, other)
    members = tuple((node, _member_axis(node, at)) for node in nodes)
    axes[at] = new_axis(sum(each.size for _, each in members), members=members)
    _note_rejoined(nodes)
    where = recording.here()
    return make("cat", nodes, axes, at - len(axes), joins=joins, where=where, across=[axes[at]])


def _member_axis(node: Node, at: int) -> Axis:
    """An axis of size one forgets where it came from, but the slice that made it knows."""
    if isinstance(node.detail, Cut) and node.arguments[0] == at - len(node.axes):
        if same(node.detail.child.size, 1):
            return algebra.along(node.detail.child)
    return node.axes[at]


def _note_rejoined(nodes: list[Node]) -> None:
    mixed = [digit.source.mixes for n in nodes for axis in n.axes for digit in axis.digits]
    for source in mixed:
        if source and mixed.count(source) > 1:
            source.rejoined = True
    if len(nodes) == 2 and any(node.op == "neg" for node in nodes):  # As in a quarter turn.
        first, second = (algebra.cut_from(node.axes[-1]) for node in nodes)
        if first and first is second:
            first.folded = True


def _phase(node: Node) -> tuple[dict[int, tuple[int, int]], Node]:
    """For each axis of `x[:, i::2, j::2]`, its start and step; and `x`."""
    phase = {}
    while node.op == "slice" and len(bounds := node.arguments[1]) == 4 and bounds[3] != 1:
        phase[node.arguments[0]], node = (bounds[1], bounds[3]), node.inputs[0]
    return phase, node


def _phases_in_any_order(nodes: list[Node], at: int) -> Tensor | None:
    ordered = sorted(nodes, key=lambda node: repr(sorted(_phase(node)[0].items())))
    if ordered == nodes or not isinstance(width := nodes[0].axes[at].size, int):
        return None
    if (folded := _space_to_depth(ordered, at)) is None:
        return None
    return pick(
        folded,
        at - folded.rank,
        [ordered.index(x) * width + n for x in nodes for n in range(width)],
    )


def _space_to_depth(nodes: list[Node], at: int) -> Tensor | None:
    """Read a concatenation of every phase of `x[:, i::2, j::2]` as the reshape that it is."""
    phases, origins = zip(*map(_phase, nodes), strict=True)
    bases = set(origins)
    base = bases.pop()
    strided = phases[0].keys()
    if not bases and len(strided) > 1 and at - len(base.axes) in strided:
        recording.misfit(base)  # The channels are more likely an axis that was not counted on.
    if bases or not strided or at - len(base.axes) in strided:
        return None
    if any(each.keys() != strided for each in phases):
        return None
    # The axis whose phase changes last is the slowest.
    changes = {n: next((i for i, p in enumerate(phases) if p[n][0]), 0) for n in strided}
    digits = []
    for n in sorted(strided, key=lambda n: -changes[n]):
        step = phases[0][n][1]
        if not changes[n] or [p[n] for p in phases] != [
            (i // changes[n] % step, step) for i in range(len(phases))
        ]:
            return None
        last = base.axes[n].digits[-1]
        digits.append(Digit(last.source, step, last.stride))
    if not same(sizes.product(digit.size for digit in digits), len(nodes)):
        return None
    axes = list(nodes[0].axes)
    axes[at] = algebra.merge([*digits, *base.axes[at].digits])
    return make("reshape", (base,), axes, *(static(axis.size) for axis in axes))


def stack(tensors: Sequence[Any], axis: int = 0) -> Tensor:
    if isinstance(tensors, Tensor | Unknown):
        return opaque("cat", tensors)
    return cat([unsqueeze(each, axis) for each in tensors], axis)


def pad(x: Any, widths: Any, *arguments: Any) -> Tensor:
    """Pad the last axes. `widths` gives what goes before and after each, the last axis first."""
    x = as_tensor(x)
    if isinstance(widths, Unknown):
        return opaque("pad", x)
    axes = list(x.require_rank(len(widths) // 2, exactly=False))
    for n in range(len(widths) // 2):
        before, after, old = resolve(widths[2 * n]), resolve(widths[2 * n + 1]), axes[-1 - n]
        if not (same(before, 0) and same(after, 0)):
            source = Source(resolve(old.size + before + after), old.tag)
            if old.has_channels and isinstance(before, int) and isinstance(after, int):
                if min(before, after) >= 0:
                    edges = [((None, new_axis(w)),) if w else () for w in (before, after)]
                    source.members = (*edges[0], (x.node, old), *edges[1])
            axes[-1 - n] = algebra.along(source)
    if all(a is b for a, b in zip(axes, x.node.axes, strict=True)):
        return Tensor(x.node)
    return make("pad", (x.node,), axes, *static((widths, *arguments)), across=())
