"""What a rewrite is told, and what it tells."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple


class Journey(NamedTuple):
    """The versions that an upgrade's plan leads from and to. Other plans have none."""

    start: str = ""
    end: str = ""
    values: Mapping[str, int] = {}  # The model's arguments that the plan was made with.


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
    again: bool = False  # The plan's changes are new, even where the stamp leaves a doubt.
    journey: Journey = Journey()  # noqa: RUF009 (it is a tuple)
    check: Callable[[Path], None] | None = None  # Sees the output first, and raises to stop it.


@dataclass(frozen=True, slots=True)
class Report:
    format: str  # Of the output.
    tensors: int = 0  # Written for the model, over all its copies.
    bytes: int = 0  # The size of the output; in a dry run, that of its tensors.
    copies: tuple[str, ...] = ()  # Where the model was found; "" is the top level.
    optimizers: tuple[str, ...] = ()  # Where optimizer state was moved with its parameters.
    notes: tuple[str, ...] = ()
    up_to_date: bool = False  # The source had had this plan already, so nothing was changed.
