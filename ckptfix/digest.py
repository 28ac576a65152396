"""A hash of how a model uses its keys.

A swap leaves keys and shapes as they were, and is its own reverse. Only this tells a checkpoint
that already has the swap from one that needs it again because the code swapped back.
"""

from __future__ import annotations

import hashlib

from ckptfix.dataflow.graph import in_order
from ckptfix.model import Model


def digest(model: Model) -> str:
    flow = model.dataflow()
    keys = {tensor.identity: key for key, tensor in model.tensors.items()}
    outputs = [node for entry in flow.entries for _, node in entry.outputs]
    nodes = in_order(outputs, lambda node: node.inputs)
    numbers = {node: number for number, node in enumerate(nodes)}
    steps = [
        (
            node.op,
            [numbers[each] for each in node.inputs],
            _plain((node.arguments, node.detail)),
            keys.get(flow.identities[node]) if node in flow.identities else None,
        )
        for node in nodes
    ]
    return hashlib.sha256(repr((steps, model.parameters)).encode()).hexdigest()[:16]


def _plain(value: object) -> object:
    """What is spelled the same in every run."""
    if isinstance(value, tuple | list):
        return [_plain(each) for each in value]
    return value if isinstance(value, int | float | str | range) else None
