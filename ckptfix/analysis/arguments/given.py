"""Values that need no search: those that were typed, and those in a config."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import libcst as cst

from ckptfix.analysis.arguments.form import Argument, Form
from ckptfix.analysis.arguments.sections import flattened
from ckptfix.analysis.arguments.signatures import attempt
from ckptfix.analysis.arguments.values import Path, Source, Values, is_list, is_plain

_EMPTY = cst.Module([])


def callee(expression: str) -> str | None:
    """The class or factory that an expression calls, if it is a plain call."""
    call = cst.parse_expression(f"({expression}\n)")
    if isinstance(call, cst.Call) and isinstance(call.func, cst.Name | cst.Attribute):
        name = _EMPTY.code_for_node(call.func)
        return None if "(" in name else name
    return None


def typed(form: Form, expression: str) -> Values:
    """The arguments in an expression that calls the form's maker."""
    return _typed(form, cst.ensure_type(cst.parse_expression(f"({expression}\n)"), cst.Call), ())


def _typed(form: Form, call: cst.Call, at: Path) -> Values:
    values: dict[Path, Any] = {}
    names = (path[-1] for path in list(form.arguments) if path[:-1] == at)
    for each in call.args:
        text = _EMPTY.code_for_node(each.value)
        value = attempt(lambda: form.lookup(text), Source(text))  # noqa: B023
        if each.star:
            if is_plain(value):
                pairs = value.items() if each.star == "**" else zip(names, value)
                values |= {(*at, name): item for name, item in pairs}
        elif name := each.keyword.value if each.keyword else next(names, None):
            path = (*at, name)
            inner = form.calls.get(path)
            if inner and isinstance(each.value, cst.Call) and type(value) is inner.maker:
                values |= _typed(form, each.value, path)
            else:
                values[path] = value if is_plain(value) else Source(text)
    return values


def configured(form: Form, config: Mapping[str, Any], whole: bool = False) -> Values:
    """What a config says of a form's arguments. With `whole`, sub-configs are passed as dicts."""
    values: dict[Path, Any] = {}

    def read(at: Path, section: Mapping[str, Any]) -> None:
        entries = flattened(section, closed=taken) if len(at) < 2 else section
        for path, argument in form.arguments.items():
            if path[:-1] != at:
                continue
            found = entries.get(argument.name)
            if path not in form.calls:
                if (
                    argument.name in entries
                    and is_plain(found)
                    and _suits(argument.default, found, argument.required)
                ):
                    values[path] = _as_expected(found, argument)
            elif isinstance(found, Mapping):
                if whole and at and is_plain(found):
                    values[path] = found
                else:
                    read(path, found)
            elif not at:
                read(path, section)

    # A section that is an argument itself speaks of nothing else.
    taken = {path[-1] for path in form.arguments if path[1:] or path not in form.calls}
    read((), config)
    return values


def _as_expected(value: Any, argument: Argument) -> Any:
    """Config files have no tuples, and often hold a number as text or a count as `6.0`."""
    kind = {"int": int, "float": float}.get(argument.annotation, type(argument.default))
    if kind in (int, float) and isinstance(value, str):
        with suppress(ValueError):
            value = float(value)
    if kind is int and isinstance(value, float) and value.is_integer():
        return int(value)
    return tuple(value) if kind is tuple and is_list(value) else value


def _suits(default: Any, value: Any, required: bool) -> bool:
    """A config's "gelu" is no use where the code wants a class."""
    return required or is_plain(default) or not isinstance(value, str)
