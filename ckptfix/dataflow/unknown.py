"""Values that the source code does not settle."""

from __future__ import annotations

from typing import Any, NoReturn

from ckptfix.errors import Locator

ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul")
LOGIC = ("and", "or", "xor", "lshift", "rshift")
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")


class Traced:
    """A value that records what is done with it, even when the other operand is unknown."""

    __slots__ = ()


class Undecided(Exception):
    """A plain value was needed, and only an unknown one was at hand."""

    def __init__(self, unknown: Unknown) -> None:
        super().__init__(unknown.reason)
        self.unknown = unknown


class NotFollowed(Exception):
    """A stand-in does not know what the real call would make. It may be a module."""


class Unknown:
    """A value that cannot be worked out, and why. Whatever is computed from it is unknown too."""

    __slots__ = ("reason", "where")

    def __init__(self, reason: str, where: Locator | None = None) -> None:
        self.reason, self.where = reason, where

    def __repr__(self) -> str:
        return "?"

    def _refuse(self, *_: Any) -> NoReturn:
        raise Undecided(self)

    def _absorb(self, other: Any = None) -> Any:
        return NotImplemented if isinstance(other, Traced) else Unknown(self.reason, self.where)

    def __getitem__(self, key: Any) -> Unknown:
        return Unknown(self.reason, self.where)

    __bool__ = __index__ = __int__ = __float__ = __len__ = __iter__ = __contains__ = _refuse
    __str__ = __format__ = _refuse
    __neg__ = __pos__ = __abs__ = __invert__ = __round__ = _absorb
    __floor__ = __ceil__ = _absorb


for _name in ARITHMETIC + LOGIC:
    setattr(Unknown, f"__{_name}__", Unknown._absorb)
    setattr(Unknown, f"__r{_name}__", Unknown._absorb)
for _name in COMPARISONS:
    setattr(Unknown, f"__{_name}__", Unknown._absorb)
