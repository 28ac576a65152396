"""Building the two versions of a model that a change reaches."""

from __future__ import annotations

import inspect
from contextlib import suppress
from functools import cache
from typing import Any

from ckptfix.analysis.arguments.signatures import constructors, parameters_of
from ckptfix.analysis.arguments.values import is_list, is_plain
from ckptfix.analysis.program import Program
from ckptfix.analysis.spec import Spec
from ckptfix.errors import CkptfixError
from ckptfix.frameworks.base import Component
from ckptfix.migrations.learning.samples import Pair
from ckptfix.migrations.repository.git import Change, Tree
from ckptfix.migrations.repository.reach import Subject
from ckptfix.migrations.repository.snapshot import files_of


class Versions:
    """Its methods raise `CkptfixError` for code that cannot be followed."""

    def __init__(self, change: Change) -> None:
        self._change, self._files, self._program = change, cache(files_of), cache(self._load)
        self._received: dict[Any, dict[str, Any]] = {}  # By the functions that have been called.

    def _load(self, tree: Tree, path: str) -> Program:
        files = self._files(tree)
        return Program(Spec(files.label(tree.top / path), files, tree.top / path, None))

    def _programs(self, subject: Subject) -> tuple[Program, Program]:
        old = self._program(self._change.old, subject.old.path)
        return old, self._program(self._change.new, subject.new.path)

    def is_model(self, subject: Subject) -> bool:
        value = self._programs(subject)[0].value_of(subject.old.text)
        return isinstance(value, type) and issubclass(value, Component)

    def pair(self, subject: Subject) -> Pair:
        (old, new), pair = self._programs(subject), None
        tables = {} if subject.is_factory else self._tables_for(old, subject.old.text)
        if tables and tables == self._tables_for(new, subject.new.text):
            with suppress(CkptfixError):
                pair = Pair(old, subject.old.text, new, subject.new.text, tables)
        pair = pair or Pair(old, subject.old.text, new, subject.new.text)
        if subject.is_factory:
            self._received = pair.base.old.received | pair.base.new.received | self._received
        return pair

    def _tables_for(self, program: Program, name: str) -> dict[str, Any]:
        """The dicts that a class needs, as a factory passed them to it or to its base."""
        cls = program.value_of(name) if self._received else None
        if not isinstance(cls, type):
            return {}
        makers = (vars(each).get("__init__") for each in reversed(cls.__mro__))
        calls = (self._received.get(inspect.unwrap(each), {}) for each in makers if each)
        passed = {name: x for call in calls for name, x in call.items() if _is_table(x)}
        needed = (x for each in constructors(cls) for x in parameters_of(each, is_method=True))
        return {x.name: passed[x.name] for x in needed if x.default is x.empty and x.name in passed}


def _is_table(value: Any) -> bool:
    """Guesses can stand in for numbers and lists, but hardly for dicts."""
    if is_list(value):
        return is_plain(value) and any(map(_is_table, value))
    return type(value) is dict and bool(value) and is_plain(value)
