"""What can be told about a checkpoint's model without its code."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ckptfix.errors import BadInput
from ckptfix.formats.checkpoint import Checkpoint
from ckptfix.formats.detection import Sources, reading
from ckptfix.formats.documents import read_json
from ckptfix.formats.tensor import Tensor
from ckptfix.model import Evidence
from ckptfix.recipes import Shape
from ckptfix.rewriting import keys, paddle_names
from ckptfix.rewriting.lora import base_shapes
from ckptfix.rewriting.recognition import check_not_a_module, check_not_sliced, no_model
from ckptfix.rewriting.tree import Node, dotted, is_at, state_of, tensors_in, walk

_CONFIG_KEYS = ("config", "model_config", "hyper_parameters", "hparams", "cfg", "args")
_CONFIG_FILES = ("config.json", "model_config.json")
_MAX_CONFIG_VALUES = 1_000_000
_MAX_CONFIG_DEPTH = 32
_NOT_PLAIN = object()

State = dict[str, Shape]


def gather(checkpoint: Checkpoint, path: Path, key: str | None) -> Evidence:
    nodes = list(walk(checkpoint.root))
    configs = [*_stored_configs(nodes), *_configs_beside(path)]
    if checkpoint.companion and paddle_names.is_optimizer_state(checkpoint.root):
        nodes = list(walk(checkpoint.companion.root))
    if checkpoint.adapters:
        return Evidence([base_shapes(each) for each in checkpoint.adapters], configs, partial=True)
    return Evidence(_candidate_states(checkpoint, nodes, key), configs)


def _candidate_states(
    checkpoint: Checkpoint, nodes: Sequence[Node], key: str | None
) -> list[State]:
    """The state dicts in a tree, the largest first, each in the readings that it allows."""
    check_not_sliced(nodes)
    is_mindspore = checkpoint.format == "MindSpore" or checkpoint.metadata.get("format") == "ms"
    found = [tensors for node in nodes if (tensors := _tensors_at(node, key))]
    if not any("." in name for tensors in found for name in tensors):
        check_not_a_module(nodes)
    if not found and key is not None:
        raise no_model(nodes, "a model", key)
    ordered: list[State] = []
    states: dict[int, list[State]] = {}  # By the hash of their keys.
    for tensors in sorted(found, key=len, reverse=True):
        for state in _readings({name: t.shape for name, t in tensors.items()}, is_mindspore):
            alike = states.setdefault(hash(tuple(state)), [])
            if state and state not in alike:
                alike.append(state)
                ordered.append(state)
    return ordered


def _tensors_at(node: Node, key: str | None) -> dict[str, Tensor]:
    tensors = {} if paddle_names.is_optimizer_state(node.value) else tensors_in(node.value)
    if key is None or is_at(node.name, key):
        return tensors
    prefix = dotted(key).removeprefix(f"{node.name}.") + "."
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}


def _readings(state: State, is_mindspore: bool) -> Iterator[State]:
    """Only the model knows whether `module` is a wrapper, or a scalar a weight or a counter."""
    if is_mindspore:
        state = {
            key: shape
            for key, shape in state.items()
            if not (key.partition(".")[0] in keys.SLOTS and key.partition(".")[2] in state)
        }
    weights = {k: v for k, v in state.items() if not (is_mindspore and keys.is_counter(k))}
    if "n_averaged" in weights and all(k.startswith(("module.", "n_averaged")) for k in weights):
        del weights["n_averaged"]
    bare = _without_wrappers(weights)
    yield bare
    yield {key: shape for key, shape in bare.items() if "." in key or shape != ()}
    if is_mindspore:
        yield {key: shape for key, shape in bare.items() if "." in key}
    if "module" in "".join(bare):
        yield {keys.unwrapped(key, keys.WRAPPERS): shape for key, shape in bare.items()}
    yield state


def _without_wrappers(state: State) -> State:
    inner = keys.WRAPPERS - {"module"}
    if any(wrapper in "".join(state) for wrapper in inner):
        state = {keys.unwrapped(key, inner): shape for key, shape in state.items()}
    while state and all(key.startswith("module.") for key in state):
        state = {key.removeprefix("module."): shape for key, shape in state.items()}
    return state


def _stored_configs(nodes: Sequence[Node]) -> Iterator[Mapping[str, Any]]:
    holders = [node.value for node in nodes if isinstance(node.value, dict) and len(node.path) < 3]
    for key in _CONFIG_KEYS:
        for holder in holders:
            config = _Plain().of(holder[key], 0) if key in holder else None
            if isinstance(config, dict) and config:
                yield config


def _configs_beside(src: Path) -> Iterator[Mapping[str, Any]]:
    for name in _CONFIG_FILES:
        path = (src if src.is_dir() else src.parent) / name
        # It may have nothing to do with the checkpoint. Without it, there are more questions.
        with suppress(BadInput), Sources() as sources, reading(path):
            yield read_json(sources.open(path))


class _Plain:
    """Pickled configs as dicts, lists and scalars. Whatever is anything else is left out."""

    def __init__(self) -> None:
        self._budget = _MAX_CONFIG_VALUES

    def of(self, value: Any, depth: int) -> Any:
        self._budget -= 1
        if self._budget < 0 or depth > _MAX_CONFIG_DEPTH:
            return _NOT_PLAIN
        if value is None or isinstance(value, bool | int | float):
            return value
        if isinstance(value, str):
            return str(value)
        if isinstance(value, list | tuple):
            elements = [self.of(each, depth + 1) for each in value]
            return _NOT_PLAIN if _NOT_PLAIN in elements else type(value)(elements)
        if not isinstance(value, dict):
            return _NOT_PLAIN
        state = state_of(value)
        if "_metadata" in state and "_parent" in state:  # A container or a value of omegaconf's.
            content = self.of(state.get("_content", state.get("_val")), depth + 1)
            is_unresolved = isinstance(content, str) and (content == "???" or "${" in content)
            return _NOT_PLAIN if is_unresolved else content
        if type(value) is not dict and not len(value) and not state:
            return _NOT_PLAIN
        items = value.items() if len(value) else state.items()
        plain = {str(k): self.of(v, depth + 1) for k, v in items if isinstance(k, str | int)}
        return {key: each for key, each in plain.items() if each is not _NOT_PLAIN}
