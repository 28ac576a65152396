"""Whether two builds would have left their sealed parts alike, which spares building those.

Equal calls make equal parts, unless code changes what their classes read, or walks over them
afterwards. Walks do the same in both versions if their code and all that it reads are the same.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from types import MethodType
from typing import Any

from ckptfix.analysis.arguments.trials import Trial, Workshop
from ckptfix.analysis.python.attributes import is_scripted
from ckptfix.analysis.python.functions import Function
from ckptfix.analysis.python.likeness import Likeness
from ckptfix.analysis.python.sealing import OPENED, SEAL
from ckptfix.analysis.python.sharing import is_any_shared
from ckptfix.analysis.python.walks import Walk
from ckptfix.dataflow.tensor import Stored, Tensor, static
from ckptfix.frameworks.base import Component
from ckptfix.migrations.learning.samples import Sample
from ckptfix.migrations.repository.reach import Reach

_WORD = re.compile(r"\w+")


def are_alike(sample: Sample, reach: Reach, code: Mapping[str, set[str]]) -> bool:
    """`code` has the words in the functions that a walk may call, by their names."""
    methods, trials = reach.differences.methods, (sample.old, sample.new)
    if methods is None or any(map(_is_past_telling, trials, sample.shops)):
        return False
    if _in_order_of_building(sample.old) != _in_order_of_building(sample.new):
        return False
    old, new = map(_Reading, trials)
    if not _agree(old.of_walks(), new.of_walks()):
        return False
    words = set[str]()
    while not old.words <= words:  # An attribute may hold a function, which reads others.
        words = reach.differences.within(old.words, code) | old.words
        before, after = _attributes(sample, words)
        if not _agree([*map(old.of, before)], [*map(new.of, after)]):
            return False
    return all(map(words.isdisjoint, (methods, *reach.reached.values())))


def _is_past_telling(trial: Trial, shop: Workshop) -> bool:
    return bool(trial.faults) or is_any_shared(trial.changed, shop.form.program.module.importer)


def _in_order_of_building(trial: Trial) -> list[str]:
    """The paths of the parts. One may read what another has left in a class or a file."""
    modules = trial.model.modules.items()
    seals = {path: x.attributes.get(SEAL) or x.attributes.get(OPENED) for path, x in modules}
    return [path for _, path in sorted((x.serial, path) for path, x in seals.items() if x)]


def _attributes(sample: Sample, words: set[str]) -> tuple[list[Any], list[Any]]:
    """Those that both versions have or a walk names: as they were then, and in the end."""
    held = [(x.attributes, y.attributes) for x, y in zip(sample.old.walks, sample.new.walks)]
    old, new = sample.old.model.modules, sample.new.model.modules
    own = (path for path, each in old.items() if path in new and not each.builtin)
    before, after = [], []
    for was, now in (*held, *((old[path].attributes, new[path].attributes) for path in own)):
        names = {x for x in (*was, *now) if x in words or (x in was and x in now and x[0] != "_")}
        before.append(_among(was, names))
        after.append(_among(now, names))
    return before, after


def _agree(old: list[str | None], new: list[str | None]) -> bool:
    return old == new and None not in old


class _Reading(Likeness):
    """A module counts by its path, and code by its name. `words` gets those that need checking."""

    def __init__(self, trial: Trial) -> None:
        super().__init__(lambda *_: True)
        self._walks = trial.walks
        self._paths = {id(each.attributes): path for path, each in trial.model.modules.items()}
        self.words: set[str] = set()

    def of_walks(self) -> list[str | None]:
        return [text for walk in self._walks for text in self._of_walk(walk)]

    def _of_walk(self, walk: Walk) -> tuple[str | None, ...]:
        current, *later = walk.function.statements_from(walk.statement)
        known, first = set(self.words), self._of_code(current, walk)
        if walk.is_outer:  # It is making the module that walks, whose class may well have changed.
            self.words = known
        parts = [self._paths.get(id(vars(each)), "?") for each in dict.fromkeys(walk.parts)]
        return first, self._of_code("".join(later), walk), repr(parts)

    def _of_code(self, text: str, walk: Walk) -> str | None:
        words = set(_WORD.findall(text))
        self.words |= words
        return self.of((text, _among(walk.variables, words)))

    def _text(self, value: Any, depth: int) -> str:
        if isinstance(value, Component) and id(vars(value)) in self._paths:
            return repr(self._paths[id(vars(value))])
        if isinstance(value, Tensor) and not isinstance(value, Stored):
            return f"tensor{static(value.shape)}"
        if isinstance(value, MethodType):
            return self._text((value.__self__, value.__func__), depth)
        if isinstance(value, type) and is_scripted(value):
            self.words.add(value.__name__)
        elif isinstance(value, Function):
            self.words |= value.words()
            if value.is_a_method:
                return value.code()
        return super()._text(value, depth)


def _among(names: Mapping[str, Any], words: set[str]) -> dict[str, Any]:
    return {name: names[name] for name in sorted(words.intersection(names))}
