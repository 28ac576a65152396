"""Whether sealed parts get the channels that they got before, and hand them on as before."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from ckptfix.analysis.python.statements import WHOLE_STATEMENT
from ckptfix.dataflow.graph import LAYOUT, SELECTION, Dataflow, Node, in_order
from ckptfix.migrations.learning.samples import Sample
from ckptfix.model import Model


class _Wiring(NamedTuple):
    values: set[int]  # A hash of how each is computed, but for the steps.
    steps: set[tuple[str, int]]  # Operations on each element alone, with their values.


def is_wired_alike(sample: Sample) -> bool:
    models = sample.old.model, sample.new.model
    if any(_went_astray(each.dataflow()) for each in models):
        return False
    old, new = map(_wiring, models)
    # Activations that trade places are the same program as layers that do.
    kinds = [Counter(kind for kind, _ in each.steps) for each in (old, new)]
    return old.values == new.values and (old.steps == new.steps or kinds[0] != kinds[1])


def _went_astray(flow: Dataflow) -> bool:
    """Not knowing what a part returns, the code may have stopped, or have passed layers by."""
    is_cut_short = any(" raises " in why or WHOLE_STATEMENT in why for why, _ in flow.failures)
    return is_cut_short or any("." in entry.name for entry in flow.entries)


def _wiring(model: Model) -> _Wiring:
    flow, keys = model.dataflow(), {info.identity: key for key, info in model.tensors.items()}
    outputs = (node for entry in flow.entries for _, node in entry.outputs)
    hashes, steps = dict[Node, int](), set[tuple[str, int]]()
    for node in in_order(outputs, lambda node: node.inputs):
        spelt = keys.get(flow.identities.get(node, -1)) or f"{node.op}{node.arguments}"
        live = {hashes[each] for each in node.inputs if each.depends}
        if node.pointwise and len(live) == 1 and node.op not in LAYOUT | SELECTION:
            hashes[node] = live.pop()
            steps.add((spelt, hashes[node]))
        else:
            hashes[node] = hash((spelt, *map(hashes.get, node.inputs)))
    return _Wiring({value for node, value in hashes.items() if node.depends}, steps)
