"""The command line: the table of commands, and the one error boundary.

A command is a module of this package with `add_arguments(parser)` and `run(arguments, output)`,
which returns the exit code. Only the chosen command is imported.
"""

from __future__ import annotations

import argparse
import io
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import NoReturn

from ckptfix import __version__
from ckptfix.cli.output import FORMATS, Output
from ckptfix.errors import BadInput, CkptfixError

COMMANDS = {
    "fix": "Rewrite a checkpoint of the old model for the new one",
    "diff": "Show what changed for the weights, and save the plan",
    "apply": "Apply a saved plan to checkpoints, without the source code",
    "show": "Show the keys and shapes of a model or a checkpoint",
    "verify": "Run both models with their checkpoints, and compare the outputs",
    "check": "Fail if the changes since a revision break checkpoints, and no migration covers them",
    "record": "Write the migration for those changes into the repository",
    "upgrade": "Bring checkpoints of any recorded age up to today's code",
    "export": "Print a standalone converter and load hook for a saved plan",
    "init": "Set up the pre-commit hook and editor tasks",
}

BUG, INTERRUPTED, BROKEN_PIPE = 3, 130, 141

_HELP = """\
usage: ckptfix OLD NEW SRC DST [options]     (short for `ckptfix fix`)
       ckptfix COMMAND ...

Repair checkpoints after a model's code has been refactored.

commands:
{commands}

OLD and NEW are models, written [REV:]FILE[::EXPRESSION]:
  ckptfix HEAD:model.py model.py old.pt new.pt
  ckptfix old.py::Net 'new.py::Net(depth=12)' old.ckpt new.ckpt

`ckptfix COMMAND --help` lists a command's options; `ckptfix --version` gives the version."""


def main(argv: Sequence[str]) -> int:
    """Run one command, and return its exit code with all its output flushed."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    output = Output()
    try:
        try:
            return _dispatch(list(argv), output)
        finally:
            sys.stdout.flush()
    except CkptfixError as error:
        output.error(error)
        return error.exit_code
    except KeyboardInterrupt:
        print("ckptfix: interrupted", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:
        return BROKEN_PIPE
    except OSError as error:
        where = str(error.filename or "ckptfix")
        output.error(BadInput(where, error.strerror or str(error), "put that right and run again"))
        return BadInput.exit_code
    except (Exception, SystemExit):
        import traceback

        traceback.print_exc()
        print(f"This is a bug in ckptfix {__version__}. Please report it.", file=sys.stderr)
        return BUG
    finally:
        with suppress(OSError):
            sys.stderr.flush()


class _Parser(argparse.ArgumentParser):
    def __init__(self, name: str) -> None:
        # To find the terminal's width, argparse would import all of shutil for every command.
        unsized = partial(argparse.HelpFormatter, width=80)
        about = COMMANDS[name] + "."
        super().__init__(
            f"ckptfix {name}", None, about, formatter_class=unsized, allow_abbrev=False
        )

    def format_help(self) -> str:
        self.formatter_class = argparse.HelpFormatter
        return super().format_help()

    def error(self, message: str) -> NoReturn:
        raise BadInput(self.prog, message, f"see `{self.prog} --help`")


def _dispatch(words: list[str], output: Output) -> int:
    if not words or words[0] in ("-h", "--help"):
        commands = "\n".join(f"  {name:9}{summary}" for name, summary in COMMANDS.items())
        print(_HELP.format(commands=commands), file=sys.stdout if words else sys.stderr)
        return 0 if words else BadInput.exit_code
    if words[0] == "--version":
        print(f"ckptfix {__version__}")
        return 0
    count = 2 if words[0] == "--format" else int(words[0].startswith("--format="))
    if count and words[count:] and words[count] in COMMANDS:  # Every command takes it.
        words.insert(0, words.pop(count))
    if words[0] not in COMMANDS and words[0].isalpha():  # A script's name has a dot.
        raise BadInput(words[0], "there is no such command", f"use one of {', '.join(COMMANDS)}")
    name = words.pop(0) if words[0] in COMMANDS else "fix"
    command = import_module(f"ckptfix.cli.{name}")
    parser = _Parser(name)
    command.add_arguments(parser)
    parser.add_argument("--format", choices=FORMATS, default="text", help="how results are printed")
    try:
        arguments = parser.parse_intermixed_args(words)
    except SystemExit:  # How argparse ends `--help`.
        return 0
    output.format = arguments.format
    exit_code: int = command.run(arguments, output)
    return exit_code
