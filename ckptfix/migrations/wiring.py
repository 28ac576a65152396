"""Whether two models plainly give every weight the same job, which spares aligning them."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from ckptfix.analysis.python.statements import WHOLE_STATEMENT
from ckptfix.dataflow.graph import LAYOUT, SELECTION, Depends, Node, in_order
from ckptfix.model import Model


class _Wiring(NamedTuple):
    results: list[tuple[str, int]]  # With a hash of how each is computed, but for the steps.
    steps: set[tuple[str, int]]  # What is done to each element of a value alone, as an activation.


def is_plainly_same(old: Model, new: Model) -> bool:
    if holdings(old) != holdings(new):
        return False
    before, after = _wiring(old), _wiring(new)
    if before is None or after is None or before.results != after.results:
        return False
    # Activations that trade places are the same program as layers that do.
    kinds = [Counter(kind for kind, _ in each.steps) for each in (before, after)]
    return before.steps == after.steps or kinds[0] != kinds[1]


def holdings(model: Model) -> object:
    """All that decides which keys a model saves, and in which order an optimizer gets them."""
    tensors = [
        (x.key, x.shape, x.identity, x.doubt and x.doubt.call) for x in model.tensors.values()
    ]
    return tensors, model.parameters, [(gap.path, gap.call) for gap in model.gaps]


def _wiring(model: Model) -> _Wiring | None:
    """Nothing if the code was not followed to its end, or if it passes some layers by."""
    flow, keys = model.dataflow(), {info.identity: key for key, info in model.tensors.items()}
    is_cut_short = any(" raises " in why or WHOLE_STATEMENT in why for why, _ in flow.failures)
    if is_cut_short or any("." in entry.name for entry in flow.entries):
        return None
    outputs = (node for entry in flow.entries for _, node in entry.outputs)
    hashes, steps = dict[Node, int](), set[tuple[str, int]]()
    for node in in_order(outputs, lambda node: node.inputs):
        spelt = keys.get(flow.identities.get(node, -1)) or f"{node.op}{node.arguments}"
        live = {hashes[each] for each in node.inputs if each.depends}
        is_step = node.pointwise and len(live) == 1 and node.op not in LAYOUT | SELECTION
        if is_step and node.depends is Depends.INPUTS:
            hashes[node] = live.pop()
            steps.add((spelt, hashes[node]))
        else:
            hashes[node] = hash((spelt, repr(node.arm), *map(hashes.get, node.inputs)))
    used = {identity for node, identity in flow.identities.items() if node in hashes}
    if any(model.tensors[key].identity not in used for key in model.parameters):
        return None
    results = [(name, hashes[node]) for entry in flow.entries for name, node in entry.outputs]
    return _Wiring(results, steps)
