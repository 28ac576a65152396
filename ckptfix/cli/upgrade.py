"""`ckptfix upgrade CHECKPOINT...`: from any recorded age to today's code."""

from __future__ import annotations

import os
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ckptfix.cli import options
from ckptfix.cli.output import Finding, Line, Output
from ckptfix.errors import BadInput

if TYPE_CHECKING:
    from ckptfix.migrations.checkpoints import Upgraded


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", metavar="CHECKPOINT", nargs="+", help="a file, a folder or hf://...")
    add("-o", "--output", metavar="DIR", help="write each checkpoint into here")
    add("--from", dest="start", metavar="VERSION", help="the last migration that its code had")
    add("--to", dest="end", metavar="VERSION", help="stop after this migration; 0 is before all")
    add("--migrations", metavar="DIR", help="where they are (default: in this repository)")
    add("--model", metavar="NAME", help="the model that saved it, if several fit")
    add("--config", metavar="FILE", help="a JSON or YAML file with the model's arguments")
    help_text = "an argument of the model that no shape shows"
    add("--set", metavar="NAME=VALUE", type=_setting, action="append", default=[], help=help_text)
    add("--key", metavar="PATH", help="where the model is, if several fit (such as 'teacher')")
    options.add_writing(parser)
    parser.set_defaults(partial=False)


def run(arguments: Namespace, output: Output) -> int:
    from ckptfix.batch import destinations
    from ckptfix.cli import report_view
    from ckptfix.cli.progress import progress_bar
    from ckptfix.config import read_config
    from ckptfix.migrations.checkpoints import upgrade_file
    from ckptfix.migrations.history import History
    from ckptfix.migrations.upgrading import Request

    folder, dry_run = arguments.output, arguments.dry_run
    if bool(folder) == arguments.in_place and (folder or not dry_run):
        raise BadInput(
            "ckptfix upgrade", "it needs one place to write", "give -o DIR or --in-place"
        )
    history = History.load(arguments.migrations or _usual_folder())
    start, end = (x and history.number(x) for x in (arguments.start, arguments.end))
    values = {**(read_config(arguments.config) if arguments.config else {}), **dict(arguments.set)}
    request = Request(start, end, arguments.model, values)
    places = destinations(arguments.paths, folder) if folder else dict.fromkeys(arguments.paths)
    results = []
    for src, dst in places.items():
        with progress_bar(dst or src) as progress:
            writing = options.writing(arguments, dst)
            results.append(upgrade_file(history, request, src, dst, writing, progress))
        if error := results[-1].outcome.error:
            output.error(error)
    output.result(
        text=(line for each in results for line in _text(each, dry_run)),
        data=lambda: {
            "checkpoints": [
                {**report_view.data(each.outcome, dry_run), **_data(each)} for each in results
            ]
        },
        findings=(
            Finding("info", each.outcome.src, "".join(text for text, _ in line))
            for each in results
            for line in _text(each, dry_run)
        ),
    )
    return max((x.outcome.error.exit_code for x in results if x.outcome.error), default=0)


def _text(result: Upgraded, dry_run: bool) -> Iterator[Line]:
    from ckptfix.cli import report_view

    outcome, upgrade = result
    if upgrade is None or outcome.error:
        return
    if upgrade.plan is None:
        copied = "" if dry_run or outcome.dst == outcome.src else f"; copied to {outcome.dst}"
        yield [("up to date: ", "bold"), (f"{outcome.src} is {upgrade}{copied}", "")]
        return
    yield [(f"{outcome.src}: ", "bold"), (str(upgrade), "")]
    if fresh := upgrade.plan.fresh:
        more = f" and {len(fresh) - 1} more" if fresh[1:] else ""
        yield [("note: ", "bold"), (f"left for the new code to initialise: {fresh[0]}{more}", "")]
    yield from report_view.text(outcome, dry_run)


def _data(result: Upgraded) -> dict[str, object]:
    if (upgrade := result.upgrade) is None:
        return {}
    lineage = upgrade.lineage
    return {
        "model": lineage.names[-1],
        "from": lineage.version(upgrade.start),
        "to": lineage.version(upgrade.end),
        "fresh": upgrade.plan.fresh if upgrade.plan else [],
    }


def _usual_folder() -> str:
    from pathlib import Path

    from ckptfix.migrations.repository.git import find_top
    from ckptfix.migrations.repository.settings import read_settings

    top = Path.cwd()
    with suppress(BadInput):  # An unpacked release has migrations too.
        top = find_top()
    return os.path.relpath(top / read_settings(top).migrations)


def _setting(text: str) -> tuple[str, Any]:
    import ast

    name, equals, value = text.partition("=")
    if not equals:
        raise ArgumentTypeError(f"expected NAME=VALUE, not {text!r}")
    try:
        return name, ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return name, value
