"""The last stage: reading what a checkpoint holds, and rewriting it by a plan."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ckptfix.collector import seldom_collecting
from ckptfix.errors import Refusal
from ckptfix.formats.checkpoint import Checkpoint, Unsupported
from ckptfix.formats.detection import Sources
from ckptfix.formats.tensor import forget_blocks
from ckptfix.rewriting import paths, stamps
from ckptfix.rewriting.options import Journey, Options, Report
from ckptfix.rewriting.paths import is_checkpoint
from ckptfix.rewriting.tree import all_tensors

if TYPE_CHECKING:
    from ckptfix.model import Evidence
    from ckptfix.plan import PathName, Plan
    from ckptfix.recipes import Shape
    from ckptfix.rewriting.copying import Progress
    from ckptfix.rewriting.rewrite import Edits

__all__ = [
    "Contents",
    "Entry",
    "Options",
    "Report",
    "apply",
    "check_paths",
    "convert",
    "describe",
    "is_applied",
    "is_checkpoint",
    "is_output",
    "journeys",
    "opened",
    "read_stamp",
    "survey",
]

# Each function imports its own machinery, so that `show` does not wait for that of `apply`.


class Entry(NamedTuple):
    shape: Shape
    dtype: str


@dataclass(frozen=True, slots=True)
class Contents:
    format: str
    tensors: dict[str, Entry]  # By dotted path from the top of the file.
    stamp: str | None


class _Source(Sources):
    """A checkpoint's path, with its index once that has been read."""

    def __init__(self, src: PathName) -> None:
        super().__init__()
        self._name = os.fspath(src)

    def __fspath__(self) -> str:
        return self._name

    __str__ = __fspath__

    @cached_property
    def path(self) -> Path:
        return paths.local(self._name)

    @cached_property
    def checkpoint(self) -> Checkpoint:
        return paths.read(self.path, self)


def opened(src: PathName) -> AbstractContextManager[_Source]:
    """Give a stand-in for `src`, with which several calls share one reading of its index.

    `apply` edits the index, so it must come last.
    """
    return nullcontext(src) if isinstance(src, _Source) else _Source(src)


def describe(src: PathName) -> Contents:
    """List every tensor in a checkpoint."""
    with _read(src) as (checkpoint, _, _):
        tensors = {key: Entry(t.shape, t.dtype) for key, t in all_tensors(checkpoint.root)}
        return Contents(checkpoint.format, tensors, stamps.last_plan(checkpoint))


def read_stamp(src: PathName) -> str | None:
    """The identity of the last plan applied, if the checkpoint has not been saved again since."""
    with _read(src) as (checkpoint, _, _):
        return stamps.last_plan(checkpoint)


def journeys(src: PathName, key: str | None = None) -> dict[str, Journey]:
    """For each place under `key` that has a history of its own, the upgrade that came last."""
    with _read(src) as (checkpoint, _, _):
        return dict(stamps.journeys(checkpoint, key))


def survey(src: PathName, key: str | None = None) -> Evidence:
    """Gather what a checkpoint and its configs say about the model that saved it."""
    from ckptfix.rewriting.survey import gather

    with _read(src) as (checkpoint, path, _):
        return gather(checkpoint, path, key)


def check_paths(src: PathName, dst: PathName | None, options: Options) -> None:
    """Make the checks that need neither a plan nor the checkpoint's content."""
    paths.destination(src, dst, options)


def apply(
    plan: Plan,
    src: PathName,
    dst: PathName | None,
    options: Options = Options(),  # noqa: B008 (it is frozen)
    progress: Progress | None = None,
) -> Report:
    """Rewrite `src` as `dst`, which appears whole or not at all."""
    from ckptfix.rewriting.copying import estimated_size, write

    plan.require_complete()
    target = paths.destination(src, dst, options)
    with _read(src) as (checkpoint, path, sources):
        output, edits = _edited(checkpoint, plan, path, target, options)
        members = output.members(sources.status_for(path, output), edits.touched)
        size = estimated_size(output, sources)
        if not options.dry_run and not (edits.up_to_date and options.in_place):
            size = write(target, members, size, sources, options, progress)
        return edits.report(output.format, size)


def _edited(
    checkpoint: Checkpoint, plan: Plan, src: Path, dst: Path, options: Options
) -> tuple[Checkpoint, Edits]:
    """What is to be written: the checkpoint with its tree rewritten, or one in another format."""
    from ckptfix.rewriting.changes import Changes
    from ckptfix.rewriting.conversion import convert_to, target_format
    from ckptfix.rewriting.rewrite import Edits, rewrite
    from ckptfix.rewriting.stamping import Stamping

    changes = Changes(plan)
    stamping = Stamping(checkpoint, changes, options)
    left_to_do = changes.already_made() if stamping.is_applied else changes
    if not options.in_place and (name := target_format(checkpoint, src, dst, changes)):
        checkpoint, edits = convert_to(name, checkpoint, left_to_do, options)
        checkpoint.stamp = stamping.converted()
    else:
        edits = Edits() if stamping.is_up_to_date else rewrite(checkpoint, left_to_do, options)
        files = checkpoint.stamped_files()
        for name, stamp in stamping.after().items():
            files[name].stamp = stamp
    edits.up_to_date = stamping.is_up_to_date
    return checkpoint, edits


def is_applied(plan: Plan, src: PathName, options: Options) -> bool:
    """Whether the stamps show that `src` has had the plan."""
    from ckptfix.rewriting.changes import Changes
    from ckptfix.rewriting.stamping import Stamping

    with _read(src) as (checkpoint, _, _):
        return Stamping(checkpoint, Changes(plan), options).is_applied


def is_output(plan: Plan, src: PathName, dst: PathName, options: Options) -> bool:
    """Whether `dst` has the stamps that `apply` would give it."""
    from ckptfix.rewriting.changes import Changes
    from ckptfix.rewriting.conversion import target_format
    from ckptfix.rewriting.stamping import Stamping

    with _read(src) as (checkpoint, path, _), _read(dst) as (output, _, _):
        changes = Changes(plan)
        stamping = Stamping(checkpoint, changes, options)
        if target_format(checkpoint, path, Path(dst), changes):
            return output.stamp == stamping.converted()
        wanted = set(stamping.after().values()) - {None}
        found, copied = (
            {x.stamp for x in y.stamped_files().values()} for y in (output, checkpoint)
        )
        return bool(found & wanted) and found <= wanted | copied


def convert(plan: Plan, state_dict: Mapping[str, Any]) -> dict[str, Any]:
    """Rewrite tensors in memory. Those that only change their key are not copied."""
    from ckptfix.rewriting.memory import convert_in_memory

    plan.require_complete()
    with _at("the state dict"):
        return convert_in_memory(plan, state_dict)


@contextmanager
def _read(src: PathName) -> Iterator[tuple[Checkpoint, Path, Sources]]:
    with opened(src) as source, _at(str(src)):
        yield source.checkpoint, source.path, source


@contextmanager
def _at(where: str) -> Iterator[None]:
    """Give refusals their place, and let go of working memory."""
    try:
        with seldom_collecting():
            yield
    except Unsupported as error:
        raise Refusal(where, error.cause, error.remedy) from error
    except RecursionError as error:
        raise Refusal(where, "it is nested too deeply", "save the weights on their own") from error
    except MemoryError as error:
        cause = "a part of it does not fit in memory"
        raise Refusal(where, cause, "check that it is sound, or free some memory") from error
    finally:
        forget_blocks()
