"""Signs that a weight is not read as it was, where no recipe could be worked out."""

from __future__ import annotations

from collections.abc import Sequence

from ckptfix.dataflow.axes import Source
from ckptfix.dataflow.graph import LAYOUT, Depends, Node, unlaid
from ckptfix.dataflow.tensor import static
from ckptfix.matching.judging import Link
from ckptfix.matching.operands import Unclear
from ckptfix.matching.sites import NEAR, Site
from ckptfix.matching.skeleton import LAYER_OPS
from ckptfix.matching.spaces import order_of

_ARITHMETIC = LAYER_OPS | {"add", "mul", "div", "lerp", "pow", "gather"}
_ALIKE = {"mul": "product"}  # Whether the results are then summed is nothing to the weight.


def _arithmetic(sites: Sequence[Site]) -> set[tuple[str, int, int]]:
    """What is done to a weight's values, at the uses where that is known."""
    uses = ((_ALIKE.get(each.node.op, each.node.op), each) for each in sites)
    return {
        (op, each.position * (op in ("div", "pow")), each.arithmetic)
        for op, each in uses
        if op in _ARITHMETIC
    }


def _arithmetic_changed(link: Link, olds: Sequence[Site], news: Sequence[Site]) -> bool:
    before, after = _arithmetic(olds), _arithmetic(news)
    if before and after and before.isdisjoint(after):
        return True
    return before != after and any(_arithmetic([a]) != _arithmetic([b]) for a, b in link.uses)


def _indexed_differently(link: Link) -> bool:
    """The same steps lead to its uses, in another arrangement: `i - j` for `j - i`, say."""
    before, after = ([site.path for site in side] for side in zip(*link.uses))
    if sorted(each.steps for each in before) != sorted(each.steps for each in after):
        return False
    return any(a.picks and (a.picks, a.exact) != (b.picks, b.exact) for a, b in zip(before, after))


def _slices_exchanged(old: Site, new: Site) -> bool:
    """The same slices of its result are taken, and go to other places."""
    before, after = (
        sorted((e.label.kinds, e.site.kind, e.label.picks) for e in x.after if e.hops <= NEAR)
        for x in (old, new)
    )
    same_slices = {each[2] for each in before} == {each[2] for each in after}
    return same_slices and before != after and [x[:2] for x in before] == [x[:2] for x in after]


def _spatial_order(site: Site) -> tuple[int, ...]:
    """The order in which a convolution gets the spatial axes of an input or a feature map."""
    axes = site.node.inputs[0].axes[2:] if site.node.op.startswith("conv") else ()
    sources = [axis.whole for axis in axes]
    from_input = all(each and each.fixed for each in sources)
    if not (from_input or all(each and each.tag.startswith("space") for each in sources)):
        return ()
    return order_of([axis.digits[0] for axis in axes])


def _data(site: Site) -> Node:
    return site.node.inputs[0 if site.position else -1]


def _summed(site: Site) -> list[Source]:
    """What a layer sums over besides its channels: a kernel's positions, or flattened ones."""
    data = _data(site)
    if site.node.op.startswith("conv") or site.node.op == "grid_sample":
        return [digit.source for axis in data.axes for digit in axis.digits]
    if site.node.op != "product" or len(site.node.inputs) != 2:
        return []
    axes = (x for at, x in enumerate(data.axes) if at in site.node.detail.summed[not site.position])
    return [digit.source for axis in axes for digit in axis.digits]


def _origin(site: Site) -> Node:
    """What a layer reads, before any change of layout or of single elements."""
    node = _data(site)
    while len(node.inputs) == 1 and node.op != "flip" and not node.is_opaque:
        if not (node.op in LAYOUT | {"pad"} or node.pointwise):
            break
        node = node.inputs[0]
    return node


def _reads_backwards(site: Site) -> bool:
    if not (summed := _summed(site)) or (node := _origin(site)).op != "flip":
        return False
    return any(digit.source in summed for digit in node.axes[node.arguments[0]].digits)


def _is_flattened_unseen(site: Site, other: Site) -> bool:
    """Whether one product reads channels and positions together, and the other an unknown call."""
    if site.node.op != "product" or other.node.op != "product":
        return False
    is_flat = {each.learned for each in _summed(site)} == {True, False}
    return is_flat and _origin(other).is_opaque and not _origin(site).is_opaque


