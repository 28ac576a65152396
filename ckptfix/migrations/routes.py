"""One plan for all the migrations between two ages of a model."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

from ckptfix.analysis.arguments.values import same
from ckptfix.errors import Refusal
from ckptfix.migrations.history import Lineage, Step
from ckptfix.migrations.rules.expansion import Rewrite, whole_numbers
from ckptfix.migrations.rules.expressions import Unbound
from ckptfix.migrations.rules.layout import Misfit
from ckptfix.plan import Plan
from ckptfix.recipes import Shape

Given = Mapping[str, Any]  # The model's arguments, as far as they are known.


def route(
    lineage: Lineage, start: int, end: int, state: Mapping[str, Shape], given: Given, where: str
) -> Plan:
    """`start` and `end` differ. Raises `Refusal` unless every step is known to be right."""
    backwards = end < start
    steps = lineage.steps[end:start][::-1] if backwards else lineage.steps[start:end]
    return along(steps, state, given, where, backwards)


def along(
    steps: Sequence[Step], state: Mapping[str, Shape], given: Given, where: str, backwards: bool
) -> Plan:
    plans: list[Plan] = []
    for step in steps:
        plans.append(_plan(step, plans[-1].new.shapes if plans else state, given, where, backwards))
    return reduce(Plan.then, plans)


def _plan(
    step: Step, state: Mapping[str, Shape], given: Given, where: str, backwards: bool
) -> Plan:
    name, entry = step.migration.name, step.entry
    if entry.broken:
        cause = f"{name} broke with earlier checkpoints on purpose ({entry.broken})"
        raise Refusal(where, cause, f"use it with the code of {step.migration.parent[:12]}")
    rewrite = entry.rewrite.reverse() if backwards else entry.rewrite
    if rewrite is None:
        raise Refusal(where, f"{name} cannot be undone", from_source(step, backwards))
    try:
        plan = rewrite.plan(state, whole_numbers(given), entry.model.partition("::")[2])
        _check_conditions(rewrite, given)
    except Unbound as unbound:
        cause = f"{name} depends on the model's {unbound.name}, which no shape shows"
        remedy = f"give it with --set {unbound.name}=N"
        if unbound.name in rewrite.only_if:
            pairs = (f"{key}={value!r}" for key, value in rewrite.only_if.items())
            flags = shlex.join(word for each in pairs for word in ("--set", each))
            remedy = f"if it is true of this checkpoint, add {flags}"
        raise Refusal(where, cause, remedy) from None
    except Misfit as misfit:
        raise not_covered(step, misfit, where, backwards) from None
    return plan


def _check_conditions(rewrite: Rewrite, given: Given) -> None:
    for name, wanted in rewrite.only_if.items():
        if name not in given:
            raise Unbound(name)
        if not same(given[name], wanted):
            raise Misfit(f"its {name} is {given[name]!r}, not {wanted!r}")


def not_covered(step: Step, misfit: Misfit, where: str, backwards: bool = False) -> Refusal:
    cause = f"{step.migration.name} was not shown to cover this checkpoint: {misfit}"
    return Refusal(where, cause, from_source(step, backwards))


def from_source(step: Step, backwards: bool) -> str:
    models = [f"{step.migration.parent[:12]}:{step.entry.was}", step.entry.model]
    named = shlex.join(model.partition("(")[0] for model in models[:: -1 if backwards else 1])
    return f"work from the source code instead, with `ckptfix {named} SRC DST`"
