"""Entering a script's own context managers, which may set what constructors read.

A library's set modes and devices, which change no key. Like those, the parts of a manager that
cannot be followed are taken to change nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from ckptfix.analysis.python.functions import Function
from ckptfix.analysis.python.state import Internal, run
from ckptfix.dataflow.graph import recording

T = TypeVar("T")


@dataclass(eq=False, repr=False, slots=True)
class _Generator(Internal):
    """The call of a function that `contextmanager` decorates."""

    function: Function
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def from_generator(function: Any) -> Callable[..., Any]:
    def make(*args: Any, **kwargs: Any) -> Any:
        return _Generator(function, args, kwargs) if isinstance(function, Function) else None

    return make


def is_followed(manager: Any) -> bool:
    entry = getattr(type(manager), "__enter__", None)
    return isinstance(manager, _Generator) or isinstance(entry, Function)


def decorate(manager: Any, function: Function) -> Function:
    function.wrappers.append(lambda call, _: within(manager, lambda _: call()))
    return function


def within(manager: Any, body: Callable[[Any], T]) -> T:
    """Run the body of a `with` statement, which is given what `as` names."""
    if isinstance(manager, _Generator):
        return _at_its_yield(manager, body)
    if not is_followed(manager):
        return body(manager)
    value = manager
    with _forgiving():
        value = manager.__enter__()
    try:
        return body(value)
    finally:
        with _forgiving():
            manager.__exit__(None, None, None)


def _at_its_yield(manager: _Generator, body: Callable[[Any], T]) -> T:
    """A generator cannot be paused here, so the body runs inside it."""
    results, errors = list[T](), list[Exception]()
    outside = run.failures, run.escapes, run.catching
    doubts = len(recording.undecided)

    def at_yield(value: Any) -> None:
        if not (results or errors or recording.undecided[doubts:]):
            with _reporting_to(*outside):
                try:
                    results.append(body(value))
                except Exception as error:
                    errors.append(error)

    with _forgiving():
        manager.function.follow_body(manager.args, manager.kwargs, at_yield)
    if errors:
        raise errors[0]
    return results[0] if results else body(None)


@contextmanager
def _forgiving() -> Iterator[None]:
    with _reporting_to([], [], []), suppress(Exception):
        yield


@contextmanager
def _reporting_to(*lists: list[Any]) -> Iterator[None]:
    kept = run.failures, run.escapes, run.catching
    run.failures, run.escapes, run.catching = lists
    try:
        yield
    finally:
        run.failures, run.escapes, run.catching = kept
