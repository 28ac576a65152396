"""Reading a pickle as inert data. Nothing that it names is imported or called."""

from __future__ import annotations

import pickle
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ckptfix.formats.checkpoint import MAX_INDEX
from ckptfix.formats.pieces import Span

_LONG = 256  # Longer bytes stay on disk.
_LONG_TEXT = 1 << 16  # And so does longer text.
_MAX_KEY_PARTS = 100  # Hashing a deep tuple would overflow the C stack.
_MAX_STEPS = 50_000_000


@dataclass(frozen=True, slots=True)
class Global:
    """A class or function, by name."""

    module: str
    name: str


ORDERED_DICT = Global("collections", "OrderedDict")


class Instance(dict[Any, Any]):
    """What calling `maker` would have made. It is a dict of the items that were then set on it."""

    __slots__ = ("arguments", "elements", "maker", "opcode", "slot", "state")
    __hash__ = object.__hash__  # type: ignore[assignment]
    __eq__ = object.__eq__

    def __init__(self, maker: Any, arguments: Any, opcode: bytes = pickle.REDUCE) -> None:
        self.maker, self.arguments, self.opcode = maker, arguments, opcode
        self.state: Any = None
        self.elements: list[Any] | None = None
        self.slot: int | None = None  # Its place in the memo.


class OldString(str):
    """Python 2's `str`, read as Latin-1."""

    __slots__ = ()


@dataclass(eq=False, slots=True)
class Blob:
    """A long literal, left on disk."""

    opcode: bytes
    span: Span


class Unpickled(NamedTuple):
    root: Any
    protocol: int
    rest: Span  # What follows the pickle.


# Literals that state their length, and the width of that length.
LENGTH_WIDTHS = {
    pickle.SHORT_BINUNICODE: 1,
    pickle.BINUNICODE: 4,
    pickle.BINUNICODE8: 8,
    pickle.SHORT_BINBYTES: 1,
    pickle.BINBYTES: 4,
    pickle.BINBYTES8: 8,
    pickle.BYTEARRAY8: 8,
    pickle.SHORT_BINSTRING: 1,
    pickle.BINSTRING: 4,
    pickle.LONG1: 1,
    pickle.LONG4: 4,
}
TEXTS = (pickle.SHORT_BINUNICODE, pickle.BINUNICODE, pickle.BINUNICODE8)
_CONSTANTS = {pickle.NONE: None, pickle.NEWTRUE: True, pickle.NEWFALSE: False, b")": ()}
_NUMBERS = {
    pickle.BININT: struct.Struct("<i"),
    pickle.BININT2: struct.Struct("<H"),
    pickle.BINFLOAT: struct.Struct(">d"),
}
_PUTS = {pickle.MEMOIZE: 0, pickle.BINPUT: 1, pickle.LONG_BINPUT: 4}  # The index's width.
_GETS = {pickle.BINGET: 1, pickle.LONG_BINGET: 4}
_TUPLES = {pickle.TUPLE1: 1, pickle.TUPLE2: 2, pickle.TUPLE3: 3}


def _no_references(reference: Any) -> Any:
    raise ValueError("it refers to data outside the pickle")


def unpickle(
    data: Span,
    recognise: Callable[[Instance], Any] = lambda instance: instance,
    resolve: Callable[[Any], Any] = _no_references,
) -> Unpickled:
    """Read protocols 2 to 5. `recognise` may replace an instance once it is made or built."""
    machine = _Machine(data, recognise, resolve)
    try:
        with data.file.lock:
            root = machine.run()
            return Unpickled(root, machine.protocol, data.cut(machine.position(), data.size))
    except (IndexError, KeyError, struct.error) as error:
        raise ValueError("its pickle is cut short or scrambled") from error


