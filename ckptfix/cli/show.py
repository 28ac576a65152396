"""`ckptfix show MODEL` or `CHECKPOINT`: its keys and shapes."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from ckptfix.cli import options
from ckptfix.cli.output import Output


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("target", metavar="MODEL|CHECKPOINT", help="a script or a checkpoint")
    parser.add_argument("--checkpoint", metavar="SRC", help="learn the model's sizes from it")
    options.add_reading(parser)
    options.add_finding(parser)


def run(arguments: Namespace, output: Output) -> int:
    from ckptfix import fix
    from ckptfix.cli import contents_view

    target = arguments.target
    if _is_checkpoint(target):
        contents_view.print_checkpoint(target, fix.describe(target), output)
    else:
        from ckptfix.ast_extract import extract
        from ckptfix.comparing import outermost

        models = extract(target, options.context(arguments, arguments.checkpoint))
        contents_view.print_models(options.file_of(target), models, outermost(models), output)
    return 0


def _is_checkpoint(target: str) -> bool:
    """Anything but a script counts, so that a damaged checkpoint is not blamed on its syntax."""
    return "::" not in target and not target.lower().endswith((".py", ".pyi", ".pyw"))
