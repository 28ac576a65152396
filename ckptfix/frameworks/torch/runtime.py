"""The parts of torch around the model: autograd, compilers, devices and processes.

The answers are those of one eager process on a CPU.
"""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from ckptfix.frameworks.common.tables import (
    Context,
    always,
    decorator,
    first_argument,
    spread,
    under,
)
from ckptfix.frameworks.torch.containers import OptimizedModule
from ckptfix.frameworks.torch.dtypes import DTYPES, Device
from ckptfix.frameworks.torch.module import Module

VERSION = "2.13.0"


class Function:
    """`torch.autograd.Function`, of which only `forward` matters."""

    forward: Any

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        if hasattr(cls, "setup_context"):
            return cls.forward(*args, **kwargs)
        notes = ("save_for_backward", "mark_dirty", "mark_non_differentiable")
        context = SimpleNamespace(
            **dict.fromkeys((*notes, "set_materialize_grads"), always(None)),
            needs_input_grad=(False,) * len(args),
        )
        return cls.forward(context, *args, **kwargs)


def _checkpoint(function: Any, *args: Any, **kwargs: Any) -> Any:
    own = ("use_reentrant", "preserve_rng_state", "context_fn", "determinism_check", "debug")
    return function(*args, **{name: each for name, each in kwargs.items() if name not in own})


def _checkpoint_sequential(functions: Any, segments: Any, input: Any, *_: Any, **__: Any) -> Any:
    for function in functions:
        input = function(input)
    return input


def _compile(model: Any = None, **options: Any) -> Any:
    if model is None:
        return _compile
    wrapped = isinstance(model, Module) and not options.get("disable")
    return OptimizedModule(model) if wrapped else model


def _is_instance(obj: Any, target_type: Any) -> bool:
    return isinstance(obj, getattr(target_type, "__origin__", target_type))


class _Final:
    """An annotation such as `torch.jit.Final[bool]`."""

    def __class_getitem__(cls, item: Any) -> Any:
        return item


_ROWS = {
    "__version__ version.__version__": VERSION,
    "version.cuda version.hip": None,
    "autograd.Function autograd.function.Function": Function,
    "autograd.Variable": first_argument,
    "utils.checkpoint.checkpoint": _checkpoint,
    "utils.checkpoint.checkpoint_sequential": _checkpoint_sequential,
    "compile": _compile,
    "jit.isinstance": _is_instance,
    "jit.Final": _Final,
    "jit.annotate": lambda annotation, value: value,
    "jit.Attribute jit.trace jit._unwrap_optional": first_argument,
    "jit.ScriptModule": type("ScriptModule", (Module,), {}),
    "fx.Proxy fx.proxy.Proxy": type("Proxy", (), {}),
    """no_grad enable_grad inference_mode set_grad_enabled autocast amp.autocast cuda.amp.autocast
    cpu.amp.autocast autograd.no_grad autograd.set_grad_enabled autograd.profiler.record_function
    profiler.record_function cuda.device random.fork_rng backends.cudnn.flags
    backends.cuda.sdp_kernel nn.attention.sdpa_kernel nn.utils.parametrize.cached""": Context,
    """jit.script jit.script_method jit.ignore jit.unused jit.export jit.interface jit._overload
    jit._overload_method jit.script_if_tracing jit._script_if_tracing fx.wrap compiler.disable
    compiler.allow_in_graph compiler.assume_constant_result _dynamo.disable _dynamo.allow_in_graph
    amp.custom_fwd amp.custom_bwd cuda.amp.custom_fwd cuda.amp.custom_bwd
    autograd.function.once_differentiable""": decorator,
    """jit.is_scripting jit.is_tracing onnx.is_in_onnx_export compiler.is_compiling
    compiler.is_dynamo_compiling compiler.is_exporting _dynamo.is_compiling cuda.is_available
    cuda.is_bf16_supported cuda.is_current_stream_capturing xpu.is_available mps.is_available
    backends.mps.is_available backends.cudnn.is_available distributed.is_available
    distributed.is_initialized is_autocast_enabled is_autocast_cpu_enabled
    is_inference_mode_enabled are_deterministic_algorithms_enabled overrides.has_torch_function
    overrides.has_torch_function_unary overrides.has_torch_function_variadic""": always(False),
    "is_grad_enabled": always(True),
    """_assert _check _check_is_size manual_seed cuda.manual_seed cuda.manual_seed_all
    cuda.empty_cache cuda.synchronize set_default_dtype set_default_device set_num_threads
    set_float32_matmul_precision _C._get_tracing_state _C._log_api_usage_once distributed.barrier
    _dynamo.mark_static_address _dynamo.mark_dynamic _dynamo.graph_break
    random.manual_seed cuda.set_device""": always(None),
    "cuda.device_count cuda.current_device distributed.get_rank": always(0),
    "distributed.get_world_size": always(1),
    "get_default_dtype get_autocast_dtype get_autocast_gpu_dtype promote_types result_type": always(
        DTYPES["float32"]
    ),
    "get_default_device": lambda: Device(),
}
_FORMATS = "contiguous_format preserve_format channels_last channels_last_3d strided"
RUNTIME = under("torch", spread(_ROWS) | {name: name for name in _FORMATS.split()})
