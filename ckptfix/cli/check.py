"""`ckptfix check`: the pre-commit hook and the gate for CI."""

from __future__ import annotations

import os
import shlex
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ckptfix.cli.output import Finding, Line, Output, place, plural, position_data

if TYPE_CHECKING:
    from ckptfix.cli.plan_view import PlanView
    from ckptfix.migrations.checking import Verdict


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "files",
        metavar="FILE",
        nargs="*",
        help="look only at the changes to these files or folders",
    )
    add("--against", "--from-ref", metavar="REV", help="the earlier revision (default: HEAD)")
    add("--to-ref", metavar="REV", help="the later revision (default: the work tree)")
    add("--staged", action="store_true", help="check what is staged, as a git hook does anyway")
    add("--absolute", action="store_true", help="with --format line, print absolute paths")


def run(arguments: Namespace, output: Output) -> int:
    from ckptfix.migrations.checking import check
    from ckptfix.migrations.repository import git
    from ckptfix.migrations.repository.settings import from_top

    top = git.find_top()
    against, to = arguments.against, arguments.to_ref
    if against is None and to is None:
        against, to = map(os.environ.get, ("PRE_COMMIT_FROM_REF", "PRE_COMMIT_TO_REF"))
    is_hook = "GIT_INDEX_FILE" in os.environ  # Git sets it for the hooks of a commit.
    if to is None and (arguments.staged or is_hook):
        to = git.INDEX
    files = [from_top(each, top) for each in arguments.files]
    verdict = check(top, against, to, files, whole=output.format == "json")
    views = _views(verdict)
    advice = _advice(verdict, against)
    findings = _findings(verdict, views, advice, os.path.relpath(top))
    output.result(
        text=_text(verdict, views, advice),
        data=lambda: _data(verdict, views, advice),
        findings=map(_absolute, findings) if arguments.absolute else findings,
    )
    return 0 if verdict.passed else 1


def _views(verdict: Verdict) -> list[PlanView]:
    if not verdict.breaks:
        return []
    from ckptfix.cli.plan_view import PlanView
    from ckptfix.migrations.glancing import is_partial

    return [PlanView(each.plan, each.sample.locate, is_partial(each)) for each in verdict.breaks]


def _advice(verdict: Verdict, against: str | None) -> str | None:
    if verdict.passed:
        return None
    command = shlex.join(["ckptfix", "record", *(["--against", against] if against else [])])
    if verdict.unstaged:
        return f"the migration is not staged; run `{shlex.join(['git', 'add', *verdict.unstaged])}`"
    if verdict.pending:
        return f"{verdict.pending[-1]} does not match the code any more; run `{command}` again"
    names = [each.subject.new.text for each in verdict.breaks]
    subject = ", ".join(names) if len(names) <= 3 else plural(len(names), "model")
    return f"this breaks the checkpoints of {subject}; run `{command}` to write their migration"


def _text(verdict: Verdict, views: list[PlanView], advice: str | None) -> Iterator[Line]:
    told: set[object] = set()
    for view in views:  # Models that share a changed part would each tell the same.
        if view.positions() - told or not view.positions():
            yield from view.text()
            told |= view.positions()
    for position, message in verdict.notes[:1]:
        where = f"{place(position)}: " if position else ""
        more = f" (and {len(verdict.notes) - 1} more)" if verdict.notes[1:] else ""
        yield [("note: ", "bold"), (where, "dim"), (message + more, "")]
    if advice:
        yield [("error: ", "bold red"), (advice, "")]


def _findings(
    verdict: Verdict, views: list[PlanView], advice: str | None, top: str
) -> Iterator[Finding]:
    files = [os.path.normpath(os.path.join(top, x.subject.new.path)) for x in verdict.breaks]
    found = [each for view, file in zip(views, files) for each in view.findings(file, "error")]
    yield from dict.fromkeys(found)
    for position, message in verdict.notes:
        yield Finding("info", position or top, message)
    if advice:
        pending = [os.path.normpath(os.path.join(top, each)) for each in verdict.pending]
        yield Finding("error", [*(x.where for x in found), *files, *pending[::-1]][0], advice)


def _absolute(finding: Finding) -> Finding:
    where = finding.where
    if isinstance(where, str):
        return finding._replace(where=os.path.abspath(where))
    return finding._replace(where=where._replace(path=os.path.abspath(where.path)))


def _data(verdict: Verdict, views: list[PlanView], advice: str | None) -> dict[str, object]:
    return {
        "passed": verdict.passed,
        "breaks": [
            {"model": str(each.subject.new), **view.data()}
            for each, view in zip(verdict.breaks, views)
        ],
        "notes": [{"message": text, "position": position_data(at)} for at, text in verdict.notes],
        "migrations": verdict.pending,
        "advice": advice,
    }
