"""Check that `diff` reports no change for timm models whose keys stayed the same."""

from __future__ import annotations

import argparse
import sys
from collections import Counter

import ckptfix
from benchmarks.census import subjects
from benchmarks.census.scoring import OutOfTime, last_words, patience
from benchmarks.census.subjects import Subject
from ckptfix.errors import CkptfixError
from ckptfix.recipes import Take

EARLIER = "timm==1.0.22"
VERDICTS = ("quiet", "asked", "ALARM", "crashed", "really changed")


def _judge(old: Subject, new: Subject) -> tuple[str, str]:
    if (old.shapes, old.parameters, old.ties) != (new.shapes, new.parameters, new.ties):
        return "really changed", ""
    try:
        with patience():
            plan = ckptfix.diff(old.model, new.model, paths=new.paths)
    except CkptfixError as error:
        return "asked", f"{error.where}: {error.cause}"
    except (Exception, OutOfTime) as error:
        return "crashed", last_words(error)
    if plan.questions:
        return "asked", f"{plan.questions[0].position}: {plan.questions[0].message}"
    if plan.changed:
        moved = (f"{key} = {x.recipe}" for key, x in plan.rules.items() if x.recipe != Take(key))
        return "ALARM", next(moved, "keys were dropped, merged or reordered")
    return "quiet", ""


def main() -> int:
    parser = argparse.ArgumentParser(prog=f"python -m {__spec__.name}", description=__doc__)
    parser.add_argument("only", nargs="*", default=["*"], help="globs of model names")
    parser.add_argument("--held-out", action="store_true", help="score the quarter kept aside")
    options = parser.parse_args()

    names = [each.name.partition("/")[2] for each in subjects.built_by(subjects.RELEASES["timm"])]
    earlier = {each.name: each for each in subjects.built_by(EARLIER, names)}
    count = Counter[str]()
    for new in subjects.chosen("timm", options.only, options.held_out):
        if new.name in earlier:
            verdict, why = _judge(earlier[new.name], new)
            count[verdict] += 1
            if verdict != "quiet":
                print(f"{verdict:8} {new.name} {why:.400}", flush=True)
    if not count:
        parser.error("no model matches")
    print(f"of {count.total()}: " + ", ".join(f"{count[each]} {each}" for each in VERDICTS))
    return int(bool(count["asked"] or count["ALARM"] or count["crashed"]))


if __name__ == "__main__":
    sys.exit(main())
