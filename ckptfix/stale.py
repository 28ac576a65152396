"""Keys that a checkpoint holds and the old model lacks, such as a buffer of a still older release.

They stand in the way of the fit, which comes before any matching, so `--drop` answers them here.
"""

from __future__ import annotations

import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from ckptfix import ast_extract
from ckptfix.analysis.arguments.misfit import DoesNotFit
from ckptfix.errors import Refusal
from ckptfix.globs import endings, matches
from ckptfix.matching.holdings import saved_state
from ckptfix.model import Evidence, Model
from ckptfix.plan import Answers, Plan
from ckptfix.recipes import Shape

Stale = Mapping[str, Shape]


def named(model: Model, evidence: Evidence, globs: Sequence[str]) -> Stale:
    """The stale keys that the globs name, in any copy of the model."""
    return {
        key: shape
        for state in (_copies(model, evidence) if globs else ())
        for key, shape in state.items()
        if _lacks(model, key) and matches([key], globs)
    }


def set_aside(old: str, context: ast_extract.Context, globs: Sequence[str]) -> Evidence:
    """The evidence without the stale keys that the globs name."""
    evidence = context.evidence
    # The globs may name the model's own keys too, and only the model can tell which those are.
    rest = _without(evidence, lambda key: matches(endings(key), globs))
    if rest == evidence:
        return evidence
    try:
        (model,) = ast_extract.extract(old, replace(context, evidence=replace(rest, partial=True)))
    except Refusal:
        return evidence
    stale = named(model, evidence, globs)
    known = stale.keys() | model.tensors.keys()
    return _without(evidence, lambda key: next((x for x in endings(key) if x in known), 0) in stale)


def advised(misfit: DoesNotFit) -> DoesNotFit:
    """The refusal, with the answer to it if keys that the model lacks are all that is wrong."""
    if misfit.stray:
        remedy = f"{misfit.remedy}; if they are stale, give --drop {shlex.quote(misfit.stray)}"
        better = DoesNotFit(misfit.where, misfit.cause, remedy)
        better.may_be_newer = misfit.may_be_newer
        return better
    return misfit


def for_matching(answers: Answers, stale: Stale, old: Model) -> Answers:
    """The answers, less the globs that name stale keys alone."""
    drop = [x for x in answers.drop if not matches(stale, [x]) or matches(old.tensors, [x])]
    return replace(answers, drop=tuple(drop))


def dropping(plan: Plan, stale: Stale) -> Plan:
    if not stale:
        return plan
    old = replace(plan.old, shapes={**plan.old.shapes, **stale})
    return replace(plan, old=old, dropped={**plan.dropped, **dict.fromkeys(stale, "--drop")})


def _copies(model: Model, evidence: Evidence) -> list[Mapping[str, Shape]]:
    """The states that hold as much of the model as any does, without their prefixes."""
    states = [saved_state(model, Evidence([each])) or {} for each in evidence.states]
    held = [len(state.keys() & model.tensors.keys()) for state in states]
    most = max(held, default=0)
    return [state for state, count in zip(states, held) if count == most]


def _lacks(model: Model, key: str) -> bool:
    unfollowed = (f"{gap.path}." for gap in model.gaps if gap.identity is not None)
    return key not in model.tensors and not f"{key}.".startswith(tuple(unfollowed))


def _without(evidence: Evidence, is_out: Callable[[str], bool]) -> Evidence:
    states = [{k: v for k, v in state.items() if not is_out(k)} for state in evidence.states]
    return replace(evidence, states=states)
