"""Whether two builds would have left their sealed parts alike, which spares building those.

Equal calls make equal parts, unless code changes what their classes read, or walks over them
afterwards. Walks do the same in both versions if their code and all that it reads are the same.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from types import MethodType
from typing import Any

from ckptfix.analysis.arguments.trials import Trial
from ckptfix.analysis.python.functions import Function
from ckptfix.analysis.python.likeness import IsUnchanged, Likeness
from ckptfix.analysis.python.walks import Walk
from ckptfix.dataflow.tensor import Tensor, static
from ckptfix.frameworks.base import Component
from ckptfix.migrations.repository.reach import Reach


def are_alike(
    old: Trial, new: Trial, reach: Reach, is_unchanged: IsUnchanged, code: Mapping[str, set[str]]
) -> bool:
    """`code` has the words in the functions that a walk may call, by their names."""
    if reach.differences.methods is None or any(map(_is_past_telling, (old, new))):
        return False
    before, after = _Reading(old, is_unchanged), _Reading(new, is_unchanged)
    walks = [[reading.of_walk(each) for each in reading.walks] for reading in (before, after)]
    if None in walks[0] or walks[0] != walks[1]:
        return False
    words = reach.differences.within(before.words, code)
    known = len(before.words)
    attributes = [reading.of_attributes(words) for reading in (before, after)]
    if attributes[0] is None or attributes[0] != attributes[1] or len(before.words) > known:
        return False
    return all(map(words.isdisjoint, (reach.differences.methods, *reach.reached.values())))


def _is_past_telling(trial: Trial) -> bool:
    is_shared_changed = trial.walks is None or any(x.changes_its_file for x in trial.received)
    return is_shared_changed or bool(trial.faults)


class _Reading(Likeness):
    """A module counts by its path, and a function by its name. It keeps the words in those."""

    def __init__(self, trial: Trial, is_unchanged: IsUnchanged) -> None:
        super().__init__(is_unchanged)
        self.walks, self._modules = trial.walks or (), trial.model.modules
        self.words: set[str] = set()
        self._paths = {id(each.attributes): path for path, each in self._modules.items()}

    def of_walk(self, walk: Walk) -> str | None:
        text = walk.function.text_from(walk.word)
        words = set(re.findall(r"\w+", text))
        self.words |= words
        variables = {name: value for name, value in walk.variables.items() if name in words}
        return self.of((text, variables, walk.parts))

    def of_attributes(self, words: set[str]) -> str | None:
        held = (
            (path, name, module.attributes[name])
            for path, module in self._modules.items()
            if not module.builtin
            for name in sorted(words.intersection(module.attributes))
        )
        return self.of(list(held))

    def _text(self, value: Any, depth: int) -> str:
        if isinstance(value, Component):
            return repr(self._paths.get(id(vars(value)), type(value).__name__))
        if isinstance(value, Tensor):
            return f"tensor{static(value.shape)}"
        if isinstance(value, MethodType):
            return self._text((value.__self__, value.__func__), depth)
        if isinstance(value, Function):
            self.words |= {value.__name__, *value.words()}
            if not value.is_nested:
                return value.__name__
        return super()._text(value, depth)
