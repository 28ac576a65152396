"""The names of migrations' files, such as `0002_split_qkv.json`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise

from ckptfix.errors import Refusal

SUFFIX = ".json"

_NAME = re.compile(r"[0-9]{4,9}_[\w-]+")


def number_of(name: str) -> int:
    return int(name.partition("_")[0])


def migration_names(file_names: Iterable[str]) -> list[str]:
    """In order, and without their suffix."""
    stems = {name.removesuffix(SUFFIX) for name in file_names if name.endswith(SUFFIX)}
    return sorted(filter(_NAME.fullmatch, stems), key=lambda name: (number_of(name), name))


def check_numbers(folder: str, names: Sequence[str]) -> None:
    for first, second in pairwise(names):
        if number_of(first) == number_of(second):
            raise Refusal(
                f"{folder}/{second}{SUFFIX}",
                f"two branches each added a migration, {first} and {second}",
                "run `ckptfix record --against BRANCH`, which keeps the migrations of BRANCH "
                "(usually main) and records the other branch's changes again after them",
            )
