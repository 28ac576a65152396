"""Runs ckptfix on a case, and lets PyTorch say whether the result is right."""

import traceback
from typing import NamedTuple

import torch

import ckptfix
from tests.generated.changes import BREAKS


class Verdict(NamedTuple):
    kind: str  # "right", "asked", "wrong" or "crashed". Refusing what has no answer is right.
    detail: str = ""


def run(script, state, inputs):
    """The outputs of a script's model, after a strict load."""
    namespace = {}
    exec(script.source, namespace)
    model = namespace["Net"]().double().eval()
    model.load_state_dict(state)
    with torch.no_grad():
        outputs = model(*inputs)
    return outputs if isinstance(outputs, tuple) else (outputs,)


def agree(these, those):
    return all(
        a.shape == b.shape and torch.allclose(a, b, rtol=1e-6, atol=1e-8)
        for a, b in zip(these, those, strict=True)
    )


def dump(case, folder):
    """Write both scripts, and return how ckptfix is told of their models."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "old.py").write_text(case.old.source)
    (folder / "new.py").write_text(case.new.source)
    return f"{folder}/old.py::Net()", f"{folder}/new.py::Net()"


def judge(case, folder):
    try:
        plan = ckptfix.diff(*dump(case, folder))
        state = plan.convert(case.old.state)
    except ckptfix.Refusal as refusal:
        return Verdict("right" if case.last in BREAKS else "asked", refusal.cause)
    except Exception:
        return Verdict("crashed", traceback.format_exc(limit=-2))
    return assess(case, state)


def assess(case, state):
    """Judge a state dict by its outputs, since interchangeable layers allow several answers."""
    before = run(case.old, case.old.state, case.inputs)
    known = run(case.refactored, case.refactored.state, case.inputs)
    assert agree(before, known), "the generator's own answer is wrong"
    try:
        after = run(case.new, state, case.inputs)
    except RuntimeError as error:
        return Verdict("wrong", " ".join(str(error).split()))
    if case.last in BREAKS:
        right = agree(after, before)
    elif agree(after, run(case.new, case.new.state, case.inputs)):
        right = True
    else:
        # If the old model is symmetric, nothing shows which of two twins the change was made to.
        by_role = {each.role: state[key] for key, each in case.new.saved.items()}
        unchanged = {key: by_role[each.role] for key, each in case.refactored.saved.items()}
        right = bool(case.last) and agree(run(case.refactored, unchanged, case.inputs), before)
    if right:
        return Verdict("right")
    if case.last in BREAKS:
        return Verdict("wrong", "accepted")
    misplaced = [key for key, value in case.new.state.items() if not agree([value], [state[key]])]
    return Verdict("wrong", "misplaced: " + ", ".join(misplaced))
