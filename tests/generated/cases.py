"""A case: a random model, and a chain of edits whose answer is known."""

from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache
from math import prod
from random import Random
from typing import NamedTuple
from zlib import crc32

import torch

from tests.generated.blocks import BLOCKS, SPACES, build
from tests.generated.changes import BREAKS, CHANGES
from tests.generated.program import VOCABULARY
from tests.generated.refactors import REFACTORS
from tests.generated.writing import Script, write

EDITS = REFACTORS | CHANGES | BREAKS
Choices = tuple[tuple[str, int], ...]  # Names, each with a seed.


@dataclass(frozen=True)
class Recipe:
    """All that decides a case. Any of its choices can be left out, which is how it shrinks."""

    space: str
    blocks: Choices
    history: Choices = ()  # Refactors that both sides have.
    refactors: Choices = ()
    backwards: bool = False  # Whether the refactors are undone: a fusion is then a split.
    last: Choices = ()  # At most one change of behaviour, or edit without an answer.


class Case(NamedTuple):
    old: Script
    new: Script
    refactored: Script  # The new code before its last edit.
    inputs: list
    refactors: list[str]  # Those that found a place.
    last: str | None

    @property
    def family(self):
        if self.last in BREAKS:
            return "no answer"
        if not self.last:
            return "refactor"
        if "swap" in self.refactors:
            return "swap and change"
        return "refactor and change" if self.refactors else "change"


@cache
def weights(layer, slot, shape):
    """Random values, of a size at which every weight shows in the output."""
    generator = torch.Generator().manual_seed(crc32(f"{layer} {slot}".encode()))
    values = torch.randn(shape, generator=generator, dtype=torch.float64)
    if slot in ("gain", "running_var"):
        return (0.3 * values).exp()
    return values * (prod(shape[1:]) ** -0.5 if slot.startswith("weight") else 0.5)


def edit(program, choices):
    """Make the edits that find a place, and return their names."""
    made = []
    for name, seed in choices:
        random = Random(seed)
        for _ in range(3):
            with suppress(IndexError):
                EDITS[name](program, random)
                made.append(name)
                break
    return made


def make(recipe):
    old = build(recipe.space, recipe.blocks)
    edit(old, recipe.history)
    new = deepcopy(old)
    refactors = edit(new, recipe.refactors)
    if recipe.backwards:
        old, new = new, old
    refactored = write(new, weights)
    last = next(iter(edit(new, recipe.last)), None)
    generator = torch.Generator().manual_seed(0)
    inputs = [
        torch.randint(VOCABULARY, form.shape, generator=generator)
        if form.space == "tokens"
        else torch.randn(form.shape, generator=generator, dtype=torch.float64)
        for form in (old.forms[value] for value in old.inputs)
    ]
    changed = write(new, weights) if last else refactored
    return Case(write(old, weights), changed, refactored, inputs, refactors, last)


def draw(seed):
    """The recipe that a seed stands for. Each of its edits finds a place."""
    random = Random(seed)

    def choices(names, counts):
        picked = random.choices(list(names), k=random.choice(counts))
        return tuple((name, random.randrange(10**6)) for name in picked)

    usual = [*REFACTORS, "rename", "rename", "swap", "fuse"]
    refactors, last = random.choice(
        [
            *[(choices(usual, [1, 1, 2, 3, 4, 6]), ()) for _ in range(5)],
            (choices(usual, [0, 0, 1, 2]), choices(BREAKS, [1])),
            (choices(usual, [0, 1, 2, 3]), choices(CHANGES, [1])),
            (choices(["swap"], [1, 1, 2]), choices(CHANGES, [1])),
        ]
    )
    names = [name for name, _ in refactors]
    for _ in range(50):
        history = choices(usual, [0, 1, 2, 4]) + choices(["fuse"], ["relayout" in names])
        blocks = choices([*BLOCKS, "attention", "residual"], [1, 1, 2, 2, 3, 4])
        recipe = Recipe(random.choice(SPACES), blocks, history, refactors, random.random() < 0.5)
        program = build(recipe.space, blocks)
        edit(program, history)
        earlier = deepcopy(program)
        placed = edit(program, refactors) == names
        if placed and len(edit(earlier if recipe.backwards else program, last)) == len(last):
            break
    return replace(recipe, last=last)


def shrink(recipe, fails, attempts=6):
    """A recipe with fewer choices for which `fails` still holds."""
    random = Random(0)

    def smaller():
        for part in ("history", "refactors", "last", "blocks"):
            choices = getattr(recipe, part)
            for index in range(len(choices)) if part != "blocks" or len(choices) > 1 else ():
                yield replace(recipe, **{part: choices[:index] + choices[index + 1 :]})

    def reseeded(recipe, *parts):
        seeds = {
            p: tuple((n, random.randrange(10**6)) for n, _ in getattr(recipe, p)) for p in parts
        }
        return replace(recipe, **seeds)

    def candidates():
        yield from smaller()
        size = len(make(recipe).old.source)
        for _ in range(attempts):  # In a smaller model, an edit's seed picks another place.
            yield from (reseeded(each, "refactors", "last") for each in smaller())
            other = reseeded(recipe, "blocks", "refactors", "last")
            if len(make(other).old.source) < size:
                yield other

    while found := next(filter(fails, candidates()), None):
        recipe = found
    return recipe
