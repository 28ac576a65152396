"""What a rewrite is told, and what it tells."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Options:
    force: bool = False  # The output may replace what is there.
    in_place: bool = False  # The output replaces the source.
    dry_run: bool = False  # Check everything, and write nothing.
    partial: bool = False  # The checkpoint may hold only part of the old model.
    key: str | None = None  # Where the model is, as in "teacher" or "state_dict.net".
    strip_prefix: bool = False  # Remove `module.` and its like from the model's keys.
    drop_optimizer: bool = False  # Leave all optimizer state out.
    jobs: int = 1  # Files of a folder that are written side by side.
    stamp: str | None = None  # Marks the output, in place of the plan's identity.
    check: Callable[[Path], None] | None = None  # Sees the output first, and raises to stop it.


@dataclass(frozen=True, slots=True)
class Report:
    format: str  # Of the output.
    tensors: int = 0  # Written for the model, over all its copies.
    bytes: int = 0  # The size of the output; in a dry run, that of its tensors.
    copies: tuple[str, ...] = ()  # Where the model was found; "" is the top level.
    optimizers: tuple[str, ...] = ()  # Where optimizer state was moved with its parameters.
    notes: tuple[str, ...] = ()
    up_to_date: bool = False  # The source had this stamp already, so nothing was changed.
