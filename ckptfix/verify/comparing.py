"""Whether two models behaved alike, and if not, where they parted."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ckptfix.verify.child import Call, Packed, Summary, unpack
from ckptfix.verify.inputs import Input

Outputs = Mapping[str, Packed]  # By their place in what the model returns, as in "[0].logits".


@dataclass(frozen=True, slots=True)
class Observation:
    """What one model did with one copy of its weights."""

    copy: str
    runs: Sequence[Outputs]  # One for each set of inputs.
    disturbed: Outputs | None  # For the first set, with every weight changed.
    calls: Sequence[Call]  # Of the first run, in the order in which they ended.
    is_coarse: bool  # Whether the weights were saved in 16 bits.


@dataclass(frozen=True, slots=True)
class Verdict:
    status: str  # "same", "different" or "inconclusive".
    message: str
    remedy: str = ""
    difference: float | None = None  # The largest, relative to the size of the outputs.
    layer: str | None = None  # Of the new model: the first whose output differs.
    inputs: tuple[str, ...] = ()
    copies: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def passed(self) -> bool:
        return self.status == "same"


def judge(
    olds: Sequence[Observation], news: Sequence[Observation], given: Sequence[Input], limit: float
) -> Verdict:
    """The verdict on the first copy that fails, or else on the one that differs most."""
    pairs = zip(olds, news)
    if {each.copy for each in olds} == {each.copy for each in news}:
        pairs = zip(olds, [new for old in olds for new in news if new.copy == old.copy])
    verdicts = []
    for old, new in pairs:
        verdict = _judge_copy(old, new, limit)
        if len(olds) > 1 and not verdict.passed:
            verdict = replace(verdict, message=f"with '{old.copy}', {verdict.message}")
        verdicts.append(verdict)
    failed = [each for each in verdicts if not each.passed]
    worst = failed[0] if failed else max(verdicts, key=lambda each: each.difference or 0)
    return replace(worst, inputs=tuple(map(str, given)), copies=tuple(x.copy for x in olds))


def _judge_copy(old: Observation, new: Observation, limit: float) -> Verdict:
    places = _paired(old.runs[0], new.runs[0])
    if doubt := _doubt(old, [place for place, _ in places], limit):
        return doubt
    notes = tuple(_left_out(old.runs[0], new.runs[0], places))
    difference, place = max(
        (_distance(before.get(ours), after.get(theirs)), theirs)
        for before, after in zip(old.runs, new.runs)
        for ours, theirs in places
    )
    if difference <= limit:
        message = f"the outputs agree (they differ by at most {difference:.1e})"
        return Verdict("same", message, difference=difference, notes=notes)
    finite = difference if np.isfinite(difference) else None
    how = (
        f"by {difference:.1e}, where {limit:g} is allowed"
        if finite
        else "in shape, or is not finite"
    )
    message = f"output{place if len(places) > 1 else ''} differs {how}"
    layer = first_divergence(old.calls, new.calls, limit)
    if layer:
        message += f"; the first layer that diverges is '{layer}'"
    remedy = "check its weights and the code before it" if layer else "check the model's own code"
    if old.is_coarse and difference < 0.05:
        remedy = "if 16-bit weights were folded or normed, rounding may be why: raise --tolerance"
    return Verdict("different", message, remedy, finite, layer, notes=notes)


def _paired(old: Outputs, new: Outputs) -> list[tuple[str, str]]:
    """By place, if one model has all the other's places; else in order."""
    if old.keys() <= new.keys() or new.keys() <= old.keys():
        return [(place, place) for place in old if place in new]
    return list(zip(old, new))


def _left_out(old: Outputs, new: Outputs, places: Sequence[tuple[str, str]]) -> Iterator[str]:
    for side, outputs in (("old", old), ("new", new)):
        if extra := len(outputs) - len(places):
            yield f"the {side} model has {extra} more outputs, which were not compared"


def _doubt(old: Observation, places: Sequence[str], limit: float) -> Verdict | None:
    """Why agreement with the old model's outputs would prove nothing."""
    first, second = old.runs

    def is_like_first(other: Outputs | None) -> bool:
        return all(_distance(first[each], (other or {}).get(each)) <= limit for each in places)

    arrays = [unpack(run[place]) for run in old.runs for place in places if place in run]
    remedy = "give other inputs with --input, or a trained checkpoint"
    if not places:
        message, remedy = "a model returns no tensors", "name a model that does"
    elif any(np.isnan(each).any() or (each.size and np.isinf(each).all()) for each in arrays):
        message = "the old model's outputs are NaN or infinite"
    elif is_like_first(old.disturbed):
        message = "the old model's outputs do not depend on its weights"
    elif is_like_first(second):
        message = "the old model's outputs do not depend on its inputs, which hides its weights"
    else:
        return None
    return Verdict("inconclusive", message, remedy)


def _distance(old: Packed | None, new: Packed | None) -> float:
    """The largest error of an element, relative to its size plus that of a typical element."""
    if old is None or new is None or old[1] != new[1]:
        return np.inf
    expected, found = (np.atleast_1d(unpack(each)) * np.float64(1) for each in (old, new))
    differs = expected != found
    if not differs.any():
        return 0.0
    if not (np.isfinite(expected[differs]).all() and np.isfinite(found[differs]).all()):
        return np.inf
    # Each size counts once, so that neither many zeros nor a mask's huge constant sets the scale.
    sizes = np.unique(np.abs(expected[np.isfinite(expected)]))
    typical = sizes[(len(sizes) - 1) // 2] or sizes[-1] or 1.0
    errors = np.abs(expected[differs] - found[differs]) / (np.abs(expected[differs]) + typical)
    return float(errors.max())


class _Values:
    """Summaries of tensors, looked up within a tolerance."""

    def __init__(self, summaries: Iterable[Summary | None], limit: float) -> None:
        self.limit = limit / 10  # Rounding errors mostly cancel in a mean.
        by_size = defaultdict(list)
        for size, *moments in filter(None, summaries):
            by_size[size].append(moments)
        self.by_size: dict[float, Any] = {size: np.array(rows) for size, rows in by_size.items()}

    def __contains__(self, summary: Summary | None) -> bool:
        if summary is None or summary[0] not in self.by_size:
            return False
        errors = np.abs(self.by_size[summary[0]] - summary[1:]).max(axis=1)
        return bool((errors <= self.limit * summary[-1]).any())


def first_divergence(old: Sequence[Call], new: Sequence[Call], limit: float) -> str | None:
    """Layers are matched by the values that pass through them, as their names mean nothing."""
    known = _Values((value for _, *values in old for value in values), limit)
    kept = _Values((value for _, *values in new for value in values), limit)
    old_holders, new_holders = _holders(old), _holders(new)
    lost = defaultdict(list)  # What old layers were given, if no new layer has their result.
    for path, given, made in old:
        if made and made not in kept:
            lost[path in old_holders, made[0]].append(given)
    suspect = None
    for path, given, made in new:
        if made is None or made in known:
            # What differed until here may only be cut differently, as a fused layer's output is.
            suspect = None if made and path else suspect
        elif given in _Values(lost[path in new_holders, made[0]], limit):
            return path or suspect
        elif suspect is None and path and given not in known:
            suspect = path
    return suspect


def _holders(calls: Sequence[Call]) -> set[str]:
    """The paths of the modules that hold others."""
    parts = [path.split(".") for path, _, _ in calls if path]
    return {".".join(each[:depth]) for each in parts for depth in range(len(each))}
