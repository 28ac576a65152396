"""Values from code that cannot be followed, and the recovery from errors."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any
from zlib import crc32

from ckptfix.analysis.python.functions import Function
from ckptfix.analysis.python.state import Abort, Internal, run
from ckptfix.dataflow import ops
from ckptfix.dataflow.graph import Depends
from ckptfix.dataflow.tensor import Stored, Tensor, as_tensor
from ckptfix.dataflow.unknown import NotFollowed, Undecided, Unknown
from ckptfix.errors import BadInput, Locator
from ckptfix.frameworks.base import Component

LONGEST_TEXT = 400
EDITS = "edits"
FAILS = " fails ("  # In the reason for a gap that an error made.
RAISED_AT = "__raised_at__"  # Set on an exception that a script's own `raise` threw.


class Opaque(Unknown, Internal):
    """A name from a package that is not at hand, or whatever came of using one.

    `text` spells how it was reached, so that the same call in two scripts can be recognised.
    """

    __slots__ = ("blocks", "harmless", "text")

    def __init__(
        self, text: str, reason: str, harmless: bool = False, where: Locator | None = None
    ) -> None:
        super().__init__(reason, where or run.here())
        if len(text) > LONGEST_TEXT:  # `x = f(x, x)` in a loop would double it each time.
            text = f"{text[: LONGEST_TEXT // 2]}...{crc32(ascii(text).encode()):08x}{text[-1]}"
        self.text = text
        self.harmless = harmless  # It cannot be a module, nor add one: `logging`, say.
        # These stand for the weights that the result of a call may hold, and each part of it.
        self.blocks: tuple[Stored, ...] = ()

    def _holding(self, outer: tuple[Stored, ...]) -> Opaque:
        self.blocks = () if self.harmless else (*outer[:8], Stored(as_tensor(self)))
        return self

    def attribute(self, name: str) -> Opaque:
        part = Opaque(f"{self.text}.{name}", self.reason, self.harmless)
        if self.blocks:
            part.where = self.where
        return part._holding(self.blocks) if self.blocks else part

    def __getitem__(self, key: Any) -> Opaque:
        return self.attribute(describe(key))

    def assign(self, name: str, value: Any) -> None:
        """Remember a change, so that a block counts as the same only after the same changes."""
        if self.blocks and [*_components(value)]:
            edits = self.blocks[0].attributes.setdefault(EDITS, [])
            edits.append(f"{self.text}.{name} = {describe(value)}")

    @property
    def history(self) -> str:
        edits = self.blocks[0].attributes.get(EDITS, []) if self.blocks else []
        return "; ".join([self.text, *edits])

    def __delitem__(self, key: Any) -> None:
        pass

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        depends = max((each.node.depends for each in ops.tensors_in((args, kwargs))), default=0)
        is_computing = run.tracing or not self.harmless  # Otherwise it sets a weight's start.
        if depends == Depends.INPUTS or (depends and is_computing and not self.blocks):
            return ops.opaque(self.text, *self.blocks, *args, **kwargs)
        if self.harmless:
            return Opaque(f"{self.text}()", self.reason, harmless=True)
        spelt = [*map(describe, args), *(f"{k}={describe(v)}" for k, v in sorted(kwargs.items()))]
        result = Opaque(f"{self.text}({', '.join(spelt)})", self.reason)
        run.escapes += [(each, result) for each in _components((args, kwargs))]
        return result._holding(())


def _components(value: Any) -> Iterator[Component]:
    if isinstance(value, Component):
        yield value
    elif type(value) in (tuple, list, dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _components(each)


def _code(module: Any) -> Iterator[str]:
    if isinstance(module, Component):
        entry = getattr(type(module), module.__framework__.entry, None)
        yield entry.code() if isinstance(entry, Function) else ""
        for _, child in module.__framework__.children(module):
            yield from _code(child)


def describe(value: Any, depth: int = 3) -> str:
    """Spell a value the same way in any script that computes it."""
    if isinstance(value, Opaque):
        return value.text
    if isinstance(value, str | int | float | None | Unknown | Tensor):
        return repr(value)
    if depth and isinstance(value, tuple | list):
        return f"[{', '.join(describe(each, depth - 1) for each in value)}]"
    if depth and type(value) is dict:
        return f"{{{', '.join(f'{k!r}: {describe(v, depth - 1)}' for k, v in value.items())}}}"
    if isinstance(value, Component):
        # What becomes of its keys is not known, so neither they nor its code may differ.
        keys = [(each.key, each.tensor) for each in value.__framework__.saved(value)]
        return f"<module {crc32(repr((keys, *_code(value))).encode()):08x}>"
    if depth and not isinstance(value, Internal | type):
        if fields := getattr(value, "__dict__", None):
            return describe(dict(fields), depth - 1)
    return "..."


def recover(error: Exception, action: str, /, *args: Any, **kwargs: Any) -> Any:
    """Return what stands for the result of something that failed, or raise the error again.

    An error that the script raised or expects is part of its logic. Any other most likely comes
    of something that is not modelled here, and should spoil no more than one value.
    """
    if isinstance(error, BadInput):
        raise Abort(error)
    if isinstance(error, MemoryError | RecursionError):
        run.exceed("the memory or the depth of calls that is allowed")
    if isinstance(error, Undecided):
        cause = error.unknown
        harmless = not isinstance(cause, Opaque) or cause.harmless
        failed = Opaque(action, cause.reason, harmless and not action[:1].isupper())
        failed.harmless &= not [*_components((args, kwargs))]
    elif isinstance(error, NotFollowed):
        failed = Opaque(action, str(error))
    elif hasattr(error, RAISED_AT) or any(isinstance(error, kinds) for kinds in run.catching):
        raise error
    else:
        failed = Opaque(action, f"{action}{FAILS}{type(error).__name__}: {error})")
        run.failures.append(failed)
    return failed(*args, **kwargs)
