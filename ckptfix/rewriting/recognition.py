"""Checkpoints that can be read but not fixed: what they are, and how to get a state dict out."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from ckptfix.formats.checkpoint import Unsupported
from ckptfix.rewriting.tree import Node, is_module, listed, tensors_in

MERGE_RANKS = "merge the ranks with mindspore.transform_checkpoints or unified_safetensors first"
_DEEPSPEED = {"zero_stage", "single_partition_of_fp32_groups", "fp32_flat_groups", "ds_version"}


def check_not_sliced(nodes: Sequence[Node]) -> None:
    for node in nodes:
        if isinstance(node.value, dict) and not _DEEPSPEED.isdisjoint(node.value):
            raise Unsupported(
                "it is a DeepSpeed checkpoint, whose weights are flattened and sliced by rank",
                "get a state dict out with the zero_to_fp32.py that was saved beside it",
            )


def check_not_one_rank(path: Path) -> None:
    """Only a strategy file tells MindSpore's slices from the whole copies of data parallelism."""
    folder = path.absolute().parent
    if not re.fullmatch(r"rank_\d+", folder.name):
        return
    for around in (folder, *folder.parents[:2]):
        for strategy in around.glob("*strategy*"):
            if strategy.is_dir() or strategy.suffix in (".ckpt", ".json"):
                cause = f"it is one rank's slice of a model, as {strategy.name} describes"
                raise Unsupported(cause, MERGE_RANKS)


def check_not_a_module(nodes: Sequence[Node]) -> None:
    if any(is_module(node.value) for node in nodes):
        raise Unsupported(
            "it is a pickled module, not a state dict",
            "with the old code, get its weights out: "
            "torch.save(torch.load(PATH, weights_only=False).state_dict(), OUT)",
        )


def no_model(nodes: Sequence[Node], model: str, key: str | None) -> Unsupported:
    """The reason why nothing was found to fix."""
    check_not_a_module(nodes)
    states = [node for node in nodes if tensors_in(node.value)]
    if key is not None:
        places = listed((node.name for node in states if node.path), limit=8)
        return Unsupported(
            f"nothing at '{key}' fits {model}",
            f"give --key one of {places}" if places else "give a prefix of its keys, or no --key",
        )
    if not states:
        return Unsupported("it holds no tensors under names", "give a saved state dict")
    largest = max((tensors_in(node.value) for node in states), key=len)
    if any(".lora_" in name for name in largest):
        return Unsupported("it is an adapter, whose config names modules too", "give its folder")
    return Unsupported(
        f"the checkpoint does not fit {model}: it holds {listed(largest)}, and none of its keys",
        "check that the old model is the one that saved it",
    )
