"""`Cell`, and the rules by which it names parameters.

A checkpoint's keys are the parameters' own names, which change whenever a cell is attached to
another. So every statement that renames is replayed here, in the order that the script runs it.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

from ckptfix.dataflow.tensor import Stored, Tensor
from ckptfix.dataflow.unknown import Unknown
from ckptfix.errors import Refusal
from ckptfix.frameworks.base import Component, Saved
from ckptfix.frameworks.mindspore.parameter import ParameterTuple, set_data
from ckptfix.frameworks.torch.module import Handle, Module

_TABLES = ("_params", "_buffers", "_cells")


def walk(cell: Cell, path: str = "", seen: set[int] | None = None) -> Iterator[tuple[str, Cell]]:
    """Yield each cell once, under the first path that leads to it."""
    seen = set() if seen is None else seen
    seen.add(id(cell))
    yield path, cell
    for name, child in cell._cells.items():
        if isinstance(child, Cell) and id(child) not in seen:
            yield from walk(child, f"{path}.{name}" if path else name, seen)


def paths(cell: Any, prefix: str = "", recurse: bool = True) -> Iterator[tuple[str, Stored]]:
    """Yield each parameter once, with its attribute path."""
    if not isinstance(cell, Cell):
        return
    seen: set[int] = set()
    for path, owner in walk(cell, prefix) if recurse else [(prefix, cell)]:
        for name, parameter in owner._params.items():
            if parameter is not None and id(parameter) not in seen:
                seen.add(id(parameter))
                yield f"{path}.{name}" if path else name, parameter


def rename(cell: Any, prefix: str = "", recurse: bool = True) -> None:
    for path, parameter in paths(cell, recurse=recurse):
        parameter.name = prefix + path


def children(cell: Cell) -> Iterator[tuple[str, Any]]:
    return ((name, child) for name, child in cell._cells.items() if child is not None)


def trainable(cell: Cell) -> Iterator[Stored]:
    return (parameter for _, parameter in paths(cell) if parameter.trainable)


def saved(cell: Cell) -> list[Saved]:
    """What `save_checkpoint` writes. Colliding names are refused, as no set of keys is right."""
    entries: dict[str, Saved] = {}
    for path, parameter in paths(cell):
        key = str(parameter.name)
        if key in entries:
            raise Refusal(
                where=parameter.where() if parameter.where else cell.cls_name,
                cause=f"the parameters '{entries[key].path}' and '{path}' are both named '{key}'. "
                "MindSpore saves and loads them as one until the network has run, and renames "
                "every parameter then",
                remedy="end the network's __init__ with self.update_parameters_name(), which "
                "gives the names that a trained checkpoint has",
            )
        entries[key] = Saved(key, path, parameter)
    return list(entries.values())


def _chained(self: Cell, *args: Any, **kwargs: Any) -> Cell:
    """Settings for precision, memory and devices, which change no name and no use of a weight."""
    return self


class Cell(Component):
    _params: dict[str, Stored | None]
    _buffers: dict[str, Any]
    _cells: dict[str, Any]
    _auto_prefix: bool
    _id: int
    _forward_pre_hook: dict[int, Any]
    _forward_hook: dict[int, Any]

    def __init__(self, auto_prefix: bool = True, flags: Any = None) -> None:
        self.__dict__.update(
            _params={},
            _buffers={},
            _cells={},
            _auto_prefix=auto_prefix,
            _id=1,
            _forward_pre_hook={},
            _forward_hook={},
            training=False,
            requires_grad=False,
            phase="train",
            param_prefix="",
        )
        self.__dict__.update(flags or {})

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        for hook, named in self._forward_pre_hook.values():
            if named:
                args, kwargs = hook(self, args, kwargs) or (args, kwargs)
            elif (changed := hook(self, args)) is not None:
                args = changed if isinstance(changed, tuple) else (changed,)
        result = self.construct(*args, **kwargs)
        for hook, named in self._forward_hook.values():
            if (changed := hook(self, args, *[kwargs] * named, result)) is not None:
                result = changed
        return result

    def construct(self, *args: Any, **kwargs: Any) -> Any:
        raise AttributeError(f"{self.cls_name} does not define 'construct'")

    def __bool__(self) -> bool:
        return True

    def __getattr__(self, name: str) -> Any:
        for table in _TABLES:
            if name in self.__dict__.get(table, ()):
                return self.__dict__[table][name]
        raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Stored):
            self.__dict__.pop(name, None)
            self.insert_param_to_cell(name, value)
        elif isinstance(value, ParameterTuple):
            self._adopt(value)
            object.__setattr__(self, name, value)
        elif isinstance(value, Cell):
            self.__dict__.pop(name, None)
            if self._auto_prefix:
                rename(value, name + ".")
            self.insert_child_to_cell(name, value)
        else:
            self._set_plain(name, value)

    def _adopt(self, members: ParameterTuple) -> None:
        """Register a tuple's members under their own names. The tuple's name is not used."""
        for member in members:
            if member.name is None:
                member.name = f"Parameter${self._id}"
                self.__dict__["_id"] += 1
            self.insert_param_to_cell(str(member.name), member, check_name_contain_dot=False)

    def _set_plain(self, name: str, value: Any) -> None:
        table = next((t for t in map(self.__dict__.get, _TABLES) if t and name in t), None)
        if table is None:
            object.__setattr__(self, name, value)
        elif value is None:
            table[name] = None
        elif isinstance(value, Unknown):
            del table[name]
            object.__setattr__(self, name, value)
        elif isinstance(value, Tensor) and isinstance(table[name], Stored):
            set_data(table[name], value)
        else:
            raise TypeError(f"'{name}' cannot be replaced by a {type(value).__name__}")

    def __delattr__(self, name: str) -> None:
        for table in _TABLES:
            if name in self.__dict__[table]:
                del self.__dict__[table][name]
                return
        object.__delattr__(self, name)

    def _claim(self, name: str, table: dict[str, Any], dots: bool = False) -> None:
        if not name or ("." in name and not dots):
            raise KeyError(f"'{name}' is empty or has a dot")
        if name not in table and hasattr(self, name):
            raise KeyError(f"'{name}' already exists")

    def insert_param_to_cell(
        self, param_name: str, param: Any, check_name_contain_dot: bool = True
    ) -> None:
        if isinstance(param, Unknown):
            return self._set_plain(param_name, param)
        self._claim(param_name, self._params, dots=not check_name_contain_dot)
        if param is not None and param.name is None:
            param.name = param_name
        self._params[param_name] = param

    def insert_child_to_cell(self, child_name: str, child_cell: Any) -> None:
        self._claim(child_name, self._cells)
        if not isinstance(child_cell, Cell | Unknown | None):
            raise TypeError(f"a {type(child_cell).__name__} is not a Cell")
        self._cells[child_name] = child_cell

    def register_buffer(self, name: str, tensor: Any, persistent: bool = True) -> None:
        """Keep a tensor that `save_checkpoint` leaves out, whether persistent or not."""
        self._claim(name, self._buffers)
        self._buffers[name] = tensor

    def update_parameters_name(self, prefix: str = "", recurse: bool = True) -> None:
        rename(self, prefix, recurse)

    def check_names_and_refresh_name(self) -> None:
        names = [parameter.name for _, parameter in paths(self)]
        if len(set(names)) < len(names):
            rename(self)

    def parameters_and_names(
        self, name_prefix: str = "", expand: bool = True
    ) -> Iterator[tuple[str, Stored]]:
        return paths(self, name_prefix, expand)

    def get_parameters(self, expand: bool = True) -> Iterator[Stored]:
        return (parameter for _, parameter in paths(self, recurse=expand))

    def trainable_params(self, recurse: bool = True) -> list[Stored]:
        return [each for each in self.get_parameters(recurse) if each.trainable]

    def untrainable_params(self, recurse: bool = True) -> list[Stored]:
        return [each for each in self.get_parameters(recurse) if not each.trainable]

    def parameters_dict(self, recurse: bool = True) -> OrderedDict[str | None, Stored]:
        return OrderedDict((each.name, each) for each in self.get_parameters(recurse))

    def cells_and_names(
        self, cells: Any = None, name_prefix: str = ""
    ) -> Iterator[tuple[str, Cell]]:
        return walk(self, name_prefix)

    def name_cells(self) -> OrderedDict[str, Any]:
        first: dict[int, tuple[str, Any]] = {}
        for name, child in children(self):
            first.setdefault(id(child), (name, child))
        return OrderedDict(first.values())

    def cells(self) -> list[Any]:
        return list(self.name_cells().values())

    def get_sub_cell(self, target: str) -> Any:
        cell = self
        for name in filter(None, target.split(".")):
            cell = getattr(cell, name)
        return cell

    def apply(self, fn: Callable[[Any], Any]) -> Cell:
        for child in self.cells():
            if isinstance(child, Cell):
                child.apply(fn)
        fn(self)
        return self

    def add_flags(self, **flags: Any) -> Cell:
        self.__dict__.update(flags)
        return self

    def add_flags_recursive(self, **flags: Any) -> Cell:
        for _, cell in walk(self):
            cell.__dict__.update(flags)
        return self

    def set_train(self, mode: bool = True) -> Cell:
        return self.add_flags_recursive(training=mode)

    def register_forward_pre_hook(self, hook_fn: Any, with_kwargs: bool = False) -> Handle:
        return Handle(self._forward_pre_hook, (hook_fn, with_kwargs))

    def register_forward_hook(self, hook_fn: Any, with_kwargs: bool = False) -> Handle:
        return Handle(self._forward_hook, (hook_fn, with_kwargs))

    @property
    def cls_name(self) -> str:
        return type(self).__name__

    def extend_repr(self) -> str:
        return ""

    __deepcopy__ = Module.__deepcopy__
    to = to_float = set_grad = recompute = shard = offload = set_comm_fusion = _chained
    set_boost = set_broadcast_flag = set_jit_config = set_inputs = set_data_parallel = _chained
    init_parameters_data = update_cell_prefix = update_cell_type = check_names = _chained
    register_backward_hook = register_backward_pre_hook = _chained
