"""Whether a class may be a module of a framework, judged by its bases. In doubt, it may."""

from __future__ import annotations

import ast
import builtins
import re
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from ckptfix.migrations.repository.definitions import UNREADABLE, Definitions, Import, word_of

DEEPEST = 16

_FRAMEWORKS = ("torch", "mindspore", "paddle")
_MODULES = re.compile(r"\.nn\.|(Module|Cell|Layer)\w*$")
_TRAINING = "Callback|Error|Loader|Logger|Optimizer|Sampler|Scheduler|Trainer"
# What training libraries offer to inherit from, besides their models.
_EQUIPMENT = re.compile(f"(Arguments|Config|DataModule|Dataset|Tokenizer|{_TRAINING})$")


class Ancestry:
    """Bases are read from the disk, which is quick, and where they are the same kind of class."""

    def __init__(self, top: Path) -> None:
        self._top = top
        self._script, self.may_be_model = cache(self._read), cache(self._may_be_model)

    def _may_be_model(self, script: Definitions, name: str, depth: int = 0) -> bool:
        bases = script.bases(name) or ()
        return any(self._is_module(script, base, depth + 1, subclass=name) for base in bases)

    def only_trains(self, script: Definitions, name: str) -> bool:
        """Whether a class is of a kind from which no model takes a layer or a size."""
        is_of_kind = any(re.search(f"({_TRAINING})$", base) for base in script.bases(name) or ())
        return is_of_kind and not self.may_be_model(script, name)

    def builds_a_model(self, script: Definitions, function: str, depth: int = 0) -> bool:
        """Whether a function returns what a model's class of the repository makes."""
        node = script.definition(function)
        if not isinstance(node, ast.FunctionDef) or depth > DEEPEST:
            return False
        for maker in _makers_of_result(node):
            home, name = self._home(script, maker)
            if home and (
                self.may_be_model(home, name) or self.builds_a_model(home, name, depth + 1)
            ):
                return True
        return False

    def _home(self, script: Definitions, name: str) -> tuple[Definitions | None, str]:
        """The file that defines an imported name, and its name there."""
        for _ in range(DEEPEST):
            if name in script.statements or name not in script.imports:
                break
            imported = script.imports[name][-1]
            if not (imported.name and (source := self.source(script, imported))):
                return None, name
            script, name = source, imported.name
        return script, name

    def _is_module(self, script: Definitions, dotted: str, depth: int, subclass: str = "") -> bool:
        head, dot, rest = dotted.partition(".")
        if depth > DEEPEST:
            return True
        if script.bases(head) is not None and head != subclass:
            return bool(dot) or self.may_be_model(script, head, depth)
        if head not in script.imports:
            return not hasattr(builtins, head)
        module, member = script.imports[head][-1]
        package, full = module.partition(".")[0], ".".join(filter(None, (module, member, rest)))
        if package in _FRAMEWORKS or package in sys.stdlib_module_names:
            return package in _FRAMEWORKS and _MODULES.search(full) is not None
        if member and not dot and (source := self.source(script, Import(module, member))):
            return self._is_module(source, member, depth + 1)
        return not _EQUIPMENT.search(full)

    def source(self, script: Definitions, imported: Import) -> Definitions | None:
        """The file of the repository that an import reads."""
        name = imported.module.lstrip(".")
        level, around = len(imported.module) - len(name), list(Path(script.path).parents)
        for folder in around[level - 1 : level] if level else [*around[::-1], Path("src")]:
            stem = folder.joinpath(*name.split("."))
            for path in (stem / "__init__.py", Path(f"{stem}.py")):
                if (self._top / path).is_file():
                    return self._script(path.as_posix())
        return None

    def _read(self, path: str) -> Definitions | None:
        try:
            return Definitions(path, (self._top / path).read_bytes())
        except (OSError, *UNREADABLE):
            return None


def _makers_of_result(function: ast.FunctionDef) -> Iterator[str]:
    """The `f` of `return f()`, or of `x = f()` before `return x`."""
    result = function.body[-1].value if isinstance(function.body[-1], ast.Return) else None
    if result is None:
        return iter(())
    values = [result]
    for each in ast.walk(function) if isinstance(result, ast.Name) else ():
        if isinstance(each, ast.Assign) and word_of(each.targets[0]) == word_of(result):
            values.append(each.value)
    calls = (each.func for each in values if isinstance(each, ast.Call))
    return (each.id for each in calls if isinstance(each, ast.Name))
