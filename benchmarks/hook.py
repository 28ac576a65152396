"""`ckptfix check` in a repository that holds a published library.

    python -m benchmarks.hook times [--release R] [--lines LEAST MOST] [--runs N]
    python -m benchmarks.hook history [--lines LEAST MOST] [--runs N]
    python -m benchmarks.hook agreement [--release R] [--lines LEAST MOST] [--runs N]
    python -m benchmarks.hook install

`times` makes everyday edits in every model file of that length, and times whole processes.
`history` times the changes that those files really had between releases, one file at a time.
`agreement` makes random edits, and compares the hook's verdict with that on the whole models.
`install` has pre-commit install the hook from this repository.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, pairwise
from pathlib import Path
from random import Random
from statistics import median

from benchmarks.edits import ModelFile
from benchmarks.migrations import IDENTITY, commit_release
from benchmarks.releases import ROOT, sources
from ckptfix.collector import seldom_collecting
from ckptfix.migrations.checking import check
from ckptfix.migrations.repository.git import INDEX

TIMM = "timm==1.0.32"
HISTORY = [f"timm==1.0.{patch}" for patch in range(28, 33)]
TARGET = 0.7  # Seconds, for a changed model file.

# Edits of timm that touch no model: a file, a text in it, and its replacement.
NO_MODEL = {
    "nothing": ("timm/version.py", "", ""),
    "a comment in a model": ("timm/models/swin_transformer.py", "class Swin", "# .\nclass Swin"),
    "a scheduler": ("timm/scheduler/cosine_lr.py", "0.5 *", "0.25 *"),
    "an optimizer": ("timm/optim/lamb.py", "1e-6", "1e-7"),
    "an augmentation": ("timm/data/mixup.py", "0.5", "0.25"),
    "a loss, which is a module": ("timm/loss/cross_entropy.py", "loss.mean()", "loss.sum()"),
}


@contextmanager
def _staged(path: Path, text: str) -> Iterator[None]:
    before = path.read_text()
    for each in (text, before):
        path.write_text(each)
        subprocess.run(["git", "add", path], check=True)
        if each is text:
            yield


def _timed(runs: int) -> tuple[float, int]:
    """The least time of a whole process, and its exit code."""
    spans = []
    for _ in range(runs):
        start = time.perf_counter()
        command = [sys.executable, "-m", "ckptfix", "check", "--staged"]
        done = subprocess.run(command, capture_output=True, check=False)
        spans.append(time.perf_counter() - start)
    return min(spans), done.returncode


def _model_files(least: int, most: int) -> Iterator[tuple[Path, ModelFile]]:
    for path in sorted(Path().glob("*/models/**/*.py")):
        text = path.read_text()
        if least <= text.count("\n") <= most and not path.name.startswith("modular"):
            if (file := ModelFile(text)).classes:
                yield path, file


def times(lines: list[int], runs: int) -> None:
    for title, (name, old, new) in NO_MODEL.items() if Path("timm").exists() else ():
        text = Path(name).read_text()
        assert old in text, title
        with _staged(Path(name), text.replace(old, new) + "\n"):
            print("{:28}{:6.3f} s, exit {}".format(title, *_timed(3 * runs)), flush=True)
    spans = defaultdict(list)
    for path, file in _model_files(*lines):
        for kind, text, breaks in file.everyday():
            with _staged(path, text):
                span, code = _timed(runs)
            spans[kind].append(span)
            if span >= TARGET or code != breaks:
                print(f"  {path}: {kind}: {span:.2f} s, exit {code}", flush=True)
    for kind, each in [*sorted(spans.items()), ("all", list(chain(*spans.values())))]:
        _summarise(kind, each)


def _summarise(title: str, spans: list[float]) -> None:
    met = f"{sum(span < TARGET for span in spans)} of {len(spans)} under {TARGET} s"
    print(f"{title:24}median {median(spans):.2f} s, most {max(spans):.2f} s, {met}")


def history(lines: list[int], runs: int) -> None:
    spans = []
    for old, new in pairwise(HISTORY):
        commit_release(Path.cwd(), new)
        for path, file in _model_files(*lines):
            earlier = sources(old) / path
            if earlier.exists() and earlier.read_text() != file.text:
                path.write_text(earlier.read_text())
                subprocess.run(["git", *IDENTITY, "commit", "-qam", old], check=True)
                with _staged(path, file.text):
                    span, code = _timed(runs)
                subprocess.run(["git", "reset", "-q", "--hard", "HEAD~"], check=True)
                spans.append(span)
                print(f"  {new} {path}: {span:.2f} s, exit {code}", flush=True)
    _summarise("all", spans)


def agreement(lines: list[int], runs: int) -> None:
    counts = Counter[str]()
    for path, file in _model_files(*lines):
        for seed in range(runs):
            kind, text = file.mutated(Random(f"{path.name} {seed}"))
            if text != file.text:
                with _staged(path, text), seldom_collecting():
                    quick, whole = (check(Path.cwd(), None, INDEX, whole=x) for x in (False, True))
                outcome = [["break", "missed"], ["only the hook", "quiet"]][whole.passed][
                    quick.passed
                ]
                counts[outcome] += 1
                if quick.passed != whole.passed:
                    print(f"  {outcome}: {path}, seed {seed}, {kind}", flush=True)
    print(dict(counts))


_MODEL = """\
from torch import nn

class Net(nn.Module):
    def __init__(self, width=8):
        super().__init__()
        self.fc = nn.Linear(width, 2)

    def forward(self, x):
        return self.fc(x).relu()
"""


def install(top: Path) -> None:
    """It downloads ckptfix's dependencies, as pre-commit makes an environment for the hook."""
    environment = {**os.environ, "PRE_COMMIT_HOME": str(top / ".git" / "hook-cache")}

    def run(*words: str) -> int:
        return subprocess.run(words, cwd=top, env=environment, check=False).returncode

    def commit(title: str, model: str, wanted: int) -> None:
        print(f"--- {title}", flush=True)
        (top / "model.py").write_text(model)
        run("git", "add", "-A")
        if run("git", *IDENTITY, "commit", "-qm", title) != wanted:
            sys.exit(f"WRONG: {title}")

    revision = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=ROOT, text=True).strip()
    config = f"repos:\n- repo: {ROOT.as_uri()}\n  rev: {revision}\n  hooks:\n  - id: ckptfix\n"
    (top / ".pre-commit-config.yaml").write_text(config)
    run("git", "init", "-q")
    run(sys.executable, "-m", "pre_commit", "install")
    commit("the first commit passes", _MODEL, 0)
    commit("another activation passes", _MODEL.replace("relu", "tanh"), 0)
    commit("a rename is blocked", _MODEL.replace("fc", "head"), 1)
    run(sys.executable, "-m", "ckptfix", "record")
    commit("with its migration, it passes", _MODEL.replace("fc", "head"), 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["times", "history", "agreement", "install"])
    parser.add_argument("--release", default=TIMM)
    parser.add_argument("--lines", type=int, nargs=2, default=[850, 1250])
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        top = Path(scratch).resolve()
        if arguments.what == "install":
            return install(top)
        commit_release(top, arguments.release)
        os.chdir(top)
        # As an installed package has it: compiled.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = str(top / ".git" / "compiled")
        part = {"times": times, "history": history, "agreement": agreement}[arguments.what]
        part(arguments.lines, arguments.runs)


if __name__ == "__main__":
    main()
