"""How torch spells tensors and their storages in a pickle, in both of its file formats."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from ckptfix.formats.checkpoint import Unsupported
from ckptfix.formats.pickling import Reference
from ckptfix.formats.pieces import Piece
from ckptfix.formats.tensor import WIDTHS, Tensor, c_strides, checked_shape, view
from ckptfix.formats.unpickling import ORDERED_DICT, Global, Instance

_STORAGE_DTYPES = {
    "BoolStorage": "bool",
    "ByteStorage": "uint8",
    "CharStorage": "int8",
    "ShortStorage": "int16",
    "IntStorage": "int32",
    "LongStorage": "int64",
    "HalfStorage": "float16",
    "BFloat16Storage": "bfloat16",
    "FloatStorage": "float32",
    "DoubleStorage": "float64",
    "ComplexFloatStorage": "complex64",
    "ComplexDoubleStorage": "complex128",
}
_STORAGES = {dtype: Global("torch", name) for name, dtype in _STORAGE_DTYPES.items()}
_STORAGE_WIDTHS = {name: WIDTHS[dtype] for name, dtype in _STORAGE_DTYPES.items()}
_STORAGE_WIDTHS["QInt32Storage"] = 4
_UNTYPED = Global("torch.storage", "UntypedStorage")
_V2, _V3 = (Global("torch._utils", f"_rebuild_tensor_v{version}") for version in (2, 3))


@dataclass(eq=False, slots=True)
class Storage:
    """Bytes that one or more tensors lie in."""

    kind: Global
    device: str
    data: Tensor
    crc: int | None = None

    @property
    def count(self) -> int:
        return self.data.size // element_width(self.kind)


def element_width(kind: Global) -> int:
    return _STORAGE_WIDTHS.get(kind.name, 1)


def recognise(instance: Instance) -> Any:
    """Turn a call that would rebuild a tensor into a Tensor, which remembers the call."""
    maker, arguments = instance.maker, instance.arguments
    if type(maker) is not Global or maker.module not in ("torch._utils", "torch._tensor"):
        return instance
    match maker.name:
        case "_rebuild_tensor" | "_rebuild_tensor_v2":
            dtype = _STORAGE_DTYPES[arguments[0].kind.name]
            tensor = _dense(dtype, arguments[:4], flags=arguments[6:])
        case "_rebuild_tensor_v3":
            tensor = _dense(arguments[6].name, arguments[:4], flags=arguments[7:])
        case "_rebuild_parameter" | "_rebuild_parameter_with_state":
            tensor = arguments[0]
        case "_rebuild_from_type_v2" | "_rebuild_from_type":  # A subclass, or extra attributes.
            tensor = recognise(Instance(arguments[0], arguments[2]))
        case "_rebuild_qtensor":
            tensor = _sealed("quantised", arguments[2])
        case "_rebuild_sparse_tensor":
            shape = next(part for part in arguments[1] if type(part) is not Tensor)
            tensor = _sealed("sparse", shape)
        case "_rebuild_meta_tensor_no_storage":
            tensor = _sealed("meta", arguments[1])
        case "_rebuild_wrapper_subclass":
            tensor = _sealed("wrapped", arguments[2])
        case _:
            return instance
    if type(tensor) is not Tensor:
        return instance
    if tensor.record is not None:
        tensor = replace(tensor)
    tensor.record = instance
    return tensor


def _dense(dtype: str, layout: tuple[Any, ...], flags: tuple[Any, ...]) -> Tensor:
    storage, offset, shape, strides = layout
    if dtype not in WIDTHS:
        return _sealed(dtype, shape)
    if any(flags):  # Negated or conjugated on the fly, so its bytes are not its values.
        return _sealed(f"lazy {dtype}", shape)
    if type(offset) is not int or offset < 0 or len(strides) != len(shape):
        raise ValueError("a tensor has an impossible shape")
    tensor = view(storage.data, dtype, checked_shape(shape), checked_shape(strides), offset)
    tensor.label = storage.device
    return tensor


def _sealed(kind: str, shape: Any) -> Tensor:
    """A tensor that only torch can read. It can change its key, and nothing else."""

    def read(start: int, stop: int) -> Iterator[Piece]:
        raise _cannot_hold(kind)

    sizes = shape.arguments[0] if type(shape) is Instance else shape  # It may be a torch.Size.
    return Tensor(kind, checked_shape(sizes), 0, read)


def _cannot_hold(dtype: str) -> Unsupported:
    return Unsupported(
        f"{dtype} tensors cannot pass between torch's format and another",
        "give the output the extension of the source",
    )


class Speller:
    """Spells tensors for one pickle, and numbers their storages in order of first use."""

    def __init__(self, *suffix: None) -> None:
        self.keys: dict[Storage, str] = {}
        self._suffix = suffix  # The legacy format's references have one more part.

    def __call__(self, value: Tensor | Storage) -> Any:
        if isinstance(value, Storage):
            key = self.keys.setdefault(value, str(len(self.keys)))
            return Reference(("storage", value.kind, key, value.device, value.count, *self._suffix))
        if value.record is not None:
            return value.record
        if value.dtype not in WIDTHS:
            raise _cannot_hold(value.dtype)
        storage = Storage(_STORAGES.get(value.dtype, _UNTYPED), value.label or "cpu", value)
        layout = (storage, 0, value.shape, c_strides(value.shape))
        arguments = (*layout, False, Instance(ORDERED_DICT, ()))
        if value.dtype in _STORAGES:
            return Instance(_V2, arguments)
        return Instance(_V3, (*arguments, Global("torch", value.dtype)))
