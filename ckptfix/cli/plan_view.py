"""A plan as text, as JSON and as findings."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Iterator
from functools import cached_property
from itertools import groupby

from ckptfix.cli.output import Finding, Line, Severity, Span, place, plural, position_data
from ckptfix.cli.questions import question_data, question_lines, question_message
from ckptfix.errors import Position
from ckptfix.plan import Plan
from ckptfix.plans import recipe_json
from ckptfix.plans.folding import abridged, grouped, skeleton
from ckptfix.plans.summary import Change, Locate, Section, count_tensors, summarise
from ckptfix.recipes import Take

_MOST_QUESTIONS = 20
_WIDEST_COLUMN = 56  # One long formula should not push every position off the screen.
_STYLES = {"rename": "cyan", "order": "blue", "drop": "red", "fresh": "yellow", "tie": "yellow"}
_COUNTED = {
    "rename": "renamed",
    "split": "split off",
    "fuse": "fused",
    "shuffle": "shuffled",
    "transpose": "transposed",
    "reshape": "reshaped",
    "compute": "computed",
    "add": "added",
    "keep": "unchanged",
    "drop": "dropped",
    "fresh": "fresh",
}


class PlanView:
    def __init__(self, plan: Plan, locate: Locate | None = None, is_partial: bool = False) -> None:
        self.plan, self._locate, self._is_partial = plan, locate, is_partial

    @cached_property
    def sections(self) -> list[Section]:
        return summarise(self.plan, self._locate)

    def positions(self) -> set[Position | None]:
        """Every place that has a change or a question."""
        changes = {change.position for section in self.sections for change in section.changes}
        return changes | {question.position for question in self.plan.questions}

    def text(self) -> Iterator[Line]:
        plan = self.plan
        for section in self.sections:
            yield from _section_lines(section)
            yield []
        for first, *like in grouped(
            plan.notes, lambda n: (n.position, skeleton(n.message))
        ).values():
            where = f"{place(first.position)}: " if first.position else ""
            more = f" (and {len(like)} more like it)" if like else ""
            yield [("note: ", "bold"), (where, "dim"), (first.message + more, "")]
        for question in plan.questions[:_MOST_QUESTIONS]:
            yield from question_lines(question)
        if (hidden := len(plan.questions) - _MOST_QUESTIONS) > 0:
            yield [(f"... and {plural(hidden, 'more question')}; --format line lists all", "dim")]
        yield [(_arrow(plan.old.name, plan.new.name), "bold"), (f": {self._totals()}", "")]

    def _totals(self) -> str:
        if self._is_partial:
            return "compared without looking into its unchanged parts"
        counts = count_tensors(self.plan)
        if self.plan.questions:
            return f"{plural(len(self.plan.rules), 'tensor')} placed so far"
        if not self.plan.changed:
            return f"no change for its {plural(len(self.plan.rules), 'tensor')}"
        parts = [f"{counts[kind]:,} {word}" for kind, word in _COUNTED.items() if kind in counts]
        return f"{plural(sum(counts.values()), 'tensor')} ({', '.join(parts)})"

    def findings(self, file: str, severity: Severity) -> Iterator[Finding]:
        """`file` stands in where there is no position, and changes get `severity`."""
        for section in self.sections:
            for change in section.changes:
                owner = section.new_class or _modules(change.modules)
                message = f"{owner}: {change.kind} {change} ({change.reason})"
                yield Finding(severity, change.position or file, message)
        for note in self.plan.notes:
            yield Finding("info", note.position or file, note.message)
        for question in self.plan.questions:
            yield Finding("error", question.position or file, question_message(question))

    def data(self) -> dict[str, object]:
        plan = self.plan
        return {
            "old": plan.old.name,
            "new": plan.new.name,
            "complete": not plan.questions,
            "changed": plan.changed,
            "counts": count_tensors(plan),
            "changes": [_change_data(s, change) for s in self.sections for change in s.changes],
            "rules": {
                key: recipe_json.encode(rule.recipe)
                for key, rule in plan.rules.items()
                if rule.recipe != Take(key)
            },
            "dropped": dict(plan.dropped),
            "fresh": plan.fresh,
            "notes": [
                {"message": n.message, "position": position_data(n.position), "keys": n.keys}
                for n in plan.notes
            ],
            "questions": [question_data(question) for question in plan.questions],
        }


def _change_data(section: Section, change: Change) -> dict[str, object]:
    return {
        "class": section.new_class,
        "modules": change.modules,
        "kind": change.kind,
        "old": change.old,
        "new": change.new,
        "reason": change.reason,
        "position": position_data(change.position),
    }


def _section_lines(section: Section) -> Iterator[Line]:
    """A table whose last column, the reasons, moves under its rows where it does not fit."""
    title = _arrow(section.old_class, section.new_class)
    instances = _modules(section.modules)
    yield [(title, "bold"), (("  " if title and instances else "") + instances, "dim")]
    rows = _aligned([_cells(section, change) for change in section.changes])
    reasons = [change.reason for change in section.changes]
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else 100
    if all(_width(row) + len(reason) <= room for row, reason in zip(rows, reasons)):
        yield from ([*row, (reason, "dim")] for row, reason in zip(rows, reasons))
        return
    for reason, alike in groupby(zip(rows, reasons), lambda each: each[1]):
        yield from (_trimmed(row) for row, _ in alike)
        yield [(" " * (len(rows[0][0][0]) + 2) + reason, "dim")]


def _cells(section: Section, change: Change) -> list[Span]:
    only = "" if change.modules == section.modules else f" (in {_modules(change.modules)})"
    return [
        (f"  {change.kind}", _STYLES.get(change.kind, "magenta")),
        (f"{change}{only}", ""),
        (place(change.position) if change.position else "", "green"),
    ]


def _aligned(rows: list[list[Span]]) -> list[list[Span]]:
    widths = [
        max((len(text) for text, _ in column if len(text) <= _WIDEST_COLUMN), default=0)
        for column in zip(*rows)
    ]
    return [
        [(text.ljust(width) + "  " * bool(text or width), style) for (text, style), width in pairs]
        for pairs in (zip(row, widths) for row in rows)
    ]


def _trimmed(row: list[Span]) -> Line:
    *start, (text, style) = [span for span in row if span[0].strip()]
    return [*start, (text.rstrip(), style)]


def _width(row: Line) -> int:
    return sum(len(text) for text, _ in row)


def _modules(paths: tuple[str, ...]) -> str:
    return ", ".join(abridged(paths, 3))


def _arrow(old: str, new: str) -> str:
    return new if old == new else f"{old} -> {new}"
