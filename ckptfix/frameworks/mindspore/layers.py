"""Dense layers, embeddings, and layers that combine others."""

from __future__ import annotations

from typing import Any

from ckptfix.dataflow import ops
from ckptfix.dataflow.tensor import Tensor
from ckptfix.frameworks.common import functional
from ckptfix.frameworks.common.pointwise import prelu
from ckptfix.frameworks.common.tables import bind
from ckptfix.frameworks.mindspore.cell import Cell
from ckptfix.frameworks.mindspore.convolutions import Conv2d
from ckptfix.frameworks.mindspore.norms import BatchNorm1d, BatchNorm2d
from ckptfix.frameworks.mindspore.parameter import learned
from ckptfix.frameworks.mindspore.primitives import PRIMITIVES
from ckptfix.frameworks.mindspore.weightless import NN_WEIGHTLESS


class PReLU(Cell):
    def __init__(self, channel: Any = 1, w: Any = 0.25) -> None:
        super().__init__()
        self.w = learned("a", channel)

    def construct(self, x: Any) -> Tensor:
        return prelu(x, self.w)


def get_activation(name: Any, prim_name: Any = None) -> Any:
    """Build the activation that a string names. Anything else is one already, or None."""
    if not isinstance(name, str):
        return name
    layers = {key.lower(): each for key, each in (NN_WEIGHTLESS | {"PReLU": PReLU}).items()}
    return layers[name.replace("_", "").lower()]()


class Dense(Cell):
    def __init__(
        self,
        in_channels: Any,
        out_channels: Any,
        weight_init: Any = None,
        bias_init: Any = None,
        has_bias: Any = True,
        activation: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.in_channels, self.out_channels, self.has_bias = in_channels, out_channels, has_bias
        self.weight = learned("weight", out_channels, in_channels)
        self.bias = learned("bias", out_channels) if has_bias else None
        self.activation = get_activation(activation)
        self.activation_flag = activation is not None
        self.matmul, self.bias_add = PRIMITIVES["MatMul"](False, True), PRIMITIVES["BiasAdd"]()

    def construct(self, x: Any) -> Any:
        x = ops.linear(x, self.weight, self.bias)
        return self.activation(x) if self.activation_flag else x


class BiDense(Cell):
    def __init__(
        self,
        in1_channels: Any,
        in2_channels: Any,
        out_channels: Any,
        weight_init: Any = None,
        bias_init: Any = None,
        has_bias: Any = True,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.in1_channels, self.in2_channels = in1_channels, in2_channels
        self.out_channels, self.has_bias = out_channels, has_bias
        self.weight = learned("weight", out_channels, in1_channels, in2_channels)
        self.bias = learned("bias", out_channels) if has_bias else None

    def construct(self, input1: Any, input2: Any) -> Tensor:
        return functional.bilinear(input1, input2, self.weight, self.bias)


class _Table(Cell):
    def __init__(self, vocab_size: Any, embedding_size: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        self.vocab_size, self.embedding_size = vocab_size, embedding_size
        self.padding_idx = kwargs.get("padding_idx")
        self.embedding_table = learned("embedding_table", vocab_size, embedding_size)

    def construct(self, ids: Any, *weights_and_fields: Any) -> Tensor:
        rows = ops.gather(self.embedding_table, 0, ids)
        if not weights_and_fields:
            return rows
        batch, *_, width = rows.node.axes
        return ops.shaped("fields", [rows, *weights_and_fields], [batch, None, width])


class Embedding(_Table):
    pass


class EmbeddingLookup(_Table):
    pass


class MultiFieldEmbeddingLookup(EmbeddingLookup):
    pass


class _BnAct(Cell):
    """A layer, then a batch norm and an activation if they are asked for."""

    def _finish(self, norm: type[Cell], width: Any, args: Any, kwargs: Any) -> None:
        defaults = {"has_bn": False, "momentum": 0.9, "eps": 1e-5, "activation": None, "alpha": 0.2}
        given = bind(defaults, args, kwargs)
        self.has_bn, self.has_act = given["has_bn"], given["activation"] is not None
        if self.has_bn:
            self.batchnorm = norm(width, given["eps"])
        self.activation = get_activation(given["activation"])
        if given["activation"] == "leakyrelu":
            self.activation.alpha = given["alpha"]

    def _after(self, x: Any) -> Any:
        x = self.batchnorm(x) if self.has_bn else x
        return self.activation(x) if self.has_act else x


def _own(kwargs: dict[str, Any]) -> dict[str, Any]:
    later = ("has_bn", "momentum", "eps", "activation", "alpha", "after_fake")
    return {name: each for name, each in kwargs.items() if name not in later}


class Conv2dBnAct(_BnAct):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        self.conv = Conv2d(*args[:11], **_own(kwargs))
        self._finish(BatchNorm2d, self.conv.out_channels, args[11:], kwargs)

    def construct(self, x: Any) -> Any:
        return self._after(self.conv(x))


class DenseBnAct(_BnAct):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        self.dense = Dense(*args[:5], **_own(kwargs))
        self._finish(BatchNorm1d, self.dense.out_channels, args[5:], kwargs)

    def construct(self, x: Any) -> Any:
        return self._after(self.dense(x))


class TimeDistributed(Cell):
    def __init__(self, layer: Any, time_axis: Any, reshape_with_axis: Any = None) -> None:
        super().__init__()
        self.layer, self.time_axis = layer, time_axis

    def construct(self, inputs: Any) -> Tensor:
        steps = ops.move_axis(inputs, self.time_axis, 0)
        result = ops.unflatten(self.layer(ops.flatten(steps, 0, 1)), 0, steps.shape[:2])
        return ops.move_axis(result, 0, self.time_axis)


class WithLossCell(Cell):
    def __init__(self, backbone: Any, loss_fn: Any) -> None:
        super().__init__(auto_prefix=False)
        self._backbone, self._loss_fn = backbone, loss_fn

    @property
    def backbone_network(self) -> Any:
        return self._backbone

    def construct(self, data: Any, label: Any) -> Any:
        return self._loss_fn(self._backbone(data), label)


class LossBase(Cell):
    def __init__(self, reduction: Any = "mean") -> None:
        super().__init__()
        self.reduction = reduction

    def get_loss(self, x: Any, weights: Any = 1.0) -> Any:
        x = x * weights
        return x if self.reduction in (None, "none") else ops.reduction(self.reduction, x)
