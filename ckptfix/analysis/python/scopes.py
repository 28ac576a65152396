"""Finding and binding names."""

from __future__ import annotations

from typing import Any

from ckptfix.analysis.python.opaque import Opaque
from ckptfix.analysis.python.state import Frame, Internal, run

ABSENT: Any = object()
_CONSTANTS = {"True": True, "False": False, "None": None}


class Deferred(Internal):
    """An imported name, whose file is read only if the name is used."""

    def __init__(self, fetch: Any) -> None:
        self.fetch, self.value = fetch, ABSENT

    def force(self) -> Any:
        if self.value is ABSENT:
            self.value = self.fetch()
        return self.value


def look_up(name: str, frame: Frame) -> Any:
    value = frame.names.get(name, ABSENT)
    if value is ABSENT and (value := around(name, frame)) is ABSENT:
        return Opaque(name, f"'{name}' is not defined in any file that could be read")
    return value.force() if type(value) is Deferred else value


def around(name: str, frame: Frame) -> Any:
    """What a name stands for outside a frame."""
    value, scope = _CONSTANTS.get(name, ABSENT), frame.parent
    # A file's statement keeps its names only while it runs; the file has the last word.
    while scope and value is ABSENT:
        if not scope.class_name and (scope.parent or frame.horizon is not None):
            value = scope.names.get(name, ABSENT)
        scope = scope.parent
    return frame.module.visible(name, frame.horizon) if value is ABSENT else value


def bind(name: str, value: Any, frame: Frame) -> None:
    if name not in frame.outer:
        frame.names[mangle(name, frame) if frame.class_name else name] = value
        return
    for scope in frame.enclosing():
        if scope is not frame and scope.parent and not scope.class_name and name in scope.names:
            run.changing(scope.names)
            scope.names[name] = value
            return
    run.changing(frame.module)
    frame.module.set(name, value)


def mangle(name: str, frame: Frame) -> str:
    """`self.__head` is `_Net__head`, in checkpoints too."""
    if name[:2] != "__" or name[-2:] == "__":
        return name
    owner = next((scope.class_name for scope in frame.enclosing() if scope.class_name), None)
    return f"_{owner.lstrip('_')}{name}" if owner else name
