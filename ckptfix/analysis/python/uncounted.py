"""Sequences of unknown length, such as a list of feature maps that `forward` is given.

The layers that are looped over beside one say how long it is, and its elements are then taken one
by one. Until then it stays a single value.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import islice
from typing import Any

from ckptfix.analysis.python.state import run
from ckptfix.dataflow import ops
from ckptfix.dataflow.tensor import Tensor
from ckptfix.dataflow.unknown import Unknown

# Gives the element at a position. The count is None where one element stands for all.
Reader = Callable[[Any, int | None], Any]
MOST_ROWS = 1000
_READER = "element reader"  # An attribute of a tensor that stands for such a sequence.


class Uncounted(Unknown):
    """A range whose length is unknown."""

    reader: Reader = staticmethod(lambda position, count: position)


def backwards(read: Reader) -> Reader:
    return lambda at, count: read(at if count is None else count - 1 - at, count)


def reader_of(value: Any) -> Reader | None:
    """None if the value can be iterated as it is, or not at all."""
    if isinstance(value, Uncounted):
        return value.reader
    if not isinstance(value, Tensor) or not value.rank or isinstance(value.shape[0], int):
        return None
    if _READER in value.attributes:
        return value.attributes[_READER]  # type: ignore[no-any-return]
    node = value.node
    if node.op == "flip" and node.arguments[0] % value.rank == 0:
        return backwards(lambda at, _: ops.element(Tensor(node.inputs[0]), at))
    return lambda at, _: ops.element(Tensor(node), at)


def _standing_for(read: Reader, name: str, *sources: Any) -> Any:
    if any(isinstance(each, Tensor) for each in sources):
        made = ops.opaque(name, *sources)
        made.attributes[_READER] = read
        return made
    counted = Uncounted(sources[0].reason, sources[0].where)
    counted.reader = read
    return counted


def zipped(*sequences: Any, **options: Any) -> Any:
    readers = [reader_of(each) if run.tracing else None for each in sequences]
    if not any(readers):
        return zip(*sequences, **options)
    if all(readers):
        return _standing_for(
            lambda *place: tuple(read(*place) for read in readers if read), "zip", *sequences
        )
    listed = (each for each, read in zip(sequences, readers) if not read)
    if len(rows := list(islice(zip(*listed), MOST_ROWS))) == MOST_ROWS:
        return zip(*sequences)  # They only count, and say nothing of the length.
    return iter(
        [
            tuple(read(at, len(rows)) if read else next(known) for read in readers)
            for at, known in enumerate(map(iter, rows))
        ]
    )


def enumerated(iterable: Any, start: Any = 0) -> Any:
    if not (run.tracing and (read := reader_of(iterable))):
        return enumerate(iterable, start)
    return _standing_for(lambda at, count: (at + start, read(at, count)), "enumerate", iterable)


def in_reverse(sequence: Any) -> Any:
    if not (run.tracing and (read := reader_of(sequence))):
        return reversed(sequence)
    return _standing_for(backwards(read), "reversed", sequence)
