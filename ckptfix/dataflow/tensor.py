"""The tensors that a script handles: references to nodes of the graph."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ckptfix.dataflow import values
from ckptfix.dataflow.axes import Axis, new_axis
from ckptfix.dataflow.graph import FIRM, OPAQUE, Depends, Node, recording
from ckptfix.dataflow.sizes import Size, Symbol, resolve
from ckptfix.dataflow.unknown import Traced, Undecided, Unknown

# Python's operators by name. `ops` fills this in, so that imports point one way.
OPERATORS: dict[str, Callable[..., Any]] = {}


def _operator(name: str, reflected: bool = False) -> Callable[..., Any]:
    if reflected:
        return lambda self, other: OPERATORS[name](other, self)
    return lambda self, *others: OPERATORS[name](self, *others)


class Tensor(Traced):
    """A tensor's current node. Operations in place move it on to another."""

    __slots__ = ("attributes", "node")

    def __init__(self, node: Node) -> None:
        self.node = node
        self.attributes: dict[str, Any] = {}  # Whatever a script sets on it.

    @property
    def shape(self) -> Shape:
        return Shape(self)

    @property
    def rank(self) -> int:
        return len(self.node.axes)

    @property
    def rank_is_guessed(self) -> bool:
        return bool(self.node.guessed & (recording.open_ranks | OPAQUE))

    @property
    def ndim(self) -> int | Unknown:
        """The rank as a script may rely on it."""
        return Unknown("it depends on the rank of the input") if self.rank_is_guessed else self.rank

    def require_rank(self, rank: int, exactly: bool = True) -> tuple[Axis, ...]:
        """Return the axes, once the rank is `rank` (or at least that), whatever was guessed."""
        node = self.node
        if self.rank == rank and exactly and len(node.guessed) == 1:
            recording.open_ranks -= node.guessed
        if self.rank == rank or (self.rank > rank and not exactly):
            return node.axes
        recording.misfit(node, by=rank - self.rank)
        kept = node.axes[-1:] if rank else ()
        axes = (*(new_axis() for _ in range(rank - len(kept))), *kept)
        self.node = make("reshape", (node,), axes, guessed=FIRM if exactly else OPAQUE).node
        return axes

    def position(self, axis: int) -> int:
        """Return an axis's number counted from the left."""
        axis = int(axis)
        return axis % len(self.require_rank(axis + 1 if axis >= 0 else -axis, exactly=False))

    def overwrite(self, result: Tensor) -> Tensor:
        """Take on the result of an operation in place."""
        self.node = result.node
        return self

    def tolist(self) -> Any:
        """The values of a small constant, or an `Unknown`."""
        known = values.evaluate(self.node)
        return Unknown("it depends on a tensor's values") if known is None else known

    def item(self) -> Any:
        known = self.tolist()
        return known[0] if isinstance(known, list) else known

    def __len__(self) -> int:
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __repr__(self) -> str:
        return f"tensor{tuple(self.shape)}"

    def __copy__(self) -> Tensor:
        return Tensor(self.node)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self.__copy__()

    __index__ = __int__
    __hash__ = Traced.__hash__
    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", True)
    __and__, __rand__ = _operator("and"), _operator("and", True)
    __or__, __ror__ = _operator("or"), _operator("or", True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", True)
    __eq__, __ne__ = _operator("eq"), _operator("ne")
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("lt", "le", "gt", "ge"))
    __neg__, __invert__, __abs__ = map(_operator, ("neg", "not", "abs"))
    __getitem__, __setitem__ = _operator("index"), _operator("assign")


