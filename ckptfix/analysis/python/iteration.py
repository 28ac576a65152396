"""Unpacking and looping over values whose length may be unknown."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ckptfix.analysis.python.choices import members_of
from ckptfix.analysis.python.opaque import Opaque, recover
from ckptfix.analysis.python.state import run
from ckptfix.analysis.python.uncounted import Reader, reader_of
from ckptfix.dataflow import ops, sizes
from ckptfix.dataflow.graph import Depends, recording
from ckptfix.dataflow.tensor import Shape, Tensor
from ckptfix.dataflow.unknown import Unknown

LOOP_INDEX = "loop index"  # An attribute of a tensor that counts the turns of an unrolled loop.


class Sample(NamedTuple):
    """One element that stands for all those of an iterable that cannot be listed."""

    element: Any
    why: Unknown
    position: Any = None  # Of the element, if those at other positions can be had too.
    read: Reader | None = None


class Enumerate(BaseException):
    """A loop's unknown variable chooses among some weights: run it once for each of their keys."""

    def __init__(self, element: Any, keys: Sequence[Any]) -> None:
        self.element, self.keys = element, keys


def elements(value: Any) -> Iterable[Any] | Sample:
    if read := reader_of(value):
        position, is_range = sizes.fresh(), isinstance(value, Unknown)
        why = value if is_range else Unknown("it depends on the size of the input", run.here())
        return Sample(read(position, None), why, position, read)
    if not isinstance(value, Unknown):
        try:
            return iter(value)  # type: ignore[no-any-return]
        except Exception as error:
            value = recover(error, "iter", value)
    if isinstance(value, Tensor):
        return elements(value)
    return Sample(value["*"], value)


class Wandering:
    """Around a loop over a sample. If that is to be run turn by turn, it ends and gives them."""

    def __init__(self, sample: Sample) -> None:
        self._sample, self._turns, self._doubts = sample, list[Any](), len(recording.undecided)

    def __enter__(self) -> list[Any]:
        run.wanderers.append(self._sample)
        return self._turns

    def __exit__(self, kind: object, request: object, traceback: object) -> bool:
        run.wanderers.pop()
        turns = _each_turn(self._sample, request) if isinstance(request, Enumerate) else None
        if turns is not None:
            self._turns += turns
            del recording.undecided[self._doubts :]
        return turns is not None


def _each_turn(sample: Sample, request: Enumerate) -> list[Any] | None:
    """What a loop is to run over instead, if the request is meant for it."""
    turns = request.keys
    if sample.read and request.element is sample.position:
        return [sample.read(at, len(turns)) for at in turns]
    if request.element is not sample.element:
        return None
    if isinstance(sample.element, Tensor) and (mapping := _with_items(sample.element)) is not None:
        return [(key, mapping[key]) for key in turns]
    if not (isinstance(sample.element, Tensor) and isinstance(turns, range)):
        return list(turns)
    indices = [ops.full((1,), at) for at in turns]
    for each in indices:
        each.attributes[LOOP_INDEX] = True
    return indices


def _with_items(element: Tensor) -> Tensor | None:
    """The `x` of `for element in x.items()`."""
    call = element.node.inputs[0]
    method = call.inputs[0] if call.op == "call()" else call
    is_items = (method.op, method.arguments) == ("item", ("items",))
    return Tensor(method.inputs[0]) if is_items else None


def listed(value: Any) -> list[Any]:
    """The elements for `*value`. One unknown element stands for an unknown number."""
    found = elements(value)
    return [found.element] if isinstance(found, Sample) else list(found)


def unpack(value: Any, count: int, star: int | None) -> list[Any]:
    """Return the values for `count` targets, of which number `star` takes a list."""
    if isinstance(value, Shape):
        value.tensor.require_rank(count - (star is not None), exactly=star is None)
        value = value.tensor.shape
    found = elements(value)
    if isinstance(found, Sample):
        if isinstance(value, Tensor):
            return [ops.item(value, n) for n in range(count)]
        return [found.why[n] for n in range(count)]
    items = list(found)
    if star is not None and len(items) >= count - 1:
        stop = len(items) - (count - star - 1)
        return [*items[:star], items[star:stop], *items[stop:]]
    if len(items) != count:
        error = ValueError(f"{len(items)} values for {count} names")
        recording.misfit(*(each.node for each in items if isinstance(each, Tensor)))
        if any(isinstance(each, sizes.Symbol) for each in items):
            return [*(sizes.fresh() for _ in range(count - 1)), items[-1]]
        return unpack(recover(error, "unpack", items), count, star)
    return items


def _stems_from(key: Any, element: Any) -> bool:
    if isinstance(key, Tensor) and isinstance(element, Tensor):
        node = key.node
        while node is not element.node and node.op in ("item", "slice", "reshape", "to_int"):
            node = node.inputs[0]
        return node is element.node
    if isinstance(key, Opaque) and isinstance(element, Opaque):
        return key.text.startswith(element.text)
    if isinstance(key, sizes.Symbol) and isinstance(element, sizes.Symbol):
        return sizes.is_made_from(key, element)
    return key is element


def as_index(container: Any, key: Tensor | Unknown) -> Any:
    """Resolve the key in a loop such as `for e in experts_hit: self.experts[e](x)`."""
    if isinstance(key, Tensor) and LOOP_INDEX in key.attributes:
        return key.item()
    variables = (each for loop in run.wanderers for each in (loop.position, loop.element))
    element = next((each for each in variables if _stems_from(key, each)), None)
    if element is None:
        return key
    if hasattr(type(container), "keys") and (members := members_of(container)):
        raise Enumerate(element, list(members))
    if not isinstance(container, Tensor):
        count = len(container) if hasattr(type(container), "__len__") else None
    elif container.node.depends is not Depends.WEIGHTS:
        return key
    elif recording.unrolls_stacks:
        count = container.shape[0]
    else:
        return sizes.fresh()
    if isinstance(count, int):
        raise Enumerate(element, range(count))
    return key
