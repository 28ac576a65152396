"""The dataflow graph, and the state of the run that is recording it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple, TypeVar

from ckptfix.dataflow.axes import Axis, Join, Mark
from ckptfix.errors import Locator

T = TypeVar("T")

FIRM: frozenset[str] = frozenset()
OPAQUE = frozenset({"<opaque>"})  # The shape is a guess that no other input would correct.

# Operators that only move elements, and those that also leave some out.
LAYOUT = frozenset({"reshape", "permute", "expand"})
SELECTION = frozenset({"slice", "pick", "item"})
MIXING = frozenset({"product", "conv", "conv_transpose"})  # Of channels, by a weight.
RECURRENT = frozenset({"lstm", "gru", "rnn"})
PROJECTIONS = MIXING | {"gather"}  # Each row of the weight makes one channel.
COMMUTATIVE = frozenset({"add", "mul", "maximum", "minimum", "eq", "ne", "and", "or", "either"})
PREDICATES = frozenset({"eq", "ne", "lt", "le", "gt", "ge", "isnan", "isinf", "isfinite"})


class Depends(IntEnum):
    NOTHING = 0
    WEIGHTS = 1
    INPUTS = 2


@dataclass(frozen=True, slots=True)
class Arm:
    """One side of a condition that cannot be decided."""

    condition: str
    holds: bool
    # If an index chooses it, how that is worked out. An `if` can still be the same arm.
    route: str | None = field(default=None, compare=False)


class Condition(NamedTuple):
    """An unknown on which it depends whether some code runs."""

    why: Any
    arm: Arm | None  # The innermost that is known.


@dataclass(eq=False, slots=True)
class Node:
    """One operation. Its `arguments` are the plain values that shape it."""

    op: str
    inputs: tuple[Node, ...]
    arguments: tuple[Any, ...]
    axes: tuple[Axis, ...]
    depends: Depends = Depends.NOTHING
    guessed: frozenset[str] = FIRM  # The inputs whose guessed rank this node's rank rests on.
    pointwise: bool = False  # Each channel of the result comes from that channel alone.
    joins: Sequence[Join] = ()
    marks: Sequence[Mark] = ()
    detail: Any = None  # A weight's tensor, a slice's `Cut`, a product's `Roles`.
    where: Locator | None = None
    # The axes that it mixes, if it is known to keep apart the elements of those that remain.
    across: Sequence[Axis] | None = None
    arm: Arm | None = None  # The innermost condition under which it is made.
    variable: str = ""  # What the script calls a slice. It can raise a doubt, and settles none.

    @property
    def is_opaque(self) -> bool:
        """Whether it is a call that is not understood. Its `detail` names its inputs' slots."""
        return self.op.endswith("()")


@dataclass(frozen=True, slots=True)
class Entry:
    """One way into a model, such as `forward` in training mode, and what it returns."""

    name: str
    outputs: tuple[tuple[str, Node], ...]


@dataclass(frozen=True, slots=True)
class Dataflow:
    """A model's entries. `identities` names the weight nodes that are saved."""

    entries: tuple[Entry, ...]
    identities: Mapping[Node, int]
    unsaved: tuple[Node, ...] = ()  # Tensors that modules keep and do not save.
    failures: tuple[tuple[str, Locator | None], ...] = ()  # Code that could not be followed.


class Misfit(BaseException):
    """The guessed rank of some inputs is too low. Scripts cannot catch this."""

    def __init__(self, inputs: frozenset[str], by: int) -> None:
        self.inputs, self.by = inputs, by


@dataclass(slots=True)
class Recording:
    """What operations need to know of the run that they are part of."""

    here: Callable[[], Locator | None] = lambda: None
    framework: str = "torch"  # Whose spelling of tensor methods applies.
    open_ranks: set[str] = field(default_factory=set)  # Inputs whose rank may still be raised.
    undecided: list[Condition] = field(default_factory=list)  # Those being followed.
    unrolls_stacks: bool = False
    nodes: int = 0

    @property
    def doubt(self) -> Any:
        """The innermost unknown condition, if any."""
        return self.undecided[-1].why if self.undecided else None

    def suppose(self, why: Any, arm: Arm | None = None) -> None:
        outer = self.undecided[-1].arm if self.undecided else None
        self.undecided.append(Condition(why, arm or outer))

    @contextmanager
    def supposing(self, why: Any, arm: Arm | None = None) -> Iterator[None]:
        depth = len(self.undecided)
        self.suppose(why, arm)
        try:
            yield
        finally:
            del self.undecided[depth:]

    def misfit(self, *nodes: Node, by: int = 1, first: frozenset[str] = FIRM) -> None:
        """Report shapes that do not fit. If a guess is to blame, the run starts again."""
        blamed = frozenset(name for node in nodes for name in node.guessed) & self.open_ranks
        blamed = first & self.open_ranks or blamed
        if blamed and by > 0:
            raise Misfit(blamed, by)


recording = Recording()


def unlaid(node: Node) -> Node:
    """A value before any reshapes and transposes of it."""
    while node.op in LAYOUT:
        node = node.inputs[0]
    return node


def in_order(roots: Iterable[T], inputs: Callable[[T], Iterable[T]]) -> list[T]:
    """Return the nodes that `roots` need, each after its inputs."""
    order: list[T] = []
    seen: set[T] = set()
    stack = [(root, False) for root in roots][::-1]
    while stack:
        node, ready = stack.pop()
        if ready:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            stack += [(each, False) for each in inputs(node) if each not in seen][::-1]
    return order
