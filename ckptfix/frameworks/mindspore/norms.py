"""The normalisation layers of `mindspore.nn`. Their statistics are parameters too."""

from __future__ import annotations

from typing import Any

from ckptfix.dataflow import ops
from ckptfix.dataflow.tensor import Tensor, as_tensor, static
from ckptfix.frameworks.mindspore.cell import Cell
from ckptfix.frameworks.mindspore.parameter import learned, parameter
from ckptfix.frameworks.mindspore.primitives import PRIMITIVES


class _WithStatistics(Cell):
    _rank: int | None = None

    def __init__(
        self,
        num_features: Any,
        eps: Any = 1e-5,
        momentum: Any = 0.9,
        affine: Any = True,
        *args: Any,
        data_format: Any = "NCHW",
        **kwargs: Any,
    ) -> None:
        super().__init__()
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.format = data_format
        self.moving_mean = learned("mean", num_features, trainable=False)
        self.moving_variance = learned("variance", num_features, trainable=False)
        self.gamma = learned("gamma", num_features, trainable=affine)
        self.beta = learned("beta", num_features, trainable=affine)

    def construct(self, x: Any) -> Tensor:
        x = as_tensor(x)
        x.require_rank(self._rank or 2, exactly=self._rank is not None)
        axis = -1 if static(self.format) == "NHWC" else 1
        return ops.affine(self._normalized(x, axis), self.gamma, self.beta, axis)

    def _normalized(self, x: Tensor, axis: int) -> Tensor:
        return ops.batch_norm(x, self.moving_mean, self.moving_variance, self.eps, axis)


class _BatchNorm(_WithStatistics):
    pass


class BatchNorm1d(_BatchNorm):
    pass


class BatchNorm2d(_BatchNorm):
    _rank = 4


class SyncBatchNorm(_BatchNorm):
    pass


class BatchNorm3d(Cell):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        self.bn2d = BatchNorm2d(*args, **kwargs)
        self.bn2d._rank = 5

    def construct(self, x: Any) -> Any:
        return self.bn2d(x)


class _InstanceNorm(_WithStatistics):
    def _normalized(self, x: Tensor, axis: int) -> Tensor:
        return ops.normalize("instance_norm", x, range(2, x.rank), self.eps)


class InstanceNorm1d(_InstanceNorm):
    _rank = 3


class InstanceNorm2d(_InstanceNorm):
    _rank = 4


class InstanceNorm3d(_InstanceNorm):
    _rank = 5


class LayerNorm(Cell):
    def __init__(
        self,
        normalized_shape: Any,
        begin_norm_axis: Any = -1,
        begin_params_axis: Any = -1,
        gamma_init: Any = "ones",
        beta_init: Any = "zeros",
        epsilon: Any = 1e-7,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.normalized_shape, self.epsilon = normalized_shape, epsilon
        self.begin_norm_axis, self.begin_params_axis = begin_norm_axis, begin_params_axis
        self.gamma = parameter(ops.random(normalized_shape), "gamma")
        self.beta = parameter(ops.random(normalized_shape), "beta")
        self.layer_norm = PRIMITIVES["LayerNorm"](begin_norm_axis, begin_params_axis, epsilon)

    def construct(self, input_x: Any) -> Any:
        return self.layer_norm(input_x, self.gamma, self.beta)[0]


class GroupNorm(Cell):
    def __init__(
        self,
        num_groups: Any,
        num_channels: Any,
        eps: Any = 1e-5,
        affine: Any = True,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        self.num_groups, self.num_channels = num_groups, num_channels
        self.eps, self.affine = eps, affine
        self.gamma = learned("gamma", num_channels, trainable=affine)
        self.beta = learned("beta", num_channels, trainable=affine)

    def construct(self, x: Any) -> Tensor:
        return ops.affine(ops.group_norm(x, self.num_groups, self.eps), self.gamma, self.beta, 1)
