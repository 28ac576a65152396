"""Layers with weights, as torch defines them, without a base class.

`combine` gives them one. It must register parameters that are assigned to it, and have
`register_buffer`.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from ckptfix.dataflow import ops
from ckptfix.dataflow.tensor import Stored, Tensor, as_tensor, static
from ckptfix.frameworks.common import functional
from ckptfix.frameworks.common.pointwise import prelu
from ckptfix.frameworks.common.tables import bind, repeated


class Body:
    """A layer's constructor and `forward`."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def _hold(self, name: str, wanted: Any, *shape: Any) -> None:
        """Add a parameter, or keep its name for None."""
        if wanted:
            setattr(self, name, ops.parameter(*shape))
        elif hasattr(self, "register_parameter"):
            self.register_parameter(name, None)
        else:
            setattr(self, name, None)

    def reset_parameters(self) -> None:
        """Starting values do not matter."""


def combine(bodies: Iterable[type], base: type, entry: str = "forward") -> dict[str, type]:
    """Return the layer classes by name, related to each other as their bodies are."""
    made: dict[type, type] = {Body: base}

    def layer(body: Any) -> type:
        if body not in made:
            members = {entry: body.forward} if "forward" in vars(body) else {}
            made[body] = type(body.__name__, (body, layer(body.__base__)), members)
        return made[body]

    return {body.__name__: layer(body) for body in bodies}


