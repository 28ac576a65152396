"""`ckptfix diff OLD NEW`: what changed for the weights."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ckptfix.cli import options
from ckptfix.cli.output import Line, Output

if TYPE_CHECKING:
    from ckptfix.cli.plan_view import PlanView


def add_arguments(parser: ArgumentParser) -> None:
    options.add_models(parser)
    parser.add_argument("--checkpoint", metavar="SRC", help="learn the model's sizes from it")
    parser.add_argument("-o", "--output", metavar="PLAN", help="save the plan here")
    options.add_answers(parser)
    options.add_reading(parser)
    options.add_finding(parser)


def run(arguments: Namespace, output: Output) -> int:
    from ckptfix import comparing, usage
    from ckptfix.cli import questions
    from ckptfix.cli.plan_view import PlanView
    from ckptfix.plan import Answers

    usage.check_models(arguments.old, arguments.new)
    answers, saved = options.answers(arguments), arguments.output
    context = options.context(arguments, arguments.checkpoint)
    comparisons = comparing.compare(arguments.old, arguments.new, context, answers.drop)
    if saved or answers != Answers():  # Both are about the keys of one model.
        comparisons = [comparing.the_root(comparisons, arguments.old)]
    if saved:  # Only a plan that is kept is worth interrupting the user for.
        plans = [questions.settle(comparisons[0].plan_to_apply, answers, output)]
    else:
        plans = [each.plan(answers) for each in comparisons]
    views = [PlanView(plan, each.locate) for plan, each in zip(plans, comparisons)]
    still_open = sum(len(view.plan.questions) for view in views)
    if saved and not still_open:
        views[0].plan.save(saved)
    else:
        saved = None
    shown = _worth_showing(views, comparing.outermost([each.old for each in comparisons]))
    file = options.file_of(arguments.new)
    output.result(
        text=_text(shown, saved),
        data=lambda: {"plans": [view.data() for view in views], "saved": saved},
        findings=(finding for view in shown for finding in view.findings(file, "warning")),
    )
    if still_open:
        count = sum(len(view.plan.questions) for view in shown)
        raise questions.unanswered(file, count, name_the_class=len(shown) > 1)
    return 0


def _worth_showing(views: Sequence[PlanView], outermost: Sequence[bool]) -> list[PlanView]:
    """The whole models, and those of their parts that have something more to say."""
    shown = [view for view, is_root in zip(views, outermost) if is_root]
    for view in views:
        if view not in shown:
            told = {position for other in shown for position in other.positions()}
            asked = any(other.plan.questions for other in shown)
            if view.positions() - told or (view.plan.questions and not asked):
                shown.append(view)
    return shown


def _text(views: Sequence[PlanView], saved: str | None) -> Iterator[Line]:
    for view in views:
        if view is not views[0] and view.plan.changed:
            yield []
        yield from view.text()
    if saved:
        yield [("saved: ", "bold green"), (saved, "")]
