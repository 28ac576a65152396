"""Reshaping, indexing, joining and multiplying tensors."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

from ckptfix.dataflow import ops, sizes
from ckptfix.dataflow.graph import recording
from ckptfix.dataflow.tensor import Tensor, as_tensor, make, static
from ckptfix.frameworks.common.tables import Function, defined_in, listed, operations, spread


def reshape(input: Any, *args: Any, shape: Any = None, size: Any = None) -> Tensor:
    return ops.reshape(input, listed(args or [size if shape is None else shape]))


def permute(input: Any, *args: Any, dims: Any = None) -> Tensor:
    return ops.permute(input, listed(args or [dims]))


def expand(input: Any, *args: Any, size: Any = None) -> Tensor:
    return ops.expand(input, listed(args or [size]))


def tile(input: Any, *args: Any, dims: Any = None, repeats: Any = None) -> Tensor:
    counts = listed(args or [repeats if dims is None else dims])
    return ops.tile(input, counts)


def t(input: Any) -> Tensor:
    x = as_tensor(input)
    if x.rank_is_guessed:
        x.require_rank(2, exactly=False)
    return ops.transpose(x, 0, 1) if x.rank == 2 else ops.permute(x, range(x.rank)[::-1])


def transpose(input: Any, dim0: Any, dim1: Any) -> Tensor:
    return ops.transpose(input, dim0, dim1)


def movedim(input: Any, source: Any, destination: Any) -> Tensor:
    x = as_tensor(input)
    if not isinstance(source, Sequence):
        return ops.move_axis(x, source, destination)
    x.position(max(*source, *destination, key=abs))
    moved = {x.position(to): x.position(at) for at, to in zip(source, destination, strict=True)}
    rest = (at for at in range(x.rank) if at not in moved.values())
    return ops.permute(x, [moved[at] if at in moved else next(rest) for at in range(x.rank)])


def flatten(input: Any, start_dim: Any = 0, end_dim: Any = -1) -> Tensor:
    return ops.flatten(input, start_dim, end_dim)


def unflatten(input: Any, dim: Any, sizes: Any) -> Tensor:
    return ops.unflatten(input, dim, sizes)


def unsqueeze(input: Any, dim: Any) -> Tensor:
    return ops.unsqueeze(input, int(dim))


def squeeze(input: Any, *args: Any, dim: Any = None) -> Tensor:
    return ops.squeeze(input, listed(args) if args else dim)


def repeat_interleave(input: Any, repeats: Any, dim: Any = None, output_size: Any = None) -> Tensor:
    if isinstance(repeats, Tensor) and any(axis.digits for axis in repeats.node.axes):
        x = flatten(input) if dim is None else as_tensor(input)
        return ops.gather(x, dim or 0, ops.shaped("repeats", [repeats], [output_size]))
    return ops.repeat_each(input, repeats, dim)


def cat(tensors: Any, dim: Any = 0) -> Tensor:
    return ops.cat(tensors, dim)


def stack(tensors: Any, dim: Any = 0) -> Tensor:
    return ops.stack(tensors, int(dim))


def _at_least(rank: int) -> Function:
    def call(input: Any) -> Tensor:
        x = as_tensor(input)
        while x.rank < rank:
            x = ops.unsqueeze(x, 0)
        return x

    return call


def hstack(tensors: Any) -> Tensor:
    parts = [_at_least(1)(each) for each in tensors]
    return ops.cat(parts, min(1, parts[0].rank - 1))


def vstack(tensors: Any) -> Tensor:
    return ops.cat([_at_least(2)(each) for each in tensors])


def column_stack(tensors: Any) -> Tensor:
    columns = (as_tensor(each) for each in tensors)
    return ops.cat(
        [x if x.rank_is_guessed or x.rank > 1 else ops.unsqueeze(x, 1) for x in columns], 1
    )


def _splitting(axis: int) -> Function:
    return lambda input, cuts: tensor_split(input, cuts, axis)


def hsplit(input: Any, indices_or_sections: Any) -> Any:
    x = as_tensor(input)
    return tensor_split(x, indices_or_sections, int(x.rank_is_guessed or x.rank > 1))


def split(tensor: Any, split_size_or_sections: Any = None, dim: Any = 0, **named: Any) -> Any:
    lengths = next(iter(named.values()), split_size_or_sections)
    return ops.split(tensor, lengths, dim)


def chunk(input: Any, chunks: Any, dim: Any = 0) -> Any:
    return ops.chunk(input, chunks, dim)


def tensor_split(input: Any, indices_or_sections: Any = None, dim: Any = 0, **named: Any) -> Any:
    x, cuts = as_tensor(input), next(iter(named.values()), indices_or_sections)
    cuts = cuts.tolist() if isinstance(cuts, Tensor) else cuts
    if not isinstance(cuts, Sequence):
        if not isinstance(size := x.shape[dim], int):
            return ops.chunk(x, cuts, dim)
        cuts = list(accumulate(size // cuts + (n < size % cuts) for n in range(cuts - 1)))
    return tuple(ops.narrow(x, dim, *ends) for ends in pairwise([None, *cuts, None]))


def unbind(input: Any, dim: Any = 0) -> Any:
    return ops.unbind(input, dim)


def narrow(input: Any, dim: Any, start: Any, length: Any) -> Tensor:
    stop = start + length
    return ops.narrow(input, dim, start, None if static(stop) == 0 != static(start) else stop)


def select(input: Any, dim: Any, index: Any) -> Tensor:
    return ops.select(input, dim, index)


def index_select(input: Any, dim: Any, index: Any) -> Tensor:
    return ops.gather(input, dim, index)


def masked_select(input: Any, mask: Any) -> Tensor:
    return ops.shaped("masked_select", [input, mask], [None])


def gather(input: Any, dim: Any, index: Any) -> Tensor:
    """Axes other than `dim` keep the input's order wherever the index spans them whole."""
    x, index = as_tensor(input), as_tensor(index)
    at = x.position(dim)
    if index.rank < x.rank:
        index.require_rank(x.rank)
    axes = [
        own if n != at and sizes.same(own.size, wanted.size) else wanted.size
        for n, (own, wanted) in enumerate(zip(x.node.axes, index.node.axes))
    ]
    return ops.shaped("take_along", [x, index], axes, at - x.rank)


