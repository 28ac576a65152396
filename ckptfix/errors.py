"""What can go wrong, each with its place, its cause and a remedy."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple


class Position(NamedTuple):
    """A place in a source file; lines and columns count from one."""

    path: str
    line: int
    column: int

    def __str__(self) -> str:
        return f"{self.path}:{self.line}:{self.column}"


# Positions are costly to work out, so they are passed as calls and made only when shown.
Locator = Callable[[], Position]


class CkptfixError(Exception):
    """A problem that the user can act on."""

    exit_code = 2

    def __init__(self, where: Position | str, cause: str, remedy: str) -> None:
        super().__init__(where, cause, remedy)
        self.where, self.cause, self.remedy = where, cause, remedy

    def __str__(self) -> str:
        return f"{self.where}: {self.cause}; {self.remedy}"


class BadInput(CkptfixError):
    """Bad usage, unreadable input or a failed write."""


class Refusal(CkptfixError):
    """The input was understood, and the answer is no."""

    exit_code = 1
