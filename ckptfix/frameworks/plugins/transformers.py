"""transformers: its registries, and the housekeeping around its models."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from functools import partial
from typing import Any

from ckptfix.frameworks.plugins.stubs import (
    always,
    from_elsewhere,
    nothing,
    skipped_with_options,
    unchanged,
)

_DECORATORS = """auto_docstring add_start_docstrings add_end_docstrings add_code_sample_docstrings
    add_start_docstrings_to_model_forward replace_return_docstrings deprecate_kwarg
    can_return_tuple use_kernel_forward_from_hub use_kernel_func_from_hub
    use_kernel_func_from_hub_with_fallback dynamic_rope_update use_experts_implementation
    accepts_precomputed_kwargs compile_compatible_method_lru_cache
    force_accelerate_hooks requires""".split()
# Masks and caches hold no weights, and say nothing of any weight's job.
_SKIPPED = """create_causal_mask create_bidirectional_mask create_sliding_window_causal_mask
    create_bidirectional_sliding_window_mask create_chunked_causal_mask requires_backends
    torch_compilable_check _register_model_output_pytree_node rope_config_validation
    *._init_weights *._initialize_weights *._update_causal_mask PreTrainedModel.initialize_weights
    PreTrainedModel.init_parallel_plans
    PreTrainedModel.warn_if_padding_and_no_attention_mask""".split()
_EAGER = """PreTrainedModel._check_and_adjust_attn_implementation
    PreTrainedModel._check_and_adjust_experts_implementation""".split()


class _Attention(dict[str, Any]):
    """The registry of attention functions, which leaves each model to its own eager one."""

    def get_interface(self, name: str, default: Any) -> Any:
        return default


def _wrapping(forward: Any, wrapper: Any) -> Any:
    wrapper.__wrapped__ = forward
    return wrapper


def _recorders(model: Any) -> Iterator[tuple[Any, Any]]:
    """The layers whose outputs are the hidden states, each with the rule that names it."""
    listed = (model._can_record_outputs or {}).get("hidden_states", [])
    for layer in model.modules():
        for rule in listed if isinstance(listed, list) else [listed]:
            if getattr(rule, "target_class", rule) in (type(layer), type(layer).__name__):
                yield layer, rule


def _with_config_defaults(forward: Any) -> Any:
    """Options of a call that are left as None come from the config."""

    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        for name, each in list(inspect.signature(forward).parameters.items())[1 + len(args) :]:
            if each.default is None and kwargs.get(name) is None and name in vars(self.config):
                kwargs[name] = vars(self.config)[name]
        return forward(self, *args, **kwargs)

    return _wrapping(forward, wrapper)


def _asking_for_hidden_states(forward: Any) -> Any:
    asking = {"output_hidden_states": True}
    return _wrapping(forward, lambda *args, **kwargs: forward(*args, **kwargs | asking))


def _capturing(forward: Any = None, **options: Any) -> Any:
    """Hidden states, when asked for, are gathered by hooks that the model's code never shows."""
    if forward is None:
        return _capturing

    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        states: list[Any] = []

        def record(rule: Any, layer: Any, inputs: Any, output: Any) -> None:
            if not states and getattr(rule, "capture_initial_hidden_state", True):
                states.extend(inputs[:1])
            index = rule.index if hasattr(rule, "target_class") else 0
            states.append(output[index] if type(output) is tuple else output)

        layers = _recorders(self) if kwargs.get("output_hidden_states") is True else ()
        hooks = [layer.register_forward_hook(partial(record, rule)) for layer, rule in layers]
        try:
            outputs = forward(self, *args, **kwargs)
        finally:
            for hook in hooks:
                hook.remove()
        if states and isinstance(outputs, dict):
            outputs["hidden_states"] = tuple(states)
        return outputs

    return _wrapping(forward, wrapper)


REPLACED: dict[str, Any] = {
    **dict.fromkeys(_DECORATORS, unchanged),
    **dict.fromkeys(_SKIPPED, nothing),
    **dict.fromkeys(_EAGER, always("eager")),
    "auto_class_update": lambda cls, **_: cls,
    "select_hidden_states": always(_asking_for_hidden_states),
    "filter_output_hidden_states": _asking_for_hidden_states,
    "capture_outputs": _capturing,
    "check_model_inputs": _capturing,
    "merge_with_config_defaults": _with_config_defaults,
    "*.from_pretrained": from_elsewhere,
    "use_kernelized_func": skipped_with_options,
    "ALL_ATTENTION_FUNCTIONS": _Attention(),
    "PreTrainedModel._autoset_attn_implementation": classmethod(lambda _, config, **__: config),
    "PreTrainedModel.can_generate": staticmethod(always(False)),
    "is_torch_available": always(True),
    "_is_package_available": lambda name, return_version=False: (False, "N/A"),
}
