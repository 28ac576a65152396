"""Drawing the census, and building its models for real. This runs beside the libraries."""

from __future__ import annotations

import inspect
import os
import random
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

SEED = "census"
ARCHITECTURES = 120
MINDCV_NETWORKS = 32

Record = dict[str, Any]


def _shuffled(names: Iterable[str]) -> list[str]:
    ordered = sorted(names)
    random.Random(SEED).shuffle(ordered)
    return ordered


def _one_of(family: str, names: Iterable[str]) -> str:
    return random.Random(f"{SEED} {family}").choice(sorted(names))


def _torch_contents(model: Any) -> Record:
    state = model.state_dict(keep_vars=True)
    first: dict[int, str] = {}
    ties = {key: first.setdefault(id(tensor), key) for key, tensor in state.items()}
    return {
        "shapes": {key: list(tensor.shape) for key, tensor in state.items()},
        "parameters": [first[id(each)] for each in model.parameters()],
        "ties": {key: original for key, original in ties.items() if key != original},
    }


def _on_meta(make: Callable[[], Any]) -> Record:
    import torch

    with torch.device("meta"):
        return _torch_contents(make())


def _on_meta_or_cpu(make: Callable[[], Any]) -> Record:
    try:
        return _on_meta(make)
    except (NotImplementedError, RuntimeError):  # The constructor reads the values of a tensor.
        return _torch_contents(make())


def _mindspore_contents(make: Callable[[], Any]) -> Record:
    network = make()
    return {
        "shapes": {each.name: list(each.shape) for each in network.get_parameters()},
        "parameters": [each.name for each in network.trainable_params()],
        "ties": {},  # A shared parameter has one name, and is saved once.
    }


def _built(
    calls: Iterable[tuple[Any, str]], contents: Callable[[Callable[[], Any]], Record]
) -> Iterator[Record]:
    """Evaluate each call in the file that defines its maker, as ckptfix will read it."""
    for maker, arguments in calls:
        module = sys.modules[inspect.unwrap(maker).__module__]
        call = f"{maker.__name__}({arguments})"
        try:
            found = contents(lambda: eval(call, vars(module)))  # noqa: B023
        except Exception as error:
            print(f"left out, as the library cannot build it: {call}: {error!r:.120}")
        else:
            file = module.__name__.replace(".", "/") + ".py"
            yield {"name": maker.__name__, "model": f"{file}::{call}", **found}


def torchvision() -> list[Record]:
    from torchvision import models

    makers = map(models.get_model_builder, models.list_models(module=models))
    return list(_built(((each, "") for each in makers), _on_meta_or_cpu))


def timm(names: list[str] | None = None) -> list[Record]:
    """One model of each family, or those of `names` that this release has."""
    from timm import models

    if names is None:
        names = [_one_of(each, models.list_models(module=each)) for each in models.list_modules()]
    makers = map(models.model_entrypoint, filter(models.is_model, names))
    return list(_built(((each, "") for each in makers), _on_meta_or_cpu))


def transformers() -> list[Record]:
    """For each architecture, one of the classes that the Auto classes offer, at its defaults."""
    os.environ["HF_HUB_OFFLINE"] = "1"  # Some default configs would fetch a backbone's.
    import transformers as library
    from transformers.models.auto import configuration_auto, modeling_auto

    offered: dict[str, set[str]] = {}
    for title, table in vars(modeling_auto).items():
        if title.startswith("MODEL_") and title.endswith("_MAPPING_NAMES"):
            for kind, names in table.items():
                offered.setdefault(kind, set()).update([names] if isinstance(names, str) else names)

    def calls() -> Iterator[tuple[Any, str]]:
        seen = set()
        for kind in _shuffled(offered.keys() & configuration_auto.CONFIG_MAPPING_NAMES.keys()):
            maker = getattr(library, _one_of(kind, offered[kind]), None)
            # A class that needs a library which is missing is replaced by a dummy.
            if inspect.isclass(maker) and issubclass(maker, library.PreTrainedModel):
                if maker.__module__ not in seen:
                    yield maker, f"{maker.config_class.__name__}()"
                seen.add(maker.__module__)

    return list(islice(_built(calls(), _on_meta), ARCHITECTURES))


def mindcv() -> list[Record]:
    from mindcv.models import registry

    families = _shuffled(registry.list_modules())
    names = (_one_of(each, registry.list_models(module=each)) for each in families)
    calls = ((registry.model_entrypoint(each), "") for each in names)
    return list(islice(_built(calls, _mindspore_contents), MINDCV_NETWORKS))
