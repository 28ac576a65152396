"""The arguments of a class or factory, those of its config objects among them."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ckptfix.analysis.arguments.signatures import (
    attempt,
    constructors,
    is_config_class,
    parameters_of,
)
from ckptfix.analysis.arguments.values import (
    UNKNOWN,
    Path,
    Source,
    Values,
    copied,
    is_plain,
    same,
    spell,
)
from ckptfix.analysis.program import Program
from ckptfix.analysis.python.functions import Function
from ckptfix.analysis.python.records import FIELDS, MISSING
from ckptfix.analysis.python.state import run
from ckptfix.dataflow.unknown import Unknown
from ckptfix.errors import Position

DEEPEST_CONFIG = 3
_GATHERING = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


@dataclass(eq=False)
class Argument:
    path: Path
    default: Any  # For a required one, a guess.
    required: bool = False
    annotation: str = ""
    preset: bool = False  # Its default is not the maker's own, so it must always be passed.
    inherited: bool = False  # It reaches a base class through `**kwargs`, if at all.

    @property
    def name(self) -> str:
        return self.path[-1]


@dataclass(eq=False)
class Call:
    """The model's maker, or that of a config object."""

    text: str
    maker: Callable[..., Any]
    positional: list[str] = field(default_factory=list)  # What cannot be passed by name.
    is_open: bool = False  # Whether it takes `**kwargs`.
    is_loose: bool = False  # Whether its fields are only known by being read.
    end: str = ""  # What follows the call's closing bracket.


