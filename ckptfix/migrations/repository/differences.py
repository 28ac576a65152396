"""The functions that a change alters, and which code may call them."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from typing import NamedTuple

from ckptfix.migrations.repository.definitions import Definitions
from ckptfix.migrations.repository.edits import Edit, changed_functions, new_attributes


class Difference(NamedTuple):
    """A name at the top of a file that differs between its versions."""

    old: Definitions
    new: Definitions
    name: str
    edit: Edit | None  # Of a model's class or factory.

    @property
    def is_new(self) -> bool:
        """If so, it can only matter where an edit uses it."""
        return self.name not in self.old.words and self.name not in self.old.imports

    @property
    def has_side_effects(self) -> bool:
        """Whether its statements may do more than to give the name a value."""
        statements = (
            x for each in (self.old, self.new) for x in each.statements.get(self.name, ())
        )
        return not all(map(self._only_binds, statements))

    def _only_binds(self, statement: ast.stmt) -> bool:
        match statement:
            case ast.Assign([ast.Name()]) | ast.AnnAssign(ast.Name()):
                return True
            case (
                ast.FunctionDef(decorator_list=decorators) | ast.ClassDef(decorator_list=decorators)
            ):
                # A decorator may put it in a registry, where other code finds it by a string.
                return not decorators or self.edit is not None or self.new.is_factory(self.name)
        return False


class Differences:
    def __init__(self, every: list[Difference], is_past_names: bool) -> None:
        self._each = [(each, changed_functions(each.old, each.new, each.name)) for each in every]
        self._scripts, self._is_past_names = {each.new for each in every}, is_past_names
        is_known = not is_past_names and all(changed is not None for _, changed in self._each)
        names = {name for _, changed in self._each for name in changed or ()}
        # The functions and methods that have changed. Nothing if more than those has.
        self.functions = names if is_known else None
        self.attributes = {x for old, new, name, _ in every for x in new_attributes(old, new, name)}
        classes = [x for each, x in self._each if each.old.bases(each.name) is not None]
        is_told = not (is_past_names or None in classes or any(x.has_side_effects for x in every))
        # The methods that have changed. Nothing if a class changed otherwise, or for side effects.
        self.methods = set[str]().union(*filter(None, classes)) if is_told else None

    def outside_models(self) -> set[str]:
        """Those of them that were there before, and are no methods of models."""
        others = (x for each, x in self._each if not (each.is_new or _is_of_model(each)))
        return set().union(*filter(None, others))

    def are_beyond(self, words: set[str]) -> bool:
        """Whether all that changed is functions which code with these words cannot call."""
        if self.functions is None or any(each.startswith("__") for each in self.functions):
            return False
        return self.functions.isdisjoint(self.within(words, {}))

    def within(self, words: set[str], methods: Mapping[str, set[str]]) -> set[str]:
        """With the words in the functions that they mention: the changed files', and `methods`."""
        waiting = list(found := words - {"__init__"})
        for word in waiting:
            own = (script.words_in(word) for script in self._scripts)
            fresh = set().union(methods.get(word, ()), *own) - found - {"__init__"}
            found |= fresh
            waiting += fresh
        return found

    def are_local_to(self, classes: set[str], methods: set[str]) -> bool:
        """Whether only the insides of these methods of those classes have changed."""
        for each, changed in self._each:
            if each.edit and each.name in classes:
                if changed is None or not changed & each.old.words <= each.edit.local & methods:
                    return False
            elif not each.is_new:
                return False
        return not self._is_past_names


def _is_of_model(difference: Difference) -> bool:
    return difference.edit is not None and difference.new.bases(difference.name) is not None
