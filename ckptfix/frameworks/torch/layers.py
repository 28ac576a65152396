"""Every class of `torch.nn`, by name."""

from __future__ import annotations

from typing import Any

from ckptfix.dataflow.unknown import Unknown
from ckptfix.frameworks.common.tables import first_argument
from ckptfix.frameworks.common.weightless import weightless
from ckptfix.frameworks.torch.basic import BASIC
from ckptfix.frameworks.torch.containers import CONTAINERS
from ckptfix.frameworks.torch.losses import LOSSES
from ckptfix.frameworks.torch.module import Module
from ckptfix.frameworks.torch.recurrent import RECURRENT
from ckptfix.frameworks.torch.tensors import FUNCTIONS
from ckptfix.frameworks.torch.transformer import TRANSFORMER


def _lazy(name: str, **defaults: Any) -> type:
    """A layer whose first size is left for its first input to settle."""

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        # Defaults stand in only for what is not given by position, after `eps` and `momentum`.
        missing = dict(list(defaults.items())[max(0, len(args) - 2) :])
        size = Unknown("it is set by the first input")
        BASIC[name].__init__(self, size, *args, **missing | kwargs)  # type: ignore[misc]

    return type(f"Lazy{name}", (BASIC[name],), {"__init__": __init__})


_LAZY = [
    _lazy("Linear"),
    *(_lazy(f"{name}{n}d") for name in ("Conv", "ConvTranspose", "BatchNorm") for n in (1, 2, 3)),
    *(_lazy(f"InstanceNorm{n}d", affine=True, track_running_stats=True) for n in (1, 2, 3)),
]


class FloatFunctional(Module):
    """Arithmetic with a place for an observer, as models that can be quantised spell it."""

    add, mul, cat, matmul = (staticmethod(FUNCTIONS[op]) for op in ("add", "mul", "cat", "matmul"))
    add_scalar, mul_scalar = add, mul

    def __init__(self) -> None:
        super().__init__()
        self.activation_post_process = BASIC["Identity"]()

    def add_relu(self, x: Any, y: Any) -> Any:
        return FUNCTIONS["relu"](x + y)


QUANTIZATION: dict[str, type] = {
    "nn.quantized.FloatFunctional": FloatFunctional,
    **{
        f"quantization.{name}": weightless(name, Module, first_argument, {})
        for name in ("QuantStub", "DeQuantStub")
    },
}
LAYERS: dict[str, type] = BASIC | {
    each.__name__: each for each in (Module, *CONTAINERS, *TRANSFORMER, *RECURRENT, *LOSSES, *_LAZY)
}
