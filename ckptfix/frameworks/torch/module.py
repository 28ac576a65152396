"""`torch.nn.Module`: what is registered, under which name, and in which order."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Any

from ckptfix.dataflow.graph import Depends
from ckptfix.dataflow.tensor import Stored, Tensor, as_tensor, static
from ckptfix.dataflow.unknown import Undecided, Unknown
from ckptfix.frameworks.base import Component, Saved

_REGISTRIES = ("_parameters", "_buffers", "_modules")


class Handle:
    """What registering a hook returns."""

    def __init__(self, hooks: dict[int, Any], hook: Any, first: Any = False) -> None:
        self.hooks = hooks
        self.id = min(hooks, default=0) - 1 if first is True else max(hooks, default=0) + 1
        hooks[self.id] = hook

    def remove(self) -> None:
        self.hooks.pop(self.id, None)


class Module(Component):
    training: bool
    _parameters: dict[str, Any]
    _buffers: dict[str, Any]
    _modules: dict[str, Any]
    _version = 1

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.__dict__.update(
            _parameters={},
            _buffers={},
            _modules={},
            _forward_pre_hooks={},
            _forward_hooks={},
            _state_dict_hooks={},
            training=True,
            _non_persistent_buffers_set=set(),
        )

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        for _, (hook, named) in sorted(self._forward_pre_hooks.items()):
            changed = hook(self, args, kwargs) if named else hook(self, args)
            if changed is not None and named:
                args, kwargs = changed
            elif changed is not None:
                args = changed if isinstance(changed, tuple) else (changed,)
        result = self.forward(*args, **kwargs)
        for _, (hook, named) in sorted(self._forward_hooks.items()):
            changed = hook(self, args, kwargs, result) if named else hook(self, args, result)
            result = result if changed is None else changed
        return result

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no forward method")

    def __getattr__(self, name: str) -> Any:
        state = self.__dict__
        for registry in _REGISTRIES:
            if name in state.get(registry, ()):
                return state[registry][name]
        computed = state.get("_modules", {}).get("parametrizations")
        if computed is not None and name in computed._modules:
            return computed._modules[name]()
        raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")

    def __setattr__(self, name: str, value: Any) -> None:
        state = self.__dict__
        if isinstance(value, Stored) and value.parameter:
            _forget(self, name, but="_parameters")
            self._parameters[name] = value
        elif name in state.get("_parameters", ()):
            if isinstance(value, Unknown):
                _forget(self, name)
                state[name] = value
            elif value is None:
                self._parameters[name] = None
            else:
                raise TypeError(f"cannot assign a {type(value).__name__} as parameter '{name}'")
        elif isinstance(value, Module):
            _forget(self, name, but="_modules")
            self._modules[name] = value
        elif name in state.get("_modules", ()):
            if value is not None and not isinstance(value, Unknown):
                raise TypeError(f"cannot assign a {type(value).__name__} as module '{name}'")
            self._modules[name] = value
        elif isinstance(value, Tensor) and value.attributes.get("_is_buffer"):
            _forget(self, name, but="_buffers")
            Module.register_buffer(self, name, value, value.attributes["persistent"])
        elif name in state.get("_buffers", ()):
            Module.register_buffer(self, name, value, name not in self._non_persistent_buffers_set)
        else:
            object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        if not _forget(self, name):
            object.__delattr__(self, name)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        twin = memo[id(self)] = Component.__new__(type(self))
        object.__setattr__(twin, "__where__", self.__where__)
        for name, value in self.__dict__.items():
            empty = type(value) is dict and not value
            twin.__dict__[name] = {} if empty else deepcopy(value, memo)
        return twin

    def register_parameter(self, name: str, param: Any) -> None:
        if param is None:
            self._parameters[name] = None
        elif isinstance(param, Unknown):
            self.__dict__[name] = param
        elif isinstance(param, Stored):
            self._parameters[_checked(name)] = param
        else:
            raise TypeError(f"cannot assign a {type(param).__name__} as parameter '{name}'")

    def register_buffer(self, name: str, tensor: Any, persistent: Any = True) -> None:
        held = self._buffers.get(_checked(name))
        if not persistent:
            self._non_persistent_buffers_set.add(name)
            self._buffers[name] = tensor
            return
        self._non_persistent_buffers_set.discard(name)
        if tensor is None or isinstance(tensor, Stored):
            self._buffers[name] = tensor
        elif isinstance(held, Stored) and _is_update(held, new := as_tensor(tensor)):
            held.overwrite(new)
        else:
            self._buffers[name] = Stored(tensor, parameter=False)

    def add_module(self, name: str, module: Any) -> None:
        if not isinstance(module, Module | Unknown | None):
            raise TypeError(f"{type(module).__name__} is not a Module subclass")
        self._modules[_checked(name)] = module

    register_module = add_module

    def get_submodule(self, target: str) -> Any:
        found = self
        for name in target.split(".") if target else ():
            found = getattr(found, name)
        return found

    get_parameter = get_buffer = get_submodule

    def set_submodule(self, target: str, module: Any, strict: Any = False) -> None:
        parent, _, name = target.rpartition(".")
        setattr(self.get_submodule(parent), name, module)

    def named_children(self) -> Iterator[tuple[str, Any]]:
        return _distinct(iter(children(self)))

    def children(self) -> Iterator[Any]:
        return (child for _, child in self.named_children())

    def named_modules(
        self, memo: Any = None, prefix: str = "", remove_duplicate: Any = True
    ) -> Iterator[tuple[str, Module]]:
        return _walk(self, prefix, set() if remove_duplicate else None)

    def modules(self) -> Iterator[Module]:
        return (module for _, module in self.named_modules())

    def named_parameters(
        self, prefix: str = "", recurse: Any = True, remove_duplicate: Any = True
    ) -> Iterator[tuple[str, Any]]:
        return _members(self, "_parameters", prefix, recurse, remove_duplicate)

    def parameters(self, recurse: Any = True) -> Iterator[Any]:
        return (each for _, each in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: Any = True, remove_duplicate: Any = True
    ) -> Iterator[tuple[str, Any]]:
        return _members(self, "_buffers", prefix, recurse, remove_duplicate)

    def buffers(self, recurse: Any = True) -> Iterator[Any]:
        return (each for _, each in self.named_buffers(recurse=recurse))

    def state_dict(self, destination: Any = None, prefix: str = "", keep_vars: Any = False) -> Any:
        state = OrderedDict() if destination is None else destination
        return _save(self, state, prefix, {})

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return Unknown("it depends on the weights that are loaded")

    def apply(self, fn: Callable[[Any], Any]) -> Module:
        for _, child in Module.named_children(self):
            if isinstance(child, Module):
                child.apply(fn)
        fn(self)
        return self

    def train(self, mode: bool = True) -> Module:
        self.training = mode
        for _, child in children(self):
            if isinstance(child, Module):
                child.train(mode)
        return self

    def eval(self) -> Module:
        return self.train(False)

    def requires_grad_(self, requires_grad: Any = True) -> Module:
        for each in parameters(self):
            each.trainable = requires_grad is not False
        return self

    def register_forward_pre_hook(
        self, hook: Any, prepend: Any = False, with_kwargs: Any = False
    ) -> Handle:
        return Handle(self._forward_pre_hooks, (hook, with_kwargs), prepend)

    def register_forward_hook(
        self, hook: Any, prepend: Any = False, with_kwargs: Any = False, always_call: Any = False
    ) -> Handle:
        return Handle(self._forward_hooks, (hook, with_kwargs), prepend)

    def register_state_dict_post_hook(self, hook: Any) -> Handle:
        return Handle(self._state_dict_hooks, hook)

    _register_state_dict_hook = register_state_dict_post_hook

    def _ignore_hook(self, *args: Any, **kwargs: Any) -> Handle:
        return Handle({}, None)

    register_backward_hook = register_full_backward_hook = _ignore_hook
    register_full_backward_pre_hook = register_state_dict_pre_hook = _ignore_hook
    register_load_state_dict_pre_hook = _register_load_state_dict_pre_hook = _ignore_hook
    register_load_state_dict_post_hook = _ignore_hook

    def to(self, *args: Any, **kwargs: Any) -> Module:
        return self

    cpu = cuda = xpu = half = bfloat16 = double = to_empty = share_memory = _apply = to
    zero_grad = compile = _load_from_state_dict = to

    def extra_repr(self) -> str:
        return ""

    def _get_name(self) -> str:
        return self.__class__.__name__


# Set out here, because in the class they would hide the built-in types from annotations.
for _name in ("float", "type"):
    setattr(Module, _name, Module.to)


def _checked(name: Any) -> str:
    name = str(name)
    if not name or "." in name:
        raise KeyError(f"{name!r} cannot name a member of a module")
    return str(name)


def _forget(module: Module, name: str, but: str = "") -> bool:
    """Remove a name from wherever it is. It keeps its place in the registry `but`."""
    state = module.__dict__
    was_there = state.pop(name, state) is not state
    for registry in _REGISTRIES:
        if registry != but and name in getattr(module, registry):
            del state[registry][name]
            was_there = True
    module._non_persistent_buffers_set.discard(name)
    return was_there


def _is_update(held: Stored, new: Tensor) -> bool:
    """Whether a buffer is given its next value, as running statistics are, and stays itself."""
    return new.node.depends is Depends.INPUTS or static(held.shape) == static(new.shape)


def _distinct(named: Iterator[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    seen = set()
    for name, each in named:
        if id(each) not in seen:
            seen.add(id(each))
            yield name, each


def _walk(module: Module, path: str, seen: set[int] | None) -> Iterator[tuple[str, Module]]:
    if seen is not None:
        if id(module) in seen:
            return
        seen.add(id(module))
    yield path, module
    for name, child in list(module.__dict__.get("_modules", {}).items()):
        if isinstance(child, Module):
            yield from _walk(child, f"{path}.{name}" if path else name, seen)


def _members(
    root: Module, registry: str, prefix: str, recurse: Any, distinct: Any
) -> Iterator[tuple[str, Any]]:
    modules = _walk(root, prefix, set() if distinct else None) if recurse else [(prefix, root)]
    named = (
        (f"{path}.{name}" if path else name, each)
        for path, module in modules
        for name, each in list(module.__dict__.get(registry, {}).items())
        if each is not None
    )
    return _distinct(named) if distinct else named


def _save(module: Module, state: Any, prefix: str, usual: dict[str, Any]) -> Any:
    """`usual` gets what would be saved if no hook changed it."""
    own = module.__dict__
    for registry in ("_parameters", "_buffers"):
        for name, each in own.get(registry, {}).items():
            if each is not None and name not in own["_non_persistent_buffers_set"]:
                state[prefix + name] = usual[prefix + name] = each
    for name, child in children(module):
        if isinstance(child, Module):
            _save(child, state, f"{prefix}{name}.", usual)
    for hook in own.get("_state_dict_hooks", {}).values():
        changed = hook(module, state, prefix, {})
        state = changed if isinstance(changed, dict) else state
    return state


def children(module: Module) -> list[tuple[str, Any]]:
    members = module.__dict__.get("_modules", {})
    return [(name, child) for name, child in members.items() if child is not None]


def parameters(module: Module) -> list[Stored]:
    found = _members(module, "_parameters", "", True, True)
    return [each for _, each in found if isinstance(each, Stored)]


def saved(module: Module) -> Iterator[Saved]:
    usual: dict[str, Any] = {}
    state = _save(module, {}, "", usual)
    paths = {id(tensor): path for path, tensor in reversed(usual.items())}
    for key, value in state.items():
        node = as_tensor(value).node
        if node.op != "weight":
            raise Undecided(Unknown(f"'{key}' is computed while saving", module.__where__))
        is_its_own = usual.get(key) is node.detail
        yield Saved(key, key if is_its_own else paths.get(id(node.detail), key), node.detail)
