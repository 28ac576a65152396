"""Paddle's optimizer state, which knows its parameters by internal names such as `linear_6.w_0`.

The number counts the layers of one type as they are built, so a reorder gives it to another.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from ckptfix.formats.tensor import Tensor
from ckptfix.plan import Side
from ckptfix.recipes import Take
from ckptfix.rewriting.changes import Changes
from ckptfix.rewriting.keys import parent
from ckptfix.rewriting.moments import carry_states, uncertain
from ckptfix.rewriting.tree import tensors_in

_NAME = re.compile(r"(\w+)_(\d+)\.([wb])_\d+")
_SLOT = re.compile(
    r"(.+?)((?:_fp32_master_\d+)?_(?:moment[12]?(?:_max)?|beta[12]_pow_acc|velocity|momentum|"
    r"mean_square|mean_grad|inf_norm|_avg_squared_\w+?)_\d+)|(.+\.[wb]_\d+)(_\w+)"
)
_MASTERS = "master_weights"


class _Naming(NamedTuple):
    layer_types: dict[str, str]  # By module.
    letters: dict[str, str]  # By parameter: "w" or "b".


def is_optimizer_state(value: Any) -> bool:
    tensors = tensors_in(value)
    return bool(tensors) and all(t.label and _SLOT.fullmatch(key) for key, t in tensors.items())


def new_names(names: Mapping[str, str], changes: Changes) -> dict[str, str] | None:
    """Predict the new parameters' internal names, if the same rule gives the old ones theirs."""
    plan = changes.plan
    if not all(key in names for key in plan.old.parameters):
        return None
    parsed = {key: match for key in plan.old.parameters if (match := _NAME.fullmatch(names[key]))}
    old = _Naming(
        {parent(k): m[1] for k, m in parsed.items()}, {k: m[3] for k, m in parsed.items()}
    )
    starts = {match[1]: int(match[2]) for match in reversed(parsed.values())}
    if _numbered(plan.old, old, starts) != {key: names[key] for key in parsed}:
        return None
    by_class = {plan.old.classes.get(module): kind for module, kind in old.layer_types.items()}
    by_class.pop(None, None)
    new, given = _Naming({}, {}), {}
    for key in plan.new.parameters:
        source = next((changes.first(each) for each in changes.sources.get(key, ())), "")
        if source in names and source not in parsed:  # The code names it.
            if not isinstance(plan.rules[key].recipe, Take):
                return None
            given[key] = names[source]
            continue
        if class_name := plan.new.classes.get(parent(key)):
            kind = by_class.get(class_name) or _snake_case(class_name)
        elif source in parsed:
            kind = parsed[source][1]
        else:
            return None
        new.layer_types[parent(key)] = kind
        new.letters[key] = old.letters.get(source, "b" if key.endswith("bias") else "w")
    return _numbered(plan.new, new, starts) | given


def _numbered(side: Side, naming: _Naming, starts: dict[str, int]) -> dict[str, str]:
    counts: Counter[Any] = Counter(starts)
    layers: dict[str, str] = {}
    names = {}
    for key in (key for key in side.parameters if key in naming.letters):
        module, letter = parent(key), naming.letters[key]
        if module not in layers:
            kind = naming.layer_types[module]
            layers[module] = f"{kind}_{counts[kind]}"
            counts[kind] += 1
        names[key] = f"{layers[module]}.{letter}_{counts[module, letter]}"
        counts[module, letter] += 1
    return names


def _snake_case(class_name: str) -> str:
    words = re.sub("(.)([A-Z][a-z]+)", r"\1_\2", class_name)
    return re.sub("([a-z])([A-Z])", r"\1_\2", words).lower()


def relabelled(
    made: Mapping[str, Tensor], old: Mapping[str, Tensor], changes: Changes
) -> dict[str, Tensor]:
    """Give new tensors the names that the new code will, so that a later fix can rely on them."""
    if not all(tensor.label for tensor in old.values()):
        return dict(made)
    names = new_names({key: tensor.label or "" for key, tensor in old.items()}, changes)
    if names is None and changes.keeps_positions:
        return dict(made)
    ties = changes.plan.new.ties
    return {k: replace(t, label=(names or {}).get(ties.get(k, k), k)) for k, t in made.items()}


def slots_of(state: dict[Any, Any]) -> dict[str, dict[str, Tensor]]:
    """Optimizer state by internal name, then by what follows that name."""
    slots: dict[str, dict[str, Tensor]] = {}
    for key, tensor in tensors_in(state).items():
        match = _SLOT.fullmatch(key)
        assert match
        slots.setdefault(match[1] or match[3], {})[match[2] or match[4]] = tensor
    for name, tensor in tensors_in(state.get(_MASTERS)).items():
        slots.setdefault(name, {})[_MASTERS] = tensor
    return slots


def carry(state: dict[Any, Any], model: Mapping[str, Tensor], changes: Changes) -> bool:
    """Move the state of a copy of the old model. False means that it is right as it stands."""
    plan = changes.plan
    names = {key: tensor.label for key, tensor in model.items() if tensor.label}
    renamed, slots = new_names(names, changes), slots_of(state)
    if renamed is None:
        if changes.keeps_positions:
            return False
        raise uncertain("its layers were not built in the order in which they are registered")
    if changes.keeps_positions and list(renamed.values()) == [
        names[k] for k in plan.old.parameters
    ]:
        return False
    if slots.keys() - names.values():
        raise uncertain("it holds parameters that are not the old model's")
    carried = carry_states({key: slots.get(name, {}) for key, name in names.items()}, changes)
    for key in list(tensors_in(state)):
        del state[key]
    masters = state[_MASTERS] if tensors_in(state.get(_MASTERS)) else {}
    masters.clear()
    for key, own in carried.items():
        for ending, tensor in own.items():
            if ending == _MASTERS:
                masters[renamed[key]] = tensor
            else:
                state[renamed[key] + ending] = replace(tensor, label=renamed[key] + ending)
    return True
