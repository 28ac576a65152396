"""The patterns of a `match` statement."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import libcst as cst

from ckptfix.analysis.python.branches import truth
from ckptfix.analysis.python.expressions import assign, evaluate
from ckptfix.analysis.python.state import Frame, run
from ckptfix.dataflow.tensor import Tensor
from ckptfix.dataflow.unknown import Unknown

Decision = bool | Unknown


def _first_other_than(usual: bool, decisions: Iterable[Decision]) -> Decision:
    return next((each for each in decisions if each is not usual), usual)


def matches(pattern: cst.MatchPattern, subject: Any, frame: Frame) -> Decision:
    if isinstance(pattern, cst.MatchAs):
        decided = matches(pattern.pattern, subject, frame) if pattern.pattern else True
        if pattern.name and decided is not False:
            assign(pattern.name, subject, frame)
        return decided
    if isinstance(subject, Unknown):
        return subject
    if isinstance(subject, Tensor) and subject.node.depends:  # An argument, of whatever type.
        return Unknown("it depends on the input", run.here())
    if isinstance(pattern, cst.MatchValue):
        return truth(subject == evaluate(pattern.value, frame))
    if isinstance(pattern, cst.MatchSingleton):
        return subject is evaluate(pattern.value, frame)
    if isinstance(pattern, cst.MatchOr):
        choices = (matches(each.pattern, subject, frame) for each in pattern.patterns)
        return _first_other_than(False, choices)
    if isinstance(pattern, cst.MatchClass) and not (pattern.patterns or pattern.kwds):
        return isinstance(subject, evaluate(pattern.cls, frame))
    if isinstance(pattern, cst.MatchList | cst.MatchTuple):
        parts = [each.value for each in pattern.patterns if not isinstance(each, cst.MatchStar)]
        if len(parts) == len(pattern.patterns):
            if not isinstance(subject, tuple | list) or len(subject) != len(parts):
                return False
            pairs = zip(parts, subject, strict=True)
            return _first_other_than(True, (matches(*pair, frame) for pair in pairs))
    return Unknown("this kind of pattern is not followed", run.here())
