"""Blobs, and the schema's records that name a layer's inputs and outputs."""

from __future__ import annotations

from typing import Any, NamedTuple

from ckptfix.dataflow.unknown import Unknown


class BlobReference(str):
    """A blob's full name. A plain string is relative to the layer that uses it."""


def listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, tuple | list) else [value]


class FieldType(NamedTuple):
    base: Any
    shape: Any  # Without the batch.


class Scalar:
    """A record of one blob."""

    def __init__(self, dtype: Any = None, blob: Any = None, metadata: Any = None) -> None:
        base, shape = dtype if isinstance(dtype, tuple) else (dtype, ())
        self.dtype = FieldType(base, shape if isinstance(shape, Unknown) else (*listed(shape),))
        self.blob = listed(blob)[0]
        self.metadata = metadata

    def all_scalars(self) -> list[Scalar]:
        return [self]

    def field_type(self) -> FieldType:
        return self.dtype

    def field_types(self) -> list[FieldType]:
        return [each.dtype for each in self.all_scalars()]

    def field_blobs(self) -> list[Any]:
        return [each.blob for each in self.all_scalars()]

    def get(self) -> Any:
        return self.blob

    __call__ = get


class Struct:
    """A record of named records."""

    def __init__(self, *fields: tuple[str, Any]) -> None:
        self.fields = dict(fields)

    def all_scalars(self) -> list[Scalar]:
        return [scalar for field in self.fields.values() for scalar in field.all_scalars()]

    def get_children(self) -> list[tuple[str, Any]]:
        return list(self.fields.items())

    def __getitem__(self, key: str | int) -> Any:
        return list(self.fields.values())[key] if isinstance(key, int) else self.fields[key]

    def __getattr__(self, name: str) -> Any:
        if name not in self.__dict__.get("fields", ()):
            raise AttributeError(name)
        return self.fields[name]

    field_types, field_blobs = Scalar.field_types, Scalar.field_blobs


class UntypedInput(Scalar):
    """An input record that was not given. It has whichever fields the layer asks for."""

    def __init__(self, unknown: Unknown, path: tuple[Any, ...] = ()) -> None:
        super().__init__((unknown, unknown), [InputBlob(path)])

    def __getitem__(self, key: Any) -> UntypedInput:
        return UntypedInput(self.dtype.base, (*self.blob.path, key))

    def __getattr__(self, name: str) -> UntypedInput:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]


class InputBlob:
    """The blob that some field names lead to in the layer's input."""

    def __init__(self, path: tuple[Any, ...]) -> None:
        self.path = path


def bind(record: Any, path: tuple[Any, ...] = ()) -> None:
    if isinstance(record, Struct):
        for name, field in record.fields.items():
            bind(field, (*path, name))
    elif isinstance(record, Scalar):
        record.blob = InputBlob(path)
