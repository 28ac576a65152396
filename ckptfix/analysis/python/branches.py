"""Following both arms of a condition that cannot be decided, and merging what they leave."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum, auto
from functools import reduce
from typing import Any

from ckptfix.analysis.python.attributes import is_scripted
from ckptfix.analysis.python.choices import Choice, arms_of
from ckptfix.analysis.python.opaque import Opaque, recover
from ckptfix.analysis.python.state import Frame, run
from ckptfix.dataflow import ops, sizes
from ckptfix.dataflow.graph import Arm, recording
from ckptfix.dataflow.tensor import Tensor, as_tensor
from ckptfix.dataflow.unknown import Undecided, Unknown
from ckptfix.frameworks.base import Component

Names = dict[str, Any]
_PLAIN = (str, int, float, bool, type(None))


class Leave(Enum):
    """How a block ends early."""

    BREAK = auto()
    CONTINUE = auto()
    RETURN = auto()


def truth(value: Any) -> bool | Unknown:
    if value is True or value is False:
        return value
    try:
        return bool(value)
    except Undecided as undecided:
        return undecided.unknown
    except Exception as error:
        recover(error, "bool")
        return Unknown(f"its truth cannot be told ({error})", run.here())


def merge(a: Any, b: Any, why: Unknown, arms: Sequence[Arm | None] = (None, None)) -> Any:
    """Return a value that stands for either of two."""
    if a is b or (type(a) is type(b) and isinstance(a, _PLAIN) and a == b):
        return a
    if isinstance(a, Tensor) and isinstance(b, Tensor | int | float):
        return ops.either(a, as_tensor(b))
    if isinstance(b, Tensor) and isinstance(a, int | float):
        return ops.either(b, as_tensor(a))
    if type(a) in (int, sizes.Symbol) and type(b) in (int, sizes.Symbol):
        if sizes.same(sizes.resolve(a), sizes.resolve(b)):
            return a
        return Unknown(why.reason, why.where) if isinstance(why, Opaque) else sizes.fresh()
    if isinstance(a, tuple | list) and isinstance(b, tuple | list):
        merged = _merge_sequences(a, b, why)
        return merged if isinstance(a, list) else getattr(type(a), "_make", tuple)(merged)
    if run.tracing and isinstance(a, Component | Choice) and isinstance(b, Component | Choice):
        return Choice(why, list(zip(arms, (a, b), strict=True)))
    if type(a) is type(b) is dict:
        return {**a, **b, **{k: merge(a[k], b[k], why, arms) for k in a if k in b}}
    if type(a) is type(b) and is_scripted(type(a)) and not isinstance(a, Component | Enum):
        if any(True for _ in ops.tensors_in(vars(a))):
            vars(a).update(merge_names([vars(a), vars(b)], why))
            return a
    for each in (a, b):
        if any(True for _ in ops.tensors_in(each)):
            return each
    harmless = all(isinstance(each, (*_PLAIN, tuple)) or type(each) is Unknown for each in (a, b))
    return Opaque("either", why.reason, harmless, where=why.where)


def _merge_sequences(a: Sequence[Any], b: Sequence[Any], why: Unknown) -> list[Any]:
    extra = (a if len(a) > len(b) else b)[min(len(a), len(b)) :]
    both = [merge(x, y, why) for x, y in zip(a, b, strict=False)]
    return both + [Unknown(why.reason, why.where) if isinstance(x, _PLAIN) else x for x in extra]


def merge_names(scopes: Sequence[Names], why: Unknown) -> Names:
    merged = dict(scopes[0])
    for scope in scopes[1:]:
        for name, value in scope.items():
            merged[name] = merge(merged[name], value, why) if name in merged else value
    return merged


def merge_all(values: Sequence[Any], why: Unknown) -> Any:
    return reduce(lambda a, b: merge(a, b, why), values)


@contextmanager
def in_doubt(frame: Frame, why: Unknown, arm: Arm | None = None) -> Iterator[None]:
    frame.forks += 1
    try:
        with recording.supposing(why, arm):
            yield
    finally:
        frame.forks -= 1


def refill(container: Any, contents: Any) -> None:
    container.clear()
    (container.extend if isinstance(container, list) else container.update)(contents)


def fork(
    frame: Frame, why: Unknown, condition: str, *bodies: Callable[[], Leave | None]
) -> Leave | None:
    """Run both arms from the same start. An arm that raises is taken to be the one not meant."""
    # The scope's own lists and dicts are put back between arms too, as arms append to them.
    containers = [frame.names, *(v for v in frame.names.values() if type(v) in (list, dict))]
    before = [each.copy() for each in containers]
    carrying_on: dict[Arm, list[Any]] = {}
    leaves: list[Leave] = []
    error: Exception | None = None
    for arm, body in zip(arms_of(condition), bodies, strict=True):
        for container, contents in zip(containers, before, strict=True):
            refill(container, contents)
        try:
            with in_doubt(frame, why, arm):
                leave = body()
        except Exception as raised:
            error = raised
            continue
        if leave is None:
            carrying_on[arm] = [each.copy() for each in containers]
        else:
            leaves.append(leave)
            if leave is not Leave.RETURN:
                frame.departures.append((leave, dict(frame.names)))
    if not carrying_on:
        if not leaves and error:
            raise error
        return Leave.CONTINUE if Leave.CONTINUE in leaves else min(leaves, key=lambda x: x.value)
    for container, first, *other in zip(containers, *carrying_on.values(), strict=True):
        refill(container, merge(first, other[0], why, [*carrying_on]) if other else first)
    if leaves:  # Whatever follows may not happen at all.
        recording.suppose(why, *carrying_on)
    return None


def rejoin(frame: Frame, leave: Leave) -> bool:
    """Merge in the scopes that left a loop early by `leave`. Say whether there were any."""
    scopes = [names for how, names in frame.departures if how is leave]
    if scopes:
        frame.departures = [each for each in frame.departures if each[0] is not leave]
        why = recording.doubt if recording.undecided else Unknown("a loop may end early")
        frame.names.update(merge_names([frame.names, *scopes], why))
    return bool(scopes)
