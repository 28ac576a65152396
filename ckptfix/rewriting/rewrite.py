"""Applying a plan to the tree that a checkpoint holds. No tensor is moved until it is written."""

from __future__ import annotations

from dataclasses import dataclass, field

from ckptfix.formats.checkpoint import Checkpoint, Unsupported
from ckptfix.formats.tensor import Tensor
from ckptfix.rewriting import keys, optimizer, paddle_names
from ckptfix.rewriting.changes import Changes
from ckptfix.rewriting.copies import Copy, Findings, find_copies
from ckptfix.rewriting.lora import rewrite_adapter
from ckptfix.rewriting.moments import carry_states, uncertain
from ckptfix.rewriting.options import Options, Report
from ckptfix.rewriting.recognition import check_not_sliced, no_model
from ckptfix.rewriting.stamps import last_plan
from ckptfix.rewriting.tree import Node, is_module, is_optimizer, listed, walk
from ckptfix.rewriting.weights import Speller, install, new_tensors, ties_left_out


@dataclass
class Edits:
    """What has been done to a tree."""

    tensors: int = 0
    copies: list[str] = field(default_factory=list)
    optimizers: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    touched: set[str] = field(default_factory=set)  # Entries of the root; in a folder, its files.
    up_to_date: bool = False

    def touch(self, node: Node) -> None:
        self.touched.add(node.path[0] if node.path else "")

    def count(self, node: Node, name: str, tensors: int) -> None:
        self.tensors += tensors
        self.copies.append(name)
        self.touch(node)

    def report(self, format_name: str, size: int) -> Report:
        found = tuple(self.copies), tuple(self.optimizers), tuple(self.notes)
        return Report(format_name, self.tensors, size, *found, self.up_to_date)


def rewrite(checkpoint: Checkpoint, changes: Changes, options: Options) -> Edits:
    """Edit every copy of the model in the tree, and all that depends on its names or its order."""
    edits = Edits()
    nodes = list(walk(checkpoint.root))
    check_not_sliced(nodes)
    adapters = {id(adapter.weights): adapter for adapter in checkpoint.adapters}
    optimizers = [node for node in nodes if optimizer.holds_state(node)]
    apart = {id(node.value) for node in optimizers} | adapters.keys()
    rest = [node for node in nodes if apart.isdisjoint((id(node.value), id(node.parent)))]
    found = find_copies(rest, changes, options)
    has_only_optimizers = optimizers and not any(found.foreign)
    if not (found.copies or found.lists or adapters or has_only_optimizers):
        raise no_model(nodes, changes.plan.old.name, options.key)

    for node in optimizers:  # First, while the weights still have their old keys.
        _carry_optimizer(node, found, checkpoint, changes, options, edits)
    for copy in found.copies:
        _rewrite_copy(copy, found, checkpoint, changes, options, edits)
    for node in found.lists:
        _rewrite_list(node, changes, edits)
    for node in nodes:
        if id(node.value) in adapters:
            edits.count(node, node.name, rewrite_adapter(adapters[id(node.value)], changes))
    if modules := [node.name for node in nodes if is_module(node.value)]:
        edits.notes.append(f"{listed(modules)}: a pickled module is left as it is")
    if checkpoint.companion and not optimizers:
        edits.notes += _about_optimizer_file(checkpoint, changes, options)
    return edits


def _carry_optimizer(
    node: Node,
    found: Findings,
    checkpoint: Checkpoint,
    changes: Changes,
    options: Options,
    edits: Edits,
) -> None:
    if options.drop_optimizer:
        optimizer.drop(node)
        edits.notes.append(f"dropped the optimizer state in '{node.name}'")
    else:
        if is_optimizer(node.value):
            is_carried = optimizer.Optimizer(node, changes).carry(found)
        else:
            is_carried = _carry_paddle_optimizer(node, found, checkpoint, changes)
        if not is_carried:
            return
        edits.optimizers.append(node.name)
    edits.touch(node)


