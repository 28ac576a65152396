"""What reading a script gives: a model's modules, its tensors and their dataflow."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ckptfix.errors import Locator
from ckptfix.recipes import Shape

if TYPE_CHECKING:
    from ckptfix.dataflow.graph import Dataflow
    from ckptfix.plan import Question

# Whether another old and new model give the same plan. None if theirs is too incomplete to tell.
Agrees = Callable[["Model", "Model"], bool | None]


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
    # On the new model of a pair: questions about assumed arguments on which the plan depends. It
    # is told whether the plan looks inside tensors, since only then can every argument matter.
    assumed: Callable[[Agrees, bool], Sequence[Question]] | None = None
