"""Arguments for a model of which there is no checkpoint."""

from __future__ import annotations

import math
from dataclasses import replace

from ckptfix.analysis.arguments.dials import Number, dials
from ckptfix.analysis.arguments.instance import Instance
from ckptfix.analysis.arguments.mending import turned
from ckptfix.analysis.arguments.trials import COUNT, Trial
from ckptfix.analysis.arguments.values import is_integer

DEPTHS = (2, 3, 5, 4, 7, 6)
LARGEST_UNIT = 1024


def representative(start: Instance, number: int = 0) -> Instance:
    """A few of each repeated part, and sizes that differ, so that nothing agrees by chance.

    Number 0 keeps every default. The others differ from it, and from each other, in all that shows.
    """
    shop, trial = start.shop, start.trial
    leaves = [each for each in shop.form.leaves(trial.values) if each.path not in start.stated]
    paths = [each.path for each in leaves if each.required or (number and not each.inherited)]
    usual = [each.default for each in leaves if not each.required and is_integer(each.default)]
    unit = math.lcm(8, *(each for each in usual if 0 < each <= 32))
    unit = unit if unit <= LARGEST_UNIT else 96
    depths, sizes = number, 2 + number
    for dial in dials(shop.form, trial.values, paths):
        was = dial.read(shop.form, trial.values)
        if not (isinstance(dial, Number) and is_integer(was) and was > 0):
            continue
        required = shop.form.arguments[dial.path].required
        probe = turned(shop, trial, dial, 2 * was)
        if probe and probe.shapes == trial.shapes:
            wanted = [2 if number % 2 == 0 else 4] if required else []
        elif probe and _repeats_more(probe, trial):
            wanted = [DEPTHS[depths % len(DEPTHS)]]
            depths += 1
        else:
            wanted = [unit * sizes] if required else [was * (number + 1)]
            sizes += 1
        trial = next((x for to in wanted if (x := turned(shop, trial, dial, to))), trial)
    return replace(start, trial=trial)


def _repeats_more(probe: Trial, trial: Trial) -> bool:
    counts = ((m, count) for m, count in trial.measures.items() if m[1] == COUNT)
    return any(probe.measures.get(measure, 0) > count for measure, count in counts)
