"""Other values that an argument might have."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from ckptfix.analysis.arguments.form import Argument, Form
from ckptfix.analysis.arguments.signatures import attempt
from ckptfix.analysis.arguments.values import Source, is_integer, is_list, is_number, is_plain, same
from ckptfix.analysis.python.functions import Function

MOST_WORDS = 10
SMALL = 4  # It divides most sizes, and is cheap as a depth.
_WORD = re.compile(r"""(?<!["'\w])["']([A-Za-z][\w.+-]{0,40})["'](?!["'])""")
# Layers that are passed as classes, and whose choice shows in keys.
_LAYERS = "Identity LayerNorm BatchNorm2d BatchNorm1d RMSNorm InstanceNorm2d ReLU PReLU".split()


def neighbours(value: Any) -> list[Any]:
    """Other values for a number. A half comes first: it is valid more often, and builds sooner."""
    if not is_integer(value):
        return [value / 2, value * 2] if value else [0.25]
    if value <= 0:
        return [2]
    halves = [value // 2] if value > 1 else []
    # Growing by a factor of three cannot cancel out against another number's half.
    return [*halves, 2 * value] if value % 2 == 0 and value > 2 else [3 * value, 2 * value, *halves]


def nudged(value: Any) -> Any:
    """A value with each of its numbers changed."""
    if is_list(value):
        return type(value)(map(nudged, value))
    if type(value) is dict:
        return {key: nudged(each) for key, each in value.items()}
    return neighbours(value)[0] if is_number(value) else value


def switches(argument: Argument, value: Any) -> list[Any]:
    """Values that may add or remove parts."""
    if isinstance(value, bool):
        return [not value]
    if value is None:
        return _for_none(argument.annotation.lower())
    if is_list(value) and not value:
        return [type(value)([SMALL])]
    found: list[Any] = []
    if is_number(value):
        found = [type(value)(0) if value > 0 else nudged(value)]
        found += [1] if is_integer(value) and value != 1 else []
    if re.search(r"Optional|None", argument.annotation) or argument.default is None:
        found.append(None)
    return found


def _for_none(annotation: str) -> list[Any]:
    words = set(re.findall(r"\w+", annotation)) - {"optional", "none", "union", "typing"}
    sequence = bool(words & {"list", "tuple", "sequence"})
    kinds = {"int": SMALL, "float": 0.5, "bool": True}
    found = [value for kind, value in kinds.items() if kind in words]
    if sequence:
        return [[each] for each in found or [SMALL]]
    if not words - {"any"}:
        return [SMALL, 2, False, [SMALL]]
    # The first may be just what None stands for.
    return [*found, *[2] * ("int" in words), *[False] * ("bool" in words)]


def choices(form: Form, argument: Argument, value: Any) -> list[Any]:
    """The strings or classes that the script suggests for an argument, or for an item of it."""
    if isinstance(value, bool):
        return [not value] * is_list(argument.default)
    said = argument.annotation if value is None else type(value).__name__
    found: list[Any] = []
    if re.search(r"str|Literal|^$", said):
        found += [*words(form, argument, value), *([None, "none"] if value else [])]
    is_called = re.search(
        rf"\b{re.escape(argument.name)}(\(| or )", form.program.module.script.text
    )
    is_class = isinstance(value, Source | type | Function | partial)
    if (
        is_class
        or re.search(r"Callable|\b[Tt]ype\b|Module|Cell|Layer", said)
        or (is_called and not said)
    ):
        found += [*classes(form), None]
    return [each for each in found if not same(each, value)]


def classes(form: Form) -> Iterator[Source]:
    yield from (Source(name) for name in form.program.classes if name != form.name)
    for prefix in ("nn", "torch.nn"):
        if attempt(lambda: form.lookup(f"{prefix}.ReLU")):  # noqa: B023
            found = (f"{prefix}.{name}" for name in _LAYERS)
            yield from (Source(x) for x in found if attempt(lambda: form.lookup(x)))  # noqa: B023
            return


def words(form: Form, argument: Argument, value: Any) -> list[str]:
    """String literals on lines with the argument's name, or near its present value."""
    usual: Any = argument.default if is_plain(argument.default) else None
    found = [each for each in usual if isinstance(each, str)] if is_list(usual) else []
    found += _WORD.findall(argument.annotation)
    lines = form.program.module.script.text.split("\n")
    named = re.compile(rf"\b{re.escape(argument.name)}\b")
    near = []
    for number, line in enumerate(lines):
        if argument.name in line and named.search(line):
            found += _WORD.findall(line)
            for table in re.findall(rf"(\w+)(?:\[|\.get\()[\w.]*{named.pattern}", line):
                keys = attempt(lambda: form.lookup(table))  # noqa: B023
                found += [k for k in keys if isinstance(k, str)] if type(keys) is dict else []
        elif value and isinstance(value, str) and value in _WORD.findall(line):
            near += _WORD.findall("\n".join(lines[max(0, number - 4) : number + 5]))
    unique = dict.fromkeys(found + near)
    return [each for each in unique if each not in (value, argument.name)][:MOST_WORDS]
