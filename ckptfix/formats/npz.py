"""numpy's .npz: a zip with one .npy member for each array."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import chain

from ckptfix.formats.archive import ArchiveWriter, Entry
from ckptfix.formats.arrays import CODES, array, dtype_of
from ckptfix.formats.checkpoint import STAMP, FileCheckpoint, spell_dtype
from ckptfix.formats.pieces import Piece
from ckptfix.formats.tensor import Tensor, checked_shape, joined

_MAGIC = b"\x93NUMPY"
_MAX_HEADER = 10_000  # numpy's own limit.
_STAMPED = f"{STAMP} "  # How the archive's comment starts.


class Npz(FileCheckpoint):
    format = "npz"

    @classmethod
    def from_archive(cls, entries: dict[str, Entry], comment: str) -> Npz:
        root = {name.removesuffix(".npy"): _tensor(entry) for name, entry in entries.items()}
        return cls(root, comment.removeprefix(_STAMPED) if comment.startswith(_STAMPED) else None)

    def encode(self) -> Iterator[Piece]:
        archive = ArchiveWriter()
        for key, tensor in self.root.items():
            name = f"{key}.npy"
            if entry := tensor.record:
                yield from archive.member(name, entry.size, entry.pieces(), entry.crc)
            else:
                header = _header(tensor)
                pieces = chain([header], tensor.pieces())
                yield from archive.member(name, len(header) + tensor.size, pieces)
        yield archive.finish("" if self.stamp is None else _STAMPED + self.stamp)


def _tensor(entry: Entry) -> Tensor:
    head = entry.head(_MAX_HEADER)
    start = 10 if head[6] == 1 else 12
    end = start + int.from_bytes(head[8:start], "little")
    if not head.startswith(_MAGIC) or end > len(head):
        raise ValueError("one of its members is not an array")
    try:
        header = ast.literal_eval(head[start:end].decode())
    except (SyntaxError, MemoryError) as error:
        raise ValueError("an array's header is scrambled") from error
    dtype, shape = dtype_of(str(header["descr"])), checked_shape(header["shape"])
    read = joined([(entry.reader(), end, entry.size)])
    tensor = array(dtype, shape, header["fortran_order"], entry.size - end, read, entry.span)
    tensor.record = entry
    return tensor


def _header(tensor: Tensor) -> bytes:
    description = "<" + spell_dtype(CODES, tensor, Npz.format)
    text = repr({"descr": description, "fortran_order": False, "shape": tensor.shape})
    text += " " * (-(len(text) + 11) % 64) + "\n"
    return _MAGIC + b"\1\0" + len(text).to_bytes(2, "little") + text.encode()
