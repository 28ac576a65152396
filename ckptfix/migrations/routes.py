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
    return along(steps, state, given, where, backwards, from_source(lineage, start, end))


def along(
    steps: Sequence[Step],
    state: Mapping[str, Shape],
    given: Given,
    where: str,
    backwards: bool,
    otherwise: str = "",
) -> Plan:
    """`otherwise` is the remedy for a checkpoint that the steps do not cover."""
    plans: list[Plan] = []
    for step in steps:
        name, entry = step.migration.name, step.entry
        if entry.broken:
            cause = f"{name} broke with earlier checkpoints on purpose ({entry.broken})"
            stop = f"stop at --to {step.migration.number - 1}, and " * bool(plans and not backwards)
            remedy = f"{stop}use it with the code of {step.migration.parent[:12]}"
            raise Refusal(where, cause, remedy)
        rewrite = entry.rewrite.reverse() if backwards else entry.rewrite
        if rewrite is None:
            raise Refusal(where, f"{name} cannot be undone", otherwise)
        shapes = plans[-1].new.shapes if plans else state
        try:
            plans.append(rewrite.plan(shapes, whole_numbers(given), entry.model.partition("::")[2]))
            _check_conditions(rewrite, given)
        except Unbound as unbound:
            raise Refusal(where, *_about_value(name, rewrite, unbound.name, given)) from None
        except Misfit as misfit:
            if used := [f"{k}={given[k]!r}" for k in sorted(rewrite.arguments() & given.keys())]:
                otherwise = f"check {', '.join(used)}, or {otherwise}"
            raise not_covered(step, misfit, where, otherwise) from None
    return reduce(Plan.then, plans)


def _about_value(migration: str, rewrite: Rewrite, name: str, given: Given) -> tuple[str, str]:
    """The cause and the remedy, for an argument that has no usable value."""
    cause = f"{migration} depends on the model's {name}, which no shape shows"
    if name in rewrite.only_if:
        pairs = (f"{key}={value!r}" for key, value in rewrite.only_if.items())
        flags = shlex.join(word for each in pairs for word in ("--set", each))
        return cause, f"if it is true of this checkpoint, add {flags}"
    if name in given:
        cause = f"{migration} needs a whole number for {name}, not {given[name]!r}"
    return cause, f"give it with --set {name}=N"


def _check_conditions(rewrite: Rewrite, given: Given) -> None:
    for name, wanted in rewrite.only_if.items():
        if name not in given:
            raise Unbound(name)
        if not same(given[name], wanted):
            raise Misfit(f"its {name} is {given[name]!r}, not {wanted!r}")


def not_covered(step: Step, misfit: Misfit, where: str, remedy: str) -> Refusal:
    cause = f"{step.migration.name} was not shown to cover this checkpoint: {misfit}"
    return Refusal(where, cause, remedy)


def from_source(lineage: Lineage, start: int, end: int) -> str:
    named = shlex.join(lineage.code(age).partition("(")[0] for age in (start, end))
    return f"work from the source code instead, with `ckptfix {named} SRC DST`"