class Linear(Body):
    def __init__(
        self,
        in_features: Any,
        out_features: Any,
        bias: Any = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self._hold("weight", True, out_features, in_features)
        self._hold("bias", bias, out_features)

    def forward(self, input: Any) -> Tensor:
        return ops.linear(input, self.weight, self.bias)


class Bilinear(Body):
    def __init__(
        self, in1_features: Any, in2_features: Any, out_features: Any, bias: Any = True, **_: Any
    ) -> None:
        super().__init__()
        self.in1_features, self.in2_features = in1_features, in2_features
        self.out_features = out_features
        self._hold("weight", True, out_features, in1_features, in2_features)
        self._hold("bias", bias, out_features)

    def forward(self, input1: Any, input2: Any) -> Tensor:
        return functional.bilinear(input1, input2, self.weight, self.bias)


class _ConvNd(Body):
    _rank = 2
    _signature = "stride padding dilation groups bias padding_mode"
    transposed = False

    def __init__(
        self, in_channels: Any, out_channels: Any, kernel_size: Any, *args: Any, **kwargs: Any
    ) -> None:
        super().__init__()
        defaults = {name: _CONV_DEFAULTS[name] for name in self._signature.split()}
        given = _CONV_DEFAULTS | bind(defaults, args, kwargs)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.groups, self.padding_mode = given["groups"], given["padding_mode"]
        self.kernel_size = repeated(kernel_size, self._rank)
        for name in ("stride", "padding", "dilation", "output_padding"):
            value = given[name]
            setattr(self, name, value if isinstance(value, str) else repeated(value, self._rank))
        margins = (0,) * self._rank if isinstance(self.padding, str) else self.padding
        self._reversed_padding_repeated_twice = [n for n in margins[::-1] for _ in range(2)]
        whole, grouped = (in_channels, out_channels)[:: 1 if self.transposed else -1]
        self._hold("weight", True, whole, grouped // self.groups, *self.kernel_size)
        self._hold("bias", given["bias"], out_channels)

    def _conv_forward(self, input: Any, weight: Any, bias: Any = None) -> Tensor:
        settings = (self.stride, self.padding, self.dilation, self.groups, self.transposed)
        return ops.conv(input, weight, bias, *settings)

    def forward(self, input: Any, output_size: Any = None) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class _ConvTransposeNd(_ConvNd):
    _signature = "stride padding output_padding groups bias dilation padding_mode"
    transposed = True

    def _output_padding(self, *args: Any, **kwargs: Any) -> Any:
        return self.output_padding


_CONV_DEFAULTS = {
    "stride": 1,
    "padding": 0,
    "output_padding": 0,
    "dilation": 1,
    "groups": 1,
    "bias": True,
    "padding_mode": "zeros",
}


class _NormBase(Body):
    _learns = True  # The default of both `affine` and `track_running_stats`.

    def __init__(
        self,
        num_features: Any,
        eps: Any = 1e-5,
        momentum: Any = 0.1,
        affine: Any = ...,
        track_running_stats: Any = ...,
        *unused: Any,
        bias: Any = True,
        **options: Any,
    ) -> None:
        super().__init__()
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = (
            self._learns if each is ... else each for each in (affine, track_running_stats)
        )
        self._hold("weight", self.affine, num_features)
        self._hold("bias", self.affine and bias, num_features)
        tracks = self.track_running_stats
        self.register_buffer("running_mean", ops.buffer(num_features) if tracks else None)
        self.register_buffer("running_var", ops.buffer(num_features) if tracks else None)
        self.register_buffer("num_batches_tracked", ops.buffer() if tracks else None)

    def reset_running_stats(self) -> None:
        """Starting values do not matter."""

    def _check_input_dim(self, input: Any) -> None:
        # One-dimensional batch norm takes inputs of rank two or three.
        if (rank := getattr(self, "_rank", 1)) > 1:
            as_tensor(input).require_rank(rank + 2)


class _BatchNorm(_NormBase):
    def forward(self, input: Any) -> Tensor:
        _NormBase._check_input_dim(self, input)
        tensors = (self.running_mean, self.running_var, self.weight, self.bias)
        return functional.batch_norm(input, *tensors, eps=self.eps)


class _InstanceNorm(_NormBase):
    _learns = False

    def forward(self, input: Any) -> Tensor:
        _NormBase._check_input_dim(self, input)
        tensors = (self.running_mean, self.running_var, self.weight, self.bias)
        return functional.instance_norm(input, *tensors, eps=self.eps)


class SyncBatchNorm(_BatchNorm):
    @classmethod
    def convert_sync_batchnorm(cls, module: Any, process_group: Any = None) -> Any:
        return module


class LayerNorm(Body):
    def __init__(
        self,
        normalized_shape: Any,
        eps: Any = 1e-5,
        elementwise_affine: Any = True,
        bias: Any = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.normalized_shape = repeated(normalized_shape, 1)
        self.eps, self.elementwise_affine = eps, elementwise_affine
        self._hold("weight", elementwise_affine, *self.normalized_shape)
        self._hold("bias", elementwise_affine and bias, *self.normalized_shape)

    def forward(self, input: Any) -> Tensor:
        return functional.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(Body):
    def __init__(
        self, normalized_shape: Any, eps: Any = None, elementwise_affine: Any = True, **_: Any
    ) -> None:
        super().__init__()
        self.normalized_shape = repeated(normalized_shape, 1)
        self.eps, self.elementwise_affine = eps, elementwise_affine
        self._hold("weight", elementwise_affine, *self.normalized_shape)

    def forward(self, x: Any) -> Tensor:
        return functional.rms_norm(x, self.normalized_shape, self.weight, self.eps)


class GroupNorm(Body):
    def __init__(
        self,
        num_groups: Any,
        num_channels: Any,
        eps: Any = 1e-5,
        affine: Any = True,
        device: Any = None,
        dtype: Any = None,
        bias: Any = True,
    ) -> None:
        super().__init__()
        self.num_groups, self.num_channels = num_groups, num_channels
        self.eps, self.affine = eps, affine
        self._hold("weight", affine, num_channels)
        self._hold("bias", affine and bias, num_channels)

    def forward(self, input: Any) -> Tensor:
        return functional.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class _Table(Body):
    _options: dict[str, Any]

    def __init__(self, num_embeddings: Any, embedding_dim: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        options = bind(self._options, args, kwargs)
        given, frozen = options.pop("_weight"), options.pop("_freeze", False)
        for name, value in options.items():
            setattr(self, name, value)
        start = ops.random((num_embeddings, embedding_dim)) if given is None else given
        self.weight = Stored(start, trainable=frozen is not True)

    @classmethod
    def from_pretrained(cls, embeddings: Any, freeze: Any = True, **options: Any) -> Any:
        rows, width = (axis.size for axis in as_tensor(embeddings).require_rank(2))
        layer = cls(rows, width, _weight=embeddings, **options)
        layer.weight.trainable = freeze is not True
        return layer


_LOOKUP = {"max_norm": None, "norm_type": 2.0, "scale_grad_by_freq": False}


class Embedding(_Table):
    _options = {"padding_idx": None, **_LOOKUP, "sparse": False, "_weight": None, "_freeze": False}

    def forward(self, input: Any) -> Tensor:
        return ops.gather(self.weight, 0, input)


class EmbeddingBag(_Table):
    _options = {**_LOOKUP, "mode": "mean", "sparse": False, "_weight": None, "padding_idx": None}

    def forward(self, input: Any, offsets: Any = None, per_sample_weights: Any = None) -> Tensor:
        rows = ops.gather(self.weight, 0, input)
        if per_sample_weights is not None:
            rows = rows * ops.unsqueeze(per_sample_weights, -1)
        if offsets is None:
            return ops.reduction(static(self.mode), rows, -2)
        shape = [as_tensor(offsets).shape[0], rows.node.axes[-1]]
        return ops.shaped("bags", [rows, offsets], shape, self.mode)


class PReLU(Body):
    def __init__(self, num_parameters: Any = 1, init: Any = 0.25, **_: Any) -> None:
        super().__init__()
        self.num_parameters, self.init = num_parameters, init
        self._hold("weight", True, num_parameters)

    def forward(self, input: Any) -> Tensor:
        return prelu(input, self.weight)


_RANKED = {
    "Conv": _ConvNd,
    "ConvTranspose": _ConvTransposeNd,
    "BatchNorm": _BatchNorm,
    "InstanceNorm": _InstanceNorm,
}
BODIES: list[type] = [
    *(Linear, Bilinear, LayerNorm, RMSNorm, GroupNorm, Embedding, EmbeddingBag, PReLU),
    *(_NormBase, SyncBatchNorm, *_RANKED.values()),
    *(
        type(f"{name}{rank}d", (body,), {"_rank": rank})
        for name, body in _RANKED.items()
        for rank in (1, 2, 3)
    ),
]
