"""Walks over a model's modules, which would have gone through the insides of sealed parts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from typing import Any, NamedTuple

from ckptfix.analysis.python.functions import Function
from ckptfix.analysis.python.state import Frame, run
from ckptfix.frameworks.base import Component


class Walk(NamedTuple):
    """A call during which sealed parts were walked over, with its state at the first walk."""

    function: Function
    statement: Any  # Of the function's own body.
    is_outer: bool  # Whether a constructor lies between it and the walk.
    variables: dict[str, Any]
    attributes: dict[str, Any]  # Of the module whose method it is.
    parts: list[Component]


def record(parts: Sequence[Component]) -> None:
    """What a walk finds may be handed back or kept, so the rest of every caller counts."""
    is_outer = False
    for function, frame in reversed(run.calls):
        if frame not in run.walks:
            run.walks[frame] = Walk(function, frame.statement, is_outer, *_state(frame), [])
        run.walks[frame].parts.extend(parts)
        is_outer |= function.__name__ == "__init__"


@contextmanager
def unrecorded() -> Iterator[None]:
    kept, run.walks = run.walks, {}
    try:
        yield
    finally:
        run.walks = kept


def _state(frame: Frame) -> tuple[dict[str, Any], dict[str, Any]]:
    scopes = [each for each in frame.enclosing() if each.parent and not each.class_name]
    variables = {name: x for scope in scopes[::-1] for name, x in scope.names.items()}
    owner = frame.first_argument
    return _kept(variables), _kept(vars(owner) if isinstance(owner, Component) else {})


def _kept(names: dict[str, Any]) -> dict[str, Any]:
    return {name: copy(x) if type(x) in (list, dict, set) else x for name, x in names.items()}