def _carry_paddle_optimizer(
    node: Node, found: Findings, checkpoint: Checkpoint, changes: Changes
) -> bool:
    """Only the weights' file says which internal name each parameter has."""
    companion = checkpoint.companion
    if companion and not found.copies:
        if last_plan(companion) != last_plan(checkpoint):
            raise uncertain("the .pdparams beside it has been fixed, and has lost the old names")
        found = find_copies(list(walk(companion.root)), changes, Options())
    if found.copies:
        return paddle_names.carry(node.value, found.copies[0].tensors, changes)
    if changes.keeps_positions:
        return False
    raise uncertain("the .pdparams of the same name, which names its parameters, is not beside it")


def _about_optimizer_file(checkpoint: Checkpoint, changes: Changes, options: Options) -> list[str]:
    assert checkpoint.companion
    if changes.keeps_positions or last_plan(checkpoint.companion) != last_plan(checkpoint):
        return []
    if options.in_place and not options.drop_optimizer:
        raise Unsupported(
            "the .pdopt beside it must be fixed too, which takes the names in this file",
            "fix the .pdopt first, or their folder, or give --drop-optimizer",
        )
    return ["the .pdopt beside it does not fit the new model until it is fixed too"]


def _rewrite_copy(
    copy: Copy,
    found: Findings,
    checkpoint: Checkpoint,
    changes: Changes,
    options: Options,
    edits: Edits,
) -> None:
    prefix = _stripped(copy, found) if options.strip_prefix else copy.prefix
    spell = Speller(copy, changes, prefix, keep_wrappers=not options.strip_prefix)
    tensors: dict[str, Tensor] = {}
    if not copy.is_slot:
        tensors = new_tensors(copy.tensors, changes)
        left_out = ties_left_out(tensors, copy.tensors, changes, always=False)
        tensors = {key: tensor for key, tensor in tensors.items() if key not in left_out}
        _rename_tie_records(checkpoint.metadata, copy, left_out, spell)
        if changes.plan.new.framework == "paddle":
            tensors = paddle_names.relabelled(tensors, copy.tensors, changes)
        edits.count(copy.node, copy.name, len(tensors))
    elif options.drop_optimizer:
        edits.notes.append(f"dropped the optimizer state in '{copy.name}'")
        for key in keys.BIAS_CORRECTIONS:
            copy.node.value.pop(key, None)
    else:
        states = carry_states({k: {copy.name: v} for k, v in copy.tensors.items()}, changes)
        tensors = {key: state[copy.name] for key, state in states.items()}
        edits.optimizers.append(copy.name)
    install(copy, tensors, spell)


def _stripped(copy: Copy, found: Findings) -> str:
    """Only the first copy in a dict can lose all of its prefix."""
    first = next(each for each in found.copies if each.node.value is copy.node.value)
    if copy is first or copy.is_slot:
        return copy.prefix.removesuffix(first.prefix)
    return keys.unwrapped(copy.prefix, keys.WRAPPERS)


def _rename_tie_records(
    metadata: dict[str, str], copy: Copy, left_out: dict[str, str], spell: Speller
) -> None:
    """safetensors' `save_model` records each key that it leaves out, with the one that stays."""
    ties = spell.changes.plan.old.ties
    recorded = [metadata.pop(copy.prefix + key, None) for key in {*ties, *ties.values()}]
    if any(recorded):
        metadata |= {spell(key): spell(kept) for key, kept in left_out.items()}


def _rewrite_list(node: Node, changes: Changes, edits: Edits) -> None:
    if changes.keeps_positions:
        return
    plan = changes.plan
    old = changes.parameters_like([tensor.shape for tensor in node.value])
    with_frozen = len(old) == len(plan.old.parameters)
    wanted = [key for key in plan.new.parameters if with_frozen or key not in plan.new.frozen]
    tensors = new_tensors(dict(zip(old, node.value, strict=True)), changes)
    absent = [key for key in wanted if key not in tensors]
    if absent or not isinstance(node.value, list):
        problem = f"has no values for {listed(absent)}" if absent else "is a tuple"
        raise Unsupported(
            f"'{node.name}' lists the parameters by position, and {problem}",
            "give --key to fix only the model, and start that list afresh",
        )
    node.value[:] = [tensors[key] for key in wanted]
    edits.count(node, node.name, len(wanted))
