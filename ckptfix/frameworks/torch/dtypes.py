"""Data types and devices. Every tensor passes for float32 on the CPU."""

from __future__ import annotations

from typing import Any, NamedTuple

from ckptfix.frameworks.common.tables import spread


class DType:
    def __init__(self, name: str, itemsize: int) -> None:
        self.name, self.itemsize = name, itemsize
        self.is_floating_point, self.is_complex = "float" in name, "complex" in name

    def __repr__(self) -> str:
        return f"torch.{self.name}"

    def __deepcopy__(self, memo: dict[int, Any]) -> DType:
        return self


_SIZES = {
    "float32 float": 4,
    "float64 double": 8,
    "float16 half": 2,
    "bfloat16": 2,
    "float8_e4m3fn": 1,
    "float8_e5m2": 1,
    "complex64 cfloat": 8,
    "complex128 cdouble": 16,
    "int64 long": 8,
    "int32 int": 4,
    "int16 short": 2,
    "int8": 1,
    "uint8": 1,
    "uint16": 2,
    "uint32": 4,
    "uint64": 8,
    "bool": 1,
}
DTYPES = spread({names: DType(names.split()[0], size) for names, size in _SIZES.items()})


class Device:
    type: str

    def __init__(self, type: Any = "cpu", index: Any = None) -> None:
        named = type.type if isinstance(type, Device) else type
        self.type, self.index = named.partition(":")[0] if isinstance(named, str) else "cpu", index

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and self.type == other.type

    def __hash__(self) -> int:
        return hash(self.type)

    def __repr__(self) -> str:
        return self.type

    def __enter__(self) -> Device:
        return self

    def __exit__(self, *failure: object) -> None:
        return None


class Limits(NamedTuple):
    min: float
    max: float
    eps: float = 0
    tiny: float = 0


# Bits of the mantissa, and the largest exponent.
_FLOATS = {"float16": (10, 15), "bfloat16": (7, 127), "float64": (52, 1023)}


def finfo(dtype: Any = None) -> Limits:
    mantissa, exponent = _FLOATS.get(getattr(dtype, "name", ""), (23, 127))
    largest = (2 - 2.0**-mantissa) * 2.0**exponent
    return Limits(-largest, largest, 2.0**-mantissa, 2.0 ** (1 - exponent))


def iinfo(dtype: Any) -> Limits:
    dtype = dtype if isinstance(dtype, DType) else DTYPES["int64"]
    count = 256**dtype.itemsize
    lowest = 0 if dtype.name.startswith("u") else -count // 2
    return Limits(lowest, lowest + count - 1)
