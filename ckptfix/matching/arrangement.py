"""The recipe that turns an old part into a new one, and new parts into a whole tensor."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

from ckptfix.dataflow.axes import Axis, Digit, Source, merge
from ckptfix.dataflow.graph import Node
from ckptfix.dataflow.sizes import resolve
from ckptfix.matching.channels import Channels
from ckptfix.matching.judging import Link
from ckptfix.matching.operands import Unclear
from ckptfix.matching.sites import Site
from ckptfix.matching.stock import Selection
from ckptfix.recipes import Concat, Permute, Recipe, Reshape, Shape, Slice, Stack


def _stored_axis(leaf_axes: Sequence[Axis], digit: Digit) -> int | None:
    source = digit.source
    while source.picked and source.picked[0].digits:
        source = source.picked[0].digits[0].source
    return next((n for n, axis in enumerate(leaf_axes) if axis.whole is source), None)


def _leaf(node: Node) -> Node:
    while node.inputs and node.op != "weight_norm":
        node = next((each for each in node.inputs if each.depends), node.inputs[0])
    return node


def roles(site: Site) -> tuple[list[list[int]], tuple[object, ...]]:
    """The stored axes of a weight by the role that they play, and any splitting of them.

    In a product the roles are: kept along with the other operand's, kept alone, and summed.
    """
    part, node = site.weight, site.node
    operand = node.inputs[site.position]
    groups = [[n] for n in range(len(operand.axes))]
    if node.op == "product":
        kept, summed = node.detail.kept[site.position], node.detail.summed[site.position]
        alone = [n for n, by in zip(kept, _suppliers(node, site.position), strict=True) if by]
        groups = [[n for n in kept if n not in alone], alone, list(summed)]
    leaf = _leaf(operand).axes
    found, pattern = [], []
    for group in groups:
        digits = [d for n in group for d in operand.axes[n].digits]
        placed = [
            (at, d) for d in merge(digits).digits if (at := _stored_axis(leaf, d)) is not None
        ]
        placed = [(at, d) for at, d in placed if part.shape[at] != 1]
        found.append(sorted({at for at, _ in placed}))
        pattern.append([(at, resolve(d.size), resolve(d.stride)) for at, d in placed])
    seen = [at for group in found for at in group]
    missing = [at for at, size in enumerate(part.shape) if size != 1 and at not in seen]
    if len(seen) == len(set(seen)):
        return [missing, *found], ()
    natural = [at for at, size in enumerate(part.shape) if size != 1]
    # An axis that is split among roles, as when a flat vector is viewed as a matrix.
    split = [[each[1:] for each in group] for group in pattern] if node.op == "product" else []
    return [natural], tuple(map(repr, split))


def _suppliers(node: Node, position: int) -> list[bool]:
    return [by == position for by in node.detail.suppliers if by in (position, None)]


def _by_role(link: Link, sites: tuple[Site, Site] | None, channels: Channels) -> list[list[int]]:
    """Each part's axes of more than one element, in the order of their roles."""
    parts = link.old, link.new
    stored = [[n for n, size in enumerate(part.shape) if size != 1] for part in parts]
    in_product = sites and sites[0].node.op == "product"
    if not in_product and len(stored[1]) == 2:  # It may reach a product with others, as a mask.
        summed = [
            [n for n in axes if part.sources.get(n) in spaces.summed]
            for part, axes, spaces in zip(parts, stored, (channels.old, channels.new), strict=True)
        ]
        if all(len(each) == 1 for each in summed):
            pairs = zip(stored, summed, strict=True)
            return [sorted(axes, key=last.__contains__) for axes, last in pairs]
    if not sites or not (in_product or len(stored[1]) > 1):
        return stored
    (old_roles, old_split), (new_roles, new_split) = map(roles, sites)
    if old_split != new_split:
        raise Unclear("it is viewed in another shape before it is used")
    return [[n for group in each for n in group] for each in (old_roles, new_roles)]


def _corresponding_axes(link: Link, channels: Channels) -> dict[int, int] | None:
    """For each new axis of more than one element, the old one. None if they are regrouped."""
    uses: Sequence[tuple[Site, Site] | None] = link.uses[:8] if link.uses else [None]
    first, *others = (_matched(link, *_by_role(link, sites, channels)) for sites in uses)
    if any(each != first for each in others):
        raise Unclear("it is transposed in some of its uses and not in others")
    return first


def _matched(link: Link, olds: list[int], news: list[int]) -> dict[int, int] | None:
    old, new = link.old.shape, link.new.shape
    if [old[n] for n in olds] == [new[n] for n in news]:
        return dict(zip(news, olds, strict=True))
    by_size = {old[n]: n for n in olds}
    if len(by_size) == len(olds) == len(news) and all(new[n] in by_size for n in news):
        return {n: by_size[new[n]] for n in news}
    if olds == sorted(olds) and news == sorted(news):
        return None
    raise Unclear("its axes are both regrouped and reordered")


def runs(indices: Sequence[int]) -> tuple[range, ...]:
    found: list[range] = []
    for index in () if isinstance(indices, range) else indices:
        if found and found[-1].stop == index:
            found[-1] = range(found[-1].start, index + 1)
        else:
            found.append(range(index, index + 1))
    return (indices,) if isinstance(indices, range) else tuple(found)


