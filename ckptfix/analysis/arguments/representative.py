"""Arguments for a model of which there is no checkpoint."""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import count, cycle

from ckptfix.analysis.arguments.dials import Number, dials
from ckptfix.analysis.arguments.instance import Instance
from ckptfix.analysis.arguments.mending import turned
from ckptfix.analysis.arguments.trials import COUNT, Trial
from ckptfix.analysis.arguments.values import is_integer, is_list

NAMES = ["one_name", "another_name"]
DEPTHS = (2, 3)
LARGEST_UNIT = 1024


def representative(start: Instance) -> Instance:
    """A few of each repeated part, and sizes that differ, so that nothing agrees by chance."""
    shop, trial = start.shop, start.trial
    for argument in start.assumed:
        if argument.required and is_list(argument.default):  # It may be a list of names.
            named = shop.vary(trial, {argument.path: NAMES})
            trial = named if named and any(NAMES[0] in key for key in named.shapes) else trial
    usual = [x.default for x in start.assumed if not x.required and is_integer(x.default)]
    # Any default that may be a count of heads or groups should divide every size.
    unit = math.lcm(8, *(each for each in usual if 0 < each <= 32))
    unit = unit if unit <= LARGEST_UNIT else 96
    depths, sizes = cycle(DEPTHS), count(2 * unit, unit)
    for dial in dials(shop.form, trial.values, [x.path for x in start.assumed if x.required]):
        was = dial.read(shop.form, trial.values)
        if isinstance(dial, Number) and is_integer(was) and was > 0:
            probe = turned(shop, trial, dial, 2 * was)
            if probe and probe.shapes == trial.shapes:
                to = 2
            else:
                to = next(depths if probe and _repeats_more(probe, trial) else sizes)
            trial = turned(shop, trial, dial, to) or trial
    return replace(start, trial=trial)


def _repeats_more(probe: Trial, trial: Trial) -> bool:
    counts = (measure for measure in trial.measures if measure[1] == COUNT)
    return any(probe.measures.get(each, 0) > trial.measures[each] for each in counts)
