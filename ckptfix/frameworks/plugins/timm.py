"""timm: its registry of models, and the loading of their weights."""

from __future__ import annotations

from typing import Any

from ckptfix.frameworks.plugins import Lookup
from ckptfix.frameworks.plugins.stubs import nothing


def _factory(find: Any, model_name: str, module_filter: Any = None) -> Any:
    return find(model_name.partition(".")[0])


REPLACED: dict[str, Any] = {
    "is_model": Lookup("timm.models", lambda find, name: callable(_factory(find, name))),
    "model_entrypoint": Lookup("timm.models", _factory),
    **dict.fromkeys(("load_pretrained", "load_custom_pretrained", "load_checkpoint"), nothing),
}
