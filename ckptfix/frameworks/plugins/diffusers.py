"""diffusers: its checks for optional packages, and the loading of weights."""

from __future__ import annotations

from typing import Any

from ckptfix.frameworks.plugins.stubs import always, from_elsewhere

REPLACED: dict[str, Any] = {
    "is_torch_available": always(True),
    "ModelMixin.from_pretrained": from_elsewhere,
}
