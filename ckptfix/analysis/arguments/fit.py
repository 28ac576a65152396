"""How far a model is from the state dict of a checkpoint."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ckptfix.analysis.arguments.trials import COUNT, RANK, Measure, Trial, measures, template
from ckptfix.model import Evidence, Model
from ckptfix.recipes import Shape

# What it costs, for all the keys of one template. A key that the model lacks costs 1.
_WRONG_SHAPE = 0.5
_UNKNOWN = 0.25
_UNSAVED = 0.3
MOST_PREFIXES = 3


@dataclass
class Fit:
    strays: list[str] = field(default_factory=list)  # Saved, but not the model's.
    unsaved: list[str] = field(default_factory=list)  # The model's, but not saved.
    misshapen: list[str] = field(default_factory=list)
    matched: int = 0  # Keys that both have.
    distance: float = 0

    @cached_property
    def templates(self) -> set[str]:
        """Of all the keys that are not as they should be."""
        return set(map(template, self.strays + self.unsaved + self.misshapen))

    @property
    def is_exact(self) -> bool:
        return not (self.strays or self.unsaved or self.misshapen)

    @property
    def is_part(self) -> bool:
        """Whether all that was saved is the model's, even if not all of the model was saved."""
        return bool(self.matched) and not (self.strays or self.misshapen)


def _apart(have: Sequence[int | None] | None, want: Shape) -> float:
    """From 0 to 1: mostly the share of wrong axes, and a little how wrong they are."""
    if have is None or len(have) != len(want):
        return 1
    off = (abs(math.log((max(a, 0) + 1) / (b + 1))) for a, b in zip(have, want) if a is not None)
    return sum(0.8 + 0.2 * each / (1 + each) for each in off if each) / max(1, len(want))


@dataclass(eq=False)
class Saved:
    """One state dict, without the prefix of any wrapper."""

    shapes: Mapping[str, Shape]
    partial: bool = False
    prefix: str = ""
    outside: int = 0  # Keys that the state dict holds besides.

    @cached_property
    def measures(self) -> dict[Measure, int]:
        return measures(self.shapes)

    @cached_property
    def numbers(self) -> set[int]:
        """The sizes and counts that it shows."""
        return {number for (_, axis), number in self.measures.items() if axis != RANK}

    @cached_property
    def templates(self) -> Counter[str]:
        return Counter(map(template, self.shapes))

    def fit(self, model: Model) -> Fit:
        fit = Fit()
        costs: dict[str, float] = defaultdict(float)
        blocks = tuple(f"{gap.path}." for gap in model.gaps if gap.identity is not None)
        held = set()
        for key, want in self.shapes.items():
            if info := model.tensors.get(key):
                fit.matched += 1
                held.add(info.identity)
                if info.shape == want:
                    continue
                if info.shape is not None and (apart := _apart(info.shape, want)):
                    fit.misshapen.append(key)
                    costs[template(key)] += _WRONG_SHAPE * apart
                else:
                    costs[template(key)] += _WRONG_SHAPE * _UNKNOWN
            elif f"{key}.".startswith(blocks):
                fit.matched += 1
                costs[template(key)] += 1 - _UNKNOWN
            else:
                fit.strays.append(key)
                costs[template(key)] += 1
        fit.distance = sum(cost / self.templates[each] for each, cost in costs.items())
        if not self.partial:
            tensors = model.tensors.items()
            fit.unsaved = [k for k, x in tensors if x.identity not in held and not x.doubt]
            for each, count in Counter(map(template, fit.unsaved)).items():
                fit.distance += _UNSAVED * (count / (count + self.templates[each]) + count * 1e-6)
        return fit

    def gaps(self, trial: Trial) -> dict[Measure, tuple[int, int]]:
        """The numbers that are wrong: what the model has, and what it should have."""
        return {
            measure: (have, want)
            for measure, have in trial.measures.items()
            if (want := self.measures.get(measure, have)) != have
            and not (self.partial and measure[1] == COUNT and want < have)
        }


def readings(model: Model, evidence: Evidence) -> list[Saved]:
    """The state dicts that may be the model's, likeliest first, whatever its arguments are."""
    own = set(map(template, model.tensors))
    found: list[tuple[float, Saved]] = []
    for state in evidence.states:
        for prefix in _prefixes(state, own):
            inner = {k[len(prefix) :]: v for k, v in state.items() if k.startswith(prefix)}
            saved = Saved(inner, evidence.partial, prefix, len(state) - len(inner))
            if inner and not any(inner == other.shapes for _, other in found):
                found.append((len(own & saved.templates.keys()), saved))
    return [saved for _, saved in sorted(found, key=lambda each: -each[0])]


def _prefixes(keys: Iterable[str], own: set[str]) -> list[str]:
    behind: dict[str, set[str]] = {"": set()}
    for key in keys:
        general = template(key)
        if general in own:
            behind[""].add(general)
            continue
        parts, spelt = general.split("."), key.split(".")
        for cut in range(1, len(parts)):
            if (rest := ".".join(parts[cut:])) in own:
                behind.setdefault(".".join(spelt[:cut]) + ".", set()).add(rest)
                break
    most = max(map(len, behind.values()))
    return [prefix for prefix, found in behind.items() if len(found) == most][:MOST_PREFIXES]
