"""What was written, as text, as JSON and as findings."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict

from ckptfix.batch import Outcome
from ckptfix.cli.output import Finding, Line, error_data

_STATUS_STYLES = {"written": "bold green", "failed": "bold red"}


def status(outcome: Outcome, dry_run: bool) -> str:
    if outcome.error:
        return "failed"
    if outcome.report is None:
        return "already written"
    if outcome.report.up_to_date:
        return "up to date"
    return "would write" if dry_run else "written"


def text(outcome: Outcome, dry_run: bool) -> Iterator[Line]:
    label = status(outcome, dry_run)
    for note in outcome.report.notes if outcome.report else ():
        yield [("note: ", "bold"), (note, "")]
    yield [(f"{label}: ", _STATUS_STYLES.get(label, "bold")), (_details(outcome, dry_run), "")]


def findings(outcome: Outcome, dry_run: bool) -> Iterator[Finding]:
    for note in outcome.report.notes if outcome.report else ():
        yield Finding("info", outcome.src, note)
    message = f"{status(outcome, dry_run)}: {_details(outcome, dry_run)}"
    yield Finding("error" if outcome.error else "info", outcome.src, message)


def data(outcome: Outcome, dry_run: bool) -> dict[str, object]:
    return {
        "src": outcome.src,
        "dst": outcome.dst,
        "status": status(outcome, dry_run),
        **(asdict(outcome.report) if outcome.report else {}),
        **({"error": error_data(outcome.error)} if outcome.error else {}),
    }


def _details(outcome: Outcome, dry_run: bool) -> str:
    report = outcome.report
    if outcome.error:
        return outcome.src
    dst = outcome.dst or f"a new checkpoint from {outcome.src}"
    if report is None:
        return dst
    if report.up_to_date:
        return f"{outcome.src} has had this plan applied already{copied(outcome, dry_run)}"
    parts = [report.format, size(report.bytes)]
    if any(report.copies):
        parts.append("model at " + " and ".join(copy or "the top" for copy in report.copies))
    if report.optimizers:
        parts.append("optimizer state carried along")
    return f"{dst} ({', '.join(parts)})"


def copied(outcome: Outcome, dry_run: bool) -> str:
    return "" if dry_run or outcome.dst == outcome.src else f"; copied to {outcome.dst}"


def size(count: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} TB"
