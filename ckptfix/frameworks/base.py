"""What the reader of scripts needs from a framework."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from ckptfix.dataflow.graph import recording
from ckptfix.dataflow.tensor import Stored, Tensor
from ckptfix.errors import Locator


class Saved(NamedTuple):
    """One entry of a checkpoint."""

    key: str
    path: str  # The attributes that lead to it from the root.
    tensor: Stored


class Component:
    """The stand-in for a framework's base class, such as `torch.nn.Module`.

    Scripts subclass it as they would the real one. They cannot reach its dunder attributes.
    """

    __slots__ = ("__doubt__", "__where__")
    __framework__: ClassVar[Framework]
    __where__: Locator | None
    __doubt__: Any  # The unknown condition under which it was made, if any.

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        self = super().__new__(cls)
        object.__setattr__(self, "__where__", recording.here())
        object.__setattr__(self, "__doubt__", recording.doubt)
        recording.framework = cls.__framework__.name
        return self


@dataclass(frozen=True, slots=True)
class Framework:
    """One framework's rules. None of these calls goes through methods that a script overrides."""

    name: str
    entry: str  # The method that calling a module runs.
    # A module's own children by name, in order; the same child may come under several names.
    children: Callable[[Any], Iterable[tuple[str, Any]]]
    # What saving the module as a root writes, in order.
    saved: Callable[[Any], Iterable[Saved]]
    # The parameters as an optimizer receives them.
    parameters: Callable[[Any], Iterable[Stored]]
    # Tensor methods, each taking the tensor first; and properties, as functions of the tensor.
    tensor_methods: Mapping[str, Callable[..., Any]]
    tensor_properties: Mapping[str, Callable[[Tensor], Any]]
