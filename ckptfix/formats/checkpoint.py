"""The protocol that every format follows."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, TypeVar

from ckptfix.formats.pieces import Piece, Span
from ckptfix.formats.tensor import Tensor

MAX_INDEX = 256 << 20  # Bytes of names and structure, as opposed to tensors' data.
STAMP = "ckptfix"
_TRAILER = b"\nckptfix stamp: "


class Unsupported(Exception):
    """A file that is recognised but cannot be handled. The caller knows the place."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause)
        self.cause, self.remedy = cause, remedy


class Member(NamedTuple):
    """A file to be written, or without pieces a folder."""

    pieces: Iterable[Piece] | None
    like: os.stat_result  # Whose permissions it takes.


class Adapter(NamedTuple):
    """A PEFT adapter's two halves. Both are edited in place."""

    weights: dict[str, Any]
    config: dict[str, Any]


@dataclass(eq=False)
class Checkpoint:
    """What a file or folder holds: a tree of dicts, lists and plain values, with Tensor leaves.

    The tree is edited in place, and then written out again by its format.
    """

    format: ClassVar[str]
    is_file: ClassVar[bool] = False

    root: Any
    stamp: str | None = None  # Kept where the format's loaders do not look.
    metadata: dict[str, str] = field(default_factory=dict)  # Only safetensors has room for it.
    adapters: tuple[Adapter, ...] = field(default=(), kw_only=True)
    # Paddle saves a model and its optimizer as two files. This is the one that was not named.
    companion: Checkpoint | None = field(default=None, kw_only=True)

    def stamped_files(self) -> dict[str, Checkpoint]:
        """Whatever has a stamp of its own, by its entry in the root. Only folders have several."""
        return {"": self}

    def members(self, like: os.stat_result, touched: Collection[str]) -> dict[str, Member]:
        """What to write, by relative path. `touched` names the edited entries of the root."""
        raise NotImplementedError


class FileCheckpoint(Checkpoint):
    """A format of one file. To convert to it, construct it from a flat dict of tensors."""

    is_file = True

    @classmethod
    def read(cls, data: Span) -> FileCheckpoint:
        """Read the index alone. Damage raises ValueError, or whatever a bad index leads to."""
        raise NotImplementedError

    def encode(self) -> Iterator[Piece]:
        """Give the bytes of the file, in order."""
        raise NotImplementedError

    def members(self, like: os.stat_result, touched: Collection[str]) -> dict[str, Member]:
        return {"": Member(self.encode(), like)}


_Spelling = TypeVar("_Spelling")


def spell_dtype(table: Mapping[str, _Spelling], tensor: Tensor, format_name: str) -> _Spelling:
    if tensor.dtype not in table:
        raise Unsupported(
            f"the {format_name} format cannot hold {tensor.dtype} tensors",
            "give the output the extension of the source",
        )
    return table[tensor.dtype]


def stamp_trailer(stamp: str | None) -> bytes:
    """A stamp for the end of a file whose loaders stop once they have what they came for."""
    return b"" if stamp is None else _TRAILER + stamp.encode()


def trailing_stamp(rest: Span) -> str | None:
    text = rest.head(1 << 16)
    return text.removeprefix(_TRAILER).decode() if text.startswith(_TRAILER) else None
