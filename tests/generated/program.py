"""A model as data: steps that compute, and how they happen to be named, nested and spelled."""

import itertools
from dataclasses import dataclass, field
from typing import NamedTuple

BATCH, LENGTH, SIDE, VOCABULARY = 2, 5, 3, 11


class Form(NamedTuple):
    """What a value looks like."""

    space: str  # "tokens", "vector", "sequence" or "image".
    width: int
    joined: bool = False  # Whether its channels lie in the order of a concatenation.

    @property
    def axis(self):
        return 1 if self.space == "image" else -1

    @property
    def shape(self):
        return {
            "tokens": (BATCH, LENGTH),
            "vector": (BATCH, self.width),
            "sequence": (BATCH, LENGTH, self.width),
            "image": (BATCH, self.width, SIDE, SIDE),
        }[self.space]


@dataclass(eq=False, kw_only=True)
class Item:
    """Where something is kept in its module."""

    name: str
    rank: float  # Its place in `__init__`.
    box: tuple[str, str] | None = None  # The name and kind ("list" or "dict") of its container.


@dataclass(eq=False, kw_only=True)
class Step(Item):
    op: str
    inputs: list[int]
    outputs: list[int]
    layers: list[int] = field(default_factory=list)  # Its weights; a fused step has several.
    options: dict = field(default_factory=dict)
    spelling: int = 0  # Chooses among equivalent ways to write it. The first is a built-in layer.


@dataclass(eq=False, kw_only=True)
class Scope(Item):
    """Steps that are written together."""

    items: list
    style: str = "module"  # Or "method", or one of CHAINS.

    def walk(self):
        """Each item below, with the scope that holds it, in the order of execution."""
        for item in self.items:
            yield self, item
            if isinstance(item, Scope):
                yield from item.walk()

    @property
    def steps(self):
        return [item for _, item in self.walk() if isinstance(item, Step)]

    @property
    def outputs(self):
        return [value for step in self.steps for value in step.outputs]

    @property
    def inputs(self):
        own = self.outputs
        return list(dict.fromkeys(v for step in self.steps for v in step.inputs if v not in own))


CHAINS = ("sequential", "named", "loop")


@dataclass
class Program:
    root: Scope
    forms: list[Form] = field(default_factory=list)  # By value.
    inputs: list[int] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)
    layers: int = 0  # How many have been made.

    def value(self, form):
        self.forms.append(form)
        return len(self.forms) - 1

    def layer(self):
        self.layers += 1
        return self.layers

    def scopes(self):
        return [self.root, *(item for _, item in self.root.walk() if isinstance(item, Scope))]

    def find(self, *ops):
        """The steps of these kinds, each with its scope."""
        return [(s, item) for s, item in self.root.walk() if getattr(item, "op", None) in ops]

    def readers(self, value):
        return [step for step in self.root.steps if value in step.inputs]

    def is_shared(self, step):
        return any(set(step.layers) & set(s.layers) for s in self.root.steps if s is not step)

    def results(self, item):
        """The values that an item makes for the rest of the program."""
        own = item.steps if isinstance(item, Scope) else [item]
        wanted = {v for step in self.root.steps if step not in own for v in step.inputs}
        return [value for value in item.outputs if value in wanted or value in self.outputs]

    def is_chain(self, items):
        """Whether each item feeds the next one and nothing else."""
        whole = Scope(name="", rank=0, items=items)
        return (
            all(len(item.inputs) == 1 == len(self.results(item)) for item in items)
            and all(self.results(a) == b.inputs for a, b in itertools.pairwise(items))
            and len(self.results(whole)) == 1
        )

    def follow(self, scope, step, op, *others, name="extra", layers=(), **options):
        """Put a new step between `step` and whatever read its first output."""
        value = step.outputs[0]
        step.outputs[0] = self.value(self.forms[value])
        inputs = [step.outputs[0], *others]
        added = Step(name=name, rank=step.rank + 0.01, op=op, inputs=inputs, outputs=[value])
        added.layers, added.options = list(layers), options
        scope.items.insert(scope.items.index(step) + 1, added)
        return added
