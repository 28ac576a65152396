"""`ckptfix init`: the pre-commit hook, and tasks for editors."""

from __future__ import annotations

import os
from argparse import ArgumentParser, Namespace

from ckptfix.cli.output import Finding, Output

_NEXT = (
    "run `pre-commit install`, if this clone has no hook yet",
    "PyCharm keeps external tools outside projects: copy {tools} to `tools` in its config folder",
)


def add_arguments(parser: ArgumentParser) -> None:
    """It takes none."""


def run(arguments: Namespace, output: Output) -> int:
    from ckptfix.migrations.repository.git import find_top
    from ckptfix.migrations.setting_up import PYCHARM, set_up

    top = find_top()
    done = {os.path.relpath(top / name): status for name, status in set_up(top).items()}
    is_new = any(status != "unchanged" for status in done.values())
    advice = [each.format(tools=os.path.relpath(top / PYCHARM)) for each in _NEXT * is_new]
    output.result(
        text=[
            *([(f"{status}: ", "bold"), (path, "")] for path, status in done.items()),
            *([("next: ", "bold green"), (each, "")] for each in advice),
        ],
        data=lambda: {"files": done, "next": advice},
        findings=(Finding("info", path, status) for path, status in done.items()),
    )
    return 0
