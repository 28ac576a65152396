"""The plan: for each key of the new model, a recipe over the keys of the old one."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from ckptfix.errors import Position
from ckptfix.recipes import Recipe, Shape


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

    def identity(self) -> str:
        """A short hash of what the plan does. Names, reasons and positions have no part in it."""
        from ckptfix.plan_json import identity

        return identity(self)
