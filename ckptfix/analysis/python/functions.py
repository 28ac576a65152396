"""A script's functions: callable from anywhere, and parsed only when they are first called."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from pathlib import Path
from types import MethodType
from typing import Any

import libcst as cst

from ckptfix.analysis.python.state import DEEPEST_CALLS, Frame, Internal, run
from ckptfix.analysis.source.outline import Chunk, is_stub
from ckptfix.dataflow.graph import recording
from ckptfix.frameworks.base import Component

Definition = cst.FunctionDef | cst.Lambda
Parameter = inspect.Parameter
_REQUIRED = Parameter.empty
# Python itself catches what these raise, to learn that something is absent.
_PROBES = {
    "__getattr__": (AttributeError, KeyError),
    "__getattribute__": AttributeError,
    "__getitem__": LookupError,
    "__next__": StopIteration,
}


@lru_cache(maxsize=4096)
def _text(chunk: Chunk, node: Definition) -> tuple[str, frozenset[str]]:
    """A function's code and its words. One that is nested is defined again in every build."""
    code = chunk.code_of(node)
    return code, frozenset([*re.findall(r"\w+", code), *chunk.quoted_in(node)])


@lru_cache(maxsize=4096)
def _written(chunk: Chunk, node: cst.CSTNode) -> str:
    return chunk.tree.code_for_node(node)


def _yields(node: cst.CSTNode) -> bool:
    own = (each for each in node.children if not isinstance(each, Definition))
    return isinstance(node, cst.Yield) or any(map(_yields, own))


