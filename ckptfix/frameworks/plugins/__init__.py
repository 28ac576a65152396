"""What is known of libraries that are read as source: their registries and their housekeeping.

A plug-in is a module here, named after the library. Its `REPLACED` gives what to use instead of
a top-level name of that library (`"is_torch_available"`), of one class's method
(`"PreTrainedModel.init_weights"`), or of a method of any class (`"*._init_weights"`). No plug-in
knows a model.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any, NamedTuple

Plugin = Mapping[str, Any]


class Lookup(NamedTuple):
    """Replaces a lookup in a registry that only importing the whole library would fill.

    `function` is first given a way to get any name of `module`.
    """

    module: str
    function: Callable[..., Any]


_READ_AS_SOURCE = frozenset({"transformers", "diffusers", "timm", "torchvision"})
# These are not read at all: nothing in them is a layer, or they have a stand-in in `utilities`.
WITHOUT_LAYERS = frozenset(
    """PIL cv2 huggingface_hub loguru matplotlib packaging pandas requests rich safetensors scipy
    sklearn tensorboard tensorboardX tokenizers tqdm wandb yaml""".split()
)
_STOOD_IN_FOR = frozenset({"lightning", "pytorch_lightning"})


def for_package(name: str) -> Plugin:
    if name not in _READ_AS_SOURCE:
        return {}
    replaced: Plugin = import_module(f"{__name__}.{name}").REPLACED
    return replaced


def stand_in(name: str) -> Mapping[str, Any] | None:
    """The dotted names of a library that is not read, or None if it is."""
    if name not in WITHOUT_LAYERS | _STOOD_IN_FOR:
        return None
    table: Mapping[str, Any] = import_module(f"{__name__}.utilities").NAMES
    return table
