"""Which objects belong to a program's files, and so are shared by all that it builds."""

from __future__ import annotations

import gc
from collections.abc import Collection
from types import FunctionType, ModuleType
from typing import Any

import libcst as cst

from ckptfix.analysis.python.attributes import Namespace, is_scripted
from ckptfix.analysis.python.importer import Importer, Library
from ckptfix.analysis.source.outline import Chunk, Script

_ALWAYS_SHARED = (Namespace, type)
# These lead only to the interpreter's own things.
_ENDS = (cst.CSTNode, Chunk, Script, Importer, Library, FunctionType, ModuleType)


def is_any_shared(objects: Collection[Any], importer: Importer) -> bool:
    if any(isinstance(each, _ALWAYS_SHARED) for each in objects):
        return True
    reached: list[Any] = [*importer.modules.values(), [importer.environment]]
    seen = set[int]()
    while referents := gc.get_referents(*reached):
        found = dict(zip(map(id, referents), referents))
        fresh = found.keys() - seen
        seen |= fresh
        reached = [x for x in filter(gc.is_tracked, map(found.get, fresh)) if _is_the_scripts(x)]
    return not seen.isdisjoint(map(id, objects))


def _is_the_scripts(value: Any) -> bool:
    return is_scripted(value) if isinstance(value, type) else not isinstance(value, _ENDS)
