"""The four output formats. Whatever came from a user's files is printed as text, and only that."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple, TextIO

from ckptfix.errors import CkptfixError, Position

FORMATS = ("text", "json", "line", "github")

Span = tuple[str, str]  # Text, and its style as rich names it.
Line = Sequence[Span]
Severity = Literal["error", "warning", "info"]


class Finding(NamedTuple):
    """One thing to point at in an editor or a pull request."""

    severity: Severity
    where: Position | str  # A string is a whole file.
    message: str


class Output:
    """Prints results to stdout, and errors to stderr."""

    def __init__(self, format: str = "text") -> None:
        self.format = format

    def result(
        self, *, text: Iterable[Line], data: Callable[[], object], findings: Iterable[Finding]
    ) -> None:
        """Print one of three views. Pass generators, and the other two are never worked out."""
        self._print(sys.stdout, text, data, findings)

    def error(self, error: CkptfixError) -> None:
        advice = f"{error.cause}; {error.remedy}"
        where = place(error.where)
        self._print(
            sys.stderr,
            [[("error: ", "bold red"), (f"{where}: ", "bold"), (advice, "")]],
            lambda: {"error": error_data(error)},
            [Finding("error", error.where, advice)],
        )

    def _print(
        self,
        stream: TextIO,
        text: Iterable[Line],
        data: Callable[[], object],
        findings: Iterable[Finding],
    ) -> None:
        if self.format == "text":
            print_lines(text, stream)
        elif self.format == "json":
            import json

            print(json.dumps(data(), indent=2 if stream.isatty() else None), file=stream)
        else:
            spell = _as_line if self.format == "line" else _as_annotation
            stream.writelines(spell(finding) + "\n" for finding in findings)
        stream.flush()


def print_lines(lines: Iterable[Line], stream: TextIO) -> None:
    spans = [
        span
        for line in lines
        for span in (*((printable(text), style) for text, style in line), ("\n", ""))
    ]
    if stream.isatty() and not os.environ.get("NO_COLOR"):
        from rich.console import Console
        from rich.text import Text

        Console(file=stream).print(Text.assemble(*spans), end="", soft_wrap=True)
    else:
        stream.write("".join(text for text, _ in spans))


def printable(text: str) -> str:
    """Text with line breaks, terminal escapes and invisible characters spelled out."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def place(where: Position | str) -> str:
    """A position as short as it can be typed from here."""
    return str(where._replace(path=_nearby(where.path)) if isinstance(where, Position) else where)


def position_data(position: Position | None) -> dict[str, object] | None:
    return position._asdict() if position else None


def error_data(error: CkptfixError) -> dict[str, object]:
    return {"where": str(error.where), "cause": error.cause, "remedy": error.remedy}


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _nearby(path: str) -> str:
    return path.removeprefix(os.path.join(os.getcwd(), ""))


def _as_line(finding: Finding) -> str:
    where = finding.where if isinstance(finding.where, Position) else Position(finding.where, 1, 1)
    return printable(f"{where}: {finding.severity}: {finding.message}")


def _as_annotation(finding: Finding) -> str:
    """A workflow command of GitHub Actions."""
    where = finding.where
    path = _nearby(where.path if isinstance(where, Position) else where)
    properties = "file=" + _percents(path).replace(":", "%3A").replace(",", "%2C")
    if isinstance(where, Position):
        properties += f",line={where.line},col={where.column}"
    level = "notice" if finding.severity == "info" else finding.severity
    return f"::{level} {properties}::{_percents(finding.message)}"


def _percents(text: str) -> str:
    return printable(text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A"))
