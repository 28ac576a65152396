"""`paddle.nn.Layer` and its parameters. Keys are attribute paths."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

from ckptfix.dataflow import ops
from ckptfix.dataflow.tensor import Stored, Tensor
from ckptfix.dataflow.unknown import Undecided, Unknown
from ckptfix.frameworks.base import Component, Saved
from ckptfix.frameworks.torch.module import Module

_TABLES = ("_parameters", "_sub_layers", "_buffers")


class ParamAttr:
    """A parameter's options. Its `name` is internal, and changes no key."""

    def __init__(
        self,
        name: Any = None,
        initializer: Any = None,
        learning_rate: Any = 1.0,
        regularizer: Any = None,
        trainable: Any = True,
        do_model_average: Any = True,
        need_clip: Any = True,
    ) -> None:
        self.name, self.initializer, self.trainable = name, initializer, trainable
        self.learning_rate, self.regularizer = learning_rate, regularizer


def wanted(attr: Any) -> bool:
    """Whether a `weight_attr` or `bias_attr` asks for a parameter. Only False does not."""
    if isinstance(attr, Unknown):
        raise Undecided(attr)
    return attr is not False


def new_parameter(attr: Any, *shape: Any) -> Any:
    """A parameter, or None if `attr` switches it off."""
    trainable = attr.trainable if isinstance(attr, ParamAttr) else True
    return ops.parameter(*shape, trainable=trainable) if wanted(attr) else None


def new_weight(attr: Any, *shape: Any) -> Any:
    """A parameter that its layer cannot do without, so that `attr` need not be known."""
    return new_parameter(None if isinstance(attr, Unknown) else attr, *shape)


def create_parameter(
    shape: Any, dtype: Any = None, name: Any = None, attr: Any = None, *args: Any, **kwargs: Any
) -> Any:
    if isinstance(shape, Unknown):
        return Stored(ops.random(shape))
    return new_weight(attr, *shape)


def children(layer: Layer) -> Iterator[tuple[str, Any]]:
    return ((name, child) for name, child in layer._sub_layers.items() if child is not None)


def walk(layer: Layer, path: str = "", seen: set[int] | None = None) -> Iterator[tuple[str, Layer]]:
    """Yield each layer under every path, or under its first if `seen` is given."""
    if seen is not None:
        if id(layer) in seen:
            return
        seen.add(id(layer))
    yield path, layer
    for name, child in children(layer):
        if isinstance(child, Layer):
            yield from walk(child, _join(path, name), seen)


def _join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _named(layer: Layer, table: str, prefix: str, recurse: bool) -> list[tuple[str, Any]]:
    first: dict[int, tuple[str, Any]] = {}
    for path, owner in walk(layer, prefix, set()) if recurse else [(prefix, layer)]:
        for name, tensor in owner.__dict__[table].items():
            if isinstance(tensor, Tensor):
                first.setdefault(id(tensor), (_join(path, name), tensor))
    return list(first.values())


def parameters(layer: Layer) -> list[Stored]:
    return [tensor for _, tensor in _named(layer, "_parameters", "", True)]


def saved(layer: Layer) -> Iterator[Saved]:
    for path, owner in walk(layer):
        for name, tensor in (*owner._parameters.items(), *owner._buffers.items()):
            if isinstance(tensor, Stored) and name not in owner._unsaved:
                yield Saved(_join(path, name), _join(path, name), tensor)


def _chained(self: Layer, *args: Any, **kwargs: Any) -> Layer:
    return self


