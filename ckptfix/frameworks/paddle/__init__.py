"""The stand-in for PaddlePaddle."""

from __future__ import annotations

import math
from typing import Any

from ckptfix.frameworks.base import Framework
from ckptfix.frameworks.common.spelling import layers_in, respelt
from ckptfix.frameworks.common.tables import Context, always, decorator, spread, under
from ckptfix.frameworks.paddle import (
    containers,
    layer,
    layers,
    recurrent,
    tensors,
    transformer,
    utils,
    weightless,
)
from ckptfix.frameworks.paddle.functional import FUNCTIONAL
from ckptfix.frameworks.paddle.layer import Layer
from ckptfix.frameworks.torch import tensors as torch_tensors
from ckptfix.frameworks.torch.dtypes import DTYPES, DType, finfo

FRAMEWORK = Layer.__framework__ = Framework(
    name="paddle",
    entry="forward",
    children=layer.children,
    saved=layer.saved,
    parameters=layer.parameters,
    tensor_methods=tensors.METHODS,
    tensor_properties=tensors.PROPERTIES,
)


class Initializer:
    """Any initializer that is not known to be constant counts as random."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __call__(self, param: Any, block: Any = None) -> None:
        torch_tensors.randomize(param)


class Constant(Initializer):
    def __init__(self, value: Any = 0.0) -> None:
        self.value = value

    def __call__(self, param: Any, block: Any = None) -> None:
        torch_tensors.fill(param, self.value)


def _recompute(function: Any, *args: Any, **kwargs: Any) -> Any:
    own = ("use_reentrant", "preserve_rng_state")
    return function(*args, **{name: each for name, each in kwargs.items() if name not in own})


_RANDOM = """Assign Bilinear Dirac KaimingNormal KaimingUniform Normal Orthogonal TruncatedNormal
    Uniform XavierNormal XavierUniform"""
_INITIALIZERS = {
    **{name: type(name, (Initializer,), {}) for name in _RANDOM.split()},
    **{each.__name__: each for each in (Initializer, Constant)},
    "set_global_initializer": always(None),
}

_NN = {**weightless.LAYERS, **layers.LAYERS, **layers_in(Layer, containers, recurrent, transformer)}
# Paddle takes torch's names too.
_NN |= {name[:-1] + "d": each for name, each in _NN.items() if name[-2:] in ("1D", "2D", "3D")}
_NN |= {"Module": Layer, "ModuleList": containers.LayerList, "ModuleDict": containers.LayerDict}
_NN_FILES = "activation common container conv layers norm pooling rnn transformer"

_ROWS = {
    "__version__ version.full_version": "3.3.1",
    "Tensor": torch_tensors.TensorClass,
    "nn.Parameter base.framework.EagerParamBase base.framework.Parameter": torch_tensors.Parameter,
    "dtype": DType,
    "finfo": finfo,
    "ParamAttr framework.ParamAttr base.ParamAttr base.param_attr.ParamAttr": layer.ParamAttr,
    "create_parameter static.create_parameter": layer.create_parameter,
    "nn.utils.weight_norm": utils.weight_norm,
    "nn.utils.remove_weight_norm": utils.remove_weight_norm,
    "nn.utils.spectral_norm": utils.spectral_norm,
    "linalg.norm": tensors.FUNCTIONS["norm"],
    "distributed.fleet.utils.recompute": _recompute,
    "no_grad enable_grad set_grad_enabled amp.auto_cast LazyGuard": Context,
    "jit.to_static jit.not_to_static": decorator,
    "in_dynamic_mode is_grad_enabled": always(True),
    "is_compiled_with_cuda device.is_compiled_with_cuda distributed.is_initialized": always(False),
    """seed set_device device.set_device set_default_dtype disable_static regularizer.L1Decay
    regularizer.L2Decay""": always(None),
    "get_default_dtype": always("float32"),
    "get_device device.get_device": always("cpu"),
    "distributed.get_rank": always(0),
    "distributed.get_world_size": always(1),
}

NAMES: dict[str, Any] = {
    **under("paddle paddle.tensor", tensors.FUNCTIONS),
    **under("paddle", DTYPES | {"pi": math.pi, "e": math.e, "inf": math.inf}),
    **under("paddle.nn paddle.nn.layer", _NN),
    **under(" ".join(f"paddle.nn.layer.{name}" for name in _NN_FILES.split()), _NN),
    **under("paddle.nn.functional", respelt(FUNCTIONAL, tensors.KEYWORDS)),
    **under("paddle.nn.initializer", _INITIALIZERS),
    **under("paddle", spread(_ROWS)),
}
