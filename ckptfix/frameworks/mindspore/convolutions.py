"""The convolutions of `mindspore.nn`, which pad to the same size and have no bias by default."""

from __future__ import annotations

from typing import Any

from ckptfix.dataflow import ops
from ckptfix.dataflow.tensor import Tensor, static
from ckptfix.frameworks.mindspore.cell import Cell
from ckptfix.frameworks.mindspore.parameter import learned
from ckptfix.frameworks.mindspore.primitives import PRIMITIVES
from ckptfix.frameworks.mindspore.settings import padding_of


class _Conv(Cell):
    """Layers of one dimension keep their weights and settings as if of two, with height 1."""

    _dimensions = 2
    _transposed = False

    def __init__(
        self,
        in_channels: Any,
        out_channels: Any,
        kernel_size: Any,
        stride: Any = 1,
        pad_mode: Any = "same",
        padding: Any = 0,
        dilation: Any = 1,
        group: Any = 1,
        has_bias: Any = False,
        weight_init: Any = None,
        bias_init: Any = None,
        data_format: Any = "NCHW",
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.in_channels, self.out_channels, self.group = in_channels, out_channels, group
        self.kernel_size, self.stride = self._each(kernel_size), self._each(stride)
        self.pad_mode, self.dilation, self.has_bias = pad_mode, self._each(dilation), has_bias
        self.padding = (0, 0, padding, padding) if self._dimensions == 1 else padding
        self.data_format, self.weight_init, self.bias_init = data_format, weight_init, bias_init
        if self._transposed:
            shape = (in_channels, out_channels // group, *self.kernel_size)
        elif self._channels_last:
            shape = (out_channels, *self.kernel_size, in_channels // group)
        else:
            shape = (out_channels, in_channels // group, *self.kernel_size)
        self.weight = learned("weight", *shape)
        self.bias = learned("bias", out_channels) if has_bias else None
        # Subclasses call the primitives that the real layer is made of.
        steps = {"stride": self.stride, "dilation": self.dilation, "group": group}
        name = "conv3d" if self._dimensions == 3 else "conv2d"
        kind = PRIMITIVES["Conv2DTranspose" if self._transposed else "Conv2D"]
        convolve = kind(pad_mode=pad_mode, pad=self.padding, data_format=data_format, **steps)
        setattr(self, f"{name}_transpose" if self._transposed else name, convolve)
        self.bias_add = PRIMITIVES["BiasAdd"](data_format)

    @property
    def _channels_last(self) -> bool:
        return bool(static(self.data_format) == "NHWC")

    def _each(self, setting: Any) -> tuple[Any, ...]:
        if isinstance(setting, tuple | list):
            return tuple(setting)
        return (1, setting) if self._dimensions == 1 else (setting,) * self._dimensions

    def construct(self, x: Any) -> Tensor:
        count, weight, padding = self._dimensions, self.weight, self.padding
        flat, last = count == 1, self._channels_last
        result = ops.conv(
            ops.permute(x, (0, 3, 1, 2)) if last else x,
            ops.squeeze(weight, 2) if flat else ops.move_axis(weight, -1, 1) if last else weight,
            self.bias,
            self.stride[-count:],
            padding_of(self.pad_mode, padding[2:] if flat else padding),
            self.dilation[-count:],
            self.group,
            self._transposed,
        )
        return ops.permute(result, (0, 2, 3, 1)) if last else result


class Conv1d(_Conv):
    _dimensions = 1


class Conv2d(_Conv):
    pass


class Conv3d(_Conv):
    _dimensions = 3


class Conv1dTranspose(_Conv):
    _dimensions, _transposed = 1, True


class _WithOutputPadding(_Conv):
    """Takes `output_padding` as the argument at `_position`."""

    _transposed = True
    _position: int

    def __init__(self, *args: Any, output_padding: Any = 0, **kwargs: Any) -> None:
        at = self._position
        super().__init__(*args[:at], *args[at + 1 :], **kwargs)
        self.output_padding = args[at] if len(args) > at else output_padding


class Conv2dTranspose(_WithOutputPadding):
    _position = 6


class Conv3dTranspose(_WithOutputPadding):
    _dimensions, _position = 3, 8
