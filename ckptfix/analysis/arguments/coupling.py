"""Numbers of which shapes show only a product, such as a count of heads and their width."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from ckptfix.analysis.arguments import options
from ckptfix.analysis.arguments.dials import Number, dials
from ckptfix.analysis.arguments.fit import Saved
from ckptfix.analysis.arguments.instance import Instance
from ckptfix.analysis.arguments.mending import turned
from ckptfix.analysis.arguments.search import Search
from ckptfix.analysis.arguments.trials import Measure, Trial
from ckptfix.analysis.arguments.values import Path, is_integer

_FACTORS = (2, 3, 5, 7)


def other_fits(found: Instance, saved: Saved) -> Iterator[tuple[Path, Trial]]:
    """Models that fit as well, in which one number is changed and others make up for it."""
    shop, form, base = found.shop, found.form, found.trial
    coupled = _coupled(found)
    for dial in coupled:
        was = dial.read(form, base.values)
        held = form.arguments.keys() - {other.path for other in coupled if other != dial}
        values = (to for x in _FACTORS for to in (was * x, was // x) if to > 1)
        trials = (turned(shop, base, dial, to) for to in values)
        fits = (Search(shop, saved, trial, held).refit() for trial in trials if trial)
        if other := next(filter(None, fits), None):
            yield dial.path, other


def _coupled(found: Instance) -> list[Number]:
    """Whatever alone moves some size is settled by that size, which may in turn settle others."""
    moves = _moves(found)
    while True:
        movers = Counter(measure for moved in moves.values() for measure in moved)
        shared = {x: moved for x, moved in moves.items() if all(movers[m] > 1 for m in moved)}
        if len(shared) == len(moves):
            return list(moves)
        moves = shared


def _moves(found: Instance) -> dict[Number, set[Measure]]:
    shop, form, base = found.shop, found.form, found.trial
    every = dials(form, base.values, [each.path for each in found.assumed])
    numbers = [x for x in every if isinstance(x, Number) and is_integer(x.read(form, base.values))]
    paths = dict.fromkeys(each.path for each in numbers)
    nudges = [
        (path, options.nudged(found.value(path))) for path in paths if path not in base.values
    ]
    telling = {*base.values, *(path for path, _ in shop.telling(base, nudges))}
    moves = {}
    for dial in (each for each in numbers if each.path in telling):
        steps = options.neighbours(dial.read(form, base.values))
        if probe := next(filter(None, (turned(shop, base, dial, to) for to in steps)), None):
            moves[dial] = {m for m, x in base.measures.items() if probe.measures.get(m) != x}
    return {dial: moved for dial, moved in moves.items() if moved}
