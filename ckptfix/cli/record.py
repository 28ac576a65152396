"""`ckptfix record`: write the migration for the changes since a revision."""

from __future__ import annotations

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from itertools import chain
from typing import TYPE_CHECKING

from ckptfix.cli import options
from ckptfix.cli.output import Finding, Line, Output, place, plural
from ckptfix.errors import BadInput, Refusal

if TYPE_CHECKING:
    from ckptfix.migrations.learning.generalising import Generalised
    from ckptfix.migrations.recording import Recorded


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--against", metavar="REV", help="the revision to start from (default: HEAD)")
    add("--name", metavar="WORDS", help="the file's name, after its number")
    options.add_answers(parser)
    add = parser.add_argument_group("changes that no rewrite is meant to make up for").add_argument
    add("--break", dest="broken", metavar="WHY", help="older checkpoints are given up")
    add(
        "--as-is", metavar="WHY", help="they stay as they are, though the model's behaviour changes"
    )


def run(arguments: Namespace, output: Output) -> int:
    from ckptfix.cli import questions
    from ckptfix.cli.plan_view import PlanView
    from ckptfix.migrations.recording import Recording
    from ckptfix.migrations.repository.git import find_top
    from ckptfix.plan import Answers, Plan

    reasons = [each for each in (arguments.broken, arguments.as_is) if each is not None]
    if len(reasons) > 1 or not all(reasons):
        raise BadInput("ckptfix record", "--break or --as-is takes a reason", "give just one")

    def settle(align: Callable[[Answers], Plan], answers: Answers) -> Answers:
        tried = [answers]

        def remembering(given: Answers) -> Plan:
            tried.append(given)
            return align(given)

        if not reasons:
            questions.settle(remembering, answers, output)
        return tried[-1]

    recording = Recording(find_top(), arguments.against)
    models = recording.models(options.answers(arguments), settle)
    views = {each.subject: PlanView(each.plan, each.sample.locate) for each in models}
    still_open = sum(len(each.plan.questions) for each in models) * (not reasons)
    done = None
    if not still_open:
        done = recording.write(
            models, arguments.name, arguments.broken or "", arguments.as_is or ""
        )
        views = {model.subject: views[model.subject] for model, _ in done.models if not reasons}
    notes = [(x.position, x.message) for x in recording.survey.notes.values()]
    notes += [(at, f"not checked: {why}") for at, why in recording.survey.reach.unreadable.items()]
    lines = [("note", f"{place(at)}: {text}" if at else text) for at, text in notes]
    lines += _summary(done) if done else ()
    path = os.path.relpath(done.path) if done and done.path else None
    output.result(
        text=chain(*(view.text() for view in views.values()), _labelled(lines)),
        data=lambda: {
            "migration": path,
            "removed": list(map(os.path.relpath, done.removed)) if done else [],
            "models": [{"model": str(x.new), **view.data()} for x, view in views.items()],
        },
        findings=chain(
            *(view.findings(subject.new.path, "info") for subject, view in views.items()),
            (Finding("info", path or ".", f"{label}: {text}") for label, text in lines),
        ),
    )
    if still_open:
        error = questions.unanswered(models[0].subject.new.path, still_open)
        raise Refusal(
            error.where, error.cause, f"{error.remedy}, or add --break WHY or --as-is WHY"
        )
    return 0


def _labelled(lines: list[tuple[str, str]]) -> Iterator[Line]:
    for label, text in lines:
        yield [(f"{label}: ", "bold green" if label == "recorded" else "bold"), (text, "")]


def _summary(done: Recorded) -> Iterator[tuple[str, str]]:
    for model, found in done.models:
        if found.has_rules:
            yield "covers", f"{model.subject.new.text} {_coverage(found)}"
    for path in done.removed:
        yield "removed", os.path.relpath(path)
    if done.path:
        yield "recorded", f"{os.path.relpath(done.path)}; commit it with the change"
    else:
        yield "nothing to record", "no change breaks a checkpoint"


def _coverage(found: Generalised) -> str:
    only = {*found.fixed, *found.rewrite.only_if}
    if found.tried == 1:
        return "only as it is built above"
    shown = f"({plural(found.tried, 'size')} tried)"
    return f"at any size {shown}" + f", but for other {', '.join(sorted(only))}" * bool(only)
