"""What wrappers and training loops add to a model's keys."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable

from ckptfix.formats.tensor import Tensor

# Data parallelism, compilation and activation checkpointing, around a model or any part of it.
WRAPPERS = frozenset({"module", "_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module"})

# MindSpore saves optimizer state beside the weights, as `<slot>.<parameter>`.
SLOTS = {
    "moments", "moment", "moment1", "moment2", "vhat", "adam_m", "adam_v", "lamb_m", "lamb_v",
    "accum", "stat", "mean_square", "mean_grad", "linear", "accum_update", "exp_avg", "exp_avg_sq",
    "exp_avg_sq_row", "exp_avg_sq_col", "max_exp_avg_sq", "exp_inf", "square_avg", "acc_delta",
    "grad_avg", "momentum_buffer", "state_sum", "prev", "step_size", "ax", "ax_", "mu", "eta",
    "mu_product",
}  # fmt: skip
BIAS_CORRECTIONS = ("beta1_power", "beta2_power", "state_step")  # They go where the slots go.
_COUNTERS = re.compile(
    r"(^|\.)(global_step|learning_rate(_group_\d+)?|momentum|beta[12]_power|state_step|epoch_num"
    r"|step_num|scale_sense|loss_scale|current_iterator_step|last_overflow_iterator_step)($|\.)"
)


def is_counter(key: str) -> bool:
    """Whether MindSpore's optimizers or training loop saved this for themselves."""
    return _COUNTERS.search(key) is not None


def is_bookkeeping(key: str, tensor: Tensor, framework: str) -> bool:
    """Whether a tensor that the model does not know may stand beside the model's own."""
    if framework == "mindspore":
        return "." not in key or is_counter(key)
    return "." not in key and tensor.shape == ()


def parent(key: str) -> str:
    return key.rpartition(".")[0]


def join(*parts: str) -> str:
    return ".".join(part for part in parts if part)


def unwrapped(key: str, wrappers: Collection[str]) -> str:
    return ".".join([part for part in key.split(".") if part not in wrappers])


def wrappers_outside(known: Iterable[str]) -> frozenset[str]:
    """The wrappers' names, but for those that the model uses itself."""
    text = f".{'.'.join(known)}."
    return frozenset(wrapper for wrapper in WRAPPERS if f".{wrapper}." not in text)


def by_prefix(keys: Collection[str], known: Collection[str]) -> dict[str, dict[str, str]]:
    """For each prefix that known keys stand behind: how each of them is spelled there."""
    wrappers = wrappers_outside(known)
    text = ".".join(keys)
    has_wrappers = any(wrapper in text for wrapper in wrappers)
    found: dict[str, dict[str, str]] = {}
    for key in keys:
        is_wrapped = has_wrappers and not wrappers.isdisjoint(key.split("."))
        start = 0
        while True:
            rest = key[start:]
            if is_wrapped and rest.partition(".")[0] not in wrappers:
                rest = unwrapped(rest, wrappers)
            if rest in known:
                found.setdefault(key[:start], {})[rest] = key
            start = key.find(".", start) + 1
            if not start:
                break
    return dict(sorted(found.items(), key=lambda item: (-len(item[1]), len(item[0]))))
