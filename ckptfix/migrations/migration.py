"""A migration: what one commit did to the checkpoints of each model that it changed."""

from __future__ import annotations

from dataclasses import dataclass

from ckptfix.migrations.repository.numbering import number_of
from ckptfix.migrations.rules.expansion import Rewrite


@dataclass(frozen=True, slots=True)
class Entry:
    """One model's part in a migration."""

    model: str  # As `FILE::NAME`.
    was: str  # Its name before the change.
    known_as: str  # Its name in the last migration that had it.
    rewrite: Rewrite  # With `broken` or `as_is`, it has only layouts.
    broken: str = ""  # Why older checkpoints are given up.
    as_is: str = ""  # Why they need no rewriting, though the code treats them differently.


@dataclass(frozen=True, slots=True)
class Migration:
    name: str  # That of its file, such as "0002_split_qkv".
    parent: str  # The commit that it starts from.
    entries: tuple[Entry, ...]

    @property
    def number(self) -> int:
        return number_of(self.name)