class _Machine:
    def __init__(
        self, data: Span, recognise: Callable[[Instance], Any], resolve: Callable[[Any], Any]
    ) -> None:
        self.data, self.recognise, self.resolve = data, recognise, resolve
        self.stream = data.file.stream
        self.stack: list[Any] = []
        self.marks: list[int] = []
        self.memo: dict[int, Any] = {}  # A dict, so that a huge index costs nothing.
        self.protocol = self.loaded = 0

    def position(self) -> int:
        return self.stream.tell() - self.data.offset

    def run(self) -> Any:
        """The opcodes that each tensor repeats come first, and are spelled as bytes, for speed."""
        self.stream.seek(self.data.offset)
        read, stack, memo, push = self.stream.read, self.stack, self.memo, self.stack.append
        marks, from_bytes = self.marks, int.from_bytes
        for _ in range(_MAX_STEPS):
            opcode = read(1)
            if opcode in _PUTS:
                width = _PUTS[opcode]
                slot = from_bytes(read(width), "little") if width else len(memo)
                top = memo[slot] = stack[-1]
                if type(top) is Instance:
                    top.slot = slot
            elif opcode in _GETS:
                push(memo[from_bytes(read(_GETS[opcode]), "little")])
            elif opcode == b"K":  # BININT1
                push(read(1)[0])
            elif opcode == b"(":  # MARK
                marks.append(len(stack))
            elif opcode == b"t":  # TUPLE
                start = marks.pop()
                stack[start:] = [tuple(stack[start:])]
            elif opcode in _CONSTANTS:
                push(_CONSTANTS[opcode])
            elif opcode in _TUPLES:
                push(tuple(self._top(_TUPLES[opcode])))
            elif opcode in LENGTH_WIDTHS:
                push(self._literal(opcode))
            elif opcode in (b"R", b"\x81"):  # REDUCE, NEWOBJ
                arguments = stack.pop()
                stack[-1] = self._call(stack[-1], arguments, opcode)
            elif opcode == b"Q":  # BINPERSID
                stack[-1] = self.resolve(stack[-1])
            elif opcode in _NUMBERS:
                push(_NUMBERS[opcode].unpack(read(_NUMBERS[opcode].size))[0])
            elif opcode == pickle.STOP:
                return stack.pop()
            else:
                self._rarer(opcode)
        raise ValueError(f"its pickle has more than {_MAX_STEPS:,} steps")

    def _rarer(self, opcode: bytes) -> None:
        stack, read = self.stack, self.stream.read
        match opcode:
            case pickle.EMPTY_DICT:
                stack.append({})
            case pickle.EMPTY_LIST:
                stack.append([])
            case pickle.SETITEM | pickle.SETITEMS:
                items = self._top(2) if opcode == pickle.SETITEM else self._marked()
                _set_items(stack[-1], zip(items[::2], items[1::2], strict=True))
            case pickle.APPEND | pickle.APPENDS:
                elements = self._top(1) if opcode == pickle.APPEND else self._marked()
                _elements_of(stack[-1]).extend(elements)
            case pickle.BUILD:
                self._build(stack.pop())
            case pickle.GLOBAL:
                stack.append(Global(self._line(), self._line()))
            case pickle.STACK_GLOBAL:
                module, name = self._top(2)
                if type(module) is not str or type(name) is not str or "\n" in module + name:
                    raise ValueError("its pickle names a class wrongly")
                stack.append(Global(module, name))
            case pickle.NEWOBJ_EX:
                maker, *arguments = self._top(3)
                stack.append(Instance(maker, tuple(arguments), opcode))
            case pickle.EMPTY_SET:
                stack.append(Instance(Global("builtins", "set"), ([],)))
            case pickle.ADDITEMS:
                elements = self._marked()
                stack[-1].arguments[0].extend(elements)
            case pickle.FROZENSET:
                stack.append(Instance(Global("builtins", "frozenset"), (self._marked(),)))
            case pickle.INT:  # Python 2 writes wide integers as text.
                stack.append(int(self._line()))
            case pickle.POP:
                stack.pop()
            case pickle.POP_MARK:
                self._marked()
            case pickle.PROTO:
                self.protocol = read(1)[0]
                if not 2 <= self.protocol <= 5:
                    raise ValueError(f"its pickle claims protocol {self.protocol}")
            case pickle.FRAME:
                read(8)
            case _:
                raise KeyError(opcode)

    def _marked(self) -> list[Any]:
        return self._top(len(self.stack) - self.marks.pop())

    def _top(self, count: int) -> list[Any]:
        start = len(self.stack) - count
        if start < 0 or count < 0:
            raise IndexError(count)
        top = self.stack[start:]
        del self.stack[start:]
        return top

    def _line(self) -> str:
        return self.stream.readline(_LONG_TEXT).removesuffix(b"\n").decode()

    def _literal(self, opcode: bytes) -> Any:
        size = int.from_bytes(self.stream.read(LENGTH_WIDTHS[opcode]), "little")
        is_text = opcode in TEXTS
        if size >= (_LONG_TEXT if is_text else _LONG) or opcode == pickle.BYTEARRAY8:
            start = self.position()
            blob = Blob(opcode, self.data.cut(start, start + size))
            self.stream.seek(size, 1)
            return blob
        self.loaded += size
        if self.loaded > MAX_INDEX:
            raise ValueError(f"its pickle holds more than {MAX_INDEX:,} bytes of text")
        content = self.stream.read(size)
        if is_text:
            return content.decode("utf-8", "surrogatepass")
        if opcode in (pickle.LONG1, pickle.LONG4):
            return int.from_bytes(content, "little", signed=True)
        if opcode in (pickle.SHORT_BINSTRING, pickle.BINSTRING):
            return OldString(content.decode("latin-1"))
        return content

    def _call(self, maker: Any, arguments: Any, opcode: bytes) -> Any:
        if type(arguments) is not tuple:
            raise ValueError("its pickle is scrambled")
        if arguments and maker == ORDERED_DICT:  # Python 2 passes the items as an argument.
            instance = Instance(maker, ())
            _set_items(instance, arguments[0])
            return instance
        return self.recognise(Instance(maker, arguments, opcode))

    def _build(self, state: Any) -> None:
        instance = self.stack[-1]
        if type(instance) is not Instance or instance.state is not None:
            raise ValueError("its pickle sets the state of something that has none")
        instance.state = state
        self.stack[-1] = self.recognise(instance)
        if instance.slot is not None:
            self.memo[instance.slot] = self.stack[-1]


def _elements_of(target: Any) -> Any:
    if type(target) is not Instance:
        return target
    if target.elements is None:
        target.elements = []
    return target.elements


def _set_items(target: Any, items: Any) -> None:
    if not isinstance(target, dict):
        raise ValueError("its pickle sets items of something that has none")
    for key, value in items:
        if type(key) is tuple:
            parts = [key]
            for part in parts:
                parts.extend(part if type(part) is tuple else ())
                if len(parts) > _MAX_KEY_PARTS:
                    raise ValueError(f"a key has more than {_MAX_KEY_PARTS} parts")
        target[key] = value
