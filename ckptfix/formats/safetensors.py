"""safetensors: a JSON header and then the data, with no holes. MindSpore has a flavour of it."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from ckptfix.formats.checkpoint import MAX_INDEX, STAMP, FileCheckpoint, Unsupported, spell_dtype
from ckptfix.formats.pieces import PAGE, WORTH_SHARING, Checksum, Piece, Span, buffers, damaged
from ckptfix.formats.tensor import WIDTHS, Tensor, checked_shape, stored

_MAX_HEADER = 100_000_000  # The format's own limit.
_DTYPES = {
    "BOOL": "bool",
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (4, 16, 32, 64)},
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E5M2": "float8_e5m2",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    "F6_E2M3": "float6_e2m3",
    "F6_E3M2": "float6_e3m2",
}
_SPELLINGS = {dtype: spelling for spelling, dtype in _DTYPES.items()} | {"int4": "I8"}
_INT4 = "Int4"  # MindSpore stores it as I8, and says so in the metadata under the tensor's name.


@dataclass(eq=False)
class Safetensors(FileCheckpoint):
    format = "safetensors"

    checked: tuple[Path, dict[str, Tensor]] | None = None  # The source, if it has a CRC.

    @classmethod
    def read(cls, data: Span) -> Safetensors:
        length = int.from_bytes(data.head(8), "little")
        if length > _MAX_HEADER:
            raise ValueError(f"its header claims to be {length:,} bytes long")
        header = json.loads(data.cut(8, 8 + length).load(), object_pairs_hook=_without_repeats)
        metadata = dict(header.pop("__metadata__", None) or {})
        if not all(isinstance(value, str) for value in metadata.values()):
            raise ValueError("its metadata is not all text")
        payload = data.cut(8 + length, data.size)
        tensors = {}
        for key, entry in header.items():
            span, dtype = payload.cut(*entry["data_offsets"]), _DTYPES[entry["dtype"]]
            if metadata.get(key) == _INT4:
                dtype = metadata.pop(key).lower()
            tensors[key] = stored(
                dtype, checked_shape(entry["shape"]), len(span), span.pieces, span
            )
        position = 0
        for start, stop in sorted(entry["data_offsets"] for entry in header.values()):
            if start != position:
                raise ValueError("its tensors overlap or leave holes")
            position = stop
        if position != payload.size:
            raise ValueError("it goes on after its last tensor")
        has_crc = metadata.get("format") == "ms" and "crc_num" in metadata
        checked = (data.file.path, dict(tensors)) if has_crc else None
        return cls(tensors, metadata.pop(STAMP, None), metadata, checked)

    def encode(self) -> Iterator[Piece]:
        tensors: dict[str, Tensor] = self.root
        # Widest first keeps every tensor aligned. Then the source's order makes long copies.
        order = sorted(tensors, key=lambda key: _place(tensors[key]))
        starts, position = {}, 0
        for key in order:
            starts[key], position = position, position + tensors[key].size
        header: dict[str, Any] = {"__metadata__": self._metadata()}
        for key in order:  # MindSpore's reader wants the header in the order of the data.
            tensor = tensors[key]
            header[key] = {
                "dtype": spell_dtype(_SPELLINGS, tensor, self.format),
                "shape": tensor.shape,
                "data_offsets": (starts[key], starts[key] + tensor.size),
            }
        text = json.dumps(header, separators=(",", ":")).encode()
        text += b" " * _padding(8 + len(text), tensors, starts)
        if len(text) > _MAX_HEADER:
            raise Unsupported("the header would be too long for safetensors", "save it in shards")
        yield len(text).to_bytes(8, "little") + text
        for key in order:
            yield from tensors[key].pieces()

    def _metadata(self) -> dict[str, str]:
        # transformers rejects metadata that names no format, though it accepts none at all.
        metadata = dict(self.metadata or {"format": "pt"})
        metadata |= {key: _INT4 for key, tensor in self.root.items() if tensor.dtype == "int4"}
        if self.checked is not None:
            path, tensors = self.checked
            if _crc(tensors) != metadata["crc_num"]:  # A new one would vouch for damaged data.
                raise damaged(path, "its CRC does not match")
            metadata["crc_num"] = _crc(self.root)
        return metadata | ({} if self.stamp is None else {STAMP: self.stamp})


def _crc(tensors: dict[str, Tensor]) -> str:
    checksum = Checksum()
    for key in sorted(tensors):
        tensor = tensors[key]
        pieces = tensor.pieces()
        if tensor.shape == () and "int" in tensor.dtype:
            # MindSpore sums `bytes(array)`, and for an integer scalar those are so many zeros.
            pieces = [bytes(min(int.from_bytes(b"".join(buffers(pieces)), "little"), MAX_INDEX))]
        checksum.add(chain([key.encode()], pieces))
    return str(checksum.value)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entries = dict(pairs)
    if len(entries) != len(pairs):
        raise ValueError("its header lists a key twice")
    return entries


def _place(tensor: Tensor) -> tuple[int, int]:
    return -WIDTHS.get(tensor.dtype, 0), tensor.home.offset if tensor.home else 0


def _padding(end: int, tensors: dict[str, Tensor], starts: dict[str, int]) -> int:
    """Spaces after the header, so that as many bytes as possible keep their place in a page."""
    votes: dict[int, int] = {}
    for key, tensor in tensors.items():
        if tensor.home:
            padding = (tensor.home.offset - starts[key] - end) % PAGE
            if (end + padding) % 8 == 0:
                votes[padding] = votes.get(padding, 0) + tensor.size
    best = max(votes, key=votes.__getitem__, default=0)
    return best if votes.get(best, 0) >= WORTH_SHARING else -end % 8
