"""Whether a constructor does the same to the insides of sealed parts as it did before.

It reaches them unseen only by walking its modules, as to give every convolution a weight norm.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from inspect import getattr_static

from ckptfix.analysis.arguments.trials import Trial
from ckptfix.analysis.arguments.values import is_plain
from ckptfix.analysis.python.functions import Function
from ckptfix.frameworks.base import Component
from ckptfix.migrations.learning.samples import Sample
from ckptfix.migrations.wiring import holdings

_WALKS = re.compile(r"(?:apply|modules|children|layers|cells\w*|param\w*s|buffers|state_dict)\(")
_WORD = re.compile(r"\b(?!__)[^\W\d]\w*")


def builds_alike(sample: Sample, changed: Collection[str]) -> bool:
    """`changed` are the names that the change reaches. In doubt, the whole models are built."""
    old, new = (list(_visitors(each)) for each in (sample.old, sample.new))
    if old == new and not any(word in changed for _, words in new for word in words):
        return True
    before, after = (each and holdings(each.model) for each in sample.rebuilt())
    return before is not None and before == after


def _visitors(trial: Trial) -> Iterator[tuple[str, dict[str, str]]]:
    """The code that walked modules or was handed one, and what its words stood for."""
    for function, names in trial.received.items():
        owner, walks = names.get("self"), _WALKS.search(function.code())
        is_handed_one = any(isinstance(x, Component) for k, x in names.items() if k != "self")
        is_constructor = function.__name__ == "__init__"
        if walks or (is_handed_one and not is_constructor):
            code = "".join(
                x for x in function.statements() if _WALKS.search(x) or not is_constructor
            )
            words = function.words().intersection(_WORD.findall(code))  # Not those of comments.
            yield code, {x: _spelt(names.get(x, getattr_static(owner, x, None))) for x in words}


def _spelt(value: object) -> str:
    if isinstance(value, Function):
        return value.code()
    return repr(value) if is_plain(value) else value.__name__ if isinstance(value, type) else ""
