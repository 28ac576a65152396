"""A pickle of numpy arrays, as Caffe2 and many scripts save their weights."""

from __future__ import annotations

import codecs
import pickle
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ckptfix.formats.checkpoint import FileCheckpoint, spell_dtype, stamp_trailer
from ckptfix.formats.pickling import Literal, pickled
from ckptfix.formats.pieces import Piece, Span, buffers
from ckptfix.formats.tensor import (
    WIDTHS,
    Reader,
    Tensor,
    c_strides,
    checked_shape,
    in_memory,
    size_of,
    stored,
    streamed,
    view,
)
from ckptfix.formats.unpickling import TEXTS, Blob, Global, Instance
from ckptfix.recipes import Shape

_KINDS = {"int": "i", "uint": "u", "float": "f", "complex": "c"}
CODES = {"bool": "b1"} | {
    dtype: f"{_KINDS[kind]}{width}"
    for dtype, width in WIDTHS.items()
    if (kind := dtype.rstrip("0123456789")) in _KINDS and dtype != "complex32"
}
_DTYPES = {code: dtype for dtype, code in CODES.items()}
# numpy 2 still reads this older name, and numpy 1 does not read the newer one.
_RECONSTRUCT = Global("numpy.core.multiarray", "_reconstruct")
_NDARRAY, _DTYPE = Global("numpy", "ndarray"), Global("numpy", "dtype")


@dataclass(eq=False)
class PickledArrays(FileCheckpoint):
    format = "pickle"

    protocol: int = 4

    def encode(self) -> Iterator[Piece]:
        yield from self._pickled(self.root, lambda tensor: spell_array(tensor, CODES, self.format))

    def _pickled(self, root: Any, spell: Callable[[Tensor], Any]) -> Iterator[Piece]:
        protocol = self.protocol

        def noting_new_arrays(tensor: Tensor) -> Any:
            nonlocal protocol
            if tensor.record is None:  # Only protocol 4 can hold bytes of any length.
                protocol = max(protocol, 4)
            return spell(tensor)

        pieces = pickled(root, None, noting_new_arrays)
        yield pickle.PROTO + bytes([protocol])
        yield from pieces
        yield stamp_trailer(self.stamp)


def dtype_of(description: str) -> str:
    """Our name for one such as `<f4`. Other byte orders and kinds keep numpy's."""
    order, code = description[:1], description[1:]
    return _DTYPES[code] if order != ">" and code in _DTYPES else f"numpy {description}"


def array(
    dtype: str, shape: Shape, is_fortran: bool, size: int, read: Reader, home: Span | None
) -> Tensor:
    tensor = stored(dtype, shape, size, read, home)
    if is_fortran and dtype in WIDTHS:
        return view(tensor, dtype, shape, c_strides(shape[::-1])[::-1], 0)
    return tensor


def recognise(instance: Instance) -> Any:
    """Turn a pickled array of numbers into a Tensor, which remembers how it was pickled."""
    maker = instance.maker
    if type(maker) is not Global or not maker.module.startswith("numpy."):
        return instance
    if maker.name == "_reconstruct" and type(instance.state) is tuple and len(instance.state) == 5:
        _, shape, kind, is_fortran, content = instance.state
    elif maker.name == "_frombuffer" and instance.arguments[3] in ("C", "F"):
        content, kind, shape, order = instance.arguments[:4]
        is_fortran = order == "F"
    else:
        return instance
    if isinstance(content, list) or not isinstance(kind.arguments[0], str):
        return instance
    dtype, shape = dtype_of(kind.state[1] + kind.arguments[0]), checked_shape(shape)
    tensor = array(dtype, shape, is_fortran, *_content(content, dtype, shape))
    tensor.record = instance
    return tensor


def _content(content: Any, dtype: str, shape: Shape) -> tuple[int, Reader, Span | None]:
    if type(content) is Instance:  # Protocol 2 has no bytes, and spells them as Latin-1 text.
        content = content.arguments[0] if content.arguments else b""
    if type(content) is not Blob:
        data = content if type(content) is bytes else content.encode("latin-1")
        return len(data), in_memory(data), None
    span = content.span
    if content.opcode not in TEXTS:
        return span.size, span.pieces, span

    def decoded() -> Iterator[bytes]:
        texts = codecs.iterdecode(map(bytes, buffers([span])), "utf-8")
        return (text.encode("latin-1") for text in texts)

    size = size_of(dtype, shape) if dtype in WIDTHS else 0
    return size, streamed(decoded, size, span), span


def spell_array(tensor: Tensor, codes: dict[str, str], format_name: str) -> Any:
    if tensor.record is not None:
        return tensor.record
    code = spell_dtype(codes, tensor, format_name)
    kind = Instance(_DTYPE, (code, False, True))
    kind.state = (3, "|" if WIDTHS[tensor.dtype] == 1 else "<", None, None, None, -1, -1, 0)
    content = Literal(pickle.BINBYTES8, tensor.size, tensor.pieces)
    spelled = Instance(_RECONSTRUCT, (_NDARRAY, (0,), b"b"))
    spelled.state = (1, tensor.shape, kind, False, content)
    return spelled
