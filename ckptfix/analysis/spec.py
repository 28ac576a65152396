"""How a model is named on the command line: `[REV:]FILE[::EXPRESSION]`."""

from __future__ import annotations

import ast
import os
import re
from dataclasses import dataclass
from pathlib import Path

from ckptfix.analysis.source.files import Files, Revision, repository
from ckptfix.errors import BadInput


@dataclass(frozen=True, slots=True)
class Spec:
    file: str  # With its revision, as it was typed.
    files: Files
    path: Path
    expression: str | None

    @property
    def name(self) -> str | None:
        """The class or factory, if it was named without arguments."""
        return self.expression if re.fullmatch(r"[\w.]+", self.expression or "") else None

    @property
    def is_exact(self) -> bool:
        return self.expression is not None and self.name is None


def parse(text: str) -> Spec:
    file, _, expression = (part.strip() for part in os.fspath(text).partition("::"))
    if re.search(r"[=(,\[]\s*\.\.\.\s*[,)\]]", expression):
        raise BadInput(expression, "`...` is no value", "put the real one in its place")
    try:
        ast.parse(f"({expression}\n)")
    except SyntaxError as error:
        cause = f"it is not a Python expression: {error.msg}"
        raise BadInput(expression, cause, "write it as the script would, and quote it") from None
    except (RecursionError, MemoryError, ValueError):
        pass  # The reader of scripts says which of its limits that passes.
    revision, colon, name = file.partition(":")
    if revision.endswith(".py") and name and not os.path.exists(file):
        raise BadInput(file, "one colon is for a git revision", f"write {revision}::{name}")
    if not colon or os.path.exists(file) or os.path.splitdrive(file)[0]:
        files, path = Files(), Path(os.path.abspath(file))
    else:
        path = Path(os.path.realpath(name))
        top = repository(path)
        files = Revision(top, revision)
        if not files.is_file(path):  # Git itself counts such a path from the top.
            path = Path(os.path.normpath(top / name))
    if files.is_folder(path):
        raise BadInput(file, "this is a folder", "name the Python file that defines the model")
    if not files.is_file(path):
        raise BadInput(file, "there is no such file", "check the path")
    return Spec(file, files, path, expression or None)
