"""The plan: for each key of the new model, a recipe over the keys of the old one."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike, fspath
from typing import TYPE_CHECKING, Any

from ckptfix import usage
from ckptfix.errors import BadInput, Position, Refusal
from ckptfix.recipes import Recipe, Shape, Take

if TYPE_CHECKING:
    from ckptfix.fix import Report

PathName = str | PathLike[str]


@dataclass(frozen=True, slots=True)
class Side:
    """What a plan remembers of one model."""

    name: str  # The expression that builds it, such as "Net(8, depth=3)".
    framework: str  # "torch", "mindspore", "paddle" or "caffe2".
    shapes: Mapping[str, Shape]  # Every saved key, in the order of saving.
    ties: Mapping[str, str] = field(default_factory=dict)  # Key to the first key of its tensor.
    parameters: tuple[str, ...] = ()  # As `parameters()` yields them: no buffers, ties once.
    frozen: frozenset[str] = frozenset()  # Parameters that the code keeps from training.
    classes: Mapping[str, str] = field(default_factory=dict)  # Module path to class; root is "".
    paths: Mapping[str, str] = field(default_factory=dict)  # Attribute paths that differ from keys.
    digest: str = ""  # Of how the code uses its keys: tells apart the two sides of a swap.


@dataclass(frozen=True, slots=True)
class Rule:
    """How one new key is filled, and why."""

    recipe: Recipe
    reason: str
    position: Position | None = None  # Of the new declaration; only where something changed.


@dataclass(frozen=True, slots=True)
class Note:
    """Something worth knowing that does not stand in the way."""

    message: str
    position: Position | None = None
    keys: tuple[str, ...] = ()  # The new keys that it is about.


@dataclass(frozen=True, slots=True)
class Answers:
    """What the user has settled: `--map`, `--drop` and `--fresh`."""

    map: tuple[tuple[str, str], ...] = ()  # Pairs of an old and a new tensor or module.
    drop: tuple[str, ...] = ()  # Globs over old keys.
    fresh: tuple[str, ...] = ()  # Globs over new keys.

    def __add__(self, other: Answers) -> Answers:
        return Answers(self.map + other.map, self.drop + other.drop, self.fresh + other.fresh)


@dataclass(frozen=True, slots=True)
class Question:
    """Something that the code does not settle."""

    message: str
    position: Position | None = None
    choices: tuple[Answers, ...] = ()  # Likeliest first. Without any, the message has the remedy.
    old_keys: tuple[str, ...] = ()
    new_keys: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Plan:
    """A rewrite of one model's checkpoints. It can be saved or applied once no question is open."""

    old: Side
    new: Side
    rules: Mapping[str, Rule]  # By new key, in the new model's order, tied keys included.
    dropped: Mapping[str, str] = field(default_factory=dict)  # Old key to the reason.
    fresh: tuple[str, ...] = ()  # New keys that are left out of the output.
    # Old tensors that became one: sound only for a checkpoint in which their bytes are equal.
    merged: tuple[tuple[str, ...], ...] = ()
    notes: tuple[Note, ...] = ()
    questions: tuple[Question, ...] = ()
    backwards: bool = False  # Whether `reverse` made it. A swap is otherwise its own reverse.

    @property
    def changed(self) -> bool:
        """Whether a checkpoint of the old model needs rewriting, if only for its optimizer."""
        return bool(
            self.dropped
            or self.fresh
            or self.merged
            or self.old.framework != self.new.framework
            or self.old.parameters != self.new.parameters
            or self.old.shapes.keys() != self.new.shapes.keys()
            or any(rule.recipe != Take(key) for key, rule in self.rules.items())
        )

    def require_complete(self) -> None:
        """Raise the first open question, if there is one."""
        if self.questions:
            first = self.questions[0]
            raise Refusal(
                first.position or self.new.name,
                first.message,
                f"answer the plan's open questions ({len(self.questions)}) with map, drop or fresh",
            )

    # The machinery behind these methods is imported on use, to keep start-up short.

    def identity(self) -> str:
        """A short hash of what the plan does. Names, reasons and positions have no part in it."""
        from ckptfix.plans.files import identity

        return identity(self)

    def save(self, path: PathName) -> None:
        """Write the plan as JSON. An earlier plan at `path` is replaced, but no other file."""
        from ckptfix.plans.files import save

        usage.check(path=path)
        save(self, fspath(path))

    @staticmethod
    def load(path: PathName) -> Plan:
        """Read a saved plan, and check that it is sound."""
        from ckptfix.plans.files import load

        usage.check(path=path)
        return load(fspath(path))

    def reverse(self) -> Plan:
        """The plan that gives back every old tensor, bit for bit, or a `Refusal`."""
        from ckptfix.plans.reverse import reverse

        return reverse(self)

    def then(self, other: Plan) -> Plan:
        """One plan that does this one's work and then the other's."""
        from ckptfix.plans.compose import compose

        if not isinstance(other, Plan):
            raise BadInput("other", usage.instead(other), "give a Plan, as Plan.load returns")
        return compose(self, other)

    def apply(self, src: PathName, dst: PathName | None = None, **options: Any) -> Report:
        """Rewrite a checkpoint. The options are those of `ckptfix.fix` for writing."""
        from ckptfix.fix import Options, apply

        usage.check_names(options, usage.WRITING)
        usage.check(src=src, dst=dst, **options)
        return apply(self, src, dst, Options(**options))

    def convert(self, state_dict: Mapping[str, Any]) -> dict[str, Any]:
        """The new model's state dict, from the old one's tensors in memory."""
        from ckptfix.fix import convert

        usage.check_state(state_dict)
        return convert(self, state_dict)
