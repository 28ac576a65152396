"""Saying why a checkpoint is not a model's."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ckptfix.analysis.arguments.fit import Fit, Saved, readings
from ckptfix.analysis.arguments.instance import Instance
from ckptfix.analysis.arguments.trials import template
from ckptfix.analysis.arguments.values import UNKNOWN
from ckptfix.errors import Refusal
from ckptfix.model import Evidence, Gap, Model

MOST_KEYS = 3


class DoesNotFit(Refusal):
    """The checkpoint is not the model's."""

    stray: str | None = None  # A key that the model lacks, if such keys are all that is wrong.
    nearest: Instance | None = None  # Set if arguments were searched for.
    may_be_newer: Callable[[], bool] = staticmethod(lambda: True)  # Saved by the new code.


def is_usable(model: Model, fit: Fit) -> bool:
    """Whether only buffers are lacking, if anything is: the plan may have no need of them."""
    lacks_weights = any(model.tensors[key].parameter for key in fit.unsaved)
    return fit.is_part and not lacks_weights


def check_typed(file: str, model: Model, evidence: Evidence) -> None:
    fits = [(saved, saved.fit(model)) for saved in readings(model, evidence)]
    if fits and not any(is_usable(model, fit) for _, fit in fits):
        name = model.name.partition("(")[0]
        remedy = f"check its arguments, or give {file}::{name} to have them learned"
        raise _refusal(file, model.name, model, *fits[0], remedy)


def check_learned(best: Instance) -> None:
    model, form, values = best.trial.model, best.form, best.trial.values
    if best.saved and not is_usable(model, best.fit):
        file = form.program.spec.file
        guessed = [x for x in form.leaves(values) if x.required and x.path not in values]
        example = form.spell({**values, **{each.path: UNKNOWN for each in guessed}})
        remedy = "check that this code saved it"
        if form.arguments:
            remedy += f", or pass the arguments, as in '{file}::{example}', or in --config"
        name = f"{form.name} with any arguments that were tried. The nearest is {model.name}"
        name = name if form.arguments else model.name
        refusal = _refusal(file, name, model, best.saved, best.fit, remedy)
        refusal.nearest = best
        raise refusal


def is_outgrown(nearest: Instance, successor: Instance) -> bool:
    """Whether a checkpoint that mostly fits has a kind of key that the new code did away with."""
    saved, fit, trial = nearest.saved, nearest.fit, successor.trial
    if not saved or saved.outside or fit.matched <= len(fit.strays):
        return False
    # Code that was not followed, or an argument that is new, may bring the old keys back.
    if trial.model.gaps or successor.assumed:
        return False
    gone = {*map(template, nearest.trial.shapes)} - {*map(template, trial.shapes)}
    return not gone.isdisjoint(saved.templates)


def _listed(keys: Sequence[str]) -> str:
    more = f" and {len(keys) - MOST_KEYS:,} more" if keys[MOST_KEYS:] else ""
    return ", ".join(f"'{key}'" for key in keys[:MOST_KEYS]) + more


def _refusal(file: str, name: str, model: Model, saved: Saved, fit: Fit, remedy: str) -> DoesNotFit:
    problems = []
    if fit.misshapen:
        key = fit.misshapen[0]
        shape = ["?" if size is None else size for size in model.tensors[key].shape or ()]
        more = f" ({len(fit.misshapen) - 1:,} more differ)" if fit.misshapen[1:] else ""
        problems.append(f"'{key}' has the shape {list(saved.shapes[key])}, not {shape}{more}")
    if fit.strays:
        problems.append(f"it holds {_listed(fit.strays)}, which the model lacks")
    if fit.unsaved:
        problems.append(f"it lacks {_listed(fit.unsaved)}")
        if not (fit.strays or fit.misshapen):
            remedy += "; give --partial if it is meant to hold only a part"
    if gap := _suspect(model, [*fit.strays, *fit.unsaved, *fit.misshapen]):
        place = f" at {gap.where()}" if gap.where else ""
        problems.append(f"the cause may be code{place} that could not be followed ({gap.reason})")
    refusal = DoesNotFit(file, f"the checkpoint does not fit {name}: {'; '.join(problems)}", remedy)
    refusal.stray = fit.strays[0] if fit.strays and len(problems) == 1 else None
    return refusal


def _suspect(model: Model, keys: Sequence[str]) -> Gap | None:
    """The innermost gap around any of these keys, or else any gap that may hold tensors."""
    around = [
        gap
        for gap in model.gaps
        if not gap.path or any(f"{key}.".startswith(f"{gap.path}.") for key in keys)
    ]
    return max(around or model.gaps, key=lambda gap: len(gap.path), default=None)
