"""Taking the model out of one format and into another. Only its weights make the trip."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from ckptfix.formats.checkpoint import Checkpoint, FileCheckpoint, Unsupported
from ckptfix.formats.detection import EXTENSIONS, format_class
from ckptfix.formats.tensor import Tensor, in_memory
from ckptfix.rewriting.changes import Changes
from ckptfix.rewriting.copies import Copy, find_copies
from ckptfix.rewriting.evaluation import same_bytes
from ckptfix.rewriting.options import Options
from ckptfix.rewriting.recognition import check_not_sliced, no_model
from ckptfix.rewriting.rewrite import Edits
from ckptfix.rewriting.tree import Node, children, listed, walk
from ckptfix.rewriting.weights import new_tensors, ties_left_out


def target_format(source: Checkpoint, src: Path, dst: Path, changes: Changes) -> str | None:
    """The format that the output's extension names, if it is not the source's."""
    plan, extension = changes.plan, dst.suffix.lower()
    is_port = plan.old.framework != plan.new.framework
    name = EXTENSIONS.get(extension)
    if extension == src.suffix.lower() and not is_port:
        return None  # torch.save writes .pkl files too.
    if extension == ".ckpt":
        name = {"mindspore": "MindSpore", "paddle": "Paddle"}.get(plan.new.framework, name)
    if name is None or (source.format.startswith(name) and source.is_file and not is_port):
        return None
    return name


def convert_to(
    name: str, source: Checkpoint, changes: Changes, options: Options
) -> tuple[FileCheckpoint, Edits]:
    if source.adapters:
        raise Unsupported("an adapter needs its config beside it", "name a folder as the output")
    nodes = list(walk(source.root))
    check_not_sliced(nodes)
    copies = [copy for copy in find_copies(nodes, changes, options).copies if not copy.is_slot]
    if not copies:
        raise no_model(nodes, changes.plan.old.name, options.key)
    copy = _the_one(copies, changes)
    made = new_tensors(copy.tensors, changes)
    # Safetensors holds a tensor once, and `load_model` and transformers tie the rest again.
    stores_once = name == "safetensors" and changes.plan.new.framework == "torch"
    left_out = ties_left_out(made, copy.tensors, changes, always=True) if stores_once else {}
    plain = {id(tensor): replace(tensor, record=None, label=None) for tensor in made.values()}
    root = {key: plain[id(tensor)] for key, tensor in made.items() if key not in left_out}
    for dtype in {tensor.dtype for tensor in root.values()}:  # So that a dry run refuses too.
        list(format_class(name)({"": Tensor(dtype, (0,), 0, in_memory(b""))}).encode())
    flavour = {"mindspore": "ms", "paddle": "pd"}.get(changes.plan.new.framework, "pt")
    edits = Edits(len(root), [copy.name])
    if behind := _left_behind(nodes, copy):
        edits.notes.append(f"only the weights are converted; left behind: {listed(behind, 8)}")
    if left_out:
        edits.notes.append(
            f"tied tensors are stored once, without {listed(left_out)}; "
            "load them with safetensors' load_model or with transformers"
        )
    return format_class(name)(root, None, {"format": flavour} | left_out), edits


def _the_one(copies: list[Copy], changes: Changes) -> Copy:
    first, *others = [copy for copy in copies if not changes.missing(copy.tensors)] or copies
    for other in others:
        if other.tensors.keys() != first.tensors.keys() or not all(
            same_bytes(tensor, other.tensors[key]) for key, tensor in first.tensors.items()
        ):
            raise Unsupported(
                f"it holds the model more than once, as {listed(copy.name for copy in copies)}, "
                "and a conversion takes one",
                f"choose it, for example --key {first.name or other.name}",
            )
    return first


def _left_behind(nodes: list[Node], copy: Copy) -> list[str]:
    """What stands beside the copy, and beside each container that holds it."""
    own, path = set(copy.spellings.values()), copy.node.path
    holders = [node for node in nodes if node.path == path[: len(node.path)]]
    names = []
    for node in holders:
        for key, value in children(node.value):
            is_own = node is copy.node and type(value) is Tensor and key in own
            if (
                key not in (None, "_metadata")
                and not is_own
                and all(value is not h.value for h in holders)
            ):
                names.append(".".join((*node.path, str(key))))
    return names
