"""Where source files come from: the disk, or a git revision with no checkout."""

from __future__ import annotations

import os
import subprocess
from functools import cache
from pathlib import Path

from ckptfix.errors import BadInput


class Files:
    """The files on disk. Paths are absolute."""

    def is_file(self, path: Path) -> bool:
        return os.path.isfile(path)

    def is_folder(self, path: Path) -> bool:
        return os.path.isdir(path)

    def read(self, path: Path) -> bytes:
        try:
            return path.read_bytes()
        except OSError as error:
            raise BadInput(self.label(path), f"{error.strerror}", "check the file") from None

    def label(self, path: Path) -> str:
        """The path as a message gives it."""
        here = Path.cwd()
        return str(path.relative_to(here) if path.is_relative_to(here) else path)


def _git(folder: Path, *arguments: str) -> bytes:
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, check=False)
    except OSError as error:
        raise BadInput("git", f"{error.strerror}", "install git, or name a plain file") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise BadInput(str(folder), f"git says: {said}", "name a revision of this repository")
    return done.stdout


class Revision(Files):
    """A repository as it was at a revision, or as it is staged if the revision is empty.

    Paths outside the repository, and installed packages within it, still come from the disk.
    """

    def __init__(self, top: Path, revision: str) -> None:
        self.top, self.revision = top, revision
        if revision:
            listing = _git(top, "ls-tree", "-r", "-z", "--end-of-options", revision)
        else:
            listing = _git(top, "ls-files", "--stage", "-z")
        self._blobs: dict[str, str] = {}
        self._links: set[str] = set()
        self._submodules: list[Path] = []
        for entry in os.fsdecode(listing).split("\0")[:-1]:
            facts, _, name = entry.partition("\t")
            mode, *rest = facts.split()
            if mode == "160000":
                self._submodules.append(top / name)
            elif name.endswith(".py"):
                self._blobs[name] = rest[bool(revision)]
                self._links.update([name] * (mode == "120000"))
        self._folders = {"."}
        for name in self._blobs:
            while (name := name.rpartition("/")[0]) and name not in self._folders:
                self._folders.add(name)

    def _name(self, path: Path) -> str | None:
        if not path.is_relative_to(self.top) or "site-packages" in path.parts:
            return None
        if any(path.is_relative_to(each) for each in self._submodules):
            return None
        return path.relative_to(self.top).as_posix()

    def is_file(self, path: Path) -> bool:
        name = self._name(path)
        return super().is_file(path) if name is None else name in self._blobs

    def is_folder(self, path: Path) -> bool:
        name = self._name(path)
        return super().is_folder(path) if name is None else name in self._folders

    def read(self, path: Path) -> bytes:
        name = self._name(path)
        if name is None:
            return super().read(path)
        data = _blob(self.top, self._blobs[name])
        if name in self._links:
            target = Path(os.path.normpath(path.parent / os.fsdecode(data)))
            if not self.is_file(target) or self._name(target) in self._links:
                raise BadInput(self.label(path), "it links to no file", "name the file itself")
            return self.read(target)
        return data

    def label(self, path: Path) -> str:
        plain = super().label(path)
        return plain if self._name(path) is None else f"{self.revision}:{plain}"


@cache
def _blob(top: Path, name: str) -> bytes:
    return _git(top, "cat-file", "blob", name)


def repository(path: Path) -> Path:
    """Return the top of the repository that holds `path`, which need not exist any more."""
    folder = next(each for each in path.parents if each.is_dir())
    return Path(os.fsdecode(_git(folder, "rev-parse", "--show-toplevel").rstrip(b"\n")))
