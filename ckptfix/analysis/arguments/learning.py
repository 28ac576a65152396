"""Finding the arguments with which one maker builds the model that a checkpoint was saved from."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import product
from typing import Any

from ckptfix.analysis.arguments import given, options
from ckptfix.analysis.arguments.fit import Fit, Saved, readings
from ckptfix.analysis.arguments.form import Argument, Form
from ckptfix.analysis.arguments.search import Search
from ckptfix.analysis.arguments.starting import Start
from ckptfix.analysis.arguments.trials import Trial, Workshop, template
from ckptfix.analysis.arguments.values import Path, Values, is_integer, same
from ckptfix.analysis.program import CannotBuild, Program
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
    start = Start(shop, [size for size, _ in sizes.most_common()], partial(_part_by_fit, evidence))
    found = list(_configured(start, evidence))
    if found and (found[-1].fit.is_part or not evidence.states):
        return found[-1]
    try:
        found.append(_placed(shop, start.find({}), {}, evidence))
    except CannotBuild:
        if not found:
            raise
    return min(found, key=lambda each: each.fit.distance)


def _part_by_fit(
    evidence: Evidence, path: Path, names: Sequence[str], build: Callable[[str], Trial | None]
) -> str | None:
    """The one class that supplies the most keys. Among equals, the argument's namesake."""
    saved = {template(key) for state in evidence.states for key in state}

    def merit(name: str) -> tuple[int, bool]:
        own = {template(key) for key in trial.shapes} if (trial := build(name)) else set()
        found = sum(any(f".{key}".endswith(f".{each}") for key in saved) for each in own)
        return 2 * found - len(own) if saved else 0, path[-1].replace("_", "") in name.lower()

    merits = {name: merit(name) for name in names}
    best = [name for name in names if merits[name] == max(merits.values())]
    return None if best[1:] else best[0]


def _placed(shop: Workshop, trial: Trial, stated: Values, evidence: Evidence) -> Instance:
    states = readings(trial.model, evidence)[: 2 * MOST_SEARCHES]
    every = [Instance(shop, trial, frozenset(stated), saved) for saved in states or [None]]  # type: ignore[list-item]
    return next((each for each in every if each.fit.is_exact), every[0])


def _configured(start: Start, evidence: Evidence) -> Iterator[Instance]:
    """The model under all the configs, then under the most trusted alone."""
    form, seen = start.form, []

    def stated(configs: Sequence[Mapping[str, Any]], whole: bool) -> Values:
        each = (given.configured(form, config, whole) for config in reversed(configs))
        return {path: value for values in each for path, value in values.items()}

    def passed(configs: Sequence[Mapping[str, Any]], whole: bool) -> Values:
        values = stated(configs, whole)
        return {path: value for path, value in values.items() if form.is_unusual(values, path)}

    for way in product((evidence.configs, evidence.configs[:1]), (False, True)):
        if evidence.configs and stated(*way) not in seen:
            trial = start.complete(partial(passed, *way))
            seen.append(stated(*way))
            if trial and seen[-1]:
                yield (found := _placed(start.shop, trial, seen[-1], evidence))
                if found.fit.is_part:
                    return


def learn(start: Instance, evidence: Evidence) -> Instance:
    """The nearest model to the checkpoint that a bounded search finds."""
    shop, best = start.shop, start
    if start.stated and start.saved:
        trial = Search(shop, start.saved, start.trial, held=start.stated).sketch()
        best = _placed(shop, trial, {}, evidence)
    best = _searched(best, evidence)
    stated = {path: value for path in start.stated if (value := start.value(path)) is not None}
    changed = {path: value for path, value in stated.items() if not same(value, best.value(path))}
    if changed:
        # Keys that are missing do not disprove a config. Other shapes do: it is another model's.
        restored = shop.vary(best.trial, changed)
        if restored and (configured := replace(best, trial=restored)).fit.is_part:
            best, changed = configured, {}
    best = replace(best, stated=frozenset() if changed else start.stated)
    return _tidied(best) if best.fit.is_part else best


def _searched(best: Instance, evidence: Evidence) -> Instance:
    searched: list[Saved] = []
    while best.saved and not best.fit.is_exact and len(searched) < MOST_SEARCHES:
        # Which state dict is meant may only become clear as the model takes shape.
        states = [best.saved, *readings(best.trial.model, evidence)]
        saved = next((x for x in states if all(x.shapes != y.shapes for y in searched)), None)
        if saved is None or (searched and not saved.fit(best.trial.model).matched):
            break
        searched.append(saved)
        trial = Search(best.shop, saved, best.trial, others=states).run()
        found = _placed(best.shop, trial, {}, evidence)
        if found.fit.is_exact or found.fit.distance < best.fit.distance:
            best = found
    return best


def told(found: Instance, config: Mapping[str, Any]) -> Instance:
    """The same model, with those of a config's values that change no key and no shape."""
    values, trial = given.configured(found.form, config), found.trial
    for changes in (values, *({path: value} for path, value in values.items())):
        other = found.shop.vary(trial, changes)
        trial = other if other and other.shapes == trial.shapes else trial
    agreed = {p for p, value in values.items() if same(value, found.form.value(trial.values, p))}
    return replace(found, trial=trial, stated=found.stated | agreed)


def workable(found: Instance) -> Instance:
    """Replace an assumed count with which `forward` fails, as 12 heads do for a width of 20."""
    shop, best = found.shop, found.trial
    sizes = Counter(size for shape in best.shapes.values() for size in shape or () if size)
    width = next((size for size, _ in sizes.most_common() if size > 1), 1)
    for argument in found.assumed:
        value = found.value(argument.path)
        is_shown = not is_integer(value) or (argument.path in best.values or value in sizes)
        if not is_shown and value > 1 and width % value and best.model.dataflow().failures:
            divisors = [each for each in (2, 3, 1) if width % each == 0][:1]
            other = _unseen_change(shop, best, argument.path, divisors)
            if len(other.model.dataflow().failures) < len(best.model.dataflow().failures):
                best = other
    return replace(found, trial=best)


def _tidied(found: Instance) -> Instance:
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
