"""Stand-ins for the frameworks: their layers, functions and rules, over tensors without values.

Each library that is stood in for has a module or package here. It defines `NAMES`, a table from
dotted names to what a script gets for them, and a framework also defines `FRAMEWORK`.
"""

from __future__ import annotations

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from ckptfix.frameworks.base import Framework

LIBRARIES = frozenset({"torch", "mindspore", "paddle", "caffe2", "numpy", "einops"})


def names(library: str) -> Mapping[str, Any]:
    table: Mapping[str, Any] = import_module(f"{__name__}.{library}").NAMES
    return table


def framework(name: str) -> Framework:
    rules: Framework = import_module(f"{__name__}.{name}").FRAMEWORK
    return rules
