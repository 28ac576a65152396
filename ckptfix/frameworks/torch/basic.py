"""The layers that other frameworks mirror, as subclasses of torch's `Module`."""

from __future__ import annotations

from ckptfix.frameworks.common.layers import BODIES, combine
from ckptfix.frameworks.common.weightless import WEIGHTLESS, weightless_layers
from ckptfix.frameworks.torch.module import Module

BASIC: dict[str, type] = combine(BODIES, Module) | weightless_layers(WEIGHTLESS, Module)
