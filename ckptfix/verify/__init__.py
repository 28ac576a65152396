"""Proof by running: the old and the new model, each with its checkpoint, on the same inputs.

This is the only part of ckptfix that runs the user's code, and it does so in child processes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

from ckptfix.errors import Refusal
from ckptfix.verify import comparing, inputs, processes
from ckptfix.verify.comparing import Observation, Verdict
from ckptfix.verify.inputs import Input
from ckptfix.verify.processes import Ask, Failed, Subject
from ckptfix.verify.weights import Weights, saved_weights

__all__ = ["Input", "Settings", "Subject", "Verdict", "verify"]

Start = Callable[[Subject], AbstractContextManager[Ask]]
SEEDS = (1, 2)  # A second set of inputs shows whether the outputs depend on them at all.


@dataclass(frozen=True, slots=True)
class Settings:
    inputs: Sequence[Input] = ()  # Without any, they are inferred from the old model's layers.
    tolerance: float = 1e-4
    key: str | None = None  # Where the model is in the checkpoints.
    fresh: Sequence[str] = ()  # Globs over keys that the new checkpoint may lack.
    drop: Sequence[str] = ()  # Globs over keys that the old checkpoint may have to spare.


def verify(
    old: Subject, new: Subject, settings: Settings, start: Start = processes.start
) -> Verdict:
    """Compare every copy of the model in the checkpoints. One model is in memory at a time."""
    with start(old) as ask:
        built = ask("build")
        with saved_weights(old, built, settings.key, (), settings.drop) as copies:
            given = inputs.accepted(ask, old, built, settings.inputs)
            before = [_observe(ask, old, each, given, disturb=True) for each in copies]
    with (
        start(new) as ask,
        saved_weights(new, ask("build"), settings.key, settings.fresh) as copies,
    ):
        if len(copies) != len(before):
            cause = f"it holds {len(copies)} of the model, and {old.label} {len(before)}"
            raise Refusal(new.label, cause, "choose one with --key")
        after = [_observe(ask, new, each, given, disturb=False) for each in copies]
    return comparing.judge(before, after, given, settings.tolerance)


def _observe(
    ask: Ask, subject: Subject, weights: Weights, given: Sequence[Input], disturb: bool
) -> Observation:
    for key, array in weights.arrays():
        ask("load", key, array)
    first, second = (inputs.draw(given, seed) for seed in SEEDS)
    try:
        outputs, calls = ask("trace", first)
        runs = [outputs, ask("run", second)]
        disturbed = None
        if disturb:
            ask("disturb")
            disturbed = ask("run", first)
    except Failed as failure:
        cause = f"{subject.expression} fails on the inputs {inputs.spell(given)}: {failure.cause}"
        raise Refusal(failure.where, cause, "give inputs that both models take") from None
    return Observation(weights.name, runs, disturbed, calls, weights.is_coarse)
