"""The stand-in for PyTorch."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from ckptfix.dataflow.tensor import Tensor
from ckptfix.frameworks.base import Framework
from ckptfix.frameworks.common.creation import CREATION
from ckptfix.frameworks.common.functional import FUNCTIONAL
from ckptfix.frameworks.common.pointwise import ACTIVATIONS, POINTWISE
from ckptfix.frameworks.common.tables import in_place, repeated, spread, under
from ckptfix.frameworks.torch import module, tensors
from ckptfix.frameworks.torch.containers import DistributedDataParallel
from ckptfix.frameworks.torch.dtypes import DTYPES, Device, DType, finfo, iinfo
from ckptfix.frameworks.torch.init import INIT
from ckptfix.frameworks.torch.layers import LAYERS, QUANTIZATION
from ckptfix.frameworks.torch.recurrent import PACKING
from ckptfix.frameworks.torch.reparametrize import REPARAMETRIZE
from ckptfix.frameworks.torch.runtime import RUNTIME
from ckptfix.frameworks.torch.spectra import FFT
from ckptfix.frameworks.torch.transformer import multi_head_attention_forward

FRAMEWORK = module.Module.__framework__ = Framework(
    name="torch",
    entry="forward",
    children=module.children,
    saved=module.saved,
    parameters=module.parameters,
    tensor_methods=tensors.METHODS,
    tensor_properties=tensors.PROPERTIES,
)

# The files of `torch.nn.modules`. Each offers every layer, which spares listing who is where.
_LAYER_FILES = """activation adaptive batchnorm container conv dropout flatten instancenorm linear
    loss module normalization padding pixelshuffle pooling rnn sparse transformer upsampling"""
_TENSOR_TYPES = "Float Double Half BFloat16 Long Int Short Char Byte Bool"
_TUPLES = {"_single": 1, "_pair": 2, "_triple": 3, "_quadruple": 4}

_PUBLIC_LAYERS = {name: each for name, each in LAYERS.items() if not name.startswith("_")}
_PARAMETERS = {
    each.__name__: each
    for each in (tensors.Parameter, tensors.Buffer, tensors.UninitializedParameter)
}
_FUNCTIONAL = FUNCTIONAL | ACTIVATIONS | {f"{n}_": in_place(f) for n, f in ACTIVATIONS.items()}
_ALSO_IN_TORCH = """conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d
    layer_norm group_norm rms_norm dropout cosine_similarity pixel_shuffle pixel_unshuffle
    channel_shuffle max_pool1d max_pool2d max_pool3d avg_pool1d adaptive_avg_pool1d"""

NAMES: dict[str, Any] = {
    **under("torch", tensors.FUNCTIONS | CREATION | DTYPES),
    **under("torch", {name: FUNCTIONAL[name] for name in _ALSO_IN_TORCH.split()}),
    **under("torch", {f"{kind}Tensor": tensors.TensorClass for kind in _TENSOR_TYPES.split()}),
    **under("torch", {name: getattr(math, name) for name in ("pi", "e", "inf", "nan")}),
    **under(
        "torch",
        spread(
            {
                "Tensor": tensors.TensorClass,
                "Size": tensors.Size,
                "tensor as_tensor": tensors.tensor,
                "dtype": DType,
                "device": Device,
                "finfo": finfo,
                "iinfo": iinfo,
                "is_tensor": lambda obj: isinstance(obj, Tensor),
                "linalg.norm linalg.vector_norm": tensors.FUNCTIONS["norm"],
                "linalg.matmul sparse.mm": tensors.FUNCTIONS["matmul"],
                "nn.parallel.DataParallel": LAYERS["DataParallel"],
                "nn.parallel.DistributedDataParallel": DistributedDataParallel,
                "nn.parallel.distributed.DistributedDataParallel": DistributedDataParallel,
            }
        ),
    ),
    **under("torch.special", POINTWISE),
    **under("torch.nn torch.nn.modules", _PUBLIC_LAYERS),
    **under(" ".join(f"torch.nn.modules.{name}" for name in _LAYER_FILES.split()), LAYERS),
    **under("torch.nn torch.nn.parameter", _PARAMETERS),
    **under("torch.nn.functional", _FUNCTIONAL),
    "torch.nn.functional.multi_head_attention_forward": multi_head_attention_forward,
    **under("torch torch.ao", QUANTIZATION),
    "torch.nn.modules.transformer._get_activation_fn": lambda name: ACTIVATIONS[name],
    **under("torch.fft", FFT),
    **under("torch.nn.init", INIT),
    **under("torch.nn.utils", REPARAMETRIZE),
    **under("torch.nn.utils.rnn", PACKING),
    **under("torch.nn.modules.utils", {n: partial(repeated, count=c) for n, c in _TUPLES.items()}),
    "torch.nn.modules.utils._ntuple": lambda n, name="": partial(repeated, count=n),
    **RUNTIME,
}
