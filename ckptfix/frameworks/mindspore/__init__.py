"""The stand-in for MindSpore."""

from __future__ import annotations

import math
from typing import Any

from ckptfix.frameworks.base import Framework
from ckptfix.frameworks.common.spelling import layers_in
from ckptfix.frameworks.common.tables import (
    Context,
    always,
    decorator,
    first_argument,
    spread,
    under,
)
from ckptfix.frameworks.mindspore import cell, containers, convolutions, layers, norms, sequences
from ckptfix.frameworks.mindspore.cell import Cell
from ckptfix.frameworks.mindspore.functions import MINT, MINT_FUNCTIONAL, OPS
from ckptfix.frameworks.mindspore.mint import MINT_LAYERS
from ckptfix.frameworks.mindspore.parameter import INITIALIZERS, Parameter, ParameterTuple
from ckptfix.frameworks.mindspore.primitives import PRIMITIVES
from ckptfix.frameworks.mindspore.tensors import METHODS, NUMPY, PROPERTIES, TensorClass
from ckptfix.frameworks.mindspore.weightless import MINT_WEIGHTLESS, NN_WEIGHTLESS
from ckptfix.frameworks.torch.dtypes import DTYPES, DType

FRAMEWORK = Cell.__framework__ = Framework(
    name="mindspore",
    entry="construct",
    children=cell.children,
    saved=cell.saved,
    parameters=cell.trainable,
    tensor_methods=METHODS,
    tensor_properties=PROPERTIES,
)


def _recompute(block: Any, *args: Any, use_reentrant: Any = True, **kwargs: Any) -> Any:
    return block(*args, **kwargs)


def _get_context(attr_key: str) -> Any:
    return {"mode": 1, "device_target": "CPU", "device_id": 0}.get(attr_key)


_MINT_NN = {"Cell": Cell, **MINT_WEIGHTLESS, **MINT_LAYERS}
_NN = {
    **NN_WEIGHTLESS,
    **layers_in(Cell, containers, convolutions, norms, layers, sequences),
    **{f"{name}Ext": _MINT_NN[name] for name in ("Embedding", "LayerNorm", "PReLU")},
    "Linear": _MINT_NN["Linear"],
    "get_activation": layers.get_activation,
}
_NN_FILES = "activation basic container conv embedding normalization pooling rnns transformer"
_DTYPES = DTYPES | {"bool_": DTYPES["bool"], "int_": DTYPES["int64"], "float_": DTYPES["float64"]}
_CONTEXT = {
    "GRAPH_MODE": 0,
    "PYNATIVE_MODE": 1,
    "get_context": _get_context,
    **spread({"set_context set_auto_parallel_context reset_auto_parallel_context": always(None)}),
}
_TOP = {
    **_DTYPES,
    **spread(
        {
            "Tensor tensor": TensorClass,
            "Parameter": Parameter,
            "ParameterTuple": ParameterTuple,
            "Type": DType,
            "jit jit_class lazy_inline no_inline constexpr": decorator,
            "mutable from_numpy": first_argument,
            "recompute": _recompute,
            "_no_grad no_grad": Context,
            "set_seed manual_seed set_device": always(None),
        }
    ),
}
_ROWS = {
    "__version__ version.__version__": "2.10.0",
    "nn.cell.Cell": Cell,
    "nn.loss.loss.LossBase nn.loss.LossBase": layers.LossBase,
    "nn.layer.normalization._BatchNorm": norms._BatchNorm,
    "nn.layer.conv._Conv": convolutions._Conv,
    "common.tensor.Tensor": TensorClass,
    "common.parameter.Parameter": Parameter,
    "common.parameter.ParameterTuple": ParameterTuple,
    "ops.primitive.Primitive": PRIMITIVES["Primitive"],
    """common.api.jit ops.constexpr ops.primitive.constexpr ops.primitive._primexpr
    ops.functional.constexpr _extends.cell_attr_register""": decorator,
    "communication.get_rank communication.management.get_rank": always(0),
    "communication.get_group_size communication.management.get_group_size": always(1),
}

NAMES: dict[str, Any] = {
    **under("mindspore mindspore.common", _TOP),
    **under("mindspore mindspore.context", _CONTEXT),
    **under("mindspore.dtype mindspore.common.dtype mindspore.numpy", _DTYPES),
    **under("mindspore.common.initializer", INITIALIZERS),
    **under("mindspore.nn mindspore.nn.layer", _NN),
    **under(" ".join(f"mindspore.nn.layer.{name}" for name in _NN_FILES.split()), _NN),
    **under("mindspore.ops mindspore.ops.functional mindspore.ops.function", OPS),
    **under("mindspore.ops mindspore.ops.operations", PRIMITIVES),
    **under("mindspore.mint", MINT),
    **under("mindspore.mint.nn", _MINT_NN),
    **under("mindspore.mint.nn.functional", MINT_FUNCTIONAL),
    **under("mindspore.numpy", NUMPY | {"pi": math.pi, "e": math.e, "inf": math.inf}),
    **under("mindspore", spread(_ROWS)),
}
