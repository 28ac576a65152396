"""`ckptfix fix OLD NEW SRC DST`: the main job."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from itertools import chain
from typing import TYPE_CHECKING

from ckptfix.cli import options, verify
from ckptfix.cli.output import Output

if TYPE_CHECKING:
    from ckptfix.plan import PathName


def add_arguments(parser: ArgumentParser) -> None:
    options.add_models(parser)
    parser.add_argument("src", metavar="SRC", help="the checkpoint: a file, a folder or hf://...")
    parser.add_argument("dst", metavar="DST", nargs="?", help="where to write the new one")
    options.add_answers(parser)
    options.add_reading(parser)
    options.add_finding(parser)
    options.add_writing(parser)
    verify.add_running(parser, optional=True)


def run(arguments: Namespace, output: Output) -> int:
    from ckptfix.fix import opened

    with opened(arguments.src) as source:
        return _fix(source, arguments, output)


def _fix(source: PathName, arguments: Namespace, output: Output) -> int:
    from ckptfix import comparing, fix, usage
    from ckptfix.batch import Outcome
    from ckptfix.cli import questions, report_view
    from ckptfix.cli.plan_view import PlanView
    from ckptfix.cli.progress import progress_bar

    src, dst = arguments.src, arguments.dst
    writing = options.writing(arguments)
    gate = verify.Gate.wanted(arguments)
    usage.check_models(arguments.old, arguments.new)
    fix.check_paths(src, dst, writing)
    context, answers = options.context(arguments, source), options.answers(arguments)
    comparison = comparing.compare_one(arguments.old, arguments.new, source, context, answers)
    plan = questions.settle(comparison.plan_to_apply, answers, output)
    view = PlanView(plan, comparison.locate)
    file = options.file_of(arguments.new)
    if plan.questions:
        output.result(
            text=view.text(),
            data=lambda: {"plan": view.data(), "checkpoint": None},
            findings=view.findings(file, "warning"),
        )
        raise questions.unanswered(src, len(plan.questions))
    if gate:
        writing = gate.guarding(plan, writing)
    with progress_bar(dst or src) as progress:
        outcome = Outcome.of(src, dst, writing, fix.apply(plan, source, dst, writing, progress))
    dry_run, verdict = writing.dry_run, gate.verdict if gate else None
    output.result(
        text=chain(view.text(), verify.text(verdict), report_view.text(outcome, dry_run)),
        data=lambda: {
            "plan": view.data(),
            "checkpoint": report_view.data(outcome, dry_run),
            **verify.data(verdict),
        },
        findings=chain(
            view.findings(file, "info"),
            verify.findings(verdict, dst or src),
            report_view.findings(outcome, dry_run),
        ),
    )
    return 0
