"""Finding the arguments with which one maker builds the model that a checkpoint was saved from."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

from ckptfix.analysis.arguments import blaming, given, options
from ckptfix.analysis.arguments.fit import Saved, readings
from ckptfix.analysis.arguments.form import Form
from ckptfix.analysis.arguments.instance import Instance
from ckptfix.analysis.arguments.search import Search
from ckptfix.analysis.arguments.starting import Start
from ckptfix.analysis.arguments.tidying import tidied
from ckptfix.analysis.arguments.trials import Trial, Workshop, template
from ckptfix.analysis.arguments.values import Path, Values, same
from ckptfix.analysis.program import CannotBuild, Program
from ckptfix.model import Evidence

MOST_SEARCHES = 3


def begin(program: Program, name: str, evidence: Evidence) -> Instance:
    """The model with its defaults and guesses, and with whichever config suits the checkpoint.

    Without a checkpoint to overrule it, a config's value that does not work raises `WrongValue`.
    """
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
    aside: set[Path] = set()

    def stated(configs: Sequence[Mapping[str, Any]], whole: bool) -> Values:
        each = (given.configured(form, config, whole) for config in reversed(configs))
        return {path: x for values in each for path, x in values.items() if path not in aside}

    def passed(configs: Sequence[Mapping[str, Any]], whole: bool) -> Values:
        values = stated(configs, whole)
        return {path: value for path, value in values.items() if form.is_unusual(values, path)}

    is_sound = False
    for way in product((evidence.configs, evidence.configs[:1]), (False, True)):
        if evidence.configs and stated(*way) not in seen:
            trial = start.complete(partial(passed, *way))
            # Beside a checkpoint, such an entry may be meant for something else.
            while evidence.states and trial and blaming.is_suspect(trial):
                if not (wrong := blaming.blame(start, trial.values, trial.values)):
                    break
                aside.update(wrong.values)
                trial = start.complete(partial(passed, *way))
            seen.append(stated(*way))
            if trial and seen[-1]:
                is_sound = not blaming.is_suspect(trial)
                yield (found := _placed(start.shop, trial, seen[-1], evidence))
                if found.fit.is_part:
                    return
    if evidence.configs and not (evidence.states or is_sound):
        values = passed(evidence.configs, False)
        blaming.check(start, values, values)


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
    return tidied(best) if best.fit.is_part else best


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
