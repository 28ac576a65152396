"""Upgrading a checkpoint on disk."""

from __future__ import annotations

import filecmp
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ckptfix import batch, fix
from ckptfix.batch import Outcome
from ckptfix.errors import CkptfixError, Refusal
from ckptfix.migrations.ages import sightings
from ckptfix.migrations.history import History
from ckptfix.migrations.upgrading import Facts, Request, Upgrade, find_upgrade, mixed
from ckptfix.rewriting import paths
from ckptfix.rewriting.options import Journey
from ckptfix.rewriting.output import staged

if TYPE_CHECKING:
    from ckptfix.plan import PathName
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
        with fix.opened(src) as source:
            evidence = fix.survey(source, options.key)
            journey = _last_journey(history, request, source, options.key)
            facts = Facts(src, evidence, journey, lambda: len(fix.describe(source).tensors))
            upgrade = find_upgrade(history, facts, request)
            if upgrade.plan or options.strip_prefix or options.drop_optimizer:
                plan = upgrade.plan or upgrade.staying()
                options = replace(options, journey=upgrade.journey)
                return Upgraded(batch.rewrite_one(plan, source, dst, options, progress), upgrade)
        if dst is not None and not options.dry_run:
            _copy(src, dst, options)
        return Upgraded(Outcome.of(src, dst, options, fix.Report("", up_to_date=True)), upgrade)
    except CkptfixError as error:
        return Upgraded(Outcome.of(src, dst, options, error), None)


def _last_journey(history: History, request: Request, src: PathName, key: str | None) -> Journey:
    """The upgrade that all copies of the model under `key` had last."""

    def holds_a_model(place: str) -> bool:
        with suppress(Refusal):
            states = fix.survey(src, place or None).states
            return bool(sightings(history.choose(request.model), states))
        return False

    found = fix.journeys(src, key)
    if len({each.end for each in found.values()}) > 1:
        found = {place: each for place, each in found.items() if holds_a_model(place)}
    if len({each.end for each in found.values()}) > 1:
        raise mixed(str(src))
    return next(iter(found.values()), Journey())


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
