"""Calling a value, and the built-in functions as scripts get them."""

from __future__ import annotations

import builtins
import math
import re
from collections.abc import Callable
from functools import reduce
from types import BuiltinMethodType, MethodType
from typing import Any

import libcst as cst

from ckptfix.analysis.python import operators, uncounted
from ckptfix.analysis.python.attributes import (
    delete_attribute,
    get_attribute,
    is_scripted,
    set_attribute,
)
from ckptfix.analysis.python.branches import merge_all, truth
from ckptfix.analysis.python.choices import Choice
from ckptfix.analysis.python.classes import make_class
from ckptfix.analysis.python.opaque import RAISED_AT, Opaque, recover
from ckptfix.analysis.python.state import Frame, Internal, run
from ckptfix.dataflow import ops, sizes
from ckptfix.dataflow.graph import recording
from ckptfix.dataflow.tensor import Shape, Tensor
from ckptfix.dataflow.unknown import NotFollowed, Undecided, Unknown
from ckptfix.frameworks import plugins
from ckptfix.frameworks.base import Component


def _getattr(target: Any, name: Any, *default: Any) -> Any:
    if not default:
        return get_attribute(target, str(name))
    try:
        with run.expecting(AttributeError):
            return get_attribute(target, str(name))
    except AttributeError:
        return default[0]


def _hasattr(target: Any, name: Any) -> Any:
    found = _getattr(target, name, _hasattr)
    if isinstance(target, Unknown):
        return Unknown(target.reason, target.where)
    return found is not _hasattr


def _kinds(classes: Any) -> list[Any]:
    return [k for each in classes for k in _kinds(each)] if type(classes) is tuple else [classes]


def _is_a(test: Callable[[Any, Any], bool], value: Any, classes: Any) -> Any:
    if isinstance(value, sizes.Symbol):
        value = 1
    if isinstance(value, Unknown):
        return Unknown(value.reason, value.where)
    # What the interpreter made cannot be an instance of a class that it could not read.
    return any(test(value, each) for each in _kinds(classes) if not isinstance(each, Unknown))


def _len(value: Any) -> Any:
    if isinstance(value, Shape):
        return value.tensor.ndim
    return value.shape[0] if isinstance(value, Tensor) else len(value)


