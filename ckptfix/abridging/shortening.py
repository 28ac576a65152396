"""What is known of a model, as it would be if its long lists had only a few members.

All of this is guesswork. A wrong guess gives models that do not fit, and costs only time.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ckptfix.abridging.lists import lengths, member_of
from ckptfix.analysis.arguments.trials import template
from ckptfix.model import Evidence
from ckptfix.recipes import Shape

MANY_TENSORS = 4_000
LONG = 32
SHORT = (5, 11, 13, 17)  # Seldom any other size of a model, so they can be told from those.


@dataclass(frozen=True)
class Shortening:
    lists: frozenset[str]
    long: int
    short: int

    @classmethod
    def of(cls, evidence: Evidence, *expressions: str) -> Shortening | None:
        """For the innermost long lists of a large checkpoint, if it has any."""
        state = max(evidence.states, key=len, default={})
        found = lengths(state) if len(state) >= MANY_TENSORS else {}
        innermost = max((x for x, n in found.items() if n >= LONG), key=len, default=None)
        if innermost is None:
            return None
        long = found[innermost]
        lists = {x for x, n in found.items() if n == long and template(x) == template(innermost)}
        said = repr((set(state.values()), set(found.values()), evidence.configs, expressions))
        short = next((each for each in SHORT if not _whole_number(each).search(said)), None)
        return cls(frozenset(lists), long, short) if short else None

    def shortened(self, expression: str) -> str:
        return _whole_number(self.long).sub(str(self.short), expression)

    def restored(self, expression: str) -> str:
        return _whole_number(self.short).sub(str(self.long), expression)

    def evidence(self, whole: Evidence) -> Evidence:
        states = [self._state(each) for each in whole.states]
        return replace(whole, states=states, configs=[self._config(x) for x in whole.configs])

    def _state(self, state: Mapping[str, Shape]) -> dict[str, Shape]:
        """Only what stands beside a list, as a router does, is taken to count its members."""
        beside = tuple({each[: each.rstrip(".").rfind(".") + 1] for each in self.lists})
        kept = {}
        for key, shape in state.items():
            if member := member_of(self.lists, key):
                if member.number < self.short:
                    kept[key] = shape
            elif key.startswith(beside):
                kept[key] = tuple(self.short if size == self.long else size for size in shape)
            else:
                kept[key] = shape
        return kept

    def _config(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """Of several entries with the lists' length, those that are named after them count them."""
        word = re.sub(r"[\W_]+$", "", min(self.lists)).rpartition(".")[2]
        equal = [name for name, value in config.items() if value == self.long]
        counts = [name for name in equal if word in str(name)] or equal
        inner = {k: self._config(v) for k, v in config.items() if isinstance(v, Mapping)}
        return {**config, **inner, **dict.fromkeys(counts, self.short)}


def _whole_number(number: int) -> re.Pattern[str]:
    return re.compile(rf"(?<![\w.])(?<!e-){number}(?![\w.])")
