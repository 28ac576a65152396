"""What `record` last saw, kept in git's own folder, so that the hook need not work it out again."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from ckptfix import __version__
from ckptfix.migrations.repository import git
from ckptfix.migrations.repository.git import Change
from ckptfix.migrations.repository.settings import Settings


def write(change: Change, settings: Settings, migrations: Sequence[str]) -> None:
    with suppress(OSError):  # Without it, the hook only takes longer.
        _path(change).write_text(json.dumps(_digests(change, settings, migrations)))


def vouches_for(change: Change, settings: Settings, migrations: Sequence[str]) -> bool:
    """Whether the change is the recorded one. New scripts that lay about may have been left out."""
    try:
        whole, *arrivals = json.loads(_path(change).read_text())
    except (OSError, ValueError):
        return False
    ours, *added = _digests(change, settings, migrations)
    return ours == whole and set(added) <= set(arrivals)


def _path(change: Change) -> Path:
    return git.own_file(change.new.top, "ckptfix-recorded")


def _digests(change: Change, settings: Settings, migrations: Sequence[str]) -> list[str]:
    """One for the migrations with the scripts that were there before, then one for each new one."""

    def content(path: str | None) -> object:
        return path, path and change.new.read(path).splitlines()

    changes = change.new.changes_since(change.base)
    # A moved file counts as gone and new: git sees the move only once it is staged.
    edited = sorted((old, content(old) if old == new else None) for old, new in changes if old)
    whole = __version__, change.base, settings, [*map(content, migrations)], edited
    arrivals = [content(new) for old, new in changes if new and new != old]
    return [sha256(repr(each).encode()).hexdigest() for each in (whole, *arrivals)]