def _updating(op: str) -> Function:
    """An operation that changes some elements of its first argument."""

    def call(input: Any, *args: Any, **kwargs: Any) -> Tensor:
        x, given = as_tensor(input), (*args, *kwargs.values())
        nodes = [x.node, *(each.node for each in ops.tensors_in(given))]
        return make(op, nodes, ops.varied(x), *static(given), guessed=x.node.guessed)

    return call


def _scattering(op: str) -> Function:
    return lambda input, dim, index, *args, **kwargs: ops.scatter(
        op, input, dim, index, *args, *kwargs.values()
    )


def flip(input: Any, *args: Any, dims: Any = None) -> Tensor:
    return ops.flip(input, listed(args or [dims]))


def roll(input: Any, shifts: Any, dims: Any = None) -> Tensor:
    return ops.roll(input, shifts, dims)


def unfold(input: Any, dimension: Any, size: Any, step: Any) -> Tensor:
    """Windows along one axis, which make a new last axis."""
    x = as_tensor(input)
    at = x.position(dimension)
    if 0 < dimension == x.rank - 1 and x.node.axes[at].has_channels:
        recording.misfit(x.node)  # Windows run over positions, so an axis was not counted on.
    if static(size) == static(step) != "?" and sizes.divide(x.shape[at], size) is not None:
        return ops.move_axis(ops.unflatten(x, at, (-1, size)), at + 1, -1)
    shape: list[Any] = [*x.node.axes, size]
    shape[at] = (x.shape[at] - size) // step + 1
    return ops.shaped("windows", [x], shape, at - x.rank, size, step)


def meshgrid(*tensors: Any, indexing: Any = "ij") -> Any:
    vectors = [ops.flatten(each) for each in listed(tensors)]
    places = list(range(len(vectors)))
    if indexing == "xy":
        places[:2] = places[:2][::-1]
    shape = [vectors[at].shape[0] for at in places]
    return tuple(
        ops.expand(ops.reshape(each, [-1 if at == n else 1 for at in places]), shape)
        for n, each in enumerate(vectors)
    )


def broadcast_tensors(*tensors: Any) -> Any:
    shape = ops.pointwise("broadcast", *tensors).shape
    return tuple(ops.expand(each, shape) for each in tensors)


def nonzero(input: Any, as_tuple: Any = False) -> Any:
    x = as_tensor(input)
    found = ops.shaped("nonzero", [x], [None, x.rank])
    return ops.unbind(found, 1) if as_tuple else found


