"""The layers of `mindspore.mint.nn` that hold weights. They follow torch's."""

from __future__ import annotations

from typing import Any

from ckptfix.dataflow.tensor import Stored
from ckptfix.frameworks.common import layers as bodies
from ckptfix.frameworks.mindspore.cell import Cell
from ckptfix.frameworks.mindspore.parameter import learned


class _Mint(Cell):
    def register_buffer(self, name: str, tensor: Any, persistent: bool = True) -> None:
        """What torch's layers keep in buffers, these keep in frozen parameters."""
        if isinstance(tensor, Stored) and not tensor.parameter:
            setattr(self, name, learned(name, *tensor.shape, trainable=False))
        else:
            super().register_buffer(name, tensor, persistent)


class Linear(bodies.Linear):
    def __init__(
        self, in_features: Any, out_features: Any, bias: Any = True, *args: Any, **kwargs: Any
    ) -> None:
        super().__init__(in_features, out_features, bias)


class GroupNorm(bodies.GroupNorm):
    def _hold(self, name: str, wanted: Any, *shape: Any) -> None:
        """Without `affine`, its parameters are only frozen."""
        setattr(self, name, learned(name, *shape, trainable=wanted))


MINT_LAYERS = bodies.combine([*bodies.BODIES, Linear, GroupNorm], _Mint, "construct")
