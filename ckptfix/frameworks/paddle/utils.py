"""`paddle.nn.utils`: weights that a hook works out from other parameters before each call."""

from __future__ import annotations

from typing import Any

from ckptfix.dataflow import ops, sizes
from ckptfix.frameworks.paddle.functional import spectrally_normed
from ckptfix.frameworks.paddle.layers import Linear


def _keep_fresh(layer: Any, name: str, hook: Any) -> Any:
    hook(layer, ())
    layer._weight_hooks = {
        **getattr(layer, "_weight_hooks", {}),
        name: layer.register_forward_pre_hook(hook),
    }
    return layer


def weight_norm(layer: Any, name: str = "weight", dim: int | None = 0) -> Any:
    """`weight_g` has one axis, or none when `dim` is None or -1: both mean the whole tensor."""
    shape = layer._parameters.pop(name).shape
    axis = None if dim is None or dim == -1 else dim % len(shape)
    layer.add_parameter(f"{name}_v", ops.parameter(*shape))
    layer.add_parameter(f"{name}_g", ops.parameter(*(() if axis is None else (shape[axis],))))

    def hook(owner: Any, inputs: Any) -> None:
        length, direction = getattr(owner, f"{name}_g"), getattr(owner, f"{name}_v")
        setattr(owner, name, ops.weight_norm(length, direction, axis))

    return _keep_fresh(layer, name, hook)


def remove_weight_norm(layer: Any, name: str = "weight") -> Any:
    layer._weight_hooks.pop(name).remove()
    del layer._parameters[f"{name}_g"]
    layer.add_parameter(name, ops.parameter(*layer._parameters.pop(f"{name}_v").shape))
    return layer


def spectral_norm(
    layer: Any,
    name: str = "weight",
    n_power_iterations: Any = 1,
    eps: Any = None,
    dim: int | None = None,
) -> Any:
    inputs_first = isinstance(layer, Linear) or getattr(layer, "_transposed", False)
    axis = int(inputs_first) if dim is None else dim
    weight = layer.add_parameter(f"{name}_orig", layer._parameters.pop(name))
    rows = weight.shape[axis]
    layer.register_buffer(f"{name}_u", ops.buffer(rows))
    layer.register_buffer(f"{name}_v", ops.buffer(sizes.product(weight.shape) // rows))

    def hook(owner: Any, inputs: Any) -> None:
        original, u, v = (getattr(owner, f"{name}_{part}") for part in ("orig", "u", "v"))
        setattr(owner, name, spectrally_normed(original, u, v, axis))

    return _keep_fresh(layer, name, hook)
