"""Values from code that cannot be followed, and the recovery from errors."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ckptfix.analysis.python.state import Abort, Internal, run
from ckptfix.dataflow import ops
from ckptfix.dataflow.tensor import Stored, Tensor, as_tensor
from ckptfix.dataflow.unknown import Undecided, Unknown
from ckptfix.errors import BadInput, Locator
from ckptfix.frameworks.base import Component

RAISED_AT = "__raised_at__"  # Set on an exception that a script's own `raise` threw.


class Opaque(Unknown, Internal):
    """A name from a package that is not at hand, or whatever came of using one.

    `text` spells how it was reached, so that the same call in two scripts can be recognised.
    """

    __slots__ = ("block", "harmless", "text")

    def __init__(
        self,
        text: str,
        reason: str,
        harmless: bool = False,
        block: Stored | None = None,
        where: Locator | None = None,
    ) -> None:
        super().__init__(reason, where or run.here())
        self.text = text
        self.harmless = harmless  # It cannot be a module, nor add one: `logging`, say.
        self.block = block  # Stands for the weights that the result of a call may hold.

    def attribute(self, name: str) -> Opaque:
        where = self.where if self.block is not None else None
        return Opaque(f"{self.text}.{name}", self.reason, self.harmless, self.block, where)

    def __getitem__(self, key: Any) -> Opaque:
        return self.attribute(describe(key))

    def __delitem__(self, key: Any) -> None:
        pass

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        given = list(ops.tensors_in((args, kwargs)))
        if any(each.node.depends > 1 for each in given):
            if self.block is None:
                return ops.opaque(self.text, *args, **kwargs)
            return ops.opaque(self.text, self.block, *args, **kwargs)
        spelt = [*map(describe, args), *(f"{k}={describe(v)}" for k, v in sorted(kwargs.items()))]
        text = f"{self.text}({', '.join(spelt)})"
        if given and not self.harmless and self.block is None:
            if any(each.node.depends for each in given):
                return ops.opaque(self.text, *args, **kwargs)
        block = None if self.harmless else Stored(as_tensor(self))
        result = Opaque(text, self.reason, self.harmless, block)
        if not self.harmless:
            run.escapes += [(each, result) for each in _components((args, kwargs))]
        return result


def _components(value: Any) -> Iterator[Component]:
    if isinstance(value, Component):
        yield value
    elif type(value) in (tuple, list, dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _components(each)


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
    if depth and not isinstance(value, Component | Internal | type):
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
        failed.harmless &= not any(_components((args, kwargs)))
    elif hasattr(error, RAISED_AT) or any(isinstance(error, kinds) for kinds in run.catching):
        raise error
    else:
        failed = Opaque(action, f"{action} fails ({type(error).__name__}: {error})")
        run.failures.append(failed)
    return failed(*args, **kwargs)
