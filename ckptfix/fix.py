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
from ckptfix.formats.checkpoint import Checkpoint, Unsupported, identity_in
from ckptfix.formats.detection import Sources
from ckptfix.formats.tensor import forget_blocks
from ckptfix.rewriting import paths
from ckptfix.rewriting.options import Options, Report
from ckptfix.rewriting.paths import PathName, is_checkpoint
from ckptfix.rewriting.tree import all_tensors

if TYPE_CHECKING:
    from ckptfix.model import Evidence
    from ckptfix.plan import Plan
    from ckptfix.recipes import Shape
    from ckptfix.rewriting.copying import Progress
    from ckptfix.rewriting.rewrite import Outcome

__all__ = [
    "Contents",
    "Entry",
    "Options",
    "Report",
    "apply",
    "check_paths",
    "convert",
    "describe",
    "is_checkpoint",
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
        return Contents(checkpoint.format, tensors, identity_in(checkpoint.stamp))


def read_stamp(src: PathName) -> str | None:
    """The stamp of the last rewrite, if the checkpoint has not been saved again since."""
    with _read(src) as (checkpoint, _, _):
        return identity_in(checkpoint.stamp)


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
        output, outcome = _edited(checkpoint, plan, path, target, options)
        members = output.members(sources.status_for(path, output), outcome.touched)
        size = estimated_size(output, sources)
        if not options.dry_run and not (outcome.up_to_date and options.in_place):
            size = write(target, members, size, sources, options, progress)
        return outcome.report(output.format, size)


def _edited(
    checkpoint: Checkpoint, plan: Plan, src: Path, dst: Path, options: Options
) -> tuple[Checkpoint, Outcome]:
    """What is to be written: the checkpoint with its tree rewritten, or one in another format."""
    from ckptfix.rewriting.changes import Changes
    from ckptfix.rewriting.conversion import convert_to, target_format
    from ckptfix.rewriting.rewrite import Outcome, rewrite
    from ckptfix.rewriting.stamps import current_stamp, next_stamp

    identity = plan.identity() if options.stamp is None else options.stamp
    changes = Changes(plan)
    before = current_stamp(checkpoint, identity, changes)
    stamp = next_stamp(before, identity, options.key)
    up_to_date = stamp == before
    if not options.in_place and (name := target_format(checkpoint, src, dst, changes)):
        left_to_do = changes.already_made() if up_to_date else changes
        checkpoint, outcome = convert_to(name, checkpoint, left_to_do, options)
        stamp = identity
    else:
        outcome = Outcome() if up_to_date else rewrite(checkpoint, changes, options)
    checkpoint.stamp, outcome.up_to_date = stamp, up_to_date
    return checkpoint, outcome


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