class Form:
    """What can be passed to one maker. It grows as builds show what the code asks for."""

    def __init__(self, program: Program, name: str, maker: Any = None) -> None:
        self.program, self.name = program, name
        self.calls: dict[Path, Call] = {}
        self.arguments: dict[Path, Argument] = {}
        self.add_call((), name, maker or program.maker(name))

    def position(self) -> Position | None:
        locate = getattr(self.calls[()].maker, "__defined_at__", None)
        return locate() if locate else None

    def value(self, values: Values, path: Path) -> Any:
        return values[path] if path in values else self.arguments[path].default

    def is_unusual(self, values: Values, path: Path) -> bool:
        """Whether an argument has another value than it would get if it were left out."""
        argument = self.arguments.get(path)
        if argument is None or (argument.required and path not in self.calls):
            return True
        return path in values and not same(values[path], argument.default)

    def leaves(self, values: Values) -> list[Argument]:
        """The arguments that are no config objects, nor inside one that is passed whole."""
        return [
            each
            for path, each in self.arguments.items()
            if path not in self.calls and not any(path[:n] in values for n in range(len(path)))
        ]

    def make(self, values: Values, at: Path = ()) -> Any:
        given = {}
        for path in self._passed(values, at):
            if path in self.calls and path not in values:
                given[path[-1]] = self.make(values, path)
            elif (value := self.value(values, path)) is UNKNOWN:
                given[path[-1]] = Unknown(f"the argument '{path[-1]}' was not given")
            elif isinstance(value, Source):
                given[path[-1]] = self.program.module.evaluate_text(value.text)
            else:
                given[path[-1]] = copied(value) if is_plain(value) else value
        call = self.calls[at]
        return call.maker(*[given.pop(name) for name in call.positional], **given)

    def spell(self, values: Values, at: Path = ()) -> str:
        """The expression that does what `make` does."""
        call, parts = self.calls[at], []
        for path in self._passed(values, at):
            nested = path in self.calls and path not in values
            text = self.spell(values, path) if nested else spell(self.value(values, path))
            if path[-1] in call.positional:
                parts.append(text)
            elif path[-1].isidentifier():
                parts.append(f"{path[-1]}={text}")
            else:
                parts.append(f"**{{{spell(path[-1])}: {text}}}")
        return f"{call.text}({', '.join(parts)}){call.end}"

    def _passed(self, values: Values, at: Path) -> list[Path]:
        wanted = {path[: len(at) + 1] for path in values}
        return [
            path
            for path, each in list(self.arguments.items())
            if path[:-1] == at and (each.required or each.preset or path in wanted)
        ]

    def replace_call(self, at: Path, call: Call | None) -> None:
        """Make an argument a call without arguments of its own, or no call."""
        for table in (self.arguments, self.calls):
            for path in [each for each in table if each[: len(at)] == at and each != at]:
                del table[path]
        self.calls.pop(at, None)
        if call:
            self.calls[at] = call

    def add_call(self, at: Path, text: str, maker: Any, usual: Any = None) -> None:
        """List a maker's arguments. `usual` is the object that is used when none is passed."""
        self.replace_call(at, call := Call(text, maker))
        for number, function in enumerate(constructors(maker)):
            for parameter in parameters_of(function, isinstance(maker, type)):
                call.is_open |= not number and parameter.kind is parameter.VAR_KEYWORD
                if parameter.kind is parameter.POSITIONAL_ONLY and not number:
                    call.positional.append(parameter.name)
                self.add_parameter(at, maker, function, parameter, inherited=bool(number))
        for name in call.positional:
            self.arguments[(*at, name)].preset = True
        if at and is_config_class(maker):
            self._add_attributes(at, usual)

    def add_parameter(
        self, at: Path, maker: Any, function: Any, parameter: inspect.Parameter, inherited: bool
    ) -> None:
        name, default = parameter.name, parameter.default
        path = (*at, name)
        if parameter.kind in _GATHERING or path in self.arguments or name.startswith("_"):
            return
        function = inspect.unwrap(function)
        declared = getattr(maker, FIELDS, {}).get(name)
        annotation = declared.type if declared else ""
        if isinstance(function, Function):
            annotation = function.annotation(name)
        if default is MISSING:
            default = attempt(declared.default_factory) if declared else None
        lacking = default is parameter.empty
        self.arguments[path] = Argument(
            path, None if lacking else default, lacking and not inherited, annotation
        )
        self.arguments[path].inherited = inherited
        if len(at) < DEEPEST_CONFIG and not (inherited and lacking):
            if is_config_class(type(default)):
                self._add_config(path, type(default), default)
            elif lacking or default is None:
                if config := self._config_class(maker, function, name, annotation):
                    self._add_config(path, config)

    def _config_class(self, maker: Any, function: Any, name: str, annotation: str) -> type | None:
        """The class that an annotation names, or one that the model's class keeps for the name."""
        found = []
        if isinstance(function, Function):
            found.append(attempt(lambda: function.annotated_type(name)))
        for base in getattr(maker, "__mro__", ()) if not annotation else ():
            annotation = annotation or vars(base).get("__annotations__", {}).get(name, "")
            found += [value for key, value in vars(base).items() if key.startswith(f"{name}_")]
        if not re.search(r"(?i)(list|tuple|sequence|dict|type|callable)\[", annotation):
            words = re.findall(r"\b[A-Z]\w*", annotation)
            found[1:1] = [attempt(lambda w=w: self.lookup(w)) for w in words]  # type: ignore[misc]
        return next(filter(is_config_class, found), None)

    def lookup(self, text: str) -> Any:
        return self.program.module.evaluate_text(text)

    def _add_config(self, path: Path, config: type, usual: Any = None) -> None:
        # One that takes no arguments is filled afterwards, which only a build can show.
        if not any(parameters_of(each, is_method=True) for each in constructors(config)):
            return
        *above, name = path
        outer, text = self.calls[tuple(above)], config.__name__
        is_inner = bool(above) and usual is not None
        if is_inner and attempt(partial(self.lookup, text)) is not config:
            text = f"type({outer.text}().{name})"
        self.add_call(path, text, config, usual)
        # Many configs take a sub-config as a dict, and some in no other way.
        if is_inner and type(attempt(lambda: getattr(outer.maker(**{name: {}}), name))) is config:
            self.calls[path] = Call("dict", dict)

    def _add_attributes(self, at: Path, usual: Any) -> None:
        """What only a finished config object shows: sub-configs, and fields without a parameter."""
        call = self.calls[at]
        plain = attempt(call.maker)
        if plain is None:
            return
        if attempt(lambda: call.maker(unheard_of=None) is not None and not run.failures):
            self._add_fields_read(at, plain)
        for path, argument in list(self.arguments.items()):
            if path[:-1] == at and path not in self.calls:
                own = vars(plain).get(argument.name)
                value = vars(usual).get(argument.name) if usual is not None else own
                if is_config_class(type(value)) and len(at) < DEEPEST_CONFIG:
                    self._add_config(path, type(value), value)
                elif is_plain(value) and not same(value, own):
                    argument.default, argument.preset = value, True
                elif own is not None and not argument.annotation:
                    argument.annotation = type(own).__name__

    def _add_fields_read(self, at: Path, config: Any) -> None:
        """What the script reads from a config that takes any keyword."""
        text, variable = self.program.module.script.text, re.escape(at[0])
        read = dict.fromkeys(re.findall(rf"\b{variable}\.([a-z]\w*)", text), "")
        pattern = rf"attr\((?:self\.)?{variable}, *[\"']([a-z]\w*).(?:, *([^(),]+)\))?"
        read |= {name: fallback or "None" for name, fallback in re.findall(pattern, text)}
        for name, fallback in read.items():
            path, member = (*at, name), getattr(type(config), name, None)
            if path in self.arguments:
                self.arguments[path].inherited = False
            elif not (isinstance(member, property) and member.fset is None):
                value = attempt(partial(getattr, config, name), MISSING)
                if value is MISSING and fallback:
                    value = attempt(partial(self.lookup, fallback))
                if is_plain(value):
                    self.arguments[path] = Argument(path, value)
