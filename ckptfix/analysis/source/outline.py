"""Cutting a file into statements, so that libcst parses only those that are reached.

Parsing costs about 30 ms for 1,000 lines, and a model's imports can reach 100,000. Finding where
statements begin costs a thirtieth of that.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from importlib.util import decode_source
from typing import NamedTuple

import libcst as cst
from libcst.metadata import CodeRange, MetadataWrapper, PositionProvider

from ckptfix.analysis.source import syntax
from ckptfix.errors import BadInput, Position

DEEPEST_BRACKETS = 100
LONGEST_EXPRESSION = 1_000  # Operators in a row. Ten times as many crash the parser.

_STUB = "\t \t \t"  # Follows `def` in a function whose body was left out.
_STRING = (
    r'''"""[^"\\]*(?:(?:\\.|"(?!""))[^"\\]*)*"""|"[^"\\\n]*(?:\\.[^"\\\n]*)*"|'''
    r"""'''[^'\\]*(?:(?:\\.|'(?!''))[^'\\]*)*'''|'[^'\\\n]*(?:\\.[^'\\\n]*)*'"""
)
_IGNORED = re.compile(rf"{_STRING}|#[^\n]*", re.DOTALL)
_QUOTED_NAME = re.compile(r"""["'](\w+)["']""")
_DEFINITION = re.compile(r"(?:async\s+)?(def|class)\s+(\w+)")
_CONTINUES = re.compile(r"(?:else|elif|except|finally)\b")
_OPERATORS = re.compile(r"[-+*/%@&|^~.(\[]|\b(?:and|or|not|if|lambda)\b")


class Line(NamedTuple):
    """A logical line: physical lines `start` up to `stop`, counted from zero."""

    start: int
    stop: int
    indent: int
    code: str  # With no indent, comments or contents of strings.


def _blank(match: re.Match[str]) -> str:
    text = match.group()
    return "" if text[0] == "#" else '""' + "\\\n" * text.count("\n")


def is_stub(node: cst.CSTNode) -> bool:
    return isinstance(node, cst.FunctionDef) and node.whitespace_after_def.value == _STUB


@dataclass(eq=False)
class Chunk:
    """Some lines of a file, parsed together."""

    script: Script
    tree: cst.Module
    numbers: Sequence[int]  # The file's line for each line that was parsed.

    def locate(self, node: cst.CSTNode) -> Position:
        start = self._positions[node].start
        return Position(self.script.label, self.numbers[start.line - 1] + 1, start.column + 1)

    @cached_property
    def _positions(self) -> Mapping[cst.CSTNode, CodeRange]:
        wrapper = MetadataWrapper(self.tree, unsafe_skip_copy=True)
        return wrapper.resolve(PositionProvider)

    def code_of(self, function: cst.FunctionDef | cst.Lambda) -> str:
        """A function's code, without parsing it if it is a stub."""
        if not is_stub(function):
            return self.tree.code_for_node(function)
        return "\n".join(self.script.lines[n].code for n in self._lines_of(function))

    def quoted_in(self, function: cst.FunctionDef | cst.Lambda) -> list[str]:
        """The strings that `code_of` leaves out, as far as they are names."""
        return self.script.quoted(self._lines_of(function)) if is_stub(function) else []

    def _lines_of(self, stub: cst.FunctionDef | cst.Lambda) -> range:
        return self.script.block_at(int(self.tree.code_for_node(stub.body)))

    def in_full(self, function: cst.FunctionDef) -> tuple[Chunk, cst.FunctionDef]:
        """Return a function with its body, which the outline may have left out."""
        if not is_stub(function):
            return self, function
        return self.script.function_at(int(self.tree.code_for_node(function.body)))


@dataclass(eq=False)
class Statement:
    """A statement at the top of a file."""

    script: Script
    lines: range  # Of the script's logical lines.
    defines: str | None  # The name, if it is a `def` or a `class`.
    is_class: bool

    @cached_property
    def code(self) -> str:
        return "\n".join(self.script.lines[n].code for n in self.lines)

    @cached_property
    def parsed(self) -> Chunk:
        return self.script.parse(self.lines, outline=self.defines is not None)


class Script:
    """One source file."""

    def __init__(self, label: str, data: bytes) -> None:
        self.label = label
        try:
            self.text = decode_source(data)
        except (SyntaxError, ValueError, LookupError) as error:
            raise BadInput(
                label, f"it is not Python source ({error})", "save it as UTF-8"
            ) from None
        self._functions: dict[int, tuple[Chunk, cst.FunctionDef]] = {}

    @cached_property
    def _physical(self) -> list[str]:
        return self.text.split("\n")

    @cached_property
    def lines(self) -> list[Line]:
        lines, start, depth = [], 0, 0
        bare = _IGNORED.sub(_blank, self.text).split("\n")
        for number, text in enumerate(bare):
            count = text.count
            depth += count("(") + count("[") + count("{") - count(")") - count("]") - count("}")
            if (depth > 0 or text.endswith("\\")) and number + 1 < len(bare):
                continue
            whole = text if start == number else " ".join(bare[start : number + 1])
            if code := whole.lstrip():
                indent = len(whole[: -len(code)].rpartition("\f")[2].expandtabs())
                lines.append(Line(start, number + 1, indent, code))
            start, depth = number + 1, 0
        return lines

    @cached_property
    def code(self) -> str:
        """Without comments and the contents of strings."""
        return "\n".join(line.code for line in self.lines)

    @cached_property
    def statements(self) -> list[Statement]:
        starts = [
            n
            for n, line in enumerate(self.lines)
            if not n
            or not (line.indent or _CONTINUES.match(line.code) or self._is_decorator(n - 1))
        ]
        statements = []
        for start, stop in zip(starts, [*starts[1:], len(self.lines)], strict=False):
            head = next((n for n in range(start, stop) if not self._is_decorator(n)), start)
            found = _DEFINITION.match(self.lines[head].code)
            name, is_class = (found[2], found[1] == "class") if found else (None, False)
            statements.append(Statement(self, range(start, stop), name, is_class))
        return statements

    def _is_decorator(self, number: int) -> bool:
        return self.lines[number].code[0] == "@"

    def block_at(self, head: int) -> range:
        indent, following = self.lines[head].indent, range(head + 1, len(self.lines))
        stops = (n for n in following if self.lines[n].indent <= indent)
        return range(head, next(stops, len(self.lines)))

    def quoted(self, numbers: range) -> list[str]:
        first, last = self.lines[numbers[0]], self.lines[numbers[-1]]
        return _QUOTED_NAME.findall("\n".join(self._physical[first.start : last.stop]))

    def function_at(self, head: int) -> tuple[Chunk, cst.FunctionDef]:
        if head not in self._functions:
            chunk = self.parse(self.block_at(head))
            node = chunk.tree.body[0]
            function = node.body.body[0] if isinstance(node, cst.If) else node
            self._functions[head] = chunk, cst.ensure_type(function, cst.FunctionDef)
        return self._functions[head]

    def _numbered(self, numbers: range, outline: bool) -> Iterator[tuple[int, str]]:
        skip_to = 0
        if self.lines[numbers.start].indent and numbers.start:
            yield self.lines[numbers.start].start, "if True:"
        for number in numbers:
            line = self.lines[number]
            if number < skip_to:
                continue
            found = _DEFINITION.match(line.code) if outline else None
            if found and found[1] == "def":
                # The stub's body says where the real function is.
                indent = self._physical[line.start].partition(line.code[:3])[0]
                yield line.start, f"{indent}def{_STUB}{found[2]}(): {number}"
                skip_to = self.block_at(number).stop
                continue
            self._check_size(line)
            yield from enumerate(self._physical[line.start : line.stop], line.start)

    def _check_size(self, line: Line) -> None:
        if len(line.code) <= 2 * DEEPEST_BRACKETS:
            return
        runs, longest, deepest = [0], 0, 0
        for token in re.findall(rf'[,)\]{{}}]|""|{_OPERATORS.pattern}', line.code):
            runs[-1] = 0 if token == "," else runs[-1] + (token not in ")]}")
            if token in "([{":
                runs.append(0)
            elif token in ")]}" and len(runs) > 1:
                runs.pop()
            longest, deepest = max(longest, sum(runs)), max(deepest, len(runs))
            if longest > LONGEST_EXPRESSION or deepest > DEEPEST_BRACKETS:
                limits = f"{LONGEST_EXPRESSION} operators in a row or {DEEPEST_BRACKETS} brackets"
                where = Position(self.label, line.start + 1, line.indent + 1)
                raise BadInput(where, f"this expression has over {limits} deep", "split it up")

    def parse(self, numbers: range, outline: bool = False) -> Chunk:
        """Parse some logical lines. An outline leaves the functions among them as stubs."""
        lines, texts = zip(*self._numbered(numbers, outline), strict=True)
        try:
            return Chunk(self, _parse("\n".join(texts) + "\n"), lines)
        except cst.ParserSyntaxError as error:
            line = lines[min(error.raw_line, len(lines)) - 1]
            where = Position(self.label, line + 1, error.raw_column + 1)
            raise BadInput(where, "invalid syntax", "correct the script") from None
        except cst.CSTValidationError as error:
            where = Position(self.label, lines[0] + 1, 1)
            raise BadInput(where, f"invalid syntax ({error})", "correct the script") from None

    def check_syntax(self) -> None:
        """Report a syntax error anywhere in the file, reached or not."""
        for line in self.lines:
            self._check_size(line)
        try:
            syntax.parse(self.text)
        except (SyntaxError, ValueError) as error:
            try:  # libcst also knows syntax that is newer than this Python.
                _parse(self.text)
            except (cst.ParserSyntaxError, cst.CSTValidationError):
                number, column = (getattr(error, name, 1) or 1 for name in ("lineno", "offset"))
                cause = f"syntax error: {getattr(error, 'msg', error)}"
                where = Position(self.label, number, column)
                raise BadInput(where, cause, "correct the script") from None


@lru_cache(maxsize=4096)
def _parse(text: str) -> cst.Module:
    """Most functions are the same in the old and the new code, and are parsed once for both."""
    return cst.parse_module(text)


@lru_cache(maxsize=1024)
def read_script(label: str, data: bytes) -> Script:
    return Script(label, data)
