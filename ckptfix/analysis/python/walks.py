"""Walks over a model's modules, which would have gone through the insides of sealed parts."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from ckptfix.analysis.python.functions import Function
from ckptfix.analysis.python.state import run
from ckptfix.frameworks.base import Component

# The members of a framework's module that lead to the modules and tensors within it.
WALKS = re.compile(
    "modules|children|cells|sublayers|parameters|params|buffers|apply|submodule|^get_|_dict"
)


class Walk(NamedTuple):
    """A call during which sealed parts were walked over, by itself or by what it called."""

    function: Function
    word: str  # What it called to that end.
    variables: dict[str, Any]  # As they were then.
    parts: list[Component]


def record(word: str, parts: Sequence[Component]) -> None:
    """Whatever a walk finds may be handed back to the callers, as far as a constructor."""
    for function, frame in reversed(run.calls):
        if frame not in run.walks:
            scopes = [x for x in frame.enclosing() if x.parent and not x.class_name]
            variables = {name: x for scope in scopes[::-1] for name, x in scope.names.items()}
            run.walks[frame] = Walk(function, word, variables, [])
        run.walks[frame].parts.extend(parts)
        if (word := function.__name__) == "__init__":
            return
