"""Dotted paths of modules and tensors."""

from __future__ import annotations

from collections.abc import Iterator


def under(path: str, module: str) -> bool:
    return not module or path == module or path.startswith(f"{module}.")


def ancestors(path: str) -> Iterator[str]:
    """The modules around a path, innermost first. The last is the root, which is ""."""
    while path:
        path = path.rpartition(".")[0]
        yield path
