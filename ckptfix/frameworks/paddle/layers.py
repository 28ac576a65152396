"""Paddle's layers that hold weights, but for the recurrent and attention layers."""

from __future__ import annotations

import math
from typing import Any

from ckptfix.dataflow import ops
from ckptfix.dataflow.tensor import Stored, as_tensor
from ckptfix.frameworks.common.tables import repeated
from ckptfix.frameworks.paddle import functional
from ckptfix.frameworks.paddle.layer import Layer, ParamAttr, new_parameter, new_weight, wanted


class Linear(Layer):
    """Its weight is [in, out]."""

    def __init__(
        self,
        in_features: Any,
        out_features: Any,
        weight_attr: Any = None,
        bias_attr: Any = None,
        name: Any = None,
    ) -> None:
        super().__init__()
        self.weight = new_weight(weight_attr, in_features, out_features)
        self.bias = new_parameter(bias_attr, out_features)

    def forward(self, input: Any) -> Any:
        return functional.linear(input, self.weight, self.bias)


class Bilinear(Layer):
    def __init__(
        self,
        in1_features: Any,
        in2_features: Any,
        out_features: Any,
        weight_attr: Any = None,
        bias_attr: Any = None,
        name: Any = None,
    ) -> None:
        super().__init__()
        self.weight = new_weight(weight_attr, out_features, in1_features, in2_features)
        self.bias = new_parameter(bias_attr, 1, out_features)

    def forward(self, x1: Any, x2: Any) -> Any:
        return functional.bilinear(x1, x2, self.weight, self.bias)


