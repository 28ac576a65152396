"""A progress bar on the terminal, for writes that last long enough to need one."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from time import monotonic

from ckptfix.cli.output import printable

_PATIENCE = 0.25  # Seconds. A quicker write neither flickers nor pays for importing rich.


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None] | None]:
    """Give a callback for the bytes written and the bytes in all, or None if nobody watches."""
    if not sys.stderr.isatty():
        yield None
        return
    due = monotonic() + _PATIENCE
    draw: Callable[[int], None] | None = None

    def update(done: int, total: int) -> None:
        nonlocal draw
        if draw is None and done < total and monotonic() > due:
            draw = stack.enter_context(_bar(label, total))
        if draw:
            draw(done)

    with ExitStack() as stack:
        yield update


@contextmanager
def _bar(label: str, total: int) -> Iterator[Callable[[int], None]]:
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(printable(label), total=total)
        yield lambda done: bar.update(task, completed=done)
