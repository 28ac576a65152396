"""Importing the user's script, from where it lies or from a copy of a git revision."""

from __future__ import annotations

import os
import random
import sys
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from typing import Any

import numpy as np

_SEEDERS = {"torch": "manual_seed", "mindspore": "set_seed", "paddle": "seed"}


def prepare(source: dict[str, Any]) -> dict[str, Any]:
    """Set the search path. For a revision, what pointed into the work tree points to its copy."""
    sys.dont_write_bytecode = True  # Nothing is left beside the user's scripts.
    top, copy = source.get("moved", ("", ""))

    def moved(path: str) -> str:
        real = os.path.realpath(path)
        if top and (real + os.sep).startswith(top + os.sep):
            twin: str = copy + real[len(top) :]
            if path == source["path"] or os.path.exists(twin):  # Not so an untracked environment.
                return twin
        return path

    first = [moved(each) for each in source["first"]]
    sys.path[:] = [*first, *map(moved, [*sys.path, *source["last"]])]
    return {**source, "path": moved(source["path"]), "first": first}


def namespace(source: dict[str, Any]) -> dict[str, Any]:
    name, path = source["module"], source["path"]
    if os.path.dirname(path) != source["first"][0]:  # It is part of a package.
        module = import_module(name)
        if not os.path.samefile(str(module.__file__), path):
            raise ImportError(f"the name {name} means {module.__file__} here")
        return vars(module)
    spec = spec_from_file_location(name, path)
    if not (spec and spec.loader):
        raise ImportError("only a .py file can be run")
    module = module_from_spec(spec)
    sys.modules.setdefault(name, module)
    spec.loader.exec_module(module)
    return vars(module)


def seed() -> None:
    random.seed(0)
    np.random.seed(0)
    for library, function in _SEEDERS.items():
        if library in sys.modules:
            getattr(sys.modules[library], function)(0)
