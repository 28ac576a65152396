"""The options that several commands share."""

from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ckptfix.ast_extract import Context
    from ckptfix.fix import Options
    from ckptfix.plan import Answers, PathName


def add_models(parser: ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD", help="the old model: [REV:]FILE[::EXPRESSION]")
    parser.add_argument("new", metavar="NEW", help="the new model, written the same way")


def add_reading(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("reading the code").add_argument
    add("--config", metavar="FILE", help="a JSON or YAML file with the model's arguments")
    add("--path", metavar="DIR", action="append", default=[], help="also find imports here")


def add_finding(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("reading the checkpoint").add_argument
    add("--key", metavar="PATH", help="where the model is, if several fit (such as 'teacher')")
    add("--partial", action="store_true", help="accept one that holds only part of the model")


def add_answers(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("answers to questions (each can be repeated)").add_argument
    add("--map", metavar="OLD=NEW", type=_pair, action="append", help="pair tensors or modules")
    add("--drop", metavar="GLOB", action="append", help="old keys that have no place any more")
    add("--fresh", metavar="GLOB", action="append", help="new keys to leave out of the output")


def add_writing(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("writing").add_argument
    add("--dry-run", action="store_true", help="check everything, and write nothing")
    add("--in-place", action="store_true", help="replace the source, in place of an output")
    add("--force", action="store_true", help="replace any file at the output but a script")
    add("--again", action="store_true", help="rearrange what an earlier run has changed")
    add("--strip-prefix", action="store_true", help="remove 'module.' and its like from keys")
    add("--drop-optimizer", action="store_true", help="leave out all optimizer state")
    add("--jobs", metavar="N", type=_count, default=1, help="shards to write side by side")


def context(arguments: Namespace, checkpoint: PathName | None) -> Context:
    """From the options of `add_reading` and `add_finding`."""
    from ckptfix.comparing import gather

    return gather(checkpoint, arguments.config, arguments.path, arguments.partial, arguments.key)


def answers(arguments: Namespace) -> Answers:
    """From the options of `add_answers`."""
    from ckptfix.plan import Answers

    given = arguments.map, arguments.drop, arguments.fresh
    return Answers(*(tuple(each or ()) for each in given))


def writing(arguments: Namespace) -> Options:
    """From the options of `add_writing` and `add_finding`."""
    from ckptfix.fix import Options

    return Options(
        force=arguments.force,
        in_place=arguments.in_place,
        dry_run=arguments.dry_run,
        partial=arguments.partial,
        key=arguments.key,
        strip_prefix=arguments.strip_prefix,
        drop_optimizer=arguments.drop_optimizer,
        jobs=arguments.jobs,
        again=arguments.again,
    )


def file_of(model: str) -> str:
    return model.partition("::")[0]


def _pair(text: str) -> tuple[str, str]:
    old, equals, new = text.partition("=")
    if not equals:
        raise ArgumentTypeError(f"expected OLD=NEW, not {text!r}")
    return old, new


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"expected a number from 1 up, not {text!r}")
    return int(text)
