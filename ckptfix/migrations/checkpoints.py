"""Upgrading a checkpoint on disk."""

from __future__ import annotations

import filecmp
import shutil
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ckptfix import batch, fix
from ckptfix.batch import Outcome
from ckptfix.errors import CkptfixError
from ckptfix.migrations.history import History
from ckptfix.migrations.upgrading import Facts, Request, Upgrade, find_upgrade
from ckptfix.rewriting import paths
from ckptfix.rewriting.output import staged

if TYPE_CHECKING:
    from ckptfix.rewriting.copying import Progress


class Upgraded(NamedTuple):
    outcome: Outcome
    upgrade: Upgrade | None  # None if its age could not be told.


def upgrade_file(
    history: History,
    request: Request,
    src: str,
    dst: str | None,
    options: fix.Options,
    progress: Progress | None = None,
) -> Upgraded:
    """A failure is an outcome, so that other checkpoints can go on."""
    try:
        evidence, stamp = fix.survey(src, options.key), fix.read_stamp(src)
        facts = Facts(src, evidence, stamp, lambda: len(fix.describe(src).tensors))
        upgrade = find_upgrade(history, facts, request)
        if upgrade.plan is None:
            if dst is not None and not options.dry_run:
                _copy(src, dst, options)
            return Upgraded(Outcome(src, dst or src, fix.Report("", up_to_date=True)), upgrade)
    except CkptfixError as error:
        return Upgraded(Outcome(src, dst or src, error=error), None)
    options = replace(options, stamp=upgrade.lineage.stamp(upgrade.end))
    return Upgraded(batch.rewrite_one(upgrade.plan, src, dst, options, progress), upgrade)


def _copy(src: str, dst: str, options: fix.Options) -> None:
    """Byte for byte, so that the output folder holds every checkpoint that was named."""
    source, target = paths.local(src), Path(dst)
    if target.exists() and _are_alike(source, target):
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    with staged(paths.destination(src, dst, options), replace=options.force) as scratch:
        (shutil.copytree if source.is_dir() else shutil.copy2)(source, scratch)


def _are_alike(source: Path, target: Path) -> bool:
    files = [each for each in (source, *source.rglob("*")) if each.is_file()]
    copies = [target / each.relative_to(source) for each in files]
    return all(copy.is_file() and filecmp.cmp(each, copy) for each, copy in zip(files, copies))