def _flattened_input(site: Site) -> tuple[int, ...]:
    """The order of an input's axes, where it is reshaped to fewer just before its first layer."""
    node = _data(site)
    if node.op != "reshape" or unlaid(node).op != "input":
        return ()
    above = node.inputs[0]
    is_permuted = above.op == "permute" and above.inputs[0].op == "input"
    return above.arguments if is_permuted and len(above.axes) > len(node.axes) else ()


def _is_flattened_blindly(old: Site, new: Site) -> bool:
    """Whether those orders differ, and numbers in a reshape hide what became of the axes."""
    before, after = _flattened_input(old), _flattened_input(new)
    if len(before) != len(after) or before == after:
        return False
    return any("?" not in _data(each).arguments[1:] for each in (old, new))


def _broadcast(site: Site) -> list[bool]:
    """Along which of a square weight's two axes the data that it meets varies."""
    node, sizes = site.node, [size for size in site.weight.shape if size != 1]
    data = [each for each in node.inputs if each.depends is Depends.INPUTS]
    if not (node.pointwise and data and len(sizes) == 2 and sizes[0] == sizes[1]):
        return []
    return [bool(axis.digits) for axis in data[0].axes[-2:]]


def _chosen_otherwise(old: Site, new: Site) -> bool:
    routes = {each.node.arm and each.node.arm.route for each in (old, new)}
    return len(routes) > 1 and None not in routes


def _lookup(site: Site) -> tuple[object, list[int]] | None:
    """The shapes in which a table is looked up and then used, and the order of axes between."""
    steps, node = [], site.node.inputs[site.position]
    while node.op in LAYOUT:
        steps.append(node)
        node = node.inputs[0]
    if node.op != "gather" or not steps:
        return None
    order = [at if axis.digits else None for at, axis in enumerate(node.axes)]
    for step in reversed(steps):
        kept = [at for at in order if at is not None]
        if step.op == "permute":
            order = [order[at] for at in step.arguments]
        elif sum(bool(axis.digits) for axis in step.axes) == len(kept):
            order = [kept.pop(0) if axis.digits else None for axis in step.axes]
        else:
            return None
    shapes = static([[x.size for x in each.axes if x.digits] for each in (node, steps[0])])
    return shapes, [at for at in order if at is not None]


def _is_lookup_transposed(old: Site, new: Site) -> bool:
    before, after = _lookup(old), _lookup(new)
    return bool(before and after and before[0] == after[0] and before != after)


def _is_square(link: Link) -> bool:
    sizes = link.old.shape
    return len(sizes) > 1 and sizes[-1] == sizes[-2] != 1


def _is_handed_over(olds: Sequence[Site], news: Sequence[Site]) -> bool:
    """Whether one model multiplies by it, and the other only gives it to unknown calls."""
    uses = [{"call" if x.node.is_opaque else x.node.op for x in side} for side in (olds, news)]
    return {"call"} in uses and any("product" in each for each in uses)


def check(link: Link, olds: Sequence[Site], news: Sequence[Site]) -> None:
    """Raise `Unclear` if taking the old values would change the weight's job."""
    if _arithmetic_changed(link, olds, news):
        raise Unclear("the arithmetic on the weight itself changed")
    if link.uses and _indexed_differently(link):
        raise Unclear("it is indexed in another order")
    if _is_square(link) and _is_handed_over(olds, news):
        raise Unclear("it is square, and an unknown call may want it either way round")
    for old, new in link.uses:
        if _chosen_otherwise(old, new):
            raise Unclear("the index that chooses its layer is worked out in another way")
        if _is_lookup_transposed(old, new):
            raise Unclear("what is looked up in it is transposed in only one of the models")
        if _slices_exchanged(old, new):
            raise Unclear("slices of its result have traded places")
        before, after = _spatial_order(old), _spatial_order(new)
        if len(before) == len(after) and before != after:
            raise Unclear("the spatial axes of its input have traded places")
        if _reads_backwards(old) != _reads_backwards(new):
            raise Unclear("its input is flipped in only one of the models")
        if _is_flattened_unseen(old, new) or _is_flattened_unseen(new, old):
            raise Unclear("an unknown call may flatten its input in another order")
        if _is_flattened_blindly(old, new):
            raise Unclear("the axes of its input are flattened in another order")
        if _broadcast(new) != _broadcast(old) == _broadcast(new)[::-1]:
            raise Unclear("its rows and columns have traded roles")