class Embedding(Layer):
    def __init__(
        self,
        num_embeddings: Any,
        embedding_dim: Any,
        padding_idx: Any = None,
        *args: Any,
        weight_attr: Any = None,
        _freeze: Any = False,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        self._num_embeddings, self._embedding_dim = num_embeddings, embedding_dim
        self._padding_idx = padding_idx
        attr = ParamAttr(trainable=False) if _freeze is True else weight_attr
        self.weight = new_weight(attr, num_embeddings, embedding_dim)

    def forward(self, x: Any) -> Any:
        return ops.gather(self.weight, 0, x)


class PReLU(Layer):
    def __init__(
        self,
        num_parameters: Any = 1,
        init: Any = 0.25,
        weight_attr: Any = None,
        data_format: Any = "NCHW",
        **kwargs: Any,
    ) -> None:
        super().__init__()
        self._weight, self._data_format = new_weight(weight_attr, num_parameters), data_format

    def forward(self, x: Any) -> Any:
        return functional.prelu(x, self._weight, self._data_format)


class _ConvNd(Layer):
    _dimensions: int
    _transposed = False

    def __init__(
        self,
        in_channels: Any,
        out_channels: Any,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: Any = 1,
        padding_mode: Any = "zeros",
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: Any = None,
        *,
        bias: Any = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self._in_channels, self._out_channels, self._groups = in_channels, out_channels, groups
        self._kernel_size, self._stride, self._dilation = (
            list(repeated(each, self._dimensions)) for each in (kernel_size, stride, dilation)
        )
        self._padding, self._padding_mode, self._data_format = padding, padding_mode, data_format
        first, second = (out_channels, in_channels)[:: -1 if self._transposed else 1]
        self.weight = new_weight(weight_attr, first, second // groups, *self._kernel_size)
        self.bias = new_parameter(bias_attr if bias else False, out_channels)

    def forward(self, x: Any, output_size: Any = None) -> Any:
        settings = self._stride, self._padding, self._dilation, self._groups, self._data_format
        return functional.conv(x, self.weight, self.bias, *settings, transposed=self._transposed)


class _ConvTransposeNd(_ConvNd):
    _transposed = True

    def __init__(
        self,
        in_channels: Any,
        out_channels: Any,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        order = ("groups", "dilation") if self._dimensions == 1 else ("dilation", "groups")
        kwargs.update(zip((*order, "weight_attr", "bias_attr", "data_format"), args))
        super().__init__(in_channels, out_channels, kernel_size, stride, padding, **kwargs)
        self.output_padding = output_padding


class _BatchNormBase(Layer):
    _rank: int | None = None

    def __init__(
        self,
        num_features: Any,
        momentum: Any = 0.9,
        epsilon: Any = 1e-5,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: Any = None,
        use_global_stats: Any = None,
        name: Any = None,
    ) -> None:
        super().__init__()
        self._num_features, self._momentum = num_features, momentum
        self._epsilon, self._data_format = epsilon, data_format
        self.weight = new_parameter(weight_attr, num_features)
        self.bias = new_parameter(bias_attr, num_features)
        self._mean = ops.parameter(num_features, trainable=False)
        self._variance = ops.parameter(num_features, trainable=False)

    def forward(self, input: Any) -> Any:
        x = as_tensor(input)
        x.require_rank(self._rank or 2, exactly=self._rank is not None)
        weights = self._mean, self._variance, self.weight, self.bias
        return functional.batch_norm(
            x, *weights, epsilon=self._epsilon, data_format=self._data_format
        )


class BatchNorm(_BatchNormBase):
    def __init__(
        self,
        num_channels: Any,
        act: Any = None,
        is_test: Any = False,
        momentum: Any = 0.9,
        epsilon: Any = 1e-5,
        param_attr: Any = None,
        bias_attr: Any = None,
        dtype: Any = None,
        data_layout: Any = "NCHW",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_channels, momentum, epsilon, param_attr, bias_attr, data_layout)
        self._act = act

    def forward(self, input: Any) -> Any:
        return functional.activate(self._act, super().forward(input))


class SyncBatchNorm(_BatchNormBase):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for name in ("weight", "bias"):  # Switched off, they are only frozen.
            if getattr(self, name) is None:
                setattr(self, name, ops.parameter(self._num_features, trainable=False))

    @classmethod
    def convert_sync_batchnorm(cls, layer: Any) -> Any:
        return layer


class _InstanceNormBase(Layer):
    _rank: int

    def __init__(
        self,
        num_features: Any,
        epsilon: Any = 1e-5,
        momentum: Any = 0.9,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: Any = None,
        name: Any = None,
    ) -> None:
        super().__init__()
        self._num_features, self._epsilon = num_features, epsilon
        self.scale = new_parameter(weight_attr, num_features)
        self.bias = new_parameter(bias_attr, num_features)

    def forward(self, input: Any) -> Any:
        as_tensor(input).require_rank(self._rank)
        return functional.instance_norm(input, weight=self.scale, bias=self.bias, eps=self._epsilon)


class GroupNorm(Layer):
    def __init__(
        self,
        num_groups: Any,
        num_channels: Any,
        epsilon: Any = 1e-5,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: Any = None,
        *,
        affine: Any = True,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        self._num_groups, self._num_channels = num_groups, num_channels
        self._epsilon, self._data_format = kwargs.get("eps", epsilon), data_format
        self.weight = new_parameter(weight_attr if affine else False, num_channels)
        self.bias = new_parameter(bias_attr if affine else False, num_channels)

    def forward(self, input: Any) -> Any:
        return functional.group_norm(
            input, self._num_groups, self._epsilon, self.weight, self.bias, self._data_format
        )


class LayerNorm(Layer):
    """Its parameters are flat, however many axes it covers."""

    def __init__(
        self,
        normalized_shape: Any,
        epsilon: Any = 1e-5,
        weight_attr: Any = None,
        bias_attr: Any = None,
        *,
        elementwise_affine: Any = True,
        bias: Any = True,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        self._normalized_shape = list(repeated(normalized_shape, 1))
        self._epsilon = kwargs.get("eps", epsilon)
        size = math.prod(self._normalized_shape)
        self.weight = new_parameter(weight_attr if elementwise_affine else False, size)
        self.bias = new_parameter(bias_attr if elementwise_affine and bias else False, size)

    def forward(self, input: Any) -> Any:
        return functional.layer_norm(
            input, self._normalized_shape, self.weight, self.bias, self._epsilon
        )


class SpectralNorm(Layer):
    def __init__(self, weight_shape: Any, dim: int = 0, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        self._dim, rows = dim, weight_shape[dim]
        self.weight_u = ops.parameter(rows, trainable=False)
        self.weight_v = ops.parameter(math.prod(weight_shape) // rows, trainable=False)

    def forward(self, x: Any) -> Any:
        return functional.spectrally_normed(x, self.weight_u, self.weight_v, self._dim)


class HSigmoidLoss(Layer):
    def __init__(
        self,
        feature_size: Any,
        num_classes: Any,
        weight_attr: Any = None,
        bias_attr: Any = None,
        is_custom: Any = False,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        nodes = num_classes if is_custom else num_classes - 1
        self.weight = new_weight(weight_attr, nodes, feature_size)
        self.bias = new_parameter(bias_attr, nodes, 1)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return ops.opaque("hsigmoid_loss", self.weight, self.bias, *args, **kwargs)


class AdaptiveLogSoftmaxWithLoss(Layer):
    """The weights of its tail are kept in a plain list, so Paddle does not save them."""

    def __init__(
        self,
        in_features: Any,
        n_classes: Any,
        cutoffs: Any,
        weight_attr: Any = None,
        bias_attr: Any = None,
        div_value: Any = 4.0,
        head_bias: Any = False,
        name: Any = None,
    ) -> None:
        super().__init__()
        size = cutoffs[0] + len(cutoffs)
        self.head_weight: Stored = new_weight(weight_attr, in_features, size)
        self.head_bias = ops.parameter(size) if head_bias and wanted(bias_attr) else None

    def forward(self, input: Any, label: Any) -> Any:
        head = functional.linear(input, self.head_weight, self.head_bias)
        return ops.opaque("adaptive_log_softmax", head, input, label)


def _by_rank() -> dict[str, type]:
    rows: list[tuple[str, type, dict[str, Any]]] = []
    for n in (1, 2, 3):
        rows += [
            (f"Conv{n}D", _ConvNd, {"_dimensions": n}),
            (f"Conv{n}DTranspose", _ConvTransposeNd, {"_dimensions": n}),
            (f"BatchNorm{n}D", _BatchNormBase, {"_rank": n + 2 if n > 1 else None}),
            (f"InstanceNorm{n}D", _InstanceNormBase, {"_rank": n + 2}),
        ]
    return {name: type(name, (base,), traits) for name, base, traits in rows}


_CLASSES = (
    *(Linear, Bilinear, Embedding, PReLU, BatchNorm, SyncBatchNorm, GroupNorm, LayerNorm),
    *(SpectralNorm, HSigmoidLoss, AdaptiveLogSoftmaxWithLoss, _BatchNormBase, _ConvNd),
)
LAYERS: dict[str, type] = {**{each.__name__: each for each in _CLASSES}, **_by_rank()}
