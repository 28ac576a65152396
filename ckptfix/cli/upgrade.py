"""`ckptfix upgrade CHECKPOINT...`: from any recorded age to today's code."""

from __future__ import annotations

import os
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ckptfix.cli import many, options
from ckptfix.cli.output import Line, Output
from ckptfix.errors import BadInput

if TYPE_CHECKING:
    from ckptfix.migrations.checkpoints import Upgraded
    from ckptfix.migrations.history import History
    from ckptfix.rewriting.copying import Progress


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
    from ckptfix.config import read_config
    from ckptfix.migrations.checkpoints import upgrade_file
    from ckptfix.migrations.history import History
    from ckptfix.migrations.upgrading import Request

    if not (arguments.output or arguments.in_place or arguments.dry_run):
        raise BadInput("ckptfix upgrade", "it needs a place to write", "give -o DIR or --in-place")
    places, writing = many.places("ckptfix upgrade", arguments), options.writing(arguments)
    history = History.load(arguments.migrations or _usual_folder())
    start, end = (x and history.number(x) for x in (arguments.start, arguments.end))
    config = read_config(arguments.config) if arguments.config else {}
    request = Request(start, end, arguments.model, dict(arguments.set), config)
    _check_names(request.values, history)

    def upgrade(src: str, dst: str | None, progress: Progress | None) -> many.Result:
        result = upgrade_file(history, request, src, dst, writing, progress)
        return many.Result(result.outcome, list(_text(result, arguments.dry_run)), _data(result))

    return many.finish(many.each(places, upgrade, output), arguments.dry_run, output)


def _check_names(names: Iterable[str], history: History) -> None:
    """A misspelt name would leave the value to a config, or to nothing."""
    known = {name for lineage in history.lineages for name in lineage.arguments()}
    lists = {re.sub(r"(_\d+)+$", "", name) for name in known}
    for name in names:
        if name not in known | lists:
            remedy = f"name one of {', '.join(sorted(known))}" if known else "leave it out"
            raise BadInput(f"--set {name}", "no migration depends on such an argument", remedy)


def _text(result: Upgraded, dry_run: bool) -> Iterator[Line]:
    from ckptfix.cli import report_view

    outcome, upgrade = result
    if upgrade and outcome.report and outcome.report.up_to_date:
        copied = report_view.copied(outcome, dry_run)
        yield [("up to date: ", "bold"), (f"{outcome.src} is {upgrade}{copied}", "")]
        return
    if upgrade and not outcome.error:
        yield [(f"{outcome.src}: ", "bold"), (str(upgrade), "")]
        if fresh := upgrade.plan and upgrade.plan.fresh:
            more = f" and {len(fresh) - 1} more" if fresh[1:] else ""
            note = f"left for the new code to initialise: {fresh[0]}{more}"
            yield [("note: ", "bold"), (note, "")]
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
