"""Plain functions around git. Paths count from the top of the repository."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ckptfix.errors import BadInput

INDEX = ""  # As a revision: what is staged. None is the work tree.

_PYTHON = "*.py"


def git(folder: Path, *arguments: str, may_fail: bool = False) -> bytes:
    """The environment is kept: under `commit -a`, it names another index."""
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, check=False)
    except OSError as error:
        raise BadInput("git", f"{error.strerror}", "install git") from None
    if done.returncode and not may_fail:
        said = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise BadInput(str(folder), f"git says: {said}", "run this inside a git repository")
    return done.stdout


def _names(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\0")[:-1]


def _line(folder: Path, *arguments: str) -> str:
    return os.fsdecode(git(folder, *arguments, may_fail=True)).removesuffix("\n")


def find_top() -> Path:
    return Path(os.fsdecode(git(Path.cwd(), "rev-parse", "--show-toplevel")).removesuffix("\n"))


def own_file(top: Path, name: str) -> Path:
    """A place in git's folder, which is another for each work tree."""
    return top / _line(top, "rev-parse", "--git-path", name)


def commit(top: Path, revision: str) -> str | None:
    verify = "rev-parse", "--verify", "--quiet", "--end-of-options"
    return _line(top, *verify, f"{revision}^{{commit}}") or None


def named_commit(top: Path, revision: str) -> str:
    if found := commit(top, revision):
        return found
    remedy = "name a commit or branch; in CI, fetch it first (fetch-depth: 0)"
    raise BadInput(revision, "there is no such revision", remedy)


def fork(top: Path, revision: str, tips: Sequence[str]) -> str:
    """The last commit of `revision` that the tips have. A shallow clone may not know of one."""
    return _line(top, "merge-base", revision, *tips) or revision


def is_ancestor(top: Path, earlier: str, later: str) -> bool:
    return _line(top, "merge-base", earlier, later) == earlier


def last_addition(top: Path, paths: Sequence[str]) -> str:
    """The newest commit that added one of these files."""
    log = "log", "-1", "--format=%H", "--no-renames", "--diff-filter=A"
    return _line(top, "--literal-pathspecs", *log, "--", *paths)


class Tree(NamedTuple):
    """A repository's files at a commit, in the index, or on disk."""

    top: Path
    revision: str | None
    checked_out: frozenset[str] = frozenset()  # Its scripts, if all are on disk as they are here.

    def read(self, path: str) -> bytes:
        """Empty if there is no such file."""
        if self.revision is not None and path not in self.checked_out:
            name = f"{self.revision or ':0'}:{path}"
            return git(self.top, "cat-file", "blob", name, may_fail=True)
        return (self.top / path).read_bytes() if (self.top / path).is_file() else b""

    def names_in(self, folder: str) -> list[str]:
        if self.revision is None:
            return [each.name for each in (self.top / folder).glob("*")]
        listing = ("ls-tree", "--name-only", self.revision) if self.revision else ("ls-files",)
        found = git(self.top, "--literal-pathspecs", listing[0], "-z", *listing[1:], f"{folder}/")
        inside = (name.removeprefix(f"{folder}/") for name in _names(found))
        return [name for name in inside if "/" not in name]

    def changes_since(self, base: str) -> list[tuple[str | None, str | None]]:
        """The old and new path of each script that differs. One is None if it came or went."""
        end = {None: [], INDEX: ["--cached"]}.get(self.revision, [str(self.revision)])
        diff = "diff", "--name-status", "-z", "-M", "--no-ext-diff"
        words = iter(_names(git(self.top, *diff, base, *end, "--", _PYTHON)))
        changes: list[tuple[str | None, str | None]] = []
        for status in words:
            path = next(words)
            new = next(words) if status[0] in "RC" else path
            changes.append((None if status[0] in "AC" else path, None if status == "D" else new))
        if changes and self.revision is None:  # A class may have moved to a file not yet added.
            others = git(self.top, "ls-files", "-z", "--others", "--exclude-standard", _PYTHON)
            changes += [(None, path) for path in _names(others)]
        return changes

    def unlike_disk(self) -> set[str]:
        """The scripts that the work tree does not have as they are here."""
        diff = "diff", "--name-only", "-z", "--no-renames", *filter(None, [self.revision])
        return set(_names(git(self.top, *diff, "--", _PYTHON)))

    def by_way_of_disk(self) -> Tree:
        """The same tree, which is quicker to read and search if it is checked out."""
        listing = "ls-files", "-z", "-v", "--cached", "--modified", "--", _PYTHON
        listed = _names(git(self.top, *listing)) if self.revision == INDEX else []
        if not all(each.startswith("H ") for each in listed):
            return self
        return self._replace(checked_out=frozenset(each[2:] for each in listed))

    def lines_with(self, words: Sequence[str], paths: Sequence[str] = ()) -> list[tuple[str, str]]:
        """The path and text of each line of a script that has one of these whole words."""
        where = {None: "--untracked", INDEX: "--cached"}.get(self.revision, str(self.revision))
        if self.checked_out:
            where = "--no-cached"  # Files are searched five times as fast as compressed blobs.
        plain = "--no-color", "--no-line-number", "--no-column", "--no-recurse-submodules"
        wanted = [part for word in words for part in ("-e", word)]
        among = [f":(literal){path}" for path in paths] or [_PYTHON]
        found = git(self.top, "grep", "-zIwF", *plain, *wanted, where, "--", *among, may_fail=True)
        # Each line is a path, a NUL and the text. Only the path can hold a line break.
        path, *rest = os.fsdecode(found).split("\0")
        lines = []
        for piece in rest:
            text, _, following = piece.partition("\n")
            lines.append((path.removeprefix(f"{where}:"), text))
            path = following
        return lines


class Change(NamedTuple):
    """What is being committed, or proposed."""

    base: str
    new: Tree
    merging: str | None = None  # The other parent, during a merge.

    @property
    def old(self) -> Tree:
        return Tree(self.new.top, self.base)


def change(top: Path, against: str | None, to: str | None) -> Change | None:
    """The change from where `to` left `against`. Before the first commit there is none."""
    if to:
        to = named_commit(top, to)
    tip = to or commit(top, "HEAD")
    if tip is None:
        return None
    merging = None if to else commit(top, "MERGE_HEAD")
    if against in (None, "HEAD") and not to:
        return Change(tip, Tree(top, to), merging)
    base = fork(top, named_commit(top, against or f"{tip}~"), [tip, *filter(None, [merging])])
    return Change(base, Tree(top, to))
