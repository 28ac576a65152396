"""The parts of the standard library that scripts get: pure functions, and inert stand-ins.

Every other standard name is opaque, and is known not to be a layer.
"""

from __future__ import annotations

import bisect
import collections
import collections.abc
import copy
import enum
import functools
import inspect
import itertools
import json
import math
import numbers
import operator
import re
import string
import sys
import types
import typing
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from ckptfix.analysis.python import managers, operators, records
from ckptfix.analysis.python.attributes import Namespace, get_attribute
from ckptfix.analysis.python.calls import BUILTINS
from ckptfix.analysis.python.functions import Function
from ckptfix.analysis.python.state import run
from ckptfix.dataflow.tensor import Tensor
from ckptfix.dataflow.unknown import NotFollowed, Unknown
from ckptfix.frameworks.plugins.stubs import Inert, nothing, unchanged

_PURE = {
    math: """ceil floor sqrt log log2 log10 log1p exp pow gcd lcm prod pi e tau inf nan sin cos tan
        tanh atan atan2 acos asin erf fabs isclose isinf isnan isfinite isqrt trunc hypot""",
    operator: """add sub mul truediv floordiv mod neg matmul eq ne lt le gt ge and_ or_ not_
        getitem itemgetter index iadd""",
    re: "match search fullmatch sub split findall finditer compile escape IGNORECASE I DOTALL",
    itertools: "chain accumulate islice groupby starmap tee zip_longest pairwise compress "
    "takewhile dropwhile filterfalse",
    collections: "OrderedDict defaultdict deque Counter namedtuple ChainMap UserDict",
    collections.abc: """Iterable Iterator Sequence Mapping MutableMapping Callable Sized Hashable
        Collection Set MutableSequence Container Generator""",
    functools: "partial reduce cached_property partialmethod",
    copy: "copy deepcopy",
    enum: "Enum EnumMeta IntEnum Flag auto unique",
    numbers: "Number Integral Real",
    bisect: "bisect bisect_left bisect_right",
    string: "ascii_lowercase ascii_uppercase ascii_letters digits",
    types: "SimpleNamespace MethodType MappingProxyType",
    json: "loads dumps",
    sys: "version_info maxsize float_info",
}
_ALIASES = {"List": list, "Tuple": tuple, "Dict": dict, "Set": set, "Type": type}
_ABSTRACT = ("Iterable", "Sequence", "Mapping", "MutableMapping", "Callable", "Iterator", "Sized")
_IDENTITY_DECORATORS = ("final", "overload", "no_type_check", "override", "runtime_checkable")

MODELLED = frozenset({"typing_extensions", *(each.__name__ for each in _PURE)})


def _counted(make: Callable[..., Iterator[Any]]) -> Callable[..., Iterator[Any]]:
    """An iterator that may be endless spends the interpreter's budget."""

    def iterate(*args: Any, **kwargs: Any) -> Iterator[Any]:
        for each in make(*args, **kwargs):
            run.step()
            yield each

    return iterate


def _wraps(wrapped: Any, *_: Any, **__: Any) -> Callable[[Any], Any]:
    def decorate(wrapper: Any) -> Any:
        if isinstance(wrapper, Function) and isinstance(wrapped, Function):
            wrapper.attributes.update(wrapped.attributes)
        if isinstance(wrapper, Function):
            wrapper.__wrapped__ = wrapped  # type: ignore[attr-defined]
        return wrapper

    return decorate


def _cached(function: Any = None, *_: Any, **__: Any) -> Any:
    """Within one build, callers share a result. It may be a layer, or a config that they change."""
    if isinstance(function, Function):
        function.wrappers.append(_remembered)
    return function if callable(function) else _cached


def _remembered(call: Callable[[], Any], key: tuple[Any, ...]) -> Any:
    if run.tracing or not _is_a_key(key):
        return call()
    if key not in run.remembered:
        run.remembered[key] = call()
    return run.remembered[key]


def _is_a_key(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_a_key, value))
    return isinstance(value, Hashable) and not isinstance(value, Tensor | Unknown)


