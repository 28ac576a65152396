"""How well migrations generalise, and how well `check` does on a real history.

    python -m benchmarks.migrations corpus FOLDER [GLOB...]
    python -m benchmarks.migrations replay [VERSION...]

FOLDER holds refactors: `edits/*/case.json` and `releases/*.json`. Each is recorded, and counts as
general if its rules give the plans for every other size that was tried, with no size left fixed.

The replay commits successive releases of timm, and compares what `check` finds with the state
dicts that the census's models really have in each.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

from benchmarks import releases
from benchmarks.census import subjects
from ckptfix.analysis import spec
from ckptfix.analysis.program import Program
from ckptfix.collector import seldom_collecting
from ckptfix.errors import CkptfixError
from ckptfix.migrations.checking import check
from ckptfix.migrations.learning.fitting import Unlearnable
from ckptfix.migrations.learning.generalising import generalise
from ckptfix.migrations.learning.samples import Pair
from ckptfix.plan import Answers

IDENTITY = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid"]
TIMM = ["0.9.0", "0.9.1", "0.9.2", "0.9.5", "0.9.6", "0.9.7", "0.9.8"]


def _published(side: dict[str, str]) -> str:
    """A release's files are only read, so a wheel for another Python will do."""
    pip = {"PIP_PYTHON_VERSION": side["python"]} if "python" in side else {}
    with patch.dict(os.environ, pip):
        return f"{releases.sources(side['package'])}/{side['file']}::{side['call']}"


def _cases(folder: Path, globs: list[str]) -> Iterator[tuple[str, str, str, Answers]]:
    for path in [
        *sorted(folder.glob("edits/*/case.json")),
        *sorted(folder.glob("releases/*.json")),
    ]:
        name = path.parent.name if path.stem == "case" else path.stem
        case = json.loads(path.read_text())
        if case.get("expect") == "refused" or not any(fnmatchcase(name, x) for x in globs):
            continue
        if path.stem == "case":
            flags = list(pairwise(case["flags"]))
            maps, drop, fresh = ([v for k, v in flags if k == f"--{x}"] for x in Answers.__slots__)
            answers = Answers(tuple(tuple(x.split("=")) for x in maps), tuple(drop), tuple(fresh))
            yield name, f"{path.parent}/{case['old']}", f"{path.parent}/{case['new']}", answers
        else:
            old, new = _published(case["old"]), _published(case["new"])
            yield name, old, new, Answers((), tuple(case["dropped"]), tuple(case["fresh"]))


def _generality(old: str, new: str, answers: Answers) -> tuple[str, str]:
    before, after = spec.parse(old), spec.parse(new)
    try:
        pair = Pair(Program(before), str(before.expression), Program(after), str(after.expression))
        if questions := pair.base.plan(answers).questions:
            return "no plan", questions[0].message
        found = generalise(pair, answers)
    except CkptfixError as error:
        return "no plan", error.cause
    except Unlearnable as error:
        return "not recorded", str(error)
    arguments = pair.base.arguments
    sizes = [x for x in found.rewrite.only_if if type(arguments[x]) in (int, list, tuple)]
    details = f"{found.tried} tried, undo: {found.rewrite.undo is not None}"
    if found.rewrite.only_if:
        details += f", only if {dict(found.rewrite.only_if)}"
    if found.fixed or sizes:
        return "some sizes", f"{details}, fixed: {found.fixed}"
    return "general" if found.has_sizes else "has one size", details


def corpus(folder: Path, globs: list[str]) -> None:
    counts = Counter[str]()
    for name, old, new, answers in _cases(folder.resolve(), globs or ["*"]):
        start = time.process_time()
        verdict, details = _generality(old, new, answers)
        counts[verdict] += 1
        print(f"{verdict:13}{name:40}{time.process_time() - start:5.1f} s  {details}", flush=True)
    print(f"of {counts.total()}:", ", ".join(f"{n} {verdict}" for verdict, n in counts.items()))


def commit_release(top: Path, release: str) -> None:
    """Make a release the next commit of a repository."""
    name = release.partition("==")[0]
    shutil.rmtree(top / name, ignore_errors=True)
    shutil.copytree(releases.sources(release) / name, top / name)
    for words in (["init", "-q"], ["add", "-A"], [*IDENTITY, "commit", "-qm", release]):
        subprocess.run(["git", *words], cwd=top, check=True)


@seldom_collecting()
def _flagged(top: Path) -> tuple[set[str], int]:
    """The files whose models `check` reports for the last commit, and its number of notes."""
    os.chdir(top)
    verdict = check(top, "HEAD~", "HEAD")
    paths = {name.path for each in verdict.breaks for name in (each.subject.old, each.subject.new)}
    return paths, len(verdict.notes)


def replay(versions: list[str]) -> None:
    census = subjects.built_by(subjects.RELEASES["timm"])
    names = [each.name.partition("/")[2] for each in census]
    truths = {v: {x.name: x for x in subjects.built_by(f"timm=={v}", names)} for v in versions}
    totals = Counter[str]()
    with tempfile.TemporaryDirectory() as scratch:
        top = Path(scratch).resolve()
        commit_release(top, f"timm=={versions[0]}")
        for old, new in pairwise(versions):
            commit_release(top, f"timm=={new}")
            start = time.process_time()
            flagged, notes = _flagged(top)
            outcomes: dict[str, list[str]] = {}
            for name in sorted(truths[old].keys() & truths[new].keys()):
                before, after = truths[old][name], truths[new][name]
                broke = (before.shapes, before.parameters) != (after.shapes, after.parameters)
                found = any(f"/{path}::" in after.model for path in flagged)
                outcome = [["quiet", "false alarm"], ["miss", "found"]][broke][found]
                outcomes.setdefault(outcome, []).append(name)
            counts = {outcome: len(each) for outcome, each in outcomes.items()}
            totals.update(counts)
            print(f"{old} to {new}: {counts}, {notes} notes, {time.process_time() - start:.0f} s")
            for outcome in ("miss", "false alarm"):
                for name in outcomes.get(outcome, ()):
                    print(f"  {outcome}: {name}", flush=True)
    print(dict(totals))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["corpus", "replay"])
    parser.add_argument("words", nargs="*")
    arguments = parser.parse_args()
    if arguments.what == "replay":
        replay(arguments.words or TIMM)
    elif arguments.words:
        corpus(Path(arguments.words[0]), arguments.words[1:])
    else:
        parser.error("corpus needs a folder")


if __name__ == "__main__":
    main()
