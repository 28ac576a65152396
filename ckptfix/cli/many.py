"""What `apply` and `upgrade` share: going through many checkpoints, and summing up."""

from __future__ import annotations

from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ckptfix.cli.output import Finding, Line, Output, plural
from ckptfix.errors import BadInput

if TYPE_CHECKING:
    from ckptfix.batch import Outcome
    from ckptfix.rewriting.copying import Progress

Places = Mapping[str, str | None]  # Each source's destination, if it has one.


class Result(NamedTuple):
    outcome: Outcome
    text: Sequence[Line] = ()  # In place of the usual lines.
    data: Mapping[str, object] = {}  # Besides the usual members.


def places(command: str, arguments: Namespace) -> Places:
    from ckptfix.batch import destinations

    paths, folder = arguments.paths, arguments.output
    if folder and arguments.in_place:
        raise BadInput(command, "--in-place takes the place of -o", "give only one")
    return destinations(paths, folder) if folder else dict.fromkeys(paths)


def each(
    places: Places, rewrite: Callable[[str, str | None, Progress | None], Result], output: Output
) -> list[Result]:
    from ckptfix.cli.progress import progress_bar

    results = []
    for number, (src, dst) in enumerate(places.items(), 1):
        with progress_bar(f"{number}/{len(places)} {dst or src}") as progress:
            results.append(rewrite(src, dst, progress))
        if error := results[-1].outcome.error:
            output.error(error)
    return results


def finish(results: Sequence[Result], dry_run: bool, output: Output) -> int:
    """Print the results, and return the exit code."""
    from ckptfix.cli import report_view

    def text() -> Iterator[Line]:
        for result in results:
            yield from result.text or report_view.text(result.outcome, dry_run)
        if len(results) > 1:
            counts = Counter(report_view.status(x.outcome, dry_run) for x in results)
            totals = ", ".join(f"{count} {status}" for status, count in counts.items())
            yield [(f"{plural(len(results), 'checkpoint')}: ", "bold"), (totals, "")]

    def findings() -> Iterator[Finding]:
        for outcome, lines, _ in results:
            if outcome.error or not lines:
                yield from report_view.findings(outcome, dry_run)
            else:
                yield from (Finding("info", outcome.src, "".join(x for x, _ in y)) for y in lines)

    output.result(
        text=text(),
        data=lambda: {
            "checkpoints": [{**report_view.data(x.outcome, dry_run), **x.data} for x in results]
        },
        findings=findings(),
    )
    return max((x.outcome.error.exit_code for x in results if x.outcome.error), default=0)
