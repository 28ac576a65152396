"""Fix checkpoints across real refactors, and compare with the libraries' own conversions."""

from __future__ import annotations

import argparse
import hashlib
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from benchmarks import releases
from benchmarks.published.command import ckptfix
from benchmarks.published.refactors.cases import CASES, Case

VERDICTS = ("right", "refused", "crashed", "WRONG")


def _folder(case: Case) -> Path:
    digest = hashlib.sha256(repr(case).encode()).hexdigest()[:8]  # An edited case is made anew.
    return releases.CACHE / "refactors" / f"{case.name}-{digest}"


def _prepare(cases: list[Case]) -> None:
    """Make what the cache lacks, importing each release once."""
    missing = [case for case in cases if not (_folder(case) / "answer.safetensors").exists()]
    for step, side in (("old", "old"), ("answer", "new")):
        for release in sorted({getattr(case, side) for case in missing}):
            folders = {x.name: _folder(x) for x in missing if getattr(x, side) == release}
            releases.run([release], "benchmarks.published.refactors.answers:write", step, folders)


def _fault(written: Path, answer: Path) -> str | None:
    got, expected = load_file(written), load_file(answer)
    if stray := sorted(got.keys() ^ expected.keys()):
        return f"{len(stray)} keys are missing or unexpected, such as {stray[0]}"
    if wrong := [key for key in got if not np.array_equal(got[key], expected[key])]:
        return f"{len(wrong)} keys hold other values than the library gives, such as {wrong[0]}"
    return None


def _judge(case: Case, bare: bool, scratch: Path) -> tuple[str, str]:
    # Only a bare name may lean on the config that was saved beside the weights.
    source = Path(shutil.copy(_folder(case) / "model.safetensors", scratch))
    if bare:
        source = _folder(case) / source.name
    file, target = case.module.replace(".", "/") + ".py", scratch / "new.safetensors"
    call = case.call.partition("(")[0] if bare else case.call
    models = [f"{releases.sources(each) / file}::{call}" for each in (case.old, case.new)]
    flags = []
    if case.module.startswith("timm."):
        flags += ["--path", str(releases.sources(releases.TORCHVISION))]
    try:
        done = ckptfix(*models, source, target, *flags)
    except subprocess.TimeoutExpired as error:
        return "crashed", f"no answer in {error.timeout} s"
    again = ["ckptfix", "diff", *models, "--checkpoint", str(_folder(case) / source.name), *flags]
    said = f"{done.stdout.strip()}\n{shlex.join(again)}"
    if done.returncode not in (0, 1) or "Traceback" in done.stdout:
        return "crashed", said
    if done.returncode == 1:
        return ("WRONG", "refused, but left a file") if target.exists() else ("refused", said)
    fault = _fault(target, _folder(case) / "answer.safetensors")
    return ("WRONG", f"{fault}\n{said}") if fault else ("right", "")


def main() -> int:
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description=__doc__)
    parser.add_argument("only", nargs="*", default=["*"], help="globs of case names")
    parser.add_argument("--bare", action="store_true", help="name the class, without arguments")
    parser.add_argument("-v", "--verbose", action="store_true", help="print what ckptfix said")
    options = parser.parse_args()
    cases = [case for case in CASES if any(fnmatchcase(case.name, x) for x in options.only)]
    if not cases:
        parser.error("no case matches")
    _prepare(cases)
    if unanswered := [case.name for case in cases if not _folder(case).exists()]:
        parser.error(f"the libraries gave no answer for {', '.join(unanswered)}")

    count = Counter[str]()
    for case in cases:
        with tempfile.TemporaryDirectory() as scratch:
            verdict, said = _judge(case, options.bare, Path(scratch))
        count[verdict] += 1
        print(f"{verdict:8} {case.name}", flush=True)
        if options.verbose and said:
            print(said, end="\n\n", flush=True)
    print(f"of {len(cases)}: " + ", ".join(f"{count[each]} {each}" for each in VERDICTS))
    return int(bool(count["WRONG"] or count["crashed"]))


if __name__ == "__main__":
    sys.exit(main())
