"""torchvision: its registry of models, and the loading of their weights."""

from __future__ import annotations

from typing import Any

from ckptfix.frameworks.plugins import Lookup
from ckptfix.frameworks.plugins.stubs import always, nothing

REPLACED: dict[str, Any] = {
    "get_model_builder": Lookup("torchvision.models", lambda find, name: find(name.lower())),
    "WeightsEnum.get_state_dict": always({}),
    "_log_api_usage_once": nothing,
}