class Layer(Component):
    _parameters: dict[str, Any]
    _sub_layers: dict[str, Any]
    _buffers: dict[str, Any]
    _unsaved: set[str]

    def __init__(self, name_scope: Any = None, dtype: Any = "float32") -> None:
        self.__dict__.update(
            _parameters={},
            _sub_layers={},
            _buffers={},
            _unsaved=set(),
            _forward_pre_hooks={},
            _forward_hooks={},
            _dtype=dtype,
            training=True,
        )

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def __getattr__(self, name: str) -> Any:
        for table in _TABLES:
            if name in self.__dict__.get(table, ()):
                return self.__dict__[table][name]
        raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")

    def __setattr__(self, name: str, value: Any) -> None:
        home = next((table for table in _TABLES if name in self.__dict__.get(table, ())), None)
        if isinstance(value, Stored) and value.parameter:
            self._move(name, value, "_parameters")
        elif isinstance(value, Layer):
            self._move(name, value, "_sub_layers")
        elif isinstance(value, Tensor) and home == "_buffers":
            self.register_buffer(name, value, name not in self._unsaved)
        elif isinstance(value, Tensor) and home is None:
            self._move(name, value, "_buffers")
            self._unsaved.add(name)
        elif home is None or isinstance(value, Unknown):
            self._move(name, value, None)
        elif value is None:
            self.__dict__[home][name] = None
        else:
            raise TypeError(f"'{name}' cannot be replaced by a {type(value).__name__}")

    def _move(self, name: str, value: Any, home: str | None) -> None:
        for table in _TABLES:
            if table != home:
                self.__dict__.get(table, {}).pop(name, None)
        if home is None:
            object.__setattr__(self, name, value)
        else:
            self.__dict__.pop(name, None)
            self._unsaved.discard(name)
            self.__dict__[home][name] = value

    def __delattr__(self, name: str) -> None:
        self._move(name, None, None)
        object.__delattr__(self, name)

    def create_parameter(self, shape: Any, attr: Any = None, *args: Any, **kwargs: Any) -> Any:
        return create_parameter(shape, attr=attr)

    def add_parameter(self, name: str, parameter: Any) -> Any:
        self._move(str(name), parameter, None if isinstance(parameter, Unknown) else "_parameters")
        return parameter

    def add_sublayer(self, name: str, sublayer: Any) -> Any:
        self._sub_layers[str(name)] = sublayer
        return sublayer

    def register_buffer(self, name: str, tensor: Any, persistable: bool = True) -> None:
        if persistable and tensor is not None and not isinstance(tensor, Stored):
            tensor = Stored(tensor, parameter=False)
        self._move(str(name), tensor, "_buffers")
        if not persistable:
            self._unsaved.add(name)

    def named_parameters(
        self, prefix: str = "", include_sublayers: bool = True
    ) -> list[tuple[str, Any]]:
        return _named(self, "_parameters", prefix, include_sublayers)

    def parameters(self, include_sublayers: bool = True) -> list[Stored]:
        return [each for _, each in _named(self, "_parameters", "", include_sublayers)]

    def named_buffers(
        self, prefix: str = "", include_sublayers: bool = True
    ) -> list[tuple[str, Any]]:
        return _named(self, "_buffers", prefix, include_sublayers)

    def buffers(self, include_sublayers: bool = True) -> list[Tensor]:
        return [each for _, each in _named(self, "_buffers", "", include_sublayers)]

    def named_children(self) -> list[tuple[str, Any]]:
        first: dict[int, tuple[str, Any]] = {}
        for name, child in children(self):
            first.setdefault(id(child), (name, child))
        return list(first.values())

    def children(self) -> list[Any]:
        return [child for _, child in self.named_children()]

    def named_sublayers(
        self, prefix: str = "", include_self: bool = False
    ) -> list[tuple[str, Layer]]:
        return list(walk(self, prefix, set()))[not include_self :]

    def sublayers(self, include_self: bool = False) -> list[Layer]:
        return [each for _, each in self.named_sublayers(include_self=include_self)]

    def state_dict(self) -> OrderedDict[str, Stored]:
        return OrderedDict((each.key, each.tensor) for each in saved(self))

    def apply(self, fn: Callable[[Any], Any]) -> Layer:
        for child in self.children():
            if isinstance(child, Layer):
                child.apply(fn)
        fn(self)
        return self

    def train(self, mode: bool = True) -> Layer:
        for _, each in walk(self):
            each.__dict__["training"] = mode
        return self

    def eval(self) -> Layer:
        return self.train(False)

    def full_name(self) -> Unknown:
        return Unknown("it counts the layers that the process has built")

    def extra_repr(self) -> str:
        return ""

    # Calls, hooks and copies work as they do in torch.
    __call__: Callable[..., Any] = Module.__call__
    __deepcopy__ = Module.__deepcopy__
    register_forward_pre_hook = Module.register_forward_pre_hook
    register_forward_post_hook = register_forward_hook = Module.register_forward_hook
    add_module, register_parameter = add_sublayer, add_parameter
    to = astype = float = half = bfloat16 = float16 = cpu = cuda = clear_gradients = _chained
    set_state_dict = set_dict = load_dict = _chained
