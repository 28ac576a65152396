"""`ckptfix apply PLAN SRC DST`: a saved plan, on one checkpoint or on many."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ckptfix.cli import options
from ckptfix.cli.output import Line, Output, plural
from ckptfix.errors import BadInput

if TYPE_CHECKING:
    from ckptfix.batch import Outcome
    from ckptfix.plan import Plan


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = (
        "ckptfix apply PLAN SRC DST [options]\n"
        "       ckptfix apply PLAN SRC... (-o DIR | --in-place) [options]"
    )
    parser.add_argument("plan", metavar="PLAN", help="a plan that `ckptfix diff -o` saved")
    parser.add_argument("paths", metavar="SRC", nargs="+", help="a file, a folder or hf://...")
    parser.add_argument("-o", "--output", metavar="DIR", help="write each checkpoint into here")
    parser.add_argument("--reverse", action="store_true", help="undo the plan")
    options.add_finding(parser)
    options.add_writing(parser)


def run(arguments: Namespace, output: Output) -> int:
    from ckptfix.plan import Plan

    places = _places(arguments)
    plan = Plan.load(arguments.plan)
    outcomes = _rewrite(plan.reverse() if arguments.reverse else plan, places, arguments, output)
    print_outcomes(outcomes, arguments.dry_run, output)
    return max((each.error.exit_code for each in outcomes if each.error), default=0)


def _places(arguments: Namespace) -> dict[str, str | None]:
    """Each source's destination, which is None in place."""
    from ckptfix.batch import destinations

    paths: list[str] = arguments.paths
    if arguments.output and arguments.in_place:
        raise BadInput("ckptfix apply", "--in-place takes the place of -o", "give only one")
    if arguments.output:
        return dict(destinations(paths, arguments.output))
    if arguments.in_place or len(paths) == 1:
        return dict.fromkeys(paths)
    if len(paths) == 2:
        return {paths[0]: paths[1]}
    cause = f"{len(paths)} checkpoints were named, and no place to write them"
    raise BadInput("ckptfix apply", cause, "add -o DIR or --in-place")


def _rewrite(
    plan: Plan, places: dict[str, str | None], arguments: Namespace, output: Output
) -> list[Outcome]:
    from ckptfix import batch, fix
    from ckptfix.cli.progress import progress_bar

    outcomes = []
    for number, (src, dst) in enumerate(places.items(), 1):
        writing = options.writing(arguments, dst)
        if len(places) == 1 and not arguments.output:
            with progress_bar(dst or src) as progress:
                return [
                    batch.Outcome(src, dst or src, fix.apply(plan, src, dst, writing, progress))
                ]
        with progress_bar(f"{number}/{len(places)} {dst or src}") as progress:
            outcomes.append(batch.rewrite_one(plan, src, dst, writing, progress))
        if error := outcomes[-1].error:
            output.error(error)
    return outcomes


def print_outcomes(outcomes: Sequence[Outcome], dry_run: bool, output: Output) -> None:
    from ckptfix.cli import report_view

    def text() -> Iterator[Line]:
        for outcome in outcomes:
            yield from report_view.text(outcome, dry_run)
        if len(outcomes) > 1:
            counts = Counter(report_view.status(outcome, dry_run) for outcome in outcomes)
            totals = ", ".join(f"{count} {status}" for status, count in counts.items())
            yield [(f"{plural(len(outcomes), 'checkpoint')}: ", "bold"), (totals, "")]

    output.result(
        text=text(),
        data=lambda: {"checkpoints": [report_view.data(each, dry_run) for each in outcomes]},
        findings=(found for each in outcomes for found in report_view.findings(each, dry_run)),
    )
