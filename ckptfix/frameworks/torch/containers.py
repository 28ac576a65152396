"""Modules that hold other modules, or parameters, by position or by name."""

from __future__ import annotations

import operator
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ckptfix.dataflow.tensor import Stored, Tensor
from ckptfix.frameworks.torch.module import Module


class _Series(Module):
    """What `Sequential` and `ModuleList` have in common."""

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[Any]:
        return iter(list(self._modules.values()))

    def _name_at(self, index: Any) -> str:
        return list(self._modules)[operator.index(index)]

    def _renumber(self, members: Iterable[Any]) -> None:
        self.__dict__["_modules"] = {str(at): each for at, each in enumerate(members)}

    def __setitem__(self, index: Any, module: Any) -> None:
        setattr(self, self._name_at(index), module)

    def __delitem__(self, index: Any) -> None:
        members = list(self._modules.values())
        del members[index]
        self._renumber(members)

    def __iadd__(self, modules: Any) -> Any:
        return self.extend(modules)

    def append(self, module: Any) -> Any:
        self.add_module(str(len(self._modules)), module)
        return self

    def extend(self, modules: Any) -> Any:
        for module in list(modules):
            _Series.append(self, module)
        return self

    def insert(self, index: Any, module: Any) -> Any:
        members = list(self._modules.values())
        members.insert(index, module)
        self._renumber(members)
        return self

    def pop(self, key: Any) -> Any:
        member = self[key]  # type: ignore[index]
        del self[key]
        return member


class Sequential(_Series):
    def __init__(self, *args: Any) -> None:
        super().__init__()
        named = len(args) == 1 and isinstance(args[0], OrderedDict)
        for name, module in args[0].items() if named else enumerate(args):
            self.add_module(str(name), module)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self.__class__(OrderedDict(list(self._modules.items())[index]))
        return self._modules[self._name_at(index)]

    def __add__(self, other: Any) -> Sequential:
        return Sequential(*self, *other)

    def __mul__(self, count: Any) -> Sequential:
        return Sequential(*list(self) * count)

    __rmul__ = __mul__

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input


class ModuleList(_Series):
    def __init__(self, modules: Any = None) -> None:
        super().__init__()
        if modules is not None:
            _Series.extend(self, modules)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self.__class__(list(self._modules.values())[index])
        return self._modules[str(range(len(self._modules))[index])]

    def __add__(self, other: Any) -> ModuleList:
        return ModuleList([*self, *other])


class _Named(Module):
    """What `ModuleDict` and `ParameterDict` have in common."""

    def _names(self) -> dict[str, Any]:
        return self._modules

    def __getitem__(self, key: Any) -> Any:
        return self._modules[str(key)]

    def __setitem__(self, key: Any, module: Any) -> None:
        self.add_module(key, module)

    def __delitem__(self, key: Any) -> None:
        del self._modules[key]

    def __len__(self) -> int:
        return len(self._names())

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._names()))

    def __contains__(self, key: Any) -> bool:
        return str(key) in self._names()

    def keys(self) -> Any:
        return self._names().keys()

    def values(self) -> list[Any]:
        return [self[key] for key in self._names()]

    def items(self) -> list[tuple[str, Any]]:
        return [(key, self[key]) for key in self._names()]

    def pop(self, key: Any) -> Any:
        member = self[key]
        del self[key]
        return member

    def clear(self) -> None:
        for key in list(self._names()):
            del self[key]

    def update(self, modules: Any) -> None:
        for key, member in modules.items() if isinstance(modules, Mapping | _Named) else modules:
            self[key] = member


class ModuleDict(_Named):
    def __init__(self, modules: Any = None) -> None:
        super().__init__()
        if modules is not None:
            self.update(modules)


def _as_parameter(value: Any) -> Any:
    plain = isinstance(value, Tensor) and not (isinstance(value, Stored) and value.parameter)
    return Stored(value) if plain else value


class ParameterDict(_Named):
    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        self._keys: dict[str, Any] = {}
        if parameters is not None:
            self.update(parameters)

    def _names(self) -> dict[str, Any]:
        return self._keys

    def __getitem__(self, key: Any) -> Any:
        return getattr(self, str(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        self._keys[key] = None
        setattr(self, key, _as_parameter(value))

    def __delitem__(self, key: Any) -> None:
        del self._keys[key]
        delattr(self, key)

    def get(self, key: Any, default: Any = None) -> Any:
        if key in self:
            return self[key]
        return default

    def update(self, parameters: Any) -> None:
        unordered = isinstance(parameters, Mapping) and not isinstance(parameters, OrderedDict)
        super().update(sorted(parameters.items()) if unordered else parameters)


class ParameterList(Module):
    def __init__(self, values: Any = None) -> None:
        super().__init__()
        self._size = 0
        if values is not None:
            self.extend(values)

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[Any]:
        return (self[at] for at in range(self._size))

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self.__class__(list(self)[index])
        return getattr(self, str(range(self._size)[index]))

    def __setitem__(self, index: Any, value: Any) -> None:
        setattr(self, str(range(self._size)[index]), _as_parameter(value))

    def append(self, value: Any) -> ParameterList:
        self._size += 1
        self[-1] = value
        return self

    def extend(self, values: Any) -> ParameterList:
        for value in list(values):
            self.append(value)
        return self

    __iadd__ = extend


class Container(Module):
    def __init__(self, **modules: Any) -> None:
        super().__init__()
        for name, module in modules.items():
            self.add_module(name, module)


class DataParallel(Module):
    def __init__(self, module: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        self.module = module

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)


class DistributedDataParallel(DataParallel):
    pass


class OptimizedModule(Module):
    """What `torch.compile` makes of a module."""

    def __init__(self, module: Module) -> None:
        super().__init__()
        self._orig_mod = module

    def __getattr__(self, name: str) -> Any:
        wrapped = Module.__getattr__(self, "_orig_mod")
        return wrapped if name == "_orig_mod" else getattr(wrapped, name)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._orig_mod(*args, **kwargs)


CONTAINERS = (
    Sequential,
    ModuleList,
    ModuleDict,
    ParameterList,
    ParameterDict,
    Container,
    DataParallel,
)
