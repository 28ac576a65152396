"""A child process that holds one model, built from files on disk or from a git revision."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO, Any

from ckptfix.analysis import spec
from ckptfix.analysis.python.importer import Importer
from ckptfix.analysis.source.files import Revision
from ckptfix.errors import BadInput, Position, Refusal
from ckptfix.plan import PathName
from ckptfix.verify import child

Ask = Callable[..., Any]  # Calls a method of `child.Session` by name.

# The child's Python need not have ckptfix, so it loads its own code by path.
_BOOTSTRAP = """\
import sys
del sys.path[0]
from importlib.util import module_from_spec, spec_from_file_location
spec = spec_from_file_location("_ckptfix_child", sys.argv.pop())
child = sys.modules[spec.name] = module_from_spec(spec)
spec.loader.exec_module(child)
child.serve()
"""


@dataclass(frozen=True, slots=True)
class Subject:
    """A model and the checkpoint that it should load."""

    model: str  # `[REV:]FILE[::...]`, of which only the file counts.
    expression: str
    checkpoint: PathName
    label: str  # What messages call the checkpoint.
    python: str | None = None
    paths: Sequence[str] = ()  # More folders to import from.


class Failed(Refusal):
    """The user's code raised an exception."""


@contextmanager
def start(subject: Subject) -> Iterator[Ask]:
    with TemporaryFile() as log, located(subject) as (source, label), ExitStack() as stack:
        python = subject.python or sys.executable
        try:
            process = subprocess.Popen(
                [python, "-B", "-c", _BOOTSTRAP, child.__file__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
            )
        except OSError as error:
            cause = f"it cannot be run: {error.strerror}"
            raise BadInput(python, cause, "name the Python program of an environment") from None
        stack.callback(_stop, process)

        def send(message: object) -> Any:
            assert process.stdin and process.stdout
            try:
                pickle.dump(message, process.stdin, protocol=4)
                process.stdin.flush()
                return pickle.load(process.stdout)
            except (EOFError, OSError, pickle.UnpicklingError):
                cause = f"{python} ended while it ran {subject.expression}{_last_words(log)}"
                remedy = "check that the model runs there, and fits in memory"
                raise Refusal(subject.model.partition("::")[0], cause, remedy) from None

        yield asking(subject, source, label, send)


def asking(
    subject: Subject, source: dict[str, Any], label: Callable[[str], str], send: Callable[..., Any]
) -> Ask:
    """Turn a way to reach `child.Session.answer` into calls that return or raise."""

    def ask(method: str, *arguments: object) -> Any:
        failure, result = send((method, (source,) if method == "build" else arguments))
        if failure is None:
            return result
        cause, file, line = failure
        where = Position(label(file), line, 1) if file else subject.model.partition("::")[0]
        remedy = "check the code, or name another environment with --python or --old-python"
        raise Failed(where, cause, remedy)

    return ask


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.kill()  # It has nothing to save, and a framework can take seconds to shut down.
    with suppress(OSError), process:
        pass


def _last_words(log: IO[bytes]) -> str:
    log.seek(max(log.seek(0, os.SEEK_END) - 2000, 0))
    lines = log.read().decode(errors="replace").strip().splitlines()
    return f" ({lines[-1]})" if lines else ""


@contextmanager
def located(subject: Subject) -> Iterator[tuple[dict[str, Any], Callable[[str], str]]]:
    """What the child needs to import the model, and how to name one of its files in a message."""
    script = spec.parse(subject.model)
    importer = Importer(script.files, script.path)
    package_root, *nearby = map(str, importer.near)
    source = {
        "path": str(script.path),
        "module": importer.load(script.path).name,
        "expression": subject.expression,
        "first": [package_root, *map(os.path.abspath, subject.paths)],
        "last": nearby,
    }
    files = script.files
    if not isinstance(files, Revision):
        yield source, lambda file: files.label(Path(file))
        return
    with TemporaryDirectory(prefix="ckptfix-") as scratch:
        copy, top = str(_check_out(files, Path(scratch))), str(files.top)
        yield source | {"moved": (top, copy)}, lambda f: files.label(Path(f.replace(copy, top)))


def _check_out(revision: Revision, scratch: Path) -> Path:
    """Copy a revision's files, leaving the repository, its index and large files alone."""
    copy = scratch / "tree" / revision.top.name
    environment = os.environ | {"GIT_LFS_SKIP_SMUDGE": "1"}
    commands = [["checkout-index", "--all", f"--prefix={copy}/"]]
    if revision.revision:
        environment["GIT_INDEX_FILE"] = str(scratch / "index")
        commands.insert(0, ["read-tree", "--end-of-options", revision.revision])
    for command in commands:
        done = subprocess.run(
            ["git", *command], cwd=revision.top, env=environment, capture_output=True
        )
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip().partition("\n")[0]
            raise BadInput(revision.revision, f"git says: {said}", "check the revision out")
    # Git has no empty folders but for submodules, which are taken as they are on disk.
    for folder in [each for each in copy.rglob("*") if each.is_dir() and not any(each.iterdir())]:
        if not folder.is_symlink():
            folder.rmdir()
            folder.symlink_to(revision.top / folder.relative_to(copy))
    return copy
