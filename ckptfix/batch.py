"""Rewriting many checkpoints in one run, so that a second run only finishes the first."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ckptfix import fix
from ckptfix.errors import BadInput, CkptfixError
from ckptfix.rewriting.paths import is_on_hub

if TYPE_CHECKING:
    from ckptfix.plan import PathName, Plan
    from ckptfix.rewriting.copying import Progress


@dataclass(frozen=True, slots=True)
class Outcome:
    """What became of one checkpoint. With no report and no error, an earlier run wrote it."""

    src: str
    dst: str | None  # None for a dry run that names no output.
    report: fix.Report | None = None
    error: CkptfixError | None = None

    @staticmethod
    def of(
        src: PathName,
        dst: str | None,
        options: fix.Options,
        result: fix.Report | CkptfixError | None,
    ) -> Outcome:
        name = os.fspath(src)
        dst = name if options.in_place else dst
        if isinstance(result, CkptfixError):
            return Outcome(name, dst, error=result)
        return Outcome(name, dst, result)


def destinations(sources: Sequence[str], folder: str) -> dict[str, str]:
    """Each source's place in a folder, with as much of its path as sets it apart."""
    local = {src: Path(os.path.abspath(src)) for src in sources if not is_on_hub(src)}
    shared = os.path.commonpath([path.parent for path in local.values()]) if local else ""
    places = {
        src: os.path.join(
            folder, local[src].relative_to(shared) if src in local else Path(src).name
        )
        for src in sources
    }
    taken = {os.path.realpath(src): src for src in local}
    for src, dst in places.items():
        if (other := taken.get(os.path.realpath(dst))) is not None:
            remedy = "name each checkpoint once, and a folder that holds none of them"
            raise BadInput(dst, f"writing {src} here would clash with {other}", remedy)
        taken[os.path.realpath(dst)] = src
    return places


def rewrite_one(
    plan: Plan, src: PathName, dst: str | None, options: fix.Options, progress: Progress | None
) -> Outcome:
    """Rewrite one checkpoint of many: a failure is an outcome, and leaves the rest to go on."""
    try:
        with fix.opened(src) as source:
            if dst is None:
                return Outcome.of(
                    src, dst, options, fix.apply(plan, source, dst, options, progress)
                )
            return Outcome.of(
                src, dst, options, _rewrite_into(plan, source, dst, options, progress)
            )
    except CkptfixError as error:
        return Outcome.of(src, dst, options, error)


def _rewrite_into(
    plan: Plan, src: PathName, dst: str, options: fix.Options, progress: Progress | None
) -> fix.Report | None:
    saved = _time_of_saving(src)
    with suppress(OSError, CkptfixError):
        # An output has its source's time, so neither can have changed unseen.
        is_as_old = not options.force and saved in (os.stat(dst).st_mtime_ns, None)
        if is_as_old and fix.is_output(plan, src, dst, options):
            return None
    folder = Path(dst).parent
    if options.dry_run and not folder.exists():
        return fix.apply(plan, src, None, options)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        cause = f"cannot make this folder: {error.strerror}"
        raise BadInput(str(folder), cause, "name another output folder") from None
    report = fix.apply(plan, src, dst, options, progress)
    if saved is not None and not options.dry_run:
        with suppress(OSError):  # Without the time, a second run asks for --force.
            os.utime(dst, ns=(saved, saved))
    return report


def _time_of_saving(src: PathName) -> int | None:
    if is_on_hub(src):
        return None
    files = [Path(src), *Path(src).rglob("*")]
    return max((file.stat().st_mtime_ns for file in files if file.exists()), default=0)
