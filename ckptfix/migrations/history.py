"""A folder of migrations, and each model's way through them."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ckptfix.errors import BadInput, Refusal
from ckptfix.migrations import files
from ckptfix.migrations.migration import Entry, Migration
from ckptfix.migrations.repository.numbering import SUFFIX, check_numbers, migration_names
from ckptfix.migrations.rules.layout import Layout


class Step(NamedTuple):
    migration: Migration
    entry: Entry


@dataclass(eq=False)
class Lineage:
    """The changes to one model's checkpoints. An *age* is the number of them that one has had."""

    entries: list[Step]

    @property
    def names(self) -> list[str]:
        """The model's, latest last."""
        return [self.entries[0].entry.was, *(each.entry.model for each in self.entries)]

    @property
    def steps(self) -> list[Step]:
        return [each for each in self.entries if not each.entry.as_is]

    def layouts(self, age: int) -> list[Layout]:
        ahead = [step.entry.rewrite.before for step in self.steps[age : age + 1]]
        behind = self.steps[:age] if self.steps else self.entries
        return ahead + [step.entry.rewrite.after for step in behind[-1:]]

    def age_at(self, version: int) -> int:
        return sum(step.migration.number <= version for step in self.steps)

    def version(self, age: int) -> str:
        """What `--from` and `--to` call an age."""
        return self.steps[age - 1].migration.name if age else "0"

    def code(self, age: int) -> str:
        """The model at an age, as `fix` takes it."""
        for step in self.steps[age : age + 1]:
            return f"{step.migration.parent[:12]}:{step.entry.was}"
        return self.names[-1]

    def arguments(self) -> set[str]:
        return {name for step in self.steps for name in step.entry.rewrite.arguments()}

    def stamp(self, age: int) -> str:
        """It survives renumbering, but not a migration that is recorded anew with other rules."""
        entries = (files.encode_entry(step.entry) for step in self.steps[: max(age, 1)])
        rules = json.dumps([[each["model"], each["rules"]] for each in entries])
        return f"migration-{age}-{hashlib.sha256(rules.encode()).hexdigest()[:16]}"

    def is_called(self, name: str) -> bool:
        return any(name in (x, x.partition("::")[2].partition("(")[0]) for x in self.names)


@dataclass(frozen=True)
class History:
    folder: str
    migrations: Sequence[Migration]

    @classmethod
    def of(cls, folder: str, names: Iterable[str], read: Callable[[str], bytes]) -> History:
        paths = {name: f"{folder}/{name}{SUFFIX}" for name in names}
        return cls(folder, [files.loads(name, read(path), path) for name, path in paths.items()])

    @classmethod
    def load(cls, folder: str) -> History:
        remedy = "name the folder that `ckptfix record` writes to"
        try:
            names = migration_names(each.name for each in Path(folder).iterdir())
            if not names:
                raise BadInput(folder, "there are no migrations in this folder", remedy)
            check_numbers(folder, names)
            return cls.of(folder, names, lambda path: Path(path).read_bytes())
        except OSError as error:
            raise BadInput(folder, f"cannot read migrations: {error.strerror}", remedy) from None

    @cached_property
    def lineages(self) -> list[Lineage]:
        found: list[Lineage] = []
        for migration in self.migrations:
            latest = {each.names[-1]: each for each in found}
            for entry in migration.entries:
                if (lineage := latest.pop(entry.known_as, None)) is None:
                    found.append(lineage := Lineage([]))
                lineage.entries.append(Step(migration, entry))
        return found

    def number(self, version: str | int) -> int:
        """A version is a migration's number or name. Before the first one, it is 0."""
        text = Path(str(version)).name.removesuffix(SUFFIX)
        numbers = {"0": 0} | {each.name: each.number for each in self.migrations}
        number = int(text) if re.fullmatch("[0-9]{1,9}", text) else numbers.get(text)
        if number is None or number not in numbers.values():
            raise BadInput(text, "there is no such version", f"name one of {', '.join(numbers)}")
        return number

    def choose(self, model: str | None) -> list[Lineage]:
        found = [each for each in self.lineages if model is None or each.is_called(model)]
        if model is not None and not found:
            known = ", ".join(each.names[-1] for each in self.lineages)
            raise Refusal(model, "no migration is about this model", f"name one of {known}")
        return found
