"""Which value a config has for a name. `upgrade` asks too, so this imports no interpreter."""

from __future__ import annotations

from collections.abc import Container, Mapping
from typing import Any

from ckptfix.analysis.arguments.values import same

DEEPEST_SECTION = 4


def flattened(config: Mapping[str, Any], closed: Container[str] = ()) -> dict[str, Any]:
    """A name has its value in the outermost sections that have it, if they agree.

    Sections with a name in `closed` are not looked into.
    """
    found: dict[str, list[Any]] = {}
    level = [config]
    for _ in range(DEEPEST_SECTION + 1):
        entries = [entry for section in level for entry in section.items()]
        for name, value in [(k, v) for k, v in entries if isinstance(k, str) and k not in found]:
            found.setdefault(name, []).append(value)
        level = [v for k, v in entries if isinstance(v, Mapping) and k not in closed]
    return {
        name: first for name, (first, *rest) in found.items() if all(same(first, x) for x in rest)
    }