def diag(input: Any, diagonal: Any = 0) -> Tensor:
    x = as_tensor(input)
    size = x.shape[0] + abs(diagonal) if x.rank == 1 else min(map(int, x.shape)) - abs(diagonal)
    return ops.shaped("diag", [x], [size] * (2 if x.rank == 1 else 1), diagonal)


def diagonal(input: Any, offset: Any = 0, dim1: Any = 0, dim2: Any = 1) -> Tensor:
    x = movedim(input, (dim1, dim2), (-2, -1))
    rows, columns = x.shape[-2], x.shape[-1]
    size = rows - abs(offset) if sizes.same(rows, columns) else None
    return ops.shaped("diagonal", [x], [*x.node.axes[:-2], size], offset)


def diff(input: Any, n: Any = 1, dim: Any = -1, prepend: Any = None, append: Any = None) -> Any:
    x = ops.cat([each for each in (prepend, input, append) if each is not None], dim)
    for _ in range(n):
        x = ops.narrow(x, dim, 1) - ops.narrow(x, dim, None, -1)
    return x


def view_as_real(input: Any) -> Tensor:
    x = as_tensor(input)
    return ops.shaped("as_real", [x], [*x.node.axes, 2])


def matmul(input: Any, other: Any = None, mat2: Any = None) -> Tensor:
    return ops.matmul(input, mat2 if other is None else other)


def bmm(input: Any, mat2: Any) -> Tensor:
    as_tensor(input).require_rank(3)
    return ops.matmul(input, mat2)


def addmm(input: Any, *matrices: Any, beta: Any = 1, alpha: Any = 1, **named: Any) -> Any:
    product = ops.matmul(*matrices, *(named[name] for name in sorted(named))) * alpha
    return product if static(beta) == 0 else product + as_tensor(input) * beta


def einsum(equation: Any, *operands: Any) -> Tensor:
    return ops.einsum(str(equation), *listed(operands))


def outer(input: Any, vec2: Any) -> Any:
    return ops.unsqueeze(input, -1) * vec2


def tensordot(a: Any, b: Any, dims: Any = 2) -> Tensor:
    a, b = as_tensor(a), as_tensor(b)
    ours, theirs = dims if isinstance(dims, Sequence) else (range(-dims, 0), range(dims))
    pairs = {b.position(y): a.position(x) for x, y in zip(ours, theirs, strict=True)}
    left = [chr(ord("a") + at) for at in range(a.rank)]
    right = [left[pairs[at]] if at in pairs else chr(ord("A") + at) for at in range(b.rank)]
    kept = [label for label in left + right if (label in left) != (label in right)]
    return ops.einsum(f"{''.join(left)},{''.join(right)}->{''.join(kept)}", a, b)


def cdist(x1: Any, x2: Any, p: Any = 2.0, compute_mode: Any = None) -> Tensor:
    apart = ops.unsqueeze(x1, -2) - ops.unsqueeze(x2, -3)
    return ops.reduction("norm" if static(p) == 2 else f"norm{static(p)}", apart, -1)


def _like(function: Function) -> Function:
    return lambda input, other: function(input, as_tensor(other).shape)


_SCATTERS = "scatter scatter_add scatter_reduce index_add index_copy index_fill"
_UPDATES = "index_put masked_scatter fill_diagonal bucketize isin"
SHAPING = operations(
    defined_in(globals())
    | {name: _scattering(name) for name in _SCATTERS.split()}
    | {name: _updating(name) for name in _UPDATES.split()}
    | spread(
        {
            "view": reshape,
            "view_as reshape_as": _like(ops.reshape),
            "expand_as": _like(ops.expand),
            "broadcast_to": expand,
            "swapaxes swapdims": transpose,
            "moveaxis": movedim,
            "ravel": flatten,
            "concat concatenate": cat,
            "row_stack": vstack,
            "vsplit": _splitting(0),
            "dsplit": _splitting(2),
            "split_with_sizes": split,
            "take_along_dim": lambda input, indices, dim: gather(input, dim, indices),
            "argwhere": nonzero,
            "atleast_1d": _at_least(1),
            "atleast_2d": _at_least(2),
            "fliplr": lambda input: ops.flip(input, 1),
            "flipud": lambda input: ops.flip(input, 0),
            "view_as_complex": lambda input: ops.as_complex(input),
            "mm mv dot spmm": matmul,
            "baddbmm addmv": addmm,
            "ger": outer,
        }
    )
)