def _dispatching(function: Any) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        raise NotFollowed("functools.singledispatch is not followed")

    return call


def _attrgetter(path: str) -> Callable[[Any], Any]:
    return lambda target: functools.reduce(get_attribute, path.split("."), target)


def _typing() -> dict[str, Any]:
    names: dict[str, Any] = dict.fromkeys(typing.__all__, Inert)
    names |= _ALIASES | {name: getattr(collections.abc, name) for name in _ABSTRACT}
    names |= dict.fromkeys(_IDENTITY_DECORATORS, unchanged)
    return names | {
        "TYPE_CHECKING": False,
        "NamedTuple": typing.NamedTuple,
        "OrderedDict": collections.OrderedDict,
        "TypedDict": dict,
        "cast": lambda kind, value: value,
        "get_type_hints": lambda *args, **kwargs: {},
        "dataclass_transform": unchanged,
        "deprecated": unchanged,
    }


@functools.cache
def _fixed() -> dict[str, Any]:
    table = {
        f"{module.__name__}.{name}": getattr(module, name)
        for module, listed in _PURE.items()
        for name in listed.split()
    }
    endless = ("count", "cycle", "repeat", "product", "permutations", "combinations")
    table |= {f"itertools.{name}": _counted(getattr(itertools, name)) for name in endless}
    table |= {f"{x}.{k}": v for x in ("typing", "typing_extensions") for k, v in _typing().items()}
    table |= {f"builtins.{name}": value for name, value in BUILTINS.items()}
    table |= {f"collections.{name}": getattr(collections.abc, name) for name in _ABSTRACT}
    for name in ("dataclass", "fields", "replace", "asdict", "is_dataclass", "MISSING"):
        table[f"dataclasses.{name}"] = getattr(records, name)
    return table | {
        "dataclasses.field": records.Field,
        "abc.ABC": Inert,
        "abc.ABCMeta": type,
        "abc.abstractmethod": unchanged,
        "argparse.Namespace": types.SimpleNamespace,
        "contextlib.contextmanager": managers.from_generator,
        "enum.StrEnum": enum.Enum("StrEnum", {}, type=str),
        "functools.cache": _cached,
        "functools.lru_cache": _cached,
        "functools.singledispatch": _dispatching,
        "functools.singledispatchmethod": _dispatching,
        "functools.total_ordering": unchanged,
        "functools.wraps": _wraps,
        "functools.update_wrapper": lambda wrapper, wrapped: _wraps(wrapped)(wrapper),
        "inspect.signature": lambda callee, **_: inspect.signature(callee),
        "inspect.Parameter": inspect.Parameter,
        "inspect.isclass": inspect.isclass,
        "inspect.isfunction": lambda value: isinstance(value, Function | types.FunctionType),
        "inspect.ismethod": inspect.ismethod,
        "inspect.get_annotations": lambda *args, **kwargs: {},
        "operator.attrgetter": _attrgetter,
        "operator.pow": operators.power,
        "types.FunctionType": (Function, types.FunctionType),
        "warnings.warn": nothing,
    }


class _Modules:
    """`sys.modules`."""

    __slots__ = ("_find",)

    def __init__(self, find: Callable[[str], Namespace]) -> None:
        self._find = find

    def __getitem__(self, name: str) -> Any:
        return self._find(name)

    def __setitem__(self, name: str, module: Any) -> None:
        pass


def names(find_module: Callable[[str], Namespace], environment: dict[str, Any]) -> dict[str, Any]:
    """The table for one script, whose own imports `find_module` resolves."""

    def import_module(name: str, package: str | None = None) -> Namespace:
        relative = name.lstrip(".")
        if levels := len(name) - len(relative):
            base = str(package).rsplit(".", levels - 1)[0]
            name = f"{base}.{relative}".rstrip(".")
        return find_module(name)

    return _fixed() | {
        "importlib.import_module": import_module,
        "os.environ": environment,
        "os.getenv": lambda key, default=None: environment.get(key, default),
        "sys.modules": _Modules(find_module),
    }
