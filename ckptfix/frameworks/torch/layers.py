"""Every class of `torch.nn`, by name."""

from __future__ import annotations

from ckptfix.frameworks.common.layers import BODIES, combine
from ckptfix.frameworks.common.weightless import WEIGHTLESS, weightless_layers
from ckptfix.frameworks.torch.containers import CONTAINERS
from ckptfix.frameworks.torch.module import Module

LAYERS: dict[str, type] = {
    **{each.__name__: each for each in (Module, *CONTAINERS)},
    **combine(BODIES, Module),
    **weightless_layers(WEIGHTLESS, Module),
}
