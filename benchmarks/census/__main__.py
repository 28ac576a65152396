"""Compare the keys, shapes, ties and parameter order that ckptfix reads with the real ones."""

from __future__ import annotations

import argparse
import sys
from collections import Counter
from statistics import median

from benchmarks import releases
from benchmarks.census import subjects
from benchmarks.census.scoring import VERDICTS, Score, judge

SHOWN = 4  # Lines of one kind for one model.


def _print_model(score: Score, verbose: bool) -> None:
    details = {"differs": score.differences[:1]}
    if verbose:
        details = {
            "differs": score.differences,
            "gap": score.gaps,
            "failure": score.failures,
            "unused": score.unused if score.reading else [],
        }
    if any(details.values()):
        print(f"{score.verdict:9}{score.name}  ({score.reading:.1f} s + {score.tracing:.1f} s)")
    for kind, lines in details.items():
        for line in lines[:SHOWN]:
            print(f"    {kind}: {line.replace(f'{releases.CACHE}/sources/', ''):.300}")
        if len(lines) > SHOWN:
            print(f"    {kind}: and {len(lines) - SHOWN} more")
    sys.stdout.flush()


def _row(title: str, scores: list[Score]) -> list[object]:
    count = Counter(each.verdict for each in scores)
    parameters = sum(each.parameters for each in scores)
    unused = sum(len(each.unused) for each in scores)
    return [
        title,
        len(scores),
        *(count[verdict] for verdict in VERDICTS),
        sum(bool(each.gaps) for each in scores),
        f"{1 - unused / parameters:.1%}" if parameters else "-",
        f"{median(each.reading for each in scores):.2f} s",
        f"{median(each.tracing for each in scores):.2f} s" if parameters else "-",
    ]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.census", description=__doc__)
    parser.add_argument("only", nargs="*", default=["*"], help="globs, as 'timm/*' or 'Bert*'")
    parser.add_argument("--held-out", action="store_true", help="score the quarter kept aside")
    parser.add_argument("--keys-only", action="store_true", help="do not follow the dataflow")
    parser.add_argument("--list", action="store_true", help="print the models as they are typed")
    parser.add_argument("-v", "--verbose", action="store_true", help="print gaps and failures")
    options = parser.parse_args()

    scores: dict[str, list[Score]] = {}
    for library in subjects.RELEASES:
        for subject in subjects.chosen(library, options.only, options.held_out):
            if options.list:
                print(subject.model)
            else:
                scores.setdefault(library, []).append(judge(subject, not options.keys_only))
                _print_model(scores[library][-1], options.verbose)
    if options.list:
        return 0
    if not scores:
        parser.error("no model matches")
    every = [score for each in scores.values() for score in each]
    heading = ["", "models", *VERDICTS, "with gaps", "in use", "reading", "tracing"]
    for title, *cells in [heading, *(_row(*each) for each in {**scores, "all": every}.items())]:
        print(f"{title:13}" + "".join(f"{cell:>10}" for cell in cells))
    return int(any(each.verdict in ("WRONG", "crashed") for each in every))


if __name__ == "__main__":
    sys.exit(main())
