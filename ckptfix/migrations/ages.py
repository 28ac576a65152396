"""Telling from keys and shapes which model saved a checkpoint, and how long ago."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from ckptfix.migrations.history import Lineage
from ckptfix.migrations.rules.expansion import Rewrite
from ckptfix.migrations.rules.layout import Layout, Misfit, Reading
from ckptfix.plans.folding import grouped
from ckptfix.recipes import Shape

DEEPEST_PREFIX = 3
ALIKE = 0.8  # The share of its kinds of key that makes a state dict a model's, fitting or not.

State = Mapping[str, Shape]


class Sighting(NamedTuple):
    """A state dict that is, or looks like, one model's."""

    lineage: Lineage
    state: State
    ages: list[int]  # All that it may have. None at all if no migration covers it.


def reading(layout: Layout, state: State) -> Reading | None:
    with suppress(Misfit):
        return layout.read(state)
    return None


def likeness(layout: Layout, state: State) -> float:
    own, known = layout.families_of(state), layout.families
    usual = {kind for kind, is_required in known.items() if is_required}
    return len(own & known.keys()) / max(1, len(own | usual))


def possible_ages(lineage: Lineage, state: State) -> list[int]:
    every = range(len(lineage.steps) + 1)
    ages = {age for age in every if any(reading(x, state) for x in lineage.layouts(age))}
    for age, step in reversed(list(enumerate(lineage.steps))):
        rewrite = step.entry.rewrite
        before, after = reading(rewrite.before, state), reading(rewrite.after, state)
        if before and after and before.is_in_proportion != after.is_in_proportion:
            ages.discard(age + before.is_in_proportion)
        # That a migration does not cover this size does not show that the checkpoint has had it.
        elif age + 1 in ages and not after and not _left_a_trace(rewrite, state):
            ages.add(age)
    return sorted(ages)


def _left_a_trace(rewrite: Rewrite, state: State) -> bool:
    own = rewrite.after.families_of(state)
    before, after = rewrite.before.families, rewrite.after.families
    gone = {kind for kind, is_required in before.items() if is_required and kind not in after}
    return bool(own & after.keys() - before.keys() or gone - own)


def sightings(lineages: Sequence[Lineage], states: Sequence[State]) -> list[Sighting]:
    """Each model that a checkpoint holds. The parts of one are not looked at on their own."""
    found: dict[Lineage, Sighting] = {}
    for depth in range(DEEPEST_PREFIX + 1):
        for state in (part for whole in states for part in _parts(whole, depth)):
            for lineage in lineages:
                if not (lineage in found and found[lineage].ages) and _resembles(lineage, state):
                    sighting = Sighting(lineage, state, possible_ages(lineage, state))
                    if sighting.ages or lineage not in found:
                        found[lineage] = sighting
        if found:
            break
    # A state dict that fits one model is not also a misfit of that model's relatives.
    fitting = [each for each in found.values() if each.ages]
    misfits = [each for each in found.values() if not any(_overlap(each, x) for x in fitting)]
    return fitting + misfits


def is_mixed(seen: Sighting, states: Sequence[State]) -> bool:
    """Whether another copy of the model is of another age, and would be passed over."""
    others = (
        x for state in states if state != seen.state for x in sightings([seen.lineage], [state])
    )
    own = seen.state.items()
    return any(
        each.ages and set(each.ages).isdisjoint(seen.ages)
        for each in others
        # One state dict is read both with and without its scalars.
        if any(shape != () for _, shape in own ^ each.state.items())
    )


def _overlap(first: Sighting, second: Sighting) -> bool:
    return 2 * len(first.state.items() & second.state.items()) > len(first.state)


def _resembles(lineage: Lineage, state: State) -> bool:
    rewrites = [step.entry.rewrite for step in lineage.entries]
    return any(likeness(x, state) >= ALIKE for each in rewrites for x in (each.before, each.after))


def _parts(state: State, depth: int) -> Iterator[State]:
    """What stands behind each prefix of so many segments, as under a training wrapper."""
    pieces = [(key, key.split(".", depth)) for key in state if key.count(".") >= depth]
    for group in grouped(pieces, lambda each: tuple(each[1][:-1])).values():
        yield {segments[-1]: state[key] for key, segments in group}
