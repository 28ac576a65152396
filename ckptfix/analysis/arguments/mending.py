"""Turning a number that others depend on, as a count of heads must divide a width."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any

from ckptfix.analysis.arguments.dials import Dial, Number
from ckptfix.analysis.arguments.trials import Trial, Workshop
from ckptfix.analysis.arguments.values import Path, is_integer, is_list, is_plain

MOST_MENDS = 6


def turned(shop: Workshop, base: Trial, dial: Dial, to: Any) -> Trial | None:
    """The model with one number changed, unless that fails or leaves a tensor empty."""
    changes = dial.turned(shop.form, base.values, to)
    trial = shop.vary(base, changes) if changes else None
    return None if trial and trial.is_hollow and not base.is_hollow else trial


def mended(
    shop: Workshop, base: Trial, dial: Dial, to: Any, free: Iterable[Path]
) -> Iterator[Trial]:
    """The ways to turn a dial: alone, or else with numbers that must go on dividing each other."""
    if alone := turned(shop, base, dial, to):
        yield alone
        return
    form, was = shop.form, dial.read(shop.form, base.values)
    if not (isinstance(dial, Number) and is_integer(was) and is_integer(to) and was > 0 < to):
        return
    current = {path: form.value(base.values, path) for path in free if path != dial.path}
    mends = {path: _mend(x, was, to) for path, x in current.items() if is_plain(x)}
    # Those that no earlier move has settled come first, and among them those of the same config.
    order = sorted(
        (path for path in mends if mends[path] != current[path]),
        key=lambda path: (path in base.values, path[:-1] != dial.path[:-1]),
    )[:MOST_MENDS]
    unsettled = [path for path in order if path not in base.values]
    for paths in (*([path] for path in order), unsettled, order):
        changes = {**dial.turned(form, base.values, to), **{path: mends[path] for path in paths}}
        if paths and (trial := shop.vary(base, changes)) and not trial.is_hollow:
            yield trial


def _mend(value: Any, was: int, to: int) -> Any:
    if is_list(value):
        return type(value)(_mend(each, was, to) for each in value)
    if is_integer(value) and value > 1:
        if was % value == 0 and to % value:
            divisor = math.gcd(value, to)
            return math.gcd(divisor, 4) if divisor == to else divisor  # Leave room in each group.
        if value % was == 0 and value % to:
            return value // was * to
    return value
