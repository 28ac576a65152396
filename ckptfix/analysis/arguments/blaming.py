"""Finding the typed or configured values with which a constructor fails.

The interpreter makes a gap of an operation that fails, so such a model may look whole.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple

from ckptfix.analysis.arguments.form import Argument, Form
from ckptfix.analysis.arguments.starting import Start
from ckptfix.analysis.arguments.trials import Trial
from ckptfix.analysis.arguments.values import Path, Values, is_integer, is_plain, kind_of, spell
from ckptfix.analysis.python.opaque import FAILS
from ckptfix.errors import BadInput
from ckptfix.model import Model

_NO_SIZE = "would have a size that is no integer"


class WrongValue(BadInput):
    """The constructor fails with a value that was given."""

    names: Collection[str] = ()


class Blame(NamedTuple):
    values: Values
    complaint: str


class _Outcome(NamedTuple):
    complaints: list[str]
    raises: bool


def bad_shapes(model: Model) -> list[str]:
    """The frameworks refuse a size that is negative or no integer, and their stand-ins do not."""
    found = []
    for key, info in model.tensors.items():
        if info.shape is None or None in info.shape:
            layer = model.modules.get(info.path.rpartition(".")[0])
            if not (layer and layer.builtin and layer.class_name.startswith("Lazy")):
                found.append(f"'{key}' {_NO_SIZE}")
        elif any(size and size < 0 for size in info.shape):
            found.append(f"'{key}' would have a negative size")
    return found


def shows_failure(model: Model) -> bool:
    return any(FAILS in gap.reason for gap in model.gaps) or bool(bad_shapes(model))


def is_suspect(trial: Trial) -> bool:
    return bool(trial.faults or bad_shapes(trial.model))


def blame(start: Start, values: Values, suspects: Collection[Path]) -> Blame | None:
    """The fewest of the suspects that cause a failure which the build does not have without."""
    form, shop = start.form, start.shop

    def build(kept: Collection[Path]) -> _Outcome:
        chosen = {p: x for p, x in values.items() if p in kept or p not in suspects}
        if _needs_guesses(form, chosen):
            start.attempt(chosen)
        trial = shop.afresh(chosen)
        return _Outcome([*shop.complaints, *(bad_shapes(trial.model) if trial else ())], not trial)

    suspects = [path for path in suspects if is_plain(values[path])]
    if not (suspects and (whole := build(suspects)).complaints):
        return None
    usual = set(build(()).complaints)
    complaint = next((each for each in whole.complaints if each not in usual), None)
    if complaint is None:
        return None

    guilty = set(suspects)
    for path in suspects:
        if guilty != {path} and complaint in build(guilty - {path}).complaints:
            guilty.remove(path)
    # Some are left only because the build would fail sooner without them.
    guilty = {x for x in guilty if usual.issuperset(build(guilty - {x}).complaints)} or guilty
    found = {path: values[path] for path in suspects if path in guilty}
    if amiss := {p: x for p, x in found.items() if _is_amiss(x, form.arguments.get(p), complaint)}:
        return Blame(amiss, complaint)
    # A sound value can clash with a guess, or lead to code that the stand-ins get wrong.
    if _needs_guesses(form, values) and all(is_integer(x) and x > 0 for x in found.values()):
        return None
    is_sure = whole.raises or "(ZeroDivisionError" in complaint or "negative size" in complaint
    return Blame(found, complaint) if is_sure else None


def check(start: Start, values: Values, suspects: Collection[Path]) -> None:
    if found := blame(start, values, suspects):
        form = start.form
        given = ", ".join(f"{'.'.join(path)}={spell(x)}" for path, x in found.values.items())
        error = WrongValue(
            form.position() or form.program.spec.file,
            f"{form.name} cannot be built with {given}: {found.complaint}",
            "correct it in the config or the expression that gives it, or leave it out",
        )
        error.names = {path[-1] for path in found.values}
        raise error


def _needs_guesses(form: Form, values: Values) -> bool:
    return any(each.required and each.path not in values for each in form.leaves(values))


def _is_amiss(value: Any, argument: Argument | None, complaint: str) -> bool:
    """Whether a value is of another kind than one that works, or the complaint names it."""
    usual = argument.default if argument else None
    if _NO_SIZE in complaint:
        return is_integer(usual) and isinstance(value, str | float | None)
    if isinstance(value, str) and repr(value) in complaint:
        return True
    if usual is None:
        return f"'{type(value).__name__}'" in complaint
    kinds = {kind_of(value), kind_of(usual)} - {None}
    return type(value) is not type(usual) or len(kinds) > 1
