"""Weights that are computed from other tensors: weight norm, spectral norm and their like.

torch has two mechanisms. The older recomputes a plain attribute in a hook. The newer moves the
weight into a child called `parametrizations`, where `Module.__getattr__` finds it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ckptfix.dataflow import ops, sizes
from ckptfix.dataflow.tensor import Stored, Tensor, as_tensor, make
from ckptfix.frameworks.common.tables import is_unknown
from ckptfix.frameworks.torch.containers import ModuleDict, ModuleList
from ckptfix.frameworks.torch.module import Module


def _kept_axis(dim: Any) -> int | None:
    """torch takes -1, like None, to mean one norm for the whole tensor."""
    return None if dim is None or dim == -1 else int(dim)


def _lengths(weight: Tensor, axis: int | None) -> Tensor:
    if axis is None:
        return ops.random(())
    kept = weight.position(axis)
    return ops.random([size if at == kept else 1 for at, size in enumerate(weight.shape)])


def _singular_vectors(module: Module, weight: Tensor, dim: Any) -> tuple[int, Stored, Stored]:
    if dim is None:
        dim = int(getattr(type(module), "transposed", False))
    at, shape = weight.position(dim), tuple(weight.shape)
    return at, ops.buffer(shape[at]), ops.buffer(sizes.product(shape[:at] + shape[at + 1 :]))


def _spectral(weight: Any, axis: int, left: Tensor, right: Tensor) -> Any:
    """The weight over its largest singular value, as the two vectors estimate it."""
    rows = ops.move_axis(weight, axis, 0) if axis else weight
    matrix = ops.flatten(rows, 1, rows.rank - 1) if rows.rank > 1 else ops.unsqueeze(rows, 1)
    return weight / ops.matmul(left, ops.matmul(matrix, right))


class _Recompute:
    """The older mechanism's hook."""

    suffixes: tuple[str, ...]

    def __init__(self, name: str, dim: Any) -> None:
        self.name, self.dim = name, dim

    def compute_weight(self, module: Module) -> Any:
        raise NotImplementedError

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self.name, self.compute_weight(module))

    def attach(self, module: Module) -> Module:
        self(module, ())
        module.register_forward_pre_hook(self)
        return module

    @classmethod
    def detach(cls, module: Module, name: str = "weight") -> Module:
        for key, (hook, _) in module._forward_pre_hooks.items():
            if isinstance(hook, cls) and hook.name == name:
                weight = Stored(ops.random(hook.compute_weight(module).shape))
                for suffix in ("", *cls.suffixes):
                    delattr(module, name + suffix)
                setattr(module, name, weight)
                del module._forward_pre_hooks[key]
                return module
        raise ValueError(f"{cls.__name__} of '{name}' not found")


class WeightNorm(_Recompute):
    suffixes = ("_g", "_v")

    def compute_weight(self, module: Module) -> Any:
        length, direction = (getattr(module, self.name + each) for each in self.suffixes)
        return ops.weight_norm(length, direction, self.dim)


class SpectralNorm(_Recompute):
    suffixes = ("_orig", "_u", "_v")

    def compute_weight(self, module: Module) -> Any:
        weight, left, right = (getattr(module, self.name + each) for each in self.suffixes)
        return _spectral(weight, self.dim, left, right)


def weight_norm(module: Any, name: str = "weight", dim: Any = 0) -> Any:
    if is_unknown(module):
        return module
    weight, axis = getattr(module, name), _kept_axis(dim)
    del module._parameters[name]
    module.register_parameter(f"{name}_g", Stored(_lengths(weight, axis)))
    module.register_parameter(f"{name}_v", Stored(weight))
    return WeightNorm(name, axis).attach(module)


def spectral_norm(
    module: Any, name: str = "weight", n_power_iterations: Any = 1, eps: Any = 0, dim: Any = None
) -> Any:
    if is_unknown(module):
        return module
    weight = module._parameters.pop(name)
    axis, left, right = _singular_vectors(module, weight, dim)
    module.register_parameter(f"{name}_orig", weight)
    module.register_buffer(f"{name}_u", left)
    module.register_buffer(f"{name}_v", right)
    return SpectralNorm(name, axis).attach(module)


class ParametrizationList(ModuleList):
    """The tensors that a weight is made from, and the modules that make it."""

    def __init__(self, modules: Sequence[Any], original: Stored, unsafe: Any = False) -> None:
        super().__init__(modules)
        start: Any = original
        for module in reversed(modules):
            if hasattr(module, "right_inverse"):
                try:
                    start = module.right_inverse(start)
                except NotImplementedError:
                    continue
        self.is_tensor = not isinstance(start, tuple | list)
        if self.is_tensor:
            if start is not original:
                original.refill(start)
            originals = {"original": original}
        else:
            originals = {
                f"original{n}": Stored(each, original.parameter, original.trainable)
                for n, each in enumerate(start)
            }
        self._originals = list(originals)
        for name, each in originals.items():
            (self.register_parameter if each.parameter else self.register_buffer)(name, each)

    def forward(self) -> Any:
        values = [getattr(self, name) for name in self._originals]
        for module in self:
            values = [module(*values)]
        return values[0]