def _range(*bounds: Any) -> Any:
    try:
        numbers = range(*bounds)
    except Undecided as undecided:
        made = uncounted.Uncounted(undecided.unknown.reason, undecided.unknown.where or run.here())
        descends = len(bounds) == 3 and type(bounds[2]) is int and bounds[2] < 0
        made.reader = uncounted.backwards(made.reader) if descends else made.reader
        return made
    operators.check_length((numbers.stop - numbers.start) // numbers.step)
    return numbers


def _number(kind: Callable[..., Any]) -> Callable[..., Any]:
    def convert(value: Any = 0, *rest: Any) -> Any:
        value = value.item() if isinstance(value, Tensor) else value
        value = sizes.resolve(value) if isinstance(value, sizes.Symbol) else value
        return value if isinstance(value, Unknown) else kind(value, *rest)

    return convert


def _any_or_all(settling: bool) -> Callable[[Any], Any]:
    def decide(values: Any) -> Any:
        doubt: Any = not settling
        for value in values:
            if (decided := truth(value)) is settling:
                return settling
            doubt = decided if isinstance(decided, Unknown) else doubt
        return doubt

    return decide


def _iter(values: Any) -> Any:
    """With a sentinel it could go on for ever, so it takes none."""
    return iter(values)


def _prod(values: Any, start: Any = 1) -> Any:
    return reduce(operators.BINARY[cst.Multiply], values, start)


def _type(value: Any, *rest: Any) -> Any:
    if rest:
        return make_class(value, *rest)
    return value.attribute("__class__") if isinstance(value, Opaque) else type(value)


def _locals(frame: Frame) -> dict[str, Any]:
    return dict(frame.names)


def _super(frame: Frame) -> Any:
    for scope in frame.enclosing():
        if scope.parent and scope.parent.class_name:
            return super(scope.parent.owner, scope.first_argument)
    raise TypeError("super() outside a method")


def _globals(frame: Frame) -> Any:
    return frame.module.as_mapping()


def _unavailable(name: str) -> Opaque:
    return Opaque(name, f"{name}() is never run", harmless=name not in ("exec", "__import__"))


def _eval(frame: Frame, text: Any) -> Any:
    """Model code often looks a class up with `eval(name)`."""
    return frame.module.evaluate_text(str(text), frame)


_PURE = """abs ascii bin bool bytes callable chr classmethod complex dict divmod enumerate filter
    float format frozenset hash hex id int iter list map max min next object oct ord property
    range repr reversed round set slice sorted staticmethod str sum super tuple type zip
    NotImplemented Ellipsis""".split()

BUILTINS: dict[str, Any] = {
    **{
        name: value
        for name, value in vars(builtins).items()
        if name in _PURE or (isinstance(value, type) and issubclass(value, BaseException))
    },
    "getattr": _getattr,
    "hasattr": _hasattr,
    "setattr": lambda target, name, value: set_attribute(target, str(name), value),
    "delattr": lambda target, name: delete_attribute(target, str(name)),
    "vars": lambda target: get_attribute(target, "__dict__"),
    "dir": lambda target: [] if isinstance(target, Internal) else dir(target),
    "isinstance": lambda value, classes: _is_a(isinstance, value, classes),
    "issubclass": lambda value, classes: _is_a(issubclass, value, classes),
    "len": _len,
    "pow": operators.power,
    "any": _any_or_all(True),
    "all": _any_or_all(False),
    "print": lambda *args, **kwargs: None,
    "locals": _locals,
    "globals": _globals,
    "eval": _eval,
    "__debug__": True,
    **{name: _unavailable(name) for name in ("open", "input", "exec", "compile", "__import__")},
}

# These must stay what they are for `isinstance`, and behave otherwise when called.
_CALLED_AS: dict[int, Callable[..., Any]] = {
    id(range): _range,
    id(int): _number(int),
    id(float): _number(float),
    id(math.ceil): _number(math.ceil),
    id(math.floor): _number(math.floor),
    id(bool): lambda *values: truth(values[0]) if values else False,
    id(type): _type,
    id(iter): _iter,
    id(zip): uncounted.zipped,
    id(enumerate): uncounted.enumerated,
    id(reversed): uncounted.in_reverse,
    id(math.prod): _prod,
}
_NEED_FRAME = {id(each) for each in (_locals, _globals, _eval)}
# Those by which Python's own containers change.
_CHANGING_METHODS = frozenset(
    """add append appendleft clear discard extend insert move_to_end pop popitem popleft remove
    reverse setdefault sort update __setitem__ __delitem__""".split()
)


def as_called(callee: Any) -> Any:
    return _CALLED_AS.get(id(callee), callee)


def _name_of(callee: Any) -> str:
    if isinstance(callee, Component):
        return type(callee).__name__
    if isinstance(callee, MethodType) and isinstance(callee.__self__, type):
        return f"{callee.__self__.__name__}.{_name_of(callee.__func__)}"
    return str(getattr(callee, "__name__", type(callee).__name__))


def _is_built_elsewhere(callee: Any, config: Opaque, frame: Frame) -> bool:
    """A library's model with a config that is not at hand is best taken as one block."""
    cls = callee.__self__ if isinstance(callee, MethodType) else callee
    if not (config.blocks and isinstance(cls, type) and is_scripted(cls)):
        return False
    package = cls.__module__.partition(".")[0]
    return bool(plugins.for_package(package)) and package != frame.module.name.partition(".")[0]


def call(callee: Any, args: list[Any], kwargs: dict[str, Any], frame: Frame) -> Any:
    try:
        if callee is super and not args:
            return _super(frame)
        if id(callee) in _NEED_FRAME:
            return callee(frame, *args)
        if "**" in kwargs and not isinstance(callee, Unknown):
            raise Undecided(kwargs["**"])
        if args and isinstance(args[0], Opaque) and _is_built_elsewhere(callee, args[0], frame):
            raise NotFollowed(args[0].reason)
        if type(callee) is Choice:
            return merge_all(list(callee.results(args, kwargs)), callee)
        if isinstance(callee, BuiltinMethodType):
            operators.check_growth(callee.__self__, callee.__name__, args)
            if callee.__name__ in _CHANGING_METHODS:
                run.changing(callee.__self__)
        return as_called(callee)(*args, **kwargs)
    except Exception as error:
        return _after_failure(error, callee, args, kwargs, frame)


def _left_as_none(frame: Frame) -> str:
    """The names in the current call that are None, which may be arguments that it needed."""
    written = run.place[0].tree.code_for_node(run.place[1]) if run.place else ""
    names = [word for word in re.findall(r"\w+", written) if frame.names.get(word, True) is None]
    return f" on {', '.join(names)}" if names else ""


def _after_failure(
    error: Exception, callee: Any, args: list[Any], kwargs: dict[str, Any], frame: Frame
) -> Any:
    if isinstance(callee, Tensor):  # A method of something that could not be followed.
        return ops.opaque("call", callee, *args, **kwargs)
    owner = callee.__self__ if isinstance(callee, MethodType | BuiltinMethodType) else None
    if isinstance(callee, Component) and not hasattr(error, RAISED_AT):
        # Its weights still take part, even though how is not known.
        args = [*args, *(each.tensor for each in callee.__framework__.saved(callee))]
    given = [owner, *args] if isinstance(owner, Tensor | Component) else args
    if isinstance(error, IndexError | ValueError):
        recording.misfit(*(each.node for each in ops.tensors_in(given)))
    action = _name_of(callee) + (_left_as_none(frame) if "None" in str(error) else "")
    result = recover(error, action, *given, **kwargs)
    if isinstance(owner, list) and _name_of(callee) in ("extend", "insert"):
        owner.append(result)  # The list is now known not to be known.
    return result
