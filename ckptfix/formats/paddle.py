"""What `paddle.save` writes: a pickle of numpy arrays, each with Paddle's internal name for it.

A bare state dict has the names in a table. Anywhere else, a tensor is a `(name, array)` pair.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from ckptfix.formats import arrays
from ckptfix.formats.checkpoint import trailing_stamp
from ckptfix.formats.pieces import Piece, Span
from ckptfix.formats.tensor import Tensor, checked_shape, joined, stored
from ckptfix.formats.unpickling import Global, Instance, unpickle

_TABLE, _SLICES = "StructuredToParameterName@@", "UnpackBigParamInfor@@"
_TUPLES = (Global("builtins", "tuple"), Global("__builtin__", "tuple"))
_CODES = {dtype: code for dtype, code in arrays.CODES.items() if dtype != "uint16"}
_CODES["bfloat16"] = "u2"  # Paddle has no uint16 of its own.


@dataclass(eq=False)
class Paddle(arrays.PickledArrays):
    format = "Paddle"

    has_table: bool = True

    def encode(self) -> Iterator[Piece]:
        root = self.root
        if self.has_table:
            names = {key: v.label or key for key, v in root.items() if type(v) is Tensor}
            root = {**root, _TABLE: names}
        return self._pickled(root, self._spell)

    def _spell(self, tensor: Tensor) -> Any:
        spelled = arrays.spell_array(tensor, _CODES, self.format)
        if self.has_table or tensor.label is None:
            return spelled
        return Instance(_TUPLES[0], ((tensor.label, spelled),))


def read_pickle(data: Span) -> arrays.PickledArrays:
    """Read a pickle of arrays, which only its content shows to be Paddle's."""
    named: list[Tensor] = []

    def recognise(instance: Instance) -> Any:
        match instance.arguments:
            case ((str() as name, Tensor() as tensor),) if instance.maker in _TUPLES:
                named.append(replace(tensor, label=name))
                return named[-1]
        return arrays.recognise(instance)

    root, protocol, rest = unpickle(data, recognise)
    stamp = trailing_stamp(rest)
    if stamp is None and rest.size:
        raise ValueError("it goes on after its pickle")
    has_table = isinstance(root, dict) and _TABLE in root
    if not (has_table or named):
        return arrays.PickledArrays(root, stamp, {}, protocol)
    if has_table:
        _join_slices(root)
        for key, name in root.pop(_TABLE).items():
            if type(root.get(key)) is Tensor:
                root[key].label = name
                named.append(root[key])
    for tensor in named:
        if tensor.dtype == "uint16":
            tensor.dtype = "bfloat16"
    return Paddle(root, stamp, {}, protocol, has_table)


def _join_slices(root: dict[Any, Any]) -> None:
    """Protocols 2 and 3 hold an array of a gigabyte or more in flat parts."""
    for key, entry in root.pop(_SLICES, {}).items():
        parts = [root.pop(name) for name in entry["slices"]]
        read = joined([(part.read, 0, part.size) for part in parts])
        shape, size = checked_shape(entry["OriginShape"]), sum(part.size for part in parts)
        root[key] = stored(parts[0].dtype, shape, size, read, parts[0].home)