def is_parametrized(module: Any, tensor_name: Any = None) -> bool:
    held = getattr(module, "parametrizations", None)
    return isinstance(held, ModuleDict) and (tensor_name is None or tensor_name in held)


def register_parametrization(
    module: Any, tensor_name: str, parametrization: Any, unsafe: Any = False
) -> Any:
    if is_parametrized(module, tensor_name):
        module.parametrizations[tensor_name].append(parametrization)
    elif not is_unknown(module):
        original = getattr(module, tensor_name)
        if not isinstance(original, Stored):
            raise ValueError(f"'{tensor_name}' is no parameter or saved buffer")
        made = ParametrizationList([parametrization], original)
        delattr(module, tensor_name)
        if not is_parametrized(module):
            module.parametrizations = ModuleDict()
        module.parametrizations[tensor_name] = made
    return module


def remove_parametrizations(module: Any, tensor_name: str, leave_parametrized: Any = True) -> Any:
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"'{tensor_name}' is not parametrized")
    made = module.parametrizations.pop(tensor_name)
    if not len(module.parametrizations):
        del module.parametrizations
    first = getattr(made, made._originals[0])
    weight = first if made.is_tensor else Stored(ops.random(made().shape), first.parameter)
    (module.register_parameter if weight.parameter else module.register_buffer)(tensor_name, weight)
    return module


class _WeightNorm(Module):
    def __init__(self, dim: Any = 0) -> None:
        super().__init__()
        self.dim = _kept_axis(dim)

    def forward(self, weight_g: Any, weight_v: Any) -> Tensor:
        return ops.weight_norm(weight_g, weight_v, self.dim)

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return _lengths(weight, self.dim), weight


class _SpectralNorm(Module):
    def __init__(self, module: Module, weight: Tensor, dim: Any) -> None:
        super().__init__()
        self.dim, left, right = _singular_vectors(module, weight, dim)
        if weight.rank > 1:
            self.register_buffer("_u", left)
            self.register_buffer("_v", right)

    def forward(self, weight: Tensor) -> Any:
        if weight.rank == 1:
            return ops.along("l2_normalize", weight, 0)
        return _spectral(weight, self.dim, self._u, self._v)


class _Orthogonal(Module):
    def __init__(self, weight: Tensor, use_trivialization: Any) -> None:
        super().__init__()
        *batch, rows, columns = map(int, weight.shape)
        side = max(rows, columns)
        self.register_buffer("base", ops.buffer(*batch, side, side) if use_trivialization else None)

    def forward(self, weight: Any) -> Tensor:
        nodes = [as_tensor(each).node for each in (weight, self.base) if each is not None]
        return make("orthogonal", nodes, ops.random(weight.shape).node.axes)


def _new_weight_norm(module: Any, name: str = "weight", dim: Any = 0) -> Any:
    return register_parametrization(module, name, _WeightNorm(dim))


def _new_spectral_norm(
    module: Any, name: str = "weight", n_power_iterations: Any = 1, eps: Any = 0, dim: Any = None
) -> Any:
    if is_unknown(module):
        return module
    return register_parametrization(module, name, _SpectralNorm(module, getattr(module, name), dim))


def _orthogonal(
    module: Any, name: str = "weight", orthogonal_map: Any = None, use_trivialization: Any = True
) -> Any:
    made = _Orthogonal(getattr(module, name), use_trivialization)
    return register_parametrization(module, name, made)


# Below `torch.nn.utils`, where the older functions share their names with their files.
REPARAMETRIZE: dict[str, Any] = {
    "weight_norm": weight_norm,
    "weight_norm.weight_norm": weight_norm,
    "weight_norm.WeightNorm": WeightNorm,
    "weight_norm.remove_weight_norm": WeightNorm.detach,
    "remove_weight_norm": WeightNorm.detach,
    "spectral_norm": spectral_norm,
    "spectral_norm.spectral_norm": spectral_norm,
    "spectral_norm.SpectralNorm": SpectralNorm,
    "spectral_norm.remove_spectral_norm": SpectralNorm.detach,
    "remove_spectral_norm": SpectralNorm.detach,
    "parametrizations.weight_norm": _new_weight_norm,
    "parametrizations.spectral_norm": _new_spectral_norm,
    "parametrizations.orthogonal": _orthogonal,
    "parametrize.register_parametrization": register_parametrization,
    "parametrize.remove_parametrizations": remove_parametrizations,
    "parametrize.is_parametrized": is_parametrized,
    "parametrize.ParametrizationList": ParametrizationList,
}
