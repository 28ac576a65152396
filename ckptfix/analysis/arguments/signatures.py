"""Looking at a script's classes and functions from outside."""

from __future__ import annotations

import enum
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from ckptfix.analysis.python.attributes import is_scripted
from ckptfix.analysis.python.state import run
from ckptfix.dataflow.unknown import Unknown
from ckptfix.frameworks.base import Component


def attempt(action: Callable[[], Any], otherwise: Any = None) -> Any:
    """Run script code that may well raise, or not be followed."""
    with run.anew():
        try:
            result = action()
        except Exception:
            return otherwise
    return otherwise if isinstance(result, Unknown) else result


def is_config_class(value: Any) -> bool:
    return (
        isinstance(value, type)
        and is_scripted(value)
        and not issubclass(value, Component | enum.Enum | BaseException)
    )


def constructors(maker: Any) -> Iterator[Any]:
    """The function that takes a maker's arguments, then those that `**kwargs` may reach."""
    if not isinstance(maker, type):
        yield maker
        return
    for base in maker.__mro__:
        function = vars(base).get("__init__")
        if function is not None and (is_scripted(base) or issubclass(base, Component)):
            yield function
            if not any(each.kind is each.VAR_KEYWORD for each in parameters_of(function, False)):
                return


def parameters_of(function: Any, is_method: bool) -> list[inspect.Parameter]:
    signature = attempt(lambda: inspect.signature(function))
    return list(signature.parameters.values())[is_method:] if signature else []
