"""`dataclasses` for scripts. The real one compiles field names into code, so it is not used."""

from __future__ import annotations

import copy
import inspect
import re
from typing import Any

from ckptfix.analysis.python.attributes import is_scripted

FIELDS = "__dataclass_fields__"
_NO_FIELD = re.compile(r"""["']?(\w+\.)*(ClassVar|KW_ONLY)\b""")


class _Missing:
    def __deepcopy__(self, memo: dict[int, Any]) -> _Missing:
        return self


MISSING: Any = _Missing()


class Field:
    def __init__(
        self,
        *,
        default: Any = MISSING,
        default_factory: Any = MISSING,
        init: bool = True,
        kw_only: Any = MISSING,
        metadata: Any = None,
        **_: Any,
    ) -> None:
        self.name, self.type, self.metadata = "", "", metadata or {}
        self.default, self.default_factory = default, default_factory
        self.init, self.kw_only = init, kw_only


def _own_fields(cls: type, kw_only: bool) -> dict[str, Field]:
    own = {}
    for name, written in vars(cls).get("__annotations__", {}).items():
        kw_only = kw_only or "KW_ONLY" in written
        if _NO_FIELD.match(written) or not name.isidentifier() or name.endswith("__"):
            continue
        default = getattr(cls, name, MISSING)
        own[name] = field = default if isinstance(default, Field) else Field(default=default)
        field.name, field.type = name, written
        field.kw_only = kw_only if field.kw_only is MISSING else field.kw_only
        if default is field and field.default is not MISSING:
            setattr(cls, name, field.default)
        elif default is field and name in cls.__dict__:
            delattr(cls, name)
    return own


def _initialiser(every: dict[str, Field], frozen: bool) -> Any:
    given = sorted((each for each in every.values() if each.init), key=lambda x: bool(x.kw_only))
    positional = [each.name for each in given if not each.kw_only]
    store = object.__setattr__ if frozen else setattr

    def __init__(self: Any, /, *args: Any, **kwargs: Any) -> None:
        if len(args) > len(positional) or kwargs.keys() - every.keys():
            raise TypeError(f"{type(self).__name__}() got unexpected arguments")
        values, passed_on = {**dict(zip(positional, args, strict=False)), **kwargs}, []
        for name, field in every.items():
            value = values.get(name, field.default)
            if value is MISSING and field.default_factory is not MISSING:
                value = field.default_factory()
            if value is MISSING and field.init:
                raise TypeError(f"{type(self).__name__}() lacks the argument '{name}'")
            if "InitVar" in field.type:
                passed_on.append(value)
            elif value is not MISSING:
                store(self, name, value)
        if hasattr(type(self), "__post_init__"):
            self.__post_init__(*passed_on)

    parameters = [inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)]
    for each in given:
        optional = each.default is not MISSING or each.default_factory is not MISSING
        default = each.default if optional else inspect.Parameter.empty
        kind = inspect.Parameter.KEYWORD_ONLY
        parameters.append(inspect.Parameter(each.name, kind, default=default))
    __init__.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return __init__


def dataclass(cls: Any = None, /, **options: Any) -> Any:
    if cls is None:
        return lambda cls: dataclass(cls, **options)
    if not is_scripted(cls):
        raise TypeError("only a script's own class can become a dataclass")
    every: dict[str, Field] = {}
    for base in reversed(cls.__mro__):
        every.update(base.__dict__.get(FIELDS, {}))
    if FIELDS not in cls.__dict__:
        every.update(_own_fields(cls, options.get("kw_only", False)))
    setattr(cls, FIELDS, every)
    if options.get("init", True) and "__init__" not in cls.__dict__:
        cls.__init__ = _initialiser(every, options.get("frozen", False))
    if options.get("frozen") and "__eq__" not in cls.__dict__:
        cls.__eq__ = lambda a, b: type(a) is type(b) and vars(a) == vars(b)
        cls.__hash__ = lambda self: hash(type(self))
    return cls


def fields(subject: Any) -> tuple[Field, ...]:
    return tuple(each for each in getattr(subject, FIELDS).values() if "InitVar" not in each.type)


def is_dataclass(subject: Any) -> bool:
    return hasattr(subject if isinstance(subject, type) else type(subject), FIELDS)


def _values(record: Any) -> dict[str, Any]:
    if not is_scripted(type(record)):
        raise TypeError("not a dataclass")
    return {each.name: vars(record)[each.name] for each in fields(record)}


def replace(record: Any, /, **changes: Any) -> Any:
    kept = {each.name: _values(record)[each.name] for each in fields(record) if each.init}
    return type(record)(**{**kept, **changes})


def asdict(record: Any) -> dict[str, Any]:
    return {
        name: asdict(value) if is_dataclass(value) else copy.deepcopy(value)
        for name, value in _values(record).items()
    }
