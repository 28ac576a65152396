"""Paddle's containers of layers and of parameters."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from ckptfix.frameworks.paddle.layer import Layer


class _Layers(Layer):
    def __len__(self) -> int:
        return len(self._sub_layers)


class _Sequence(_Layers):
    def __iter__(self) -> Iterator[Any]:
        return iter(self._sub_layers.values())

    def append(self, sublayer: Any) -> _Sequence:
        self.add_sublayer(str(len(self)), sublayer)
        return self

    def extend(self, sublayers: Iterable[Any]) -> _Sequence:
        for each in list(sublayers):
            self.append(each)
        return self

    def insert(self, index: int, sublayer: Any) -> _Sequence:
        at = index + len(self) if index < 0 else index
        for later in range(len(self), at, -1):
            self._sub_layers[str(later)] = self._sub_layers[str(later - 1)]
        self._sub_layers[str(at)] = sublayer
        return self


class Sequential(_Sequence):
    def __init__(self, *layers: Any) -> None:
        super().__init__()
        named: Iterable[Any] = enumerate(layers)
        if layers and isinstance(layers[0], dict | tuple | list):
            named = layers[0].items() if isinstance(layers[0], dict) else layers
        for name, layer in named:
            self.add_sublayer(name, layer)

    def __getitem__(self, name: Any) -> Any:
        if isinstance(name, str):
            return self._sub_layers[name]
        found = list(self._sub_layers.values())[name]
        return type(self)(*found) if isinstance(name, slice) else found

    def __setitem__(self, name: Any, layer: Any) -> None:
        self.add_sublayer(name, layer)

    def __delitem__(self, name: Any) -> None:
        del self._sub_layers[str(name)]

    def forward(self, input: Any) -> Any:
        for layer in self._sub_layers.values():
            input = layer(input)
        return input


class LayerList(_Sequence):
    def __init__(self, sublayers: Iterable[Any] | None = None) -> None:
        super().__init__()
        self.extend(() if sublayers is None else sublayers)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return type(self)(list(self)[index])
        return self._sub_layers[str(range(len(self))[index])]

    def __setitem__(self, index: int, sublayer: Any) -> None:
        self._sub_layers[str(range(len(self))[index])] = sublayer

    def __delitem__(self, index: int | slice) -> None:
        kept = list(self)
        del kept[index]
        self._sub_layers.clear()
        self.extend(kept)

    def __iadd__(self, sublayers: Iterable[Any]) -> _Sequence:
        return self.extend(sublayers)

    def __add__(self, sublayers: Iterable[Any]) -> LayerList:
        return LayerList([*self, *sublayers])

    def pop(self, key: int | slice) -> Any:
        found = self[key]
        del self[key]
        return found


class _Mapping(Layer):
    """A dictionary that is one of the layer's own tables."""

    _table: str

    def __init__(self, members: Any = None) -> None:
        super().__init__()
        self.update(() if members is None else members)

    @property
    def _members(self) -> dict[str, Any]:
        members: dict[str, Any] = self.__dict__[self._table]
        return members

    def __getitem__(self, key: str) -> Any:
        return self._members[str(key)]

    def __setitem__(self, key: str, member: Any) -> None:
        self._members[str(key)] = member

    def __delitem__(self, key: str) -> None:
        del self._members[str(key)]

    def __len__(self) -> int:
        return len(self._members)

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __contains__(self, key: Any) -> bool:
        return str(key) in self._members

    def clear(self) -> None:
        self._members.clear()

    def pop(self, key: str) -> Any:
        return self._members.pop(str(key))

    def keys(self) -> Iterable[str]:
        return self._members.keys()

    def values(self) -> Iterable[Any]:
        return self._members.values()

    def items(self) -> Iterable[tuple[str, Any]]:
        return self._members.items()

    def update(self, members: Any) -> None:
        for key, member in members.items() if isinstance(members, dict | _Mapping) else members:
            self[key] = member


class LayerDict(_Mapping):
    _table = "_sub_layers"

    def __init__(self, sublayers: Any = None) -> None:
        super().__init__(sublayers)


class ParameterDict(_Mapping):
    _table = "_parameters"

    def __init__(self, parameters: Any = None) -> None:
        super().__init__(parameters)

    def __setitem__(self, key: str, member: Any) -> None:
        self.add_parameter(key, member)


class ParameterList(Layer):
    def __init__(self, parameters: Iterable[Any] | None = None) -> None:
        super().__init__()
        self._count = 0
        for each in () if parameters is None else parameters:
            self.append(each)

    def __getitem__(self, index: int) -> Any:
        return getattr(self, str(index))

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(self._count))

    def append(self, parameter: Any) -> ParameterList:
        self.add_parameter(str(self._count), parameter)
        self._count += 1
        return self
