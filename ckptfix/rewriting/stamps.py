"""The stamp: what ckptfix has done to a file since a framework saved it.

It holds a mark for each place that was rewritten: "" for the whole file, or what a `--key` named.
Formats keep it as opaque text, and `stamping.py` draws the conclusions.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

from ckptfix.formats.checkpoint import Checkpoint
from ckptfix.rewriting import places
from ckptfix.rewriting.options import Journey
from ckptfix.rewriting.places import Spot, is_within
from ckptfix.rewriting.tree import dotted


class Mark(NamedTuple):
    """The last rewrite of one place."""

    plan: str  # Its identity.
    framework: str = ""  # That it started from.
    digest: str = ""  # Of the code that it started from.
    traces: str = ""  # What it and all earlier rewrites changed, as `traces.py` spells it.
    flags: str = ""  # The options that shaped the output besides the plan.
    journey: Journey = Journey()


Marks = dict[str, Mark]  # By place, the latest last.

STRIPPED = "strip-prefix"
_EXACT = "exact"  # The flag of a mark under its place. One without it is under `--key` as typed.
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


def at(marks: Marks, place: str) -> dict[str, Mark | None]:
    """The mark that holds for a place, and those of the places inside it."""
    around = max((each for each in marks if is_within(place, each)), key=len, default=None)
    inside = {each: mark for each, mark in marks.items() if is_within(each, place)}
    return {place: None if around is None else marks[around], **inside}


def marked(marks: Marks, place: str, mark: Mark) -> Marks:
    """The marks once a place, and so all inside it, has been rewritten."""
    if place and _EXACT not in mark.flags.split():
        mark = mark._replace(flags=" ".join(sorted([*mark.flags.split(), _EXACT])))
    return {each: x for each, x in marks.items() if not is_within(each, place)} | {place: mark}


def placed(marks: Marks, spots: Callable[[], Sequence[Spot]]) -> Marks:
    """The marks, with those that are under a `--key` as typed moved to the places that it named."""
    found: Marks = {}
    for key, mark in marks.items():
        flags = mark.flags.split()
        is_typed = key and _EXACT not in flags
        for place in (is_typed and places.named(key, spots(), STRIPPED in flags)) or [key]:
            history = [mark, *filter(None, at(found, place).values())]
            traces = sorted({trace for each in history for trace in each.traces.split()})
            found = marked(found, place, mark._replace(traces=" ".join(traces)))
    return found


def journeys(checkpoint: Checkpoint, key: str | None) -> Iterator[tuple[str, Journey]]:
    """For each place under `key`, the upgrade that last rewrote it, or else an empty one."""
    files = checkpoint.stamped_files()
    spots = cache(lambda name: places.possible_spots(files[name].root))
    for name, chosen in places.chosen(files, key, spots).items():
        marks = placed(decode(files[name].stamp), partial(spots, name))
        for place in chosen:
            for inner, mark in at(marks, place).items():
                yield dotted(f"{name}.{inner}"), mark.journey if mark else Journey()
