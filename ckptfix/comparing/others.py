"""The script's other models that a checkpoint holds."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from os import fspath

from ckptfix import ast_extract
from ckptfix.comparing.comparison import Comparison
from ckptfix.comparing.reading import compare
from ckptfix.errors import CkptfixError, Refusal
from ckptfix.matching.holdings import saved_state
from ckptfix.model import Evidence, Model
from ckptfix.plan import Answers, PathName
from ckptfix.recipes import Shape


def check_other_models(
    found: Comparison, old: PathName, new: PathName, context: ast_extract.Context
) -> None:
    """A file can hold several of a script's models, as a GAN's does. None is passed over."""
    seen, states = [found], list(context.evidence.states)
    while "::" not in fspath(old):
        states = [each for each in states if not _holds(each, seen[-1].old)]
        try:
            rest = replace(context, evidence=replace(context.evidence, states=states))
            seen.append(compare(old, new, rest)[0] if states else found)
        except CkptfixError:
            return
        names = [each.old.modules[""].class_name for each in seen]
        if names[-1] in names[:-1]:
            return
        plan = seen[-1].plan(Answers())
        if plan.changed or plan.questions:
            cause = f"the checkpoint holds both {names[0]} and {names[-1]}, and {names[-1]} changed"
            remedy = f"fix one after the other, naming each as in {fspath(old)}::{names[-1]}"
            raise Refusal(fspath(old), cause, remedy)


def _holds(state: Mapping[str, Shape], model: Model) -> bool:
    """Whether most of a model's tensors are in a state dict, behind any prefix."""
    saved = saved_state(model, Evidence([state])) or {}
    return 2 * sum(saved.get(key) == x.shape for key, x in model.tensors.items()) > len(saved)
