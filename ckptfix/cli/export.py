"""`ckptfix export PLAN`: a converter that needs nothing of ckptfix."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from ckptfix.cli.output import Line, Output


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("plan", metavar="PLAN", help="a plan that `ckptfix diff -o` saved")
    parser.add_argument("--reverse", action="store_true", help="convert from new to old")


def run(arguments: Namespace, output: Output) -> int:
    from ckptfix.migrations.export import export
    from ckptfix.plan import Plan

    plan = Plan.load(arguments.plan)
    code = export(plan.reverse() if arguments.reverse else plan)
    # A Python file must not depend on the encoding of a terminal; only literals hold such text.
    code = code.encode("ascii", "backslashreplace").decode()
    lines: list[Line] = [[(line, "")] for line in code.splitlines()]
    if output.format != "json":  # Code has no findings.
        output.format = "text"
    output.result(text=lines, data=lambda: {"code": code}, findings=())
    return 0
