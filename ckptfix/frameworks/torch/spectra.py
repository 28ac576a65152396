"""`torch.fft`: transforms across some axes, after which the others keep their order."""

from __future__ import annotations

from typing import Any

from ckptfix.dataflow import ops
from ckptfix.dataflow.tensor import Tensor, as_tensor
from ckptfix.frameworks.common.tables import Function, operations, repeated


def _transform(op: str, default: Any) -> Function:
    def call(input: Any, s: Any = None, dim: Any = default, norm: Any = None, n: Any = None) -> Any:
        x, given = as_tensor(input), n if s is None else s
        lengths = None if given is None else repeated(given, 1)
        axes = range(-len(lengths or x.shape), 0) if dim is None else repeated(dim, 1)
        x.position(max(axes, key=abs))
        over = [x.position(axis) for axis in axes]
        sizes: list[Any] = list(lengths or [x.shape[at] for at in over])
        if op == "rfft":
            sizes[-1] = sizes[-1] // 2 + 1
        elif op == "irfft" and lengths is None:
            sizes[-1] = 2 * (sizes[-1] - 1)
        changed = dict(zip(over, sizes, strict=True))
        shape = [changed.get(at, axis) for at, axis in enumerate(x.node.axes)]
        return ops.shaped(op, [x], shape, [at - x.rank for at in over])

    return call


def _shift(op: str) -> Function:
    def call(input: Any, dim: Any = None) -> Tensor:
        return ops.along(op, input, dim)

    return call


FFT = operations(
    {
        op + suffix: _transform(op, default)
        for op in ("fft", "ifft", "rfft", "irfft")
        for suffix, default in {"": -1, "2": (-2, -1), "n": None}.items()
    }
    | {op: _shift(op) for op in ("fftshift", "ifftshift")}
)
