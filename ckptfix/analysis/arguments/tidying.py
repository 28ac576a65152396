"""Choosing, among arguments that all fit, those that a person would most likely have passed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ckptfix.analysis.arguments import options
from ckptfix.analysis.arguments.instance import Instance
from ckptfix.analysis.arguments.trials import Trial, Workshop
from ckptfix.analysis.arguments.values import Path, is_integer, is_list
from ckptfix.dataflow.graph import in_order

LARGEST_COUNT = 128  # Of heads or groups.


def tidied(found: Instance) -> Instance:
    """Undo the moves that the fit does not need, and make the remaining guesses harmless."""
    shop, trial, stated = found.shop, found.trial, found.stated
    for path in [each for each in trial.values if each not in stated]:
        argument = shop.form.arguments[path]
        if not argument.required:
            rest = {other: value for other, value in trial.values.items() if other != path}
            other = shop.vary(replace(trial, values=rest), {})
            if other and other.shapes == trial.shapes:
                trial = other
    for path, value in trial.values.items():
        if (
            is_integer(value)
            and path not in stated
            and found.saved
            and value not in found.saved.numbers
        ):
            # Such as the side of an image, of which only the number of patches shows.
            rounder = (value - value % step for step in (32, 8, 4) if value > step and value % step)
            trial = _unseen_change(shop, trial, path, rounder)
        elif is_list(value) and path not in stated and shop.form.arguments[path].required:
            trial = _unseen_change(shop, trial, path, (value[:n] for n in range(1, len(value))))
    return replace(found, trial=with_harmless_guesses(shop, trial, stated))


def with_harmless_guesses(shop: Workshop, trial: Trial, stated: frozenset[Path]) -> Trial:
    """Set to 1 each guessed number that no shape shows: it suits a count, a rate and a flag."""
    for argument in shop.form.leaves(trial.values):
        value = shop.form.value(trial.values, argument.path)
        is_guess = argument.required or (argument.default is None and value == options.SMALL)
        if is_guess and argument.path not in stated and is_integer(value) and value > 1:
            trial = _unseen_change(shop, trial, argument.path, [1])
    return trial


def _unseen_change(shop: Workshop, trial: Trial, path: Path, values: Iterable[Any]) -> Trial:
    """The model with the first of these values that leaves its keys and shapes as they are."""
    others = (shop.vary(trial, {path: value}) for value in values)
    return next((each for each in others if each and each.shapes == trial.shapes), trial)


def workable(found: Instance) -> Instance:
    """Replace an assumed count with which `forward` fails, as 12 heads do for a width of 20."""
    shop, best = found.shop, found.trial
    sizes = Counter(size for shape in best.shapes.values() for size in shape or () if size)
    width = next((size for size, _ in sizes.most_common() if size > 1), 1)
    divisor = next(each for each in (2, 3, 1) if width % each == 0)
    for argument in found.assumed:
        value = found.value(argument.path)
        is_count = is_integer(value) and 1 < value <= LARGEST_COUNT
        if is_count and width % value and argument.path not in best.values and flaws(best):
            other = _unseen_change(shop, best, argument.path, [divisor])
            best = other if flaws(other) < flaws(best) else best
    return replace(found, trial=best)


def flaws(trial: Trial) -> int:
    """Operations that failed, and reshapes that did not keep a weight's channels whole."""
    flow = trial.model.dataflow()
    outputs = (node for entry in flow.entries for _, node in entry.outputs)
    nodes = in_order(outputs, lambda node: node.inputs)
    return len(flow.failures) + sum(node.op == "reshape" and not node.pointwise for node in nodes)
