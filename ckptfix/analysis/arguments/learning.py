"""Finding the arguments with which one maker builds the model that a checkpoint was saved from."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from ckptfix.analysis.arguments import given, options
from ckptfix.analysis.arguments.fit import Fit, Saved, readings
from ckptfix.analysis.arguments.form import Argument, Form
from ckptfix.analysis.arguments.search import Search
from ckptfix.analysis.arguments.starting import Start
from ckptfix.analysis.arguments.trials import Trial, Workshop
from ckptfix.analysis.arguments.values import Path, Values, is_integer, same
from ckptfix.analysis.program import Program
from ckptfix.model import Evidence, Model

MOST_SEARCHES = 3


@dataclass(frozen=True, eq=False)
class Instance:
    """A model, with what is known of its arguments."""

    shop: Workshop
    trial: Trial
    stated: frozenset[Path] = frozenset()  # Typed or configured.
    saved: Saved | None = None
    is_typed: bool = False  # Then even a default is what the user asked for.
    namesakes: Mapping[Path, Path] = field(default_factory=dict)  # Its arguments to the old ones.

    @classmethod
    def typed(cls, shop: Workshop, model: Model, values: Values) -> Instance:
        stated = frozenset({*shop.form.arguments, *values})
        return cls(shop, Trial(values, model, frozenset(), 0), stated, is_typed=True)

    @property
    def form(self) -> Form:
        return self.shop.form

    @property
    def assumed(self) -> list[Argument]:
        """The arguments that nobody stated, and that do not come from the old model."""
        known = {*self.stated, *self.namesakes}
        leaves = [] if self.is_typed else self.form.leaves(self.trial.values)
        return [each for each in leaves if not each.inherited and each.path not in known]

    def value(self, path: Path) -> Any:
        return self.form.value(self.trial.values, path)

    @cached_property
    def fit(self) -> Fit:
        return self.saved.fit(self.trial.model) if self.saved else Fit()


def begin(program: Program, name: str, evidence: Evidence) -> Instance:
    """The model with its defaults and guesses, and with whichever config suits the checkpoint."""
    state = evidence.states[0] if evidence.states else {}
    sizes = Counter(size for shape in state.values() for size in shape if size > options.SMALL)
    shop = Workshop(Form(program, name), len(state))
    plain = Start(shop, [size for size, _ in sizes.most_common()])
    starts = list(_configured(plain, evidence))
    if not (starts and (starts[0].fit.is_exact or not evidence.states)):
        starts.append(_placed(shop, plain.find({}), {}, evidence))
    return min(starts, key=lambda each: each.fit.distance)


def _placed(shop: Workshop, trial: Trial, stated: Values, evidence: Evidence) -> Instance:
    states = readings(trial.model, evidence)[: 2 * MOST_SEARCHES]
    every = [Instance(shop, trial, frozenset(stated), saved) for saved in states or [None]]  # type: ignore[list-item]
    return next((each for each in every if each.fit.is_exact), every[0])


def _configured(start: Start, evidence: Evidence) -> Iterator[Instance]:
    if not evidence.configs:
        return
    shop, form = start.shop, start.form
    start.explore()
    seen = []
    for configs in (evidence.configs, evidence.configs[:1]):
        for whole in (False, True):
            stated: Values = {}
            for config in reversed(configs):
                stated = {**stated, **given.configured(form, config, whole)}
            if stated and stated not in seen:
                seen.append(stated)
                if trial := start.attempt(_unusual(form, stated)):
                    yield (found := _placed(shop, trial, stated, evidence))
                    if found.fit.is_exact:
                        return


def _unusual(form: Form, values: Values) -> Values:
    arguments = form.arguments
    return {
        path: value
        for path, value in values.items()
        if arguments[path].required or not same(value, arguments[path].default)
    }


def learn(start: Instance, evidence: Evidence) -> Instance:
    """The nearest model to the checkpoint that a bounded search finds."""
    shop, best = start.shop, start
    searched: list[Saved] = []
    while best.saved and not best.fit.is_exact and len(searched) < MOST_SEARCHES:
        # Which state dict is meant may only become clear as the model takes shape.
        states = [best.saved, *readings(best.trial.model, evidence)]
        saved = next((x for x in states if all(x.shapes != y.shapes for y in searched)), None)
        if saved is None or (searched and not saved.fit(best.trial.model).matched):
            break
        searched.append(saved)
        trial = Search(shop, saved, best.trial, others=states).run()
        found = _placed(shop, trial, {}, evidence)
        if found.fit.is_exact or found.fit.distance < best.fit.distance:
            best = found
    best = _tidied(best, start.stated) if best.fit.is_exact else best
    # A config that the checkpoint contradicts is another model's, and settles nothing.
    before, after = start.trial.values, best.trial.values
    stated = [path for path in start.stated if shop.form.value(before, path) is not None]
    agrees = all(same(shop.form.value(before, p), shop.form.value(after, p)) for p in stated)
    return replace(best, stated=start.stated if agrees else frozenset())


def _tidied(found: Instance, stated: frozenset[Path]) -> Instance:
    """Undo the moves that the fit does not need, and make the remaining guesses harmless."""
    shop, trial = found.shop, found.trial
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