def _grouped(site: Site) -> list[Source]:
    """What a convolution reads in groups, which no axis of its weight runs along."""
    ends = (b.whole for _, b in site.node.joins)
    return [each for each in ends if each and each.fixed and isinstance(each.size, int)]


class Piece:
    """Part of an old tensor, on its way to a part of a new one."""

    def __init__(
        self, link: Link, source: Recipe, old_shape: Shape, channels: Channels | None
    ) -> None:
        self.link, self.source, self.old_shape = link, source, old_shape
        self.taken: dict[int, Sequence[int]] = dict(link.old.selection)
        self.axes = _corresponding_axes(link, channels) if channels else None
        if channels and link.sites and link.sites[0].node.op.startswith("conv"):
            for before, after in zip(*map(_grouped, link.sites), strict=False):
                channels.order(before, after, int(after.size))  # It raises if the order changed.
        for new, old in (self.axes or {}).items():
            size = link.new.shape[new]
            sources = link.old.sources.get(old), link.new.sources.get(new)
            if channels and size and sources[0] and sources[1]:
                if order := channels.order(sources[0], sources[1], size):
                    rows = self.taken.get(old, range(size))
                    self.taken[old] = [rows[index] for index in order]

    @property
    def upright(self) -> bool:
        order = [old for _, old in sorted((self.axes or {}).items())]
        return order == sorted(order)

    def recipe(self, shape: Shape) -> Recipe:
        recipe, now = self.source, list(self.old_shape)
        for axis, indices in sorted(self.taken.items()):
            recipe, now[axis] = Slice(recipe, axis, runs(indices)), len(indices)
        if self.axes and not self.upright:
            moving = iter(old for _, old in sorted(self.axes.items()))
            order = [n if size == 1 else next(moving) for n, size in enumerate(now)]
            recipe, now = Permute(recipe, tuple(order)), [now[n] for n in order]
        if math.prod(now) != math.prod(shape):
            raise Unclear(f"its shape was {list(self.old_shape)}")
        return recipe if tuple(now) == shape else Reshape(recipe, shape)


def _is_plain(pieces: Sequence[Piece], shape: Shape) -> bool:
    """Whether all the pieces of one tensor merely stay where they are."""
    return all(
        piece.source == pieces[0].source
        and piece.old_shape == shape
        and piece.upright
        and {axis: list(rows) for axis, rows in piece.taken.items()}
        == {axis: list(rows) for axis, rows in piece.link.new.selection}
        for piece in pieces
    )


def assemble(pieces: Sequence[Piece], shape: Shape) -> Recipe:
    if _is_plain(pieces, shape):
        return pieces[0].source
    return _assemble([(piece.link.new.selection, piece) for piece in pieces], shape)


def _assemble(pieces: Sequence[tuple[Selection, Piece]], shape: Shape) -> Recipe:
    if not any(selection for selection, _ in pieces):
        return pieces[0][1].recipe(shape)
    axes = set.intersection(*({axis for axis, _ in selection} for selection, _ in pieces))
    if not axes:
        raise Unclear("its parts are cut along different axes")
    axis = min(axes)
    groups: dict[Sequence[int], list[tuple[Selection, Piece]]] = defaultdict(list)
    for selection, piece in pieces:
        rest = tuple(each for each in selection if each[0] != axis)
        groups[dict(selection)[axis]].append((rest, piece))
    ordered = sorted(groups, key=lambda rows: rows[0])
    placed = [index for rows in ordered for index in rows]
    if sorted(placed) != list(range(shape[axis])):
        raise Unclear("only some of its rows have a source")
    if len(ordered) == shape[axis] and all(len(p.old_shape) < len(shape) for _, p in pieces):
        inner = (*shape[:axis], *shape[axis + 1 :])
        layers = (
            [(_without(axis, rest), piece) for rest, piece in groups[rows]] for rows in ordered
        )
        return Stack(tuple(_assemble(each, inner) for each in layers), axis)
    made = [
        _assemble(groups[rows], (*shape[:axis], len(rows), *shape[axis + 1 :])) for rows in ordered
    ]
    joined = _joined(made, axis)
    if placed == sorted(placed):
        return joined
    return sliced(joined, axis, sorted(range(len(placed)), key=placed.__getitem__))


def _without(axis: int, selection: Selection) -> Selection:
    return tuple((at - (at > axis), indices) for at, indices in selection)


def _joined(parts: Sequence[Recipe], axis: int) -> Recipe:
    slices = [each for each in parts if isinstance(each, Slice) and each.axis == axis]
    if len(slices) == len(parts) and all(each.source == slices[0].source for each in slices):
        indices = [index for each in slices for run in each.runs for index in run]
        return Slice(slices[0].source, axis, runs(indices))
    return Concat(tuple(parts), axis)


def sliced(recipe: Recipe, axis: int, indices: Sequence[int]) -> Recipe:
    if isinstance(recipe, Slice) and recipe.axis == axis:
        inner = [index for run in recipe.runs for index in run]
        recipe, indices = recipe.source, [inner[index] for index in indices]
    return Slice(recipe, axis, runs(indices))
