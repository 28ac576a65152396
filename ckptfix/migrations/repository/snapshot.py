"""A revision as the interpreter reads it."""

from __future__ import annotations

from pathlib import Path

from ckptfix.analysis.source.files import Files, Revision
from ckptfix.migrations.repository.git import Tree


class Snapshot(Revision):
    """A revision whose files have plain names, and come from the disk if they are the same there.

    That saves a process a file, and lets the old and the new code share what is parsed.
    """

    def __init__(self, tree: Tree) -> None:
        super().__init__(tree.top, tree.revision or "")
        unlike_disk = () if tree.checked_out else tree.unlike_disk()
        self._unlike_disk = {tree.top / path for path in unlike_disk}

    def read(self, path: Path) -> bytes:
        is_on_disk = path not in self._unlike_disk and path.is_file() and not path.is_symlink()
        return Files.read(self, path) if is_on_disk else super().read(path)

    def label(self, path: Path) -> str:
        return Files.label(self, path)


def files_of(tree: Tree) -> Files:
    return Files() if tree.revision is None else Snapshot(tree)
