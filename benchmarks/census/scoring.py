"""Judging what ckptfix reads of one model."""

from __future__ import annotations

import signal
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from benchmarks.census.subjects import Subject
from ckptfix import ast_extract
from ckptfix.dataflow.graph import in_order
from ckptfix.errors import CkptfixError, Locator
from ckptfix.model import Model

VERDICTS = ("exact", "admitted", "WRONG", "crashed")
PATIENCE = 30  # Seconds for one step. All times here are processor time, which load leaves alone.


class OutOfTime(BaseException):
    """Not an `Exception`, which the interpreter would take for one that the script raised."""


@contextmanager
def patience() -> Iterator[None]:
    def give_up(*_: object) -> None:
        raise OutOfTime(f"no answer in {PATIENCE} s")

    signal.signal(signal.SIGPROF, give_up)
    signal.setitimer(signal.ITIMER_PROF, PATIENCE)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def last_words(error: BaseException) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{frame.filename}:{frame.lineno}: {error!r}"


@dataclass(slots=True)
class Score:
    name: str
    verdict: str = "exact"
    differences: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    parameters: int = 0  # Of the real model; zero where the dataflow was not asked for.
    unused: list[str] = field(default_factory=list)
    reading: float = 0
    tracing: float = 0


def _differences(subject: Subject, model: Model) -> Iterator[tuple[str, str]]:
    """Yield each key that ckptfix has wrong, and how."""
    first: dict[int, str] = {}
    for key, tensor in model.tensors.items():
        original = first.setdefault(tensor.identity, key)
        if key not in subject.shapes:
            yield key, "does not exist"
        elif tensor.shape != subject.shapes[key]:
            yield key, f"is {subject.shapes[key]}, not {tensor.shape}"
        elif original != subject.ties.get(key, key):
            yield key, f"is the tensor {subject.ties.get(key, key)}, not {original}"
        elif (key in model.parameters) != (key in subject.parameters):
            yield key, "is a parameter" if key in subject.parameters else "is not a parameter"
    yield from ((key, "is missing") for key in subject.shapes if key not in model.tensors)
    shared = set(subject.parameters) & set(model.parameters)
    real, read = ([key for key in each.parameters if key in shared] for each in (subject, model))
    if swapped := next(((a, b) for a, b in zip(real, read) if a != b), None):
        yield swapped[0], f"comes before {swapped[1]} among the parameters"


def _is_admitted(key: str, model: Model) -> bool:
    """Whether ckptfix said that it could not follow this very part of the model."""
    if (tensor := model.tensors.get(key)) and (
        tensor.doubt or tensor.shape is None or None in tensor.shape
    ):
        return True
    return any(not gap.path or f"{key}.".startswith(f"{gap.path}.") for gap in model.gaps)


def _located(reason: str, where: Locator | None) -> str:
    return f"{where()}: {reason}" if where else reason


def _compare(subject: Subject, model: Model, score: Score) -> None:
    wrong = sorted(_differences(subject, model), key=lambda each: _is_admitted(each[0], model))
    score.differences = [f"{key} {how}" for key, how in wrong]
    gaps = [*model.gaps, *(each.doubt for each in model.tensors.values() if each.doubt)]
    score.gaps = list(dict.fromkeys(_located(gap.reason, gap.where) for gap in gaps))
    if wrong:
        score.verdict = "admitted" if _is_admitted(wrong[0][0], model) else "WRONG"


def _follow(subject: Subject, model: Model, score: Score) -> None:
    try:
        with patience():
            flow = model.dataflow()
    except (CkptfixError, OutOfTime) as error:  # The keys stand, but no weight was seen in use.
        score.failures = [str(error)]
        return
    outputs = (node for entry in flow.entries for _, node in entry.outputs)
    used = {flow.identities.get(node) for node in in_order(outputs, lambda node: node.inputs)}
    seen = {key for key, tensor in model.tensors.items() if tensor.identity in used}
    score.unused = [key for key in subject.parameters if key not in seen]
    score.failures = list(dict.fromkeys(_located(*each) for each in flow.failures))


def judge(subject: Subject, dataflow: bool) -> Score:
    score, start = Score(subject.name), time.process_time()
    if dataflow:
        score.parameters, score.unused = len(subject.parameters), list(subject.parameters)
    try:
        with patience():
            (model,) = ast_extract.extract(subject.model, ast_extract.Context(paths=subject.paths))
        score.reading = time.process_time() - start
        _compare(subject, model, score)
        if dataflow:
            start = time.process_time()
            _follow(subject, model, score)
            score.tracing = time.process_time() - start
    except CkptfixError as error:
        score.verdict, score.differences = "admitted", [f"{error.where}: {error.cause}"]
    except (Exception, OutOfTime) as error:
        score.verdict, score.differences = "crashed", [last_words(error)]
    return score