class Function(Internal):
    def __init__(
        self,
        node: Definition,
        scope: Frame,
        evaluate: Callable[[cst.BaseExpression, Frame], Any],
        run_body: Callable[[Any, Frame], Any],
    ) -> None:
        self._stub, self._scope, self._evaluate, self._run_body = node, scope, evaluate, run_body
        self.__name__ = node.name.value if isinstance(node, cst.FunctionDef) else "<lambda>"
        self.attributes: dict[str, Any] = {
            "__name__": self.__name__,
            "__qualname__": self.__name__,
            "__module__": scope.module.name,
            "__doc__": "",
        }
        # What decorators do around each call, where that leaves it the same function.
        self.wrappers: list[Callable[[Callable[[], Any], Any], Any]] = []
        if not is_stub(node):
            self._own_signature  # noqa: B018  Defaults take their values now: `lambda i=i: i`.

    @property
    def home(self) -> Path | None:
        """Its file, if it is defined at the top of one."""
        return self._scope.home if isinstance(self._stub, cst.FunctionDef) else None

    @property
    def is_a_method(self) -> bool:
        return bool(self._scope.class_name)

    def closure(self) -> tuple[Path, str, dict[str, Any]]:
        """Its file, its whole text, and the variables around it that this mentions."""
        chunk, node = self.definition
        text, scopes = chunk.tree.code_for_node(node), [*self._scope.enclosing()][::-1]
        words = set(re.findall(r"\w+", text)) - {self.__name__}
        names = {k: v for x in scopes if x.parent for k, v in x.names.items() if k in words}
        return self._scope.module.path, text, names

    @cached_property
    def definition(self) -> tuple[Chunk, Definition]:
        if isinstance(self._stub, cst.Lambda):
            return self._scope.chunk, self._stub
        return self._scope.chunk.in_full(self._stub)

    @cached_property
    def _is_a_generator(self) -> bool:
        return "yield" in self.words() and _yields(self.definition[1].body)

    def _in_defining_scope(self, expression: cst.BaseExpression) -> Any:
        scope = self._scope
        frame = Frame(scope.module, self.definition[0], scope.horizon, scope.parent, scope.names)
        with run.apart():
            return self._evaluate(expression, frame)

    @cached_property
    def _declared(self) -> list[tuple[cst.Param, Any]]:
        given = self.definition[1].params
        groups: list[tuple[Any, Any]] = [
            (given.posonly_params, Parameter.POSITIONAL_ONLY),
            (given.params, Parameter.POSITIONAL_OR_KEYWORD),
            ([given.star_arg], Parameter.VAR_POSITIONAL),
            (given.kwonly_params, Parameter.KEYWORD_ONLY),
            ([given.star_kwarg], Parameter.VAR_KEYWORD),
        ]
        return [(p, kind) for group, kind in groups for p in group if isinstance(p, cst.Param)]

    @property
    def __signature__(self) -> inspect.Signature:
        wrapped = getattr(self, "__wrapped__", None)
        return inspect.signature(wrapped) if wrapped else self._own_signature

    @cached_property
    def _own_signature(self) -> inspect.Signature:
        return inspect.Signature(
            [
                Parameter(
                    each.name.value,
                    kind,
                    default=self._in_defining_scope(each.default) if each.default else _REQUIRED,
                )
                for each, kind in self._declared
            ]
        )

    def code(self) -> str:
        """Its source, found without parsing it."""
        return _text(self._scope.chunk, self._stub)[0]

    def words(self) -> frozenset[str]:
        return _text(self._scope.chunk, self._stub)[1]

    def statements_from(self, statement: Any) -> list[str]:
        """The text of one statement of its body, and of those after it."""
        chunk, node = self.definition
        body = list(node.body.body) if statement else []  # type: ignore[union-attr]
        return [_written(chunk, x) for x in (body[body.index(statement) :] if body else [node])]

    def annotation(self, name: str) -> str:
        """The annotation of a parameter as it is written, or nothing."""
        written = self._annotation(name)
        return self.definition[0].tree.code_for_node(written) if written else ""

    def _annotation(self, name: str) -> cst.BaseExpression | None:
        found = next((p.annotation for p, _ in self._declared if p.name.value == name), None)
        return found.annotation if found else None

    def annotated_type(self, name: str) -> Any:
        """The value of a parameter's annotation, or None."""
        written = self._annotation(name)
        if isinstance(written, cst.SimpleString):
            name = str(written.evaluated_value)
            written = cst.Name(name) if name.isidentifier() else None
        return written and self._in_defining_scope(written)

    @cached_property
    def _layout(self) -> tuple[list[str], frozenset[str], dict[str, Any], str | None, str | None]:
        every = list(self._own_signature.parameters.values())
        gathering = {each.kind: each.name for each in every}
        by_name = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
        return (
            [each.name for each in every if each.kind <= Parameter.POSITIONAL_OR_KEYWORD],
            frozenset(each.name for each in every if each.kind in by_name),
            {each.name: each.default for each in every if each.default is not _REQUIRED},
            gathering.get(Parameter.VAR_POSITIONAL),
            gathering.get(Parameter.VAR_KEYWORD),
        )

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """As `Signature.bind` with defaults, which would take most of the time of a call."""
        positional, named, defaults, star, double_star = self._layout
        names = dict(zip(positional, args, strict=False))
        if star:
            names[star] = args[len(positional) :]
        elif len(args) > len(positional):
            raise TypeError(f"{self.__name__}() takes at most {len(positional)} arguments")
        if double_star:
            names[double_star] = {}
        for name, value in kwargs.items():
            if name in named and name not in names:
                names[name] = value
            elif double_star and name not in named:
                names[double_star][name] = value
            else:
                raise TypeError(f"{self.__name__}() got an unexpected argument '{name}'")
        names = {**defaults, **names}
        if len(names) < len(self._declared):
            missing = next(name for name in self._own_signature.parameters if name not in names)
            raise TypeError(f"{self.__name__}() lacks the argument '{missing}'")
        return names

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if run.seals and args and isinstance(args[0], Component):
            return run.seals.call(self, args[0], args[1:], kwargs)
        return self.follow(args, kwargs)

    def follow(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not self.wrappers:
            return self.follow_body(args, kwargs)
        call = partial(self.follow_body, args, kwargs)
        for wrapper in self.wrappers:
            call = partial(wrapper, call, (self, *args, *kwargs.items()))
        return call()

    def follow_body(
        self,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        at_yield: Callable[[Any], None] | None = None,
    ) -> Any:
        chunk, node = self.definition
        frame = Frame(self._scope.module, chunk, None, self._scope, self._bind(args, kwargs))
        frame.first_argument, frame.body = args[0] if args else None, node.body
        frame.yielded, frame.at_yield = [] if self._is_a_generator else None, at_yield
        if not run.tracing and self not in run.received:
            run.received[self] = dict(frame.names)
        if len(run.calls) >= DEEPEST_CALLS:
            run.exceed(f"{DEEPEST_CALLS} nested calls")
        place, doubts, probe = run.place, len(recording.undecided), _PROBES.get(self.__name__)
        run.calls.append((self, frame))
        if probe:
            run.catching.append(probe)
        try:
            return self._run_body(node.body, frame)
        finally:
            run.calls.pop()
            run.place = place
            del recording.undecided[doubts:]
            if probe:
                run.catching.pop()

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<function {self.__name__}>"
