"""What kind of thing a required argument is, as its annotation or an error tells."""

from __future__ import annotations

import re
from typing import Any

from ckptfix.analysis.arguments import options
from ckptfix.analysis.arguments.form import Argument, Form
from ckptfix.analysis.arguments.options import SMALL

_LISTS: list[Any] = [
    [SMALL] * 4,
    *([SMALL] * length for length in (2, 3, 5, 8)),
    ["a"],
    *([(SMALL,) * width] * 2 for width in (2, 3, 4)),
]
_CONTAINER = re.compile(r"(?i)(list|tuple|sequence|iterable|dict)\[.*?\]")


def by_annotation(form: Form, argument: Argument) -> list[Any]:
    """Guesses, the likeliest first. None, if the annotation does not help."""
    annotation = argument.annotation
    written = re.findall(r"\w+", annotation.lower())
    kind, *inner = [each for each in written if each not in ("optional", "union", "typing")] or [""]
    if "int" in re.findall(r"\w+", _CONTAINER.sub("", annotation)):
        return [SMALL]
    if kind in ("str", "literal"):
        return _strings(form, argument)
    if kind == "tuple" and inner and "..." not in annotation:
        return [(SMALL,) * len(inner), *_LISTS]
    if kind in ("list", "tuple", "sequence", "iterable"):
        return [*[["a"]] * (inner == ["str"]), *_LISTS]
    return {"bool": [False, True], "float": [0.5, 1.0, float(SMALL)]}.get(kind, [])  # type: ignore[return-value]


def by_complaint(form: Form, argument: Argument, complaint: str) -> list[Any] | type:
    """Guesses for what a number could not stand for; or `dict` or `object` for a config."""
    attribute = re.search(r"has no attribute '(\w+)'", complaint)
    name = attribute[1] if attribute else ""
    if name in ("items", "values", "keys"):
        return [{"a": SMALL}]
    if name == "get" or "mapping" in complaint or _is_read_by_key(form, argument, complaint):
        return dict
    if name in ("append", "insert", "copy", "pop", "extend"):
        return _LISTS
    if hasattr(str, name):
        return _strings(form, argument)
    if name:
        classes = form.program.classes
        return [x for x in options.classes(form) if hasattr(classes.get(x.text), name)] or object
    if "not callable" in complaint:
        return [*options.classes(form), SMALL]
    if re.search(r"iterable|subscriptable|len\(|reversible|list|tuple", complaint):
        return _LISTS
    return [*_strings(form, argument), SMALL]


def _strings(form: Form, argument: Argument) -> list[Any]:
    return [*options.words(form, argument, None), "a"]


def _is_read_by_key(form: Form, argument: Argument, complaint: str) -> bool:
    text = form.program.module.script.text
    by_key = re.search(rf"\b{re.escape(argument.name)}[\"']?\]?\[[\"']", text)
    return "subscriptable" in complaint and bool(by_key or "dict" in argument.annotation.lower())


def parts_for(form: Form, argument: Argument) -> list[str]:
    """The script's classes that an argument may be an instance of, if it is kept and called."""
    around = {call.text for at, call in form.calls.items() if at == argument.path[: len(at)]}
    classes = [name for name in form.program.classes if name not in around]
    if "[" not in argument.annotation and argument.annotation.strip("\"'") in classes:
        return [argument.annotation.strip("\"'")]
    text, name = form.program.module.script.text, re.escape(argument.name)
    kept = re.findall(rf"self\.(\w+) = {name} *(?:#|$)", text, re.MULTILINE)
    for targets, sources in re.findall(r"^ *(self\.[\w., ]+) = (\w+,[\w, ]+)$", text, re.MULTILINE):
        pairs = zip(re.findall(r"self\.(\w+)", targets), re.findall(r"\w+", sources))
        kept += [target for target, source in pairs if source == argument.name]
    is_called = any(re.search(rf"self\.{each}(\.\w+)?\(", text) for each in kept)
    may_be = re.fullmatch(r"(.*\b(Module|Cell|Layer))?", argument.annotation)
    return classes if is_called and may_be else []
