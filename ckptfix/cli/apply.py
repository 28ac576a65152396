"""`ckptfix apply PLAN SRC DST`: a saved plan, on one checkpoint or on many."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from ckptfix.cli import many, options
from ckptfix.cli.output import Output
from ckptfix.errors import BadInput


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
    from ckptfix import batch, fix
    from ckptfix.cli.progress import progress_bar
    from ckptfix.plan import Plan

    places = _places(arguments)
    plan = Plan.load(arguments.plan)
    plan = plan.reverse() if arguments.reverse else plan
    writing = options.writing(arguments)
    if len(places) == 1 and not arguments.output:  # A failure is then the command's own.
        ((src, dst),) = places.items()
        with progress_bar(dst or src) as progress:
            report = fix.apply(plan, src, dst, writing, progress)
        results = [many.Result(batch.Outcome.of(src, dst, writing, report))]
    else:
        results = many.each(
            places,
            lambda src, dst, bar: many.Result(batch.rewrite_one(plan, src, dst, writing, bar)),
            output,
        )
    return many.finish(results, arguments.dry_run, output)


def _places(arguments: Namespace) -> many.Places:
    paths: list[str] = arguments.paths
    if arguments.output or arguments.in_place or len(paths) == 1:
        return many.places("ckptfix apply", arguments)
    if len(paths) == 2:
        return {paths[0]: paths[1]}
    cause = f"{len(paths)} checkpoints were named, and no place to write them"
    raise BadInput("ckptfix apply", cause, "add -o DIR or --in-place")
