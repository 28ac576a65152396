"""What reading a script gives: a model's modules, its tensors and their dataflow."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, Any

from ckptfix.errors import Locator
from ckptfix.recipes import Shape

if TYPE_CHECKING:
    from ckptfix.dataflow.graph import Dataflow
    from ckptfix.plan import Question


class Reach(Enum):
    """How far a plan looks into tensors. The further, the more arguments can matter to it."""

    NAMES = auto()
    SLICES = auto()  # It only renames, but the code cuts some weights into parts.
    VALUES = auto()


class Verdict(Enum):
    """How the plan for the same code with other arguments compares with the one at hand."""

    SAME = auto()
    DIFFERENT = auto()
    WORSE = auto()  # Different, and more of the computation changed.
    INCOMPLETE = auto()


Judge = Callable[["Model", "Model"], Verdict]


@dataclass(frozen=True, slots=True)
class Evidence:
    """What a checkpoint and its configs say about the model that it was saved from."""

    states: Sequence[Mapping[str, Shape]] = ()  # Candidate state dicts, likeliest first.
    configs: Sequence[Mapping[str, Any]] = ()  # Plain data, most trusted first.
    partial: bool = False  # Whether a state may hold only part of the model.


@dataclass(frozen=True, slots=True)
class ModuleInfo:
    """One module of a built model."""

    path: str  # Dotted attributes from the root, which is "".
    class_name: str
    builtin: bool  # Whether the class is the framework's own.
    where: Locator | None  # The code that built it.
    attributes: Mapping[str, Any]  # As the interpreter holds them.
    methods: Callable[[], str]  # The code of its class, but for the constructor.


@dataclass(frozen=True, slots=True)
class TensorInfo:
    """One key that the model saves."""

    key: str
    path: str  # Its attribute path. MindSpore's keys can differ from it.
    shape: tuple[int | None, ...] | None  # None where a size or the rank could not be followed.
    parameter: bool  # Otherwise it is a buffer.
    trainable: bool
    identity: int  # Shared by tied keys; names the tensor in the dataflow.
    where: Locator | None
    doubt: Gap | None = None  # A condition that could not be decided, and on which it exists.


@dataclass(frozen=True, slots=True)
class Gap:
    """Code that could not be followed, and that may hold tensors."""

    path: str  # The module or tensor that it concerns.
    reason: str
    call: str  # Equal for two gaps that the same call made.
    where: Locator | None
    identity: int | None = None  # Set for a whole sub-module, which it names in the dataflow.


@dataclass(frozen=True, slots=True)
class Model:
    """A model as its source code describes it."""

    name: str  # The expression that builds it.
    framework: str
    modules: Mapping[str, ModuleInfo]  # By path, parents first.
    tensors: Mapping[str, TensorInfo]  # By key, in the order of saving.
    parameters: tuple[str, ...]  # Keys as `parameters()` yields them.
    dataflow: Callable[..., Dataflow]  # Traced on first use; see `tracing.trace`.
    gaps: tuple[Gap, ...] = ()
    arguments: Mapping[str, Any] = field(default_factory=dict)  # Those that were learned.
    # Of a pair's new model: the questions about arguments that were assumed, and that matter.
    assumed: Callable[[Judge, Reach], Sequence[Question]] | None = None
