"""The inputs that both models are run on: as they were typed, or as the old model suggests."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from ckptfix.errors import BadInput, Refusal
from ckptfix.recipes import Shape
from ckptfix.verify.child import Packed, pack
from ckptfix.verify.processes import Ask, Failed, Subject

DTYPES = ("float32", "float64", "float16", "int64", "int32", "uint8", "bool")
MOST_ELEMENTS = 1 << 28
_MOST_GUESSES = 24
# What torch, MindSpore and Paddle raise for a model that cannot be called.
_NO_FORWARD = re.compile(
    r"""required "forward"|'construct' is not defined|^NotImplementedError: $"""
)
_BATCH, _LENGTH = 2, 7
_SIDES = {1: (64, 4096), 2: (32, 224, 28, 256, 384), 3: (16, 64)}  # By the number of such axes.


@dataclass(frozen=True, slots=True)
class Input:
    shape: Shape
    dtype: str = "float32"
    keyword: str | None = None
    bound: int = 2  # Integers are drawn from below it.

    @staticmethod
    def parse(text: str) -> Input:
        """Read `[NAME=]SHAPE[:DTYPE]`."""
        found = re.fullmatch(r"(?:(\w+)=)?([1-9]\d{0,9}(?:x[1-9]\d{0,9}){0,15})(?::(\w+))?", text)
        if not found:
            remedy = "write it like 2x3x224x224, 2x16:int64 or mask=2x16:bool"
            raise BadInput(f"--input {text}", "it is not [NAME=]SHAPE[:DTYPE]", remedy)
        given = Input(tuple(map(int, found[2].split("x"))), found[3] or DTYPES[0], found[1])
        if given.dtype not in DTYPES:
            raise BadInput(f"--input {text}", "no such dtype", f"use one of {', '.join(DTYPES)}")
        if np.prod(given.shape, dtype=float) > MOST_ELEMENTS:
            cause = f"it has more than {MOST_ELEMENTS:,} elements"
            raise BadInput(f"--input {text}", cause, "give a smaller one")
        return given

    def __str__(self) -> str:
        name = f"{self.keyword}=" if self.keyword else ""
        dtype = "" if self.dtype == DTYPES[0] else f":{self.dtype}"
        return name + "x".join(map(str, self.shape)) + dtype


def spell(given: Sequence[Input]) -> str:
    return ", ".join(map(str, given))


def draw(given: Sequence[Input], seed: int) -> list[tuple[str | None, Packed]]:
    random = np.random.default_rng(seed)

    def values(each: Input) -> Any:
        if each.dtype.startswith("float"):
            return random.standard_normal(each.shape)
        if each.dtype != "bool":
            return random.integers(each.bound, size=each.shape)
        mask = random.random(each.shape) < 0.5
        mask[..., 0] = True  # Attention over a row that is all masked, either way, gives NaN.
        mask[..., 1:2] = False
        return mask

    return [(each.keyword, pack(values(each).astype(each.dtype))) for each in given]


def accepted(
    ask: Ask, subject: Subject, built: Mapping[str, Any], typed: Sequence[Input]
) -> Sequence[Input]:
    """The first inputs that the model runs on."""
    layers = built["layers"]
    if typed:
        has_integers = any("int" in each.dtype for each in typed)
        tables = [size for kind, size in layers if kind == "table" and has_integers]
        tries = [[replace(each, bound=n) for each in typed] for n in dict.fromkeys([*tables, 2])]
    else:
        guesses = islice(dict.fromkeys(_guesses(layers)), _MOST_GUESSES)
        tries = [[guess] * built["arguments"] for guess in guesses]
    failures = []
    for given in tries:
        try:
            ask("run", draw(given, 0))
            return given
        except Failed as failure:
            if _NO_FORWARD.search(failure.cause):
                cause = f"{subject.expression} cannot be run: it, or a part of it, has no forward"
                remedy = (
                    "name the network that it holds, as in FILE::CLASS, or do without verifying"
                )
                raise Refusal(failure.where, cause, remedy) from None
            failures.append(failure)
    remedy = "give an --input for each argument, such as 2x3x224x224 or 2x16:int64"
    if typed:
        cause = f"{subject.expression} fails on the inputs {spell(typed)}: {failures[-1].cause}"
        raise Refusal(failures[-1].where, cause, remedy)
    tried = f" (on {spell(tries[0])}: {failures[0].cause})" if tries else ""
    cause = f"the layers of {subject.expression} do not tell its inputs{tried}"
    raise Refusal(subject.model.partition("::")[0], cause, remedy)


def _guesses(layers: Sequence[tuple[str | int, int]]) -> Iterator[Input]:
    """What each layer would take, since the first to be declared is not always the first to run."""
    for kind, size in layers:
        if kind == "table":
            yield Input((_BATCH, _LENGTH), "int64", bound=size)
        elif isinstance(kind, int):
            yield from (Input((_BATCH, size, *[side] * kind)) for side in _SIDES[kind])
        else:
            yield from (Input((_BATCH, _LENGTH, size)), Input((_BATCH, size)))
