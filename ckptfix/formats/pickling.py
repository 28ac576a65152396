"""Writing inert data back as a pickle.

What was read from protocol 2 is written with the opcodes that `torch.load(weights_only=True)`
accepts.
"""

from __future__ import annotations

import functools
import pickle
import struct
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

from ckptfix.formats.pieces import Piece
from ckptfix.formats.unpickling import LENGTH_WIDTHS, Blob, Global, Instance, OldString

_CONSTANTS = (
    (None, pickle.NONE),
    (True, pickle.NEWTRUE),
    (False, pickle.NEWFALSE),
    ((), pickle.EMPTY_TUPLE),
)


@dataclass(eq=False, slots=True)
class Reference:
    """A persistent id: something that is stored outside the pickle."""

    parts: tuple[Any, ...]


@dataclass(eq=False, slots=True)
class Literal:
    """Long bytes or text that are read only when they are written."""

    opcode: bytes
    size: int
    pieces: Callable[[], Iterable[Piece]]


def _nothing_else(value: Any) -> Any:
    raise TypeError(f"cannot pickle {type(value).__name__}")


def pickled(
    root: Any, protocol: int | None, spell: Callable[[Any], Any] = _nothing_else
) -> Iterator[Piece]:
    """`spell` turns a format's own objects, such as tensors, into ones that can be pickled."""
    pickler = _Pickler(spell)
    if protocol is not None:
        pickler.out += pickle.PROTO + bytes([protocol])
    pickler.save(root)
    return chain(*(part() for part in pickler.parts), [pickler.out + pickle.STOP])


class _Pickler:
    def __init__(self, spell: Callable[[Any], Any]) -> None:
        self.spell = spell
        self.out = bytearray()
        self.parts: list[Callable[[], Iterable[Piece]]] = []  # What comes before `out`.
        self.memo = {id(value): opcode for value, opcode in _CONSTANTS}  # How to fetch an object.
        self.alive: list[Any] = []  # An id must not be used again.

    def save(self, value: Any) -> None:
        kind = type(value)
        if kind is int:
            self.out += _integer(value)
        elif fetch := self.memo.get(id(value)):
            self.out += fetch
        elif kind is tuple:
            self._tuple(value)
            self._remember(value)
        elif kind is Instance:
            self._instance(value)
        elif kind is Reference:
            self._tuple(value.parts)
            self.out += pickle.BINPERSID
        elif kind is str:
            self._sized(pickle.BINUNICODE, value.encode("utf-8", "surrogatepass"))
            self._remember(value)
        elif kind is float:
            self.out += pickle.BINFLOAT + struct.pack(">d", value)
        elif kind is dict or kind is list:
            self.out += pickle.EMPTY_DICT if kind is dict else pickle.EMPTY_LIST
            self._remember(value)
            self._fill(value if kind is list else None, value if kind is dict else None)
        else:
            self._leaf(value)
            self._remember(value)

    def _leaf(self, value: Any) -> None:
        if type(value) is OldString:
            self._sized(pickle.BINSTRING, value.encode("latin-1"))
        elif type(value) is bytes:
            self._sized(pickle.BINBYTES, value)
        elif type(value) is Global:
            self.out += pickle.GLOBAL + f"{value.module}\n{value.name}\n".encode()
        elif type(value) is Blob:
            self._leaf(Literal(value.opcode, value.span.size, lambda: [value.span]))
        elif type(value) is Literal:
            before = self.out + _opening(value.opcode, value.size)
            self.parts += [lambda: [before], value.pieces]
            self.out = bytearray()
        else:
            self.save(self.spell(value))

    def _sized(self, opcode: bytes, content: bytes) -> None:
        self.out += _opening(opcode, len(content)) + content

    def _remember(self, value: Any) -> None:
        index = len(self.alive).to_bytes(4, "little")
        self.alive.append(value)
        self.out += pickle.LONG_BINPUT + index
        self.memo[id(value)] = pickle.LONG_BINGET + index

    def _tuple(self, value: tuple[Any, ...]) -> None:
        self.out += pickle.MARK
        for element in value:  # Most are numbers or have been saved before, which spares a call.
            known = _integer(element) if type(element) is int else self.memo.get(id(element))
            if known:
                self.out += known
            else:
                self.save(element)
        self.out += pickle.TUPLE

    def _instance(self, value: Instance) -> None:
        self.save(value.maker)
        for part in value.arguments if value.opcode == pickle.NEWOBJ_EX else [value.arguments]:
            self.save(part)
        self.out += value.opcode
        if fetch := self.memo.get(id(value)):  # Its own arguments held it, and it is whole by now.
            self.out += pickle.POP + fetch
            return
        self._remember(value)
        if value or value.elements:
            self._fill(value.elements, value)
        if value.state is not None:
            self.save(value.state)
            self.out += pickle.BUILD

    def _fill(self, elements: list[Any] | None, items: dict[Any, Any] | None) -> None:
        if elements:
            self.out += pickle.MARK
            for element in elements:
                self.save(element)
            self.out += pickle.APPENDS
        if items:
            self.out += pickle.MARK
            for key, item in items.items():
                self.save(key)
                self.save(item)
            self.out += pickle.SETITEMS


@functools.lru_cache(maxsize=1024)
def _opening(opcode: bytes, size: int) -> bytes:
    return opcode + size.to_bytes(LENGTH_WIDTHS[opcode], "little")


@functools.lru_cache(maxsize=4096)
def _integer(value: int) -> bytes:
    if 0 <= value < 256:
        return pickle.BININT1 + bytes([value])
    if -(1 << 31) <= value < 1 << 31:
        return pickle.BININT + value.to_bytes(4, "little", signed=True)
    content = value.to_bytes(value.bit_length() // 8 + 1, "little", signed=True)
    return _opening(pickle.LONG1 if len(content) < 256 else pickle.LONG4, len(content)) + content
