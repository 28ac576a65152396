"""Functions that make tensors."""

from __future__ import annotations

from collections.abc import Callable
from itertools import product
from typing import Any

from ckptfix.dataflow import ops
from ckptfix.dataflow.tensor import Tensor, as_tensor
from ckptfix.frameworks.common.tables import Function, defined_in, listed, operations, spread

MOST_CELLS = 100_000  # Of a triangle whose indices are listed.


def _filled(value: Any) -> Function:
    return lambda *args, size=(): ops.full(listed(args) if args else size, value)


def _drawn(*args: Any, size: Any = ()) -> Tensor:
    return ops.random(listed(args) if args else size)


def _like(function: Function) -> Function:
    return lambda input, *args, **kwargs: function(as_tensor(input).shape, *args, **kwargs)


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, Tensor) else value


def tensor(data: Any, *unused: Any) -> Tensor:
    return Tensor(as_tensor(data).node)


def full(size: Any, fill_value: Any) -> Tensor:
    if isinstance(fill_value, Tensor):
        return ops.expand(fill_value, size)
    return ops.full(size, fill_value)


def arange(start: Any = 0, end: Any = None, step: Any = 1) -> Tensor:
    return ops.arange(start, end, _plain(step))


def linspace(start: Any, end: Any, steps: Any) -> Tensor:
    start, end, steps = map(_plain, (start, end, steps))
    if isinstance(steps, int):
        return ops.linspace(start, end, steps)
    return ops.constant("linspace", (steps,), start, end)


def logspace(start: Any, end: Any, steps: Any, base: Any = 10.0) -> Tensor:
    return ops.pointwise("pow", base, linspace(start, end, steps))


def eye(n: Any, m: Any = None) -> Tensor:
    return ops.constant("eye", (n, n if m is None else m))


def tril_indices(row: Any, col: Any, offset: Any = 0) -> Tensor:
    return _cells(row, col, lambda at, column: column - at <= offset)


def triu_indices(row: Any, col: Any, offset: Any = 0) -> Tensor:
    return _cells(row, col, lambda at, column: column - at >= offset)


def _cells(rows: Any, columns: Any, is_taken: Callable[[int, int], bool]) -> Tensor:
    if not (isinstance(rows, int) and isinstance(columns, int) and rows * columns <= MOST_CELLS):
        return ops.constant("cells", (2, None), is_taken(1, 0), is_taken(0, 0), is_taken(0, 1))
    cells = [each for each in product(range(rows), range(columns)) if is_taken(*each)]
    return as_tensor([[each[n] for each in cells] for n in (0, 1)])


def randint(*args: Any, size: Any = None, low: Any = 0, high: Any = None) -> Tensor:
    return ops.random(args[-1] if size is None else size)


def randperm(n: Any) -> Tensor:
    return ops.random((n,))


def normal(mean: Any = 0.0, std: Any = 1.0, size: Any = None) -> Any:
    shape = ops.pointwise("broadcast", mean, std).shape if size is None else size
    return ops.random(shape) * std + mean


def _window(name: str) -> Function:
    return lambda window_length, periodic=True: ops.constant(name, (window_length,), periodic)


CREATION = operations(
    defined_in(globals())
    | {f"{name}_window": _window(name) for name in ("hann", "hamming", "blackman", "bartlett")}
    | spread(
        {
            "as_tensor asarray from_numpy scalar_tensor": tensor,
            "zeros": _filled(0),
            "ones": _filled(1),
            # What `empty` holds is as little known as a random draw.
            "rand randn empty": _drawn,
            "zeros_like": _like(_filled(0)),
            "ones_like": _like(_filled(1)),
            "full_like": _like(full),
            "rand_like randn_like empty_like randint_like": _like(
                lambda shape, *_, **__: ops.random(shape)
            ),
        }
    )
)