class Stored(Tensor):
    """A parameter or a buffer: a tensor that a module keeps, and that a checkpoint may fill."""

    __slots__ = ("doubt", "initial", "name", "parameter", "trainable", "weight", "where")

    def __init__(self, initial: Any, parameter: bool = True, trainable: bool = True) -> None:
        self.parameter, self.trainable = parameter, parameter and trainable is not False
        self.name: str | None = None  # For frameworks that save by name.
        self.where = recording.here()
        # The unknown condition under which it was made, if any.
        self.doubt: Unknown | None = recording.doubt
        self.attributes = {}
        self.refill(initial)

    def refill(self, initial: Any) -> None:
        """Replace the contents, and with them the shape."""
        start = as_tensor(initial).node
        self.initial: Node = start.detail.initial if start.op == "weight" else start
        axes = tuple([new_axis(axis.size, learned=True) for axis in start.axes])
        self.node = Node("weight", (), (), axes, Depends.WEIGHTS, start.guessed, detail=self)
        self.weight = self.node  # Stays the leaf of the graph, should `node` be given a rank.

    def overwrite(self, result: Tensor) -> Tensor:
        """Stay the same weight, and remember how its starting value was made."""
        after = result.node
        operands = tuple(self.initial if each is self.node else each for each in after.inputs)
        if after.op == "weight" or any(
            each.depends for each in operands
        ):  # It gathers something as the model runs.
            self.initial = Node("gathered", (), (), self.initial.axes)
        else:
            self.initial = Node(after.op, operands, after.arguments, self.initial.axes)
        return self

    def __copy__(self) -> Stored:
        twin = type(self).__new__(type(self))
        Stored.__init__(twin, self, self.parameter, self.trainable)
        twin.name, twin.where, twin.attributes = self.name, self.where, dict(self.attributes)
        return twin


class Shape(tuple[Size, ...]):
    """A tensor's sizes. Unpacking or indexing them tells us the rank that the code expects."""

    tensor: Tensor

    def __new__(cls, tensor: Tensor) -> Shape:
        shape = super().__new__(cls, (axis.size for axis in tensor.node.axes))
        shape.tensor = tensor
        return shape

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            if isinstance(index.stop, int) and index.stop > len(self):
                recording.misfit(self.tensor.node)
            return tuple(self)[index]
        at = self.tensor.position(index)
        return self.tensor.node.axes[at].size

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (tuple(self),)


def make(
    op: str, inputs: Sequence[Node], axes: Sequence[Axis], *arguments: Any, **traits: Any
) -> Tensor:
    """Add a node to the graph."""
    recording.nodes += 1
    depends, guessed = Depends.NOTHING, FIRM
    for each in inputs:
        depends = max(depends, each.depends)
        if each.guessed and each.guessed is not guessed:
            guessed = guessed | each.guessed if guessed else each.guessed
    traits.setdefault("guessed", guessed)
    if recording.undecided:
        traits["arm"] = recording.undecided[-1].arm
    return Tensor(Node(op, tuple(inputs), arguments, tuple(axes), depends, **traits))


def static(value: Any) -> Any:
    """Return a value in the hashable form in which nodes keep their arguments."""
    if isinstance(value, Symbol):
        value = resolve(value)
    if isinstance(value, bool | int | str | None):
        return value
    if isinstance(value, float):
        return int(value) if value.is_integer() else float(f"{value:.7g}")
    if isinstance(value, tuple | list | range):
        return tuple(value if {*map(type, value)} <= {int} else map(static, value))
    if isinstance(value, slice):
        return ("slice", *map(static, (value.start, value.stop, value.step)))
    if isinstance(value, dict):
        return tuple(sorted((str(key), static(each)) for key, each in value.items()))
    return "?"


def as_tensor(value: Any) -> Tensor:
    """Return a tensor, or make one of a number, a nested list or an unknown value."""
    if isinstance(value, Tensor):
        return value
    if isinstance(value, Symbol):
        value = resolve(value)
    if isinstance(value, Symbol | int | float):
        return make("scalar", (), (), static(value), detail=value)
    if isinstance(value, tuple | list | range):
        if any(issubclass(kind, Tensor) for kind in {*map(type, value)}):
            stacked: Tensor = OPERATORS["stack"](value, 0)
            return stacked
        axes = []
        level: Any = value
        while isinstance(level, tuple | list | range):
            axes.append(new_axis(len(level), fixed=True))
            level = level[0] if level else 0
        if level is None:
            raise TypeError("None is used as a tensor")
        return make("literal", (), axes, static(value), detail=list(value))
    if value is None:
        raise TypeError("None is used as a tensor")
    if not isinstance(value, Unknown):
        raise Undecided(Unknown(f"a {type(value).__name__} is used as a tensor", recording.here()))
    return make("unknown", (), (), guessed=OPAQUE, detail=value)
