"""`def` and `class` statements, and their decorators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import libcst as cst

from ckptfix.analysis.python import managers
from ckptfix.analysis.python.classes import make_class
from ckptfix.analysis.python.expressions import arguments, evaluate
from ckptfix.analysis.python.functions import Function
from ckptfix.analysis.python.opaque import recover
from ckptfix.analysis.python.scopes import bind
from ckptfix.analysis.python.state import Frame, run
from ckptfix.dataflow.unknown import Unknown


def _decorated(value: Any, decorators: Sequence[cst.Decorator], frame: Frame) -> Any:
    """A decorator that cannot be followed is taken to leave its subject as it is."""
    for each in reversed(decorators):
        failures = len(run.failures)
        try:
            decorator = evaluate(each.decorator, frame)
            if managers.is_followed(decorator) and not callable(decorator):
                decorator = partial(managers.decorate, decorator)
            result = value if isinstance(decorator, Unknown) else decorator(value)
        except Exception:
            result = value
        del run.failures[failures:]
        value = value if isinstance(result, Unknown) else result
    return value


def define_function(
    node: cst.FunctionDef, frame: Frame, run_body: Callable[[Any, Frame], Any]
) -> None:
    name = node.name.value
    replacement = frame.class_name and frame.module.replaced_method(frame.class_name, name)
    function = replacement or Function(node, frame, evaluate, run_body)
    bind(name, function if replacement else _decorated(function, node.decorators, frame), frame)


def define_class(node: cst.ClassDef, frame: Frame, execute: Callable[[Any, Frame], Any]) -> None:
    name = node.name.value
    bases, keywords = arguments([*node.bases, *node.keywords], frame)
    body = Frame(frame.module, frame.chunk, frame.horizon, frame, class_name=name)
    body.names["__module__"] = frame.module.name
    execute(node.body, body)
    run.place = frame.chunk, node.name
    body.names["__defined_at__"] = staticmethod(run.here())  # type: ignore[arg-type]
    body.names["__home__"] = frame.home
    try:
        body.owner = make_class(name, bases, body.names, **keywords)
    except Exception as error:
        bind(name, recover(error, f"class {name}"), frame)
    else:
        bind(name, _decorated(body.owner, node.decorators, frame), frame)
