"""The things that are paired: tensors as the graph sees them, and parts of those."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ckptfix.dataflow.axes import Source
from ckptfix.errors import Locator
from ckptfix.model import Gap, TensorInfo
from ckptfix.recipes import Recipe, Take

Selection = tuple[tuple[int, Sequence[int]], ...]  # Indices, for each axis that is cut.


@dataclass(eq=False)
class Stock:
    """A tensor under all its tied keys, or something that stands in for several tensors."""

    keys: tuple[str, ...]
    path: str
    shape: tuple[int | None, ...] | None
    where: Locator | None = None
    info: TensorInfo | None = None
    block: Gap | None = None  # It is a whole sub-module that could not be followed.
    made_of: tuple[Stock, ...] = ()  # The tensors behind a weight norm, a fold or a merger.
    computed: Recipe | None = None  # How it comes from those.
    parts: dict[Selection, Part] = field(default_factory=dict)

    @classmethod
    def standing_for(
        cls,
        made_of: tuple[Stock, ...],
        recipe: Recipe,
        keys: tuple[str, ...],
        path: str,
        shape: tuple[int | None, ...] | None,
    ) -> Stock:
        return cls(keys, path, shape, made_of[0].where, made_of=made_of, computed=recipe)

    @property
    def key(self) -> str:
        return self.keys[0]

    @property
    def layer(self) -> str:
        return self.path.rpartition(".")[0]

    @property
    def recipe(self) -> Recipe:
        return self.computed or Take(self.key)

    def tensors(self) -> list[Stock]:
        """The plain tensors behind it."""
        return [each for inner in self.made_of for each in inner.tensors()] or [self]

    def part(self, selection: Selection = ()) -> Part:
        if selection not in self.parts:
            self.parts[selection] = Part(self, selection)
        return self.parts[selection]


@dataclass(eq=False)
class Part:
    """A stock, or the rows of a fused one that do one job."""

    stock: Stock
    selection: Selection
    sources: dict[int, Source] = field(default_factory=dict)  # What runs along each axis.

    @cached_property
    def shape(self) -> tuple[int | None, ...]:
        cut = dict(self.selection)
        sizes = enumerate(self.stock.shape or ())
        return tuple(len(cut[axis]) if axis in cut else size for axis, size in sizes)

    @cached_property
    def rows(self) -> frozenset[Sequence[int]]:
        """Tells a part from the others of its stock, even once that is stored transposed."""
        return frozenset(indices for _, indices in self.selection)
