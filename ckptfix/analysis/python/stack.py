"""Room on Python's own stack of frames, up and down which the interpreter runs all the time."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

SLOTS = 2**16 + 1  # Just over a power of two, so that half of the block stays free.


def with_room(function: Callable[P, T]) -> Callable[P, T]:
    """Call a function from a frame so large that the frames after it share its block of memory.

    CPython maps a small block whenever a call goes past the end of one, and unmaps it on return.
    A loop that happens to straddle such an end runs many times slower.
    """

    def roomy(*args: P.args, **kwargs: P.kwargs) -> T:
        return function(*args, **kwargs)

    roomy.__code__ = roomy.__code__.replace(co_stacksize=SLOTS)
    return wraps(function)(roomy)
