"""The stamp: what ckptfix has done to a file since a framework saved it.

It holds a mark for each place that was rewritten: "" for the whole file, or a `--key`. Formats
keep it as opaque text, and `stamping.py` draws the conclusions.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ckptfix.formats.checkpoint import Checkpoint
from ckptfix.rewriting.options import Journey
from ckptfix.rewriting.tree import dotted, is_at


class Mark(NamedTuple):
    """The last rewrite of one place."""

    plan: str  # Its identity.
    framework: str = ""  # That it started from.
    digest: str = ""  # Of the code that it started from.
    traces: str = ""  # What it and all earlier rewrites changed, as `traces.py` spells it.
    flags: str = ""  # The options that shaped the output besides the plan.
    journey: Journey = Journey()


Marks = dict[str, Mark]  # By place, the latest last.

_FOREIGN = Mark("unknown", traces="cut")  # Of another release. It may have changed any tensor.


def decode(stamp: str | None) -> Marks:
    """Damage raises what a format's `read` would."""
    if stamp is None:
        return {}
    if stamp[:1] not in "{":
        return {"": _FOREIGN}
    return {
        place: Mark._make([*map(str, (a, b, c, d, e)), Journey(str(start), str(end), {**values})])
        for place, (a, b, c, d, e, (start, end, values)) in json.loads(stamp).items()
    }


def encode(marks: Marks) -> str | None:
    return json.dumps(marks, separators=(",", ":")) if marks else None


def last_plan(checkpoint: Checkpoint) -> str | None:
    return next((mark.plan for mark in reversed(decode(checkpoint.stamp).values())), None)


def is_within(place: str, other: str) -> bool:
    return is_at(place, other or None)


def at(marks: Marks, place: str) -> dict[str, Mark | None]:
    """The mark that holds for a place, and those of the places inside it."""
    around = max((each for each in marks if is_within(place, each)), key=len, default=None)
    inside = {each: mark for each, mark in marks.items() if is_within(each, place)}
    return {place: None if around is None else marks[around], **inside}


def chosen(files: Mapping[str, Checkpoint], key: str | None) -> dict[str, str]:
    """The files that `--key` is about, each with the place in it."""
    key = dotted(key or "")
    named = {name: dotted(name) for name in files if name}
    whole = {name: "" for name, path in named.items() if is_within(path, key)}
    parts = {name: key[len(path) + 1 :] for name, path in named.items() if is_at(key, path)}
    return whole | parts or dict.fromkeys(files, key)


def journeys(checkpoint: Checkpoint, key: str | None) -> Iterator[tuple[str, Journey]]:
    """For each place under `key`, the upgrade that last rewrote it, or else an empty one."""
    files = checkpoint.stamped_files()
    for name, place in chosen(files, key).items():
        for inner, mark in at(decode(files[name].stamp), place).items():
            yield dotted(f"{name}.{inner}"), mark.journey if mark else Journey()
