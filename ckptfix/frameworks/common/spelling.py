"""Helpers for frameworks that are described by how they differ from torch."""

from __future__ import annotations

from collections.abc import Mapping
from types import ModuleType
from typing import Any

from ckptfix.dataflow import ops
from ckptfix.dataflow.tensor import Tensor
from ckptfix.frameworks.common.tables import Function


def respelt(table: Mapping[str, Function], keywords: Mapping[str, str]) -> dict[str, Function]:
    """Let functions take other keywords for their own."""

    def translating(function: Function) -> Function:
        return lambda *args, **kwargs: function(
            *args, **{keywords.get(key, key): each for key, each in kwargs.items()}
        )

    return {name: translating(function) for name, function in table.items()}


def matmul_transposed(a: Any, b: Any, transpose_a: Any = False, transpose_b: Any = False) -> Tensor:
    return ops.matmul(
        ops.transpose(a, -1, -2) if transpose_a else a,
        ops.transpose(b, -1, -2) if transpose_b else b,
    )


def layers_in(base: type, *modules: ModuleType) -> dict[str, type]:
    """Return the public subclasses of `base` that some modules hold, by name."""
    return {
        name: each
        for module in modules
        for name, each in vars(module).items()
        if isinstance(each, type) and issubclass(each, base) and not name.startswith("_")
    }
