"""Settings that MindSpore's layers, functions and primitives all give in its own way."""

from __future__ import annotations

from typing import Any

from ckptfix.dataflow.tensor import Tensor, as_tensor, static
from ckptfix.frameworks.common import functional


def padding_of(pad_mode: Any, padding: Any) -> Any:
    """The one setting that `ops` takes for MindSpore's two."""
    if not isinstance(pad_mode, str):
        return pad_mode
    return padding if pad_mode.lower() == "pad" else pad_mode.lower()


def pad_pairs(x: Any, paddings: Any, mode: Any = "constant") -> Tensor:
    """Pad by a (before, after) pair for each axis, the first axis first."""
    pairs = paddings.tolist() if isinstance(paddings, Tensor) else paddings
    as_tensor(x).require_rank(len(pairs))
    widths = [width for pair in reversed(pairs) for width in pair]
    while len(widths) > 2 and static(widths[-2:]) == (0, 0):
        del widths[-2:]
    return functional.pad(x, widths, str(mode).lower())
