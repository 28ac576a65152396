"""Operations across an axis: sums, extremes, norms, sorting and scans."""

from __future__ import annotations

from collections import Counter
from itertools import compress
from typing import Any, NamedTuple

from ckptfix.dataflow import ops
from ckptfix.dataflow.axes import new_axis
from ckptfix.dataflow.tensor import Tensor, as_tensor, make, static
from ckptfix.frameworks.common.tables import Function, defined_in, operations, spread


class Ranked(NamedTuple):
    """What `max`, `sort` and `topk` find along an axis."""

    values: Tensor
    indices: Tensor


def reducer(op: str) -> Function:
    return lambda input, dim=None, keepdim=False: ops.reduction(op, input, dim, keepdim)


def _extreme(op: str, pairwise: str) -> Function:
    def call(input: Any, dim: Any = None, keepdim: Any = False, *, other: Any = None) -> Any:
        if other is not None or isinstance(dim, Tensor):
            return ops.pointwise(pairwise, input, dim if other is None else other)
        if dim is None:
            return ops.reduction(op, input)
        return Ranked(*(ops.reduction(name, input, dim, keepdim) for name in (op, f"arg{op}")))

    return call


def _scan(op: str) -> Function:
    return lambda input, dim=-1: ops.along(op, input, dim)


def var(
    input: Any, dim: Any = None, unbiased: Any = True, keepdim: Any = False, correction: Any = None
) -> Tensor:
    """`var` in the graph divides by the count, as the norm layers do."""
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    corrected = unbiased if correction is None else correction
    return ops.reduction("sample_var" if corrected else "var", input, dim, keepdim)


def std(input: Any, *args: Any, **kwargs: Any) -> Tensor:
    return ops.pointwise("sqrt", var(input, *args, **kwargs))


def _with_mean(measure: Function) -> Function:
    def call(
        input: Any, dim: Any = None, unbiased: Any = True, keepdim: Any = False, **kwargs: Any
    ) -> Any:
        mean = ops.reduction("mean", input, dim, keepdim)
        return measure(input, dim, unbiased, keepdim, **kwargs), mean

    return call


def norm(input: Any, p: Any = 2, dim: Any = None, keepdim: Any = False, ord: Any = None) -> Tensor:
    order = static(p if ord is None else ord)
    return ops.reduction(
        "norm" if order in (2, "fro", None) else f"norm{order}", input, dim, keepdim
    )


def softmax(input: Any, dim: Any = None, *unused: Any, _stacklevel: Any = 3) -> Tensor:
    if dim is None:
        dim = 0 if as_tensor(input).ndim in (0, 1, 3) else 1
    return ops.softmax(input, dim)


def log_softmax(input: Any, dim: Any = None, *unused: Any, _stacklevel: Any = 3) -> Tensor:
    return ops.pointwise("log", softmax(input, dim))


def _ranked(op: str, input: Any, dim: Any, size: Any, *arguments: Any) -> Ranked:
    x = as_tensor(input)
    at = x.position(dim)
    axes = list(x.node.axes)
    ranked = new_axis(axes[at].size if size is None else size, fixed=True)
    settings = static((at - x.rank, size, *arguments))
    shape = (*axes[:at], ranked, *axes[at + 1 :])
    return Ranked(*(make(name, (x.node,), shape, *settings) for name in (op, f"arg{op}")))


def topk(input: Any, k: Any, dim: Any = -1, largest: Any = True, sorted: Any = True) -> Ranked:
    return _ranked("topk", input, dim, k, largest)


def sort(input: Any, dim: Any = -1, descending: Any = False, stable: Any = False) -> Ranked:
    return _ranked("sort", input, dim, None, descending)


def argsort(input: Any, dim: Any = -1, descending: Any = False, stable: Any = False) -> Tensor:
    return sort(input, dim, descending).indices


def distinct(input: Any, first: Any, inverse: Any, counts: Any) -> Any:
    """The sorted values. On request, where each is first, where each element went, and counts."""
    x = as_tensor(input)
    if isinstance(values := ops.flatten(x).tolist(), list):
        tally = Counter(values)
        found = sorted(tally)
        places = {value: at for at, value in enumerate(found)}
        columns = (found, map(values.index, found), map(places.get, values), map(tally.get, found))
        results = [as_tensor(list(each)) for each in columns]
    else:
        shapes = ([None], [None], x.shape, [None])
        results = [ops.shaped("unique", [x], shape, n) for n, shape in enumerate(shapes)]
    wanted = tuple(compress(results, (True, first, inverse, counts)))
    return wanted if len(wanted) > 1 else wanted[0]


def unique(
    input: Any,
    sorted: Any = True,
    return_inverse: Any = False,
    return_counts: Any = False,
    dim: Any = None,
) -> Any:
    if dim is not None and as_tensor(input).rank > 1:
        return ops.opaque("unique", input, return_inverse, return_counts, dim)
    return distinct(input, False, return_inverse, return_counts)


def multinomial(input: Any, num_samples: Any, replacement: Any = False) -> Tensor:
    return _ranked("multinomial", input, -1, num_samples).indices


def tril(input: Any, diagonal: Any = 0) -> Tensor:
    return ops.along("tril", input, (-2, -1), diagonal)


def triu(input: Any, diagonal: Any = 0) -> Tensor:
    return ops.along("triu", input, (-2, -1), diagonal)


_HELPERS = ("reducer", "distinct")
_PLAIN = "sum mean prod all any argmax argmin logsumexp nansum nanmean count_nonzero"
REDUCTIONS = operations(
    {name: reducer(name) for name in _PLAIN.split()}
    | {name: _scan(name) for name in ("cumsum", "cumprod", "logcumsumexp")}
    | {name: each for name, each in defined_in(globals()).items() if name not in _HELPERS}
    | spread(
        {
            "amax": reducer("max"),
            "amin": reducer("min"),
            "max": _extreme("max", "maximum"),
            "min": _extreme("min", "minimum"),
            "median": _extreme("median", "median"),
            "var_mean": _with_mean(var),
            "std_mean": _with_mean(std),
        }
    )
)
