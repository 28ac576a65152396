"""The optional settings in `pyproject.toml` or `setup.cfg`."""

from __future__ import annotations

import os
import posixpath
import re
import sys
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from ckptfix.errors import BadInput
from ckptfix.migrations.repository.definitions import UNREADABLE, Definitions

# Tests define models too, whose checkpoints nobody keeps.
_TESTS = ("tests", "test", "*/tests", "test_*.py", "*/test_*.py", "*_test.py", "*conftest.py")


class Settings(NamedTuple):
    migrations: str = "weight_migrations"
    models: tuple[str, ...] = ()  # As `FILE::EXPRESSION`. If any are named, no others count.
    exclude: tuple[str, ...] = _TESTS

    def excludes(self, path: str) -> bool:
        if any(model.partition("::")[0] == path for model in self.models):
            return False
        globs = (glob.rstrip("/") for glob in self.exclude)
        return any(fnmatchcase(path, each) or fnmatchcase(path, f"{each}/*") for each in globs)


def read_settings(top: Path) -> Settings:
    for name, parse in (("pyproject.toml", _from_toml), ("setup.cfg", _from_ini)):
        content = (top / name).read_bytes() if (top / name).is_file() else b""
        try:
            if b"ckptfix" in content and (table := parse(content.decode("utf-8-sig"))):
                return _checked(table, top)
        except ValueError as error:
            cause = " ".join(str(error).split())
            raise BadInput(name, cause, "correct it, as docs/migrations.md shows") from None
    return Settings()


def from_top(path: str | Path, top: Path) -> str:
    """A path as git spells it."""
    return os.path.relpath(os.path.realpath(path), top).replace(os.sep, "/")


def check_models(top: Path, settings: Settings) -> None:
    """No change ever reaches a model that is not there, so every change would pass."""
    for model in settings.models:
        path, _, text = model.partition("::")
        name = re.split(r"\W", text)[0]
        if path.startswith("../") or not (path.endswith(".py") and (top / path).is_file()):
            cause = f"the repository has no script {path}"
        elif not _may_define(path, (top / path).read_bytes(), name):
            cause = f"{path} does not define {name or text}"
        else:
            continue
        raise BadInput(model, cause, "correct `models` in pyproject.toml or setup.cfg")


def _may_define(path: str, content: bytes, name: str) -> bool:
    if re.search(rb"\n(class|def) %b[(:]" % name.encode(), content):  # It spares the parse.
        return True
    try:
        script = Definitions(path, content)
    except UNREADABLE:  # That has a message of its own.
        return True
    return name in script.statements or not {name, "*"}.isdisjoint(script.imports)


def _from_toml(text: str) -> Any:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    return tomllib.loads(text).get("tool", {}).get("ckptfix")


def _from_ini(text: str) -> Any:
    import configparser

    parser = configparser.ConfigParser(interpolation=None)
    try:
        parser.read_string(text)
    except configparser.Error as error:
        raise ValueError(error.message) from None
    section = dict(parser.items("ckptfix") if parser.has_section("ckptfix") else ())
    return {k: v if k == "migrations" else v.strip().splitlines() for k, v in section.items()}


def _checked(table: Any, top: Path) -> Settings:
    if not isinstance(table, dict) or table.keys() - set(Settings._fields):
        raise ValueError(f"the settings of ckptfix are {', '.join(Settings._fields)}")
    for name in table.keys() - {"migrations"}:
        if not (isinstance(table[name], list) and all(type(x) is str for x in table[name])):
            raise ValueError(f"{name} must be a list of strings")
    usual = Settings()
    folder = table.get("migrations", usual.migrations)
    if not isinstance(folder, str) or posixpath.normpath(folder).split("/")[0] in ("", ".", ".."):
        raise ValueError("migrations must name a folder inside the repository")
    parts = [[each.strip() for each in x.split("::", 1)] for x in table.get("models", ())]
    if not all(len(each) == 2 and all(each) for each in parts):
        raise ValueError("each of models must be FILE::CLASS, or FILE::EXPRESSION")
    models = tuple(f"{from_top(top / path, top)}::{text}" for path, text in parts)
    return Settings(posixpath.normpath(folder), models, (*_TESTS, *table.get("exclude", ())))
