"""Other values for a model's arguments, one argument at a time."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from math import lcm
from typing import Any

from ckptfix.analysis.arguments import options
from ckptfix.analysis.arguments.dials import Dial, Length, Number, dials
from ckptfix.analysis.arguments.signatures import constructors, parameters_of
from ckptfix.analysis.arguments.trials import COUNT, Trial
from ckptfix.analysis.arguments.values import Path, Values, is_integer, is_plain
from ckptfix.dataflow.graph import in_order
from ckptfix.migrations.learning.links import own_paths
from ckptfix.migrations.learning.samples import Pair

SIZES_EACH = 2  # Besides the base. Two points fit any line, and the third tests it.
MOST_WORDS = 4
ROOM = 12  # A width times this can be shared among two, three or four times as many heads.

# Repeats of a list's first and last member, such that its members do not seem to take turns.
_SHUFFLES = ((0, 0), (0, 2), (1, 1))


@dataclass(eq=False)
class Size:
    """A whole number among the arguments."""

    pair: Pair
    dial: Dial
    limits: list[int]  # The numbers that the code compares it with.
    effect: str = ""  # On "keys", on "shapes", or on neither.
    is_count: bool = False  # Of layers. A width can add keys too, such as a shortcut's.
    divides: list[Size] = field(default_factory=list)  # Widths that must grow with it.

    @property
    def _base(self) -> Values:
        return self.pair.old.trial.values

    def read(self, changes: Values | None = None) -> Any:
        return self.dial.read(self.pair.form, {**self._base, **(changes or {})})

    def turned(self, to: int, changes: Values | None = None) -> Values:
        changes = changes or {}
        for width in self.divides:
            changes = width.turned(lcm(ROOM * width.read(), width.read(changes)), changes)
        values = {**self._base, **changes}
        turned = self.dial.turned(self.pair.form, values, to)
        return {**changes, **turned}

    def values(self, most: int | None = SIZES_EACH + 2) -> Iterator[int]:
        was = self.read()
        near = [was + 1, was + 3, was + 2, was + 4]
        far = [2 * was, 3 * was, 4 * was, 6 * was, was // 2, was // 3]
        found = self.trials([*(near + far if self.is_count else far + near), was - 1])
        return (to for to, _ in islice(found, most))

    def working(self) -> Iterator[Values]:
        """A constructor may accept a size with which `forward` then fails."""
        return (x for x in map(self.turned, self.values(None)) if works(self.pair, x))

    def is_derived(self) -> bool:
        """Whether the code works it out from others, so that its default cannot even be passed."""
        return not works(self.pair, self.dial.turned(self.pair.form, self._base, self.read()))

    def is_part_of(self, other: Size) -> bool:
        """Whether this is the length of one list, and the other that of several with it."""
        return isinstance(self.dial, Length) and set(self.dial.paths) < set(other.dial.paths)

    def cycled(self, changes: Values) -> Iterator[Values]:
        """Longer lists that start over, so that each kind of member turns up in other places."""
        if isinstance(self.dial, Length):
            values = {**self._base, **changes}
            lists = {path: self.pair.form.value(values, path) for path in self.dial.paths}
            for ahead, behind in _SHUFFLES:
                longer = {p: x[:1] * ahead + x + x[-1:] * behind + x[:1] for p, x in lists.items()}
                yield {**changes, **longer}

    def edges(self) -> list[int]:
        """Where rules may stop holding: at the smallest counts, and around the limits."""
        was = self.read()
        beyond = [n for at in self.limits for n in (at - 1, at, at + 1, was * (at // was + 1))]
        edges = [2, 1, *beyond] if self.effect == "keys" else [x for x in beyond if x % was == 0]
        return [to for to, _ in self.trials(edges) if to not in self.values(SIZES_EACH)]

    def trials(self, candidates: Iterable[int]) -> Iterator[tuple[int, Trial]]:
        for to in dict.fromkeys(candidates):
            if 0 < to != self.read() and (trial := _sound(self.pair, self.turned(to))):
                yield to, trial


def works(pair: Pair, changes: Values) -> bool:
    """Whether both models run. One that repeats its keys for no heads at all is no real model."""
    sample = pair.at(changes)
    return sample is not None and (not _makes_nothing(sample.old) or _makes_nothing(pair.base.old))


def _makes_nothing(trial: Trial) -> bool:
    outputs = (node for entry in trial.model.dataflow().entries for _, node in entry.outputs)
    nodes = in_order(outputs, lambda node: node.inputs)
    return any(is_integer(x.size) and not x.size for node in nodes for x in node.axes)


def _sound(pair: Pair, changes: Values) -> Trial | None:
    """The old model, unless the changes leave tensors of no size or of an unknown one."""

    def flaws(trial: Trial) -> int:
        return len({shape for shape in trial.shapes.values() if shape is None or not all(shape)})

    trial = pair.old_with(changes)
    return trial if trial and (flaws(pair.old.trial) or not flaws(trial)) else None


def sizes(pair: Pair, thresholds: Collection[tuple[str, int]]) -> list[Size]:
    """Those of single numbers come first, and then the lengths of lists."""
    form, base = pair.form, pair.old.trial
    paths = own_paths(pair.old, inherited=False)
    every = sorted(dials(form, base.values, paths), key=lambda each: isinstance(each, Length))
    found = [
        Size(pair, dial, [n for word, n in sorted(thresholds) if word == dial.paths[0][-1]])
        for dial in every
    ]
    found = [each for each in found if is_integer(each.read()) and each.read() > 0]
    for size in found:
        was = size.read()
        for _, probe in islice(size.trials([2 * was, was // 2, was + 1]), 1):
            on_keys = probe.shapes.keys() != base.shapes.keys()
            size.effect = "keys" if on_keys else "shapes" * (probe.shapes != base.shapes)
            shared = probe.measures.keys() & base.measures.keys()
            moved = {each[1] for each in shared if probe.measures[each] != base.measures[each]}
            size.is_count = on_keys and (COUNT in moved or not moved)
    widths = [x for x in found if x.effect == "shapes" and isinstance(x.dial, Number)]
    for size in found:
        if not size.effect and size.read() > 1:
            size.divides = [each for each in widths if each.read() % size.read() == 0]
    return found


def tables(pair: Pair) -> Iterator[Path]:
    """The arguments that are dicts of numbers, which are not varied."""
    for path in own_paths(pair.old):
        value = pair.old.value(path)
        if type(value) is dict and any(map(is_integer, value.values())):
            yield path


def switches(pair: Pair, among: Collection[str] | None = None) -> Iterator[Values]:
    """Flags flipped, rates turned on and off, and the strings that the script suggests."""
    form, base = pair.form, pair.old.trial
    for argument in form.leaves(base.values):
        value = form.value(base.values, argument.path)
        is_wanted = among is None or argument.name in among
        if argument.inherited or not (is_wanted and is_plain(value)):
            continue
        others: Sequence[Any] = options.switches(argument, value)
        if isinstance(value, str):
            others = options.words(form, argument, value)[:MOST_WORDS]
        elif isinstance(value, float):
            others = [*others, options.nudged(value)]
        is_size = is_integer(value) and value > 0
        for other in {repr(each): each for each in others}.values():
            trial = None if is_size and other else _sound(pair, {argument.path: other})
            if trial and (not is_size or _makes_optional(pair, trial, {argument.path: 2 * value})):
                yield {argument.path: other}


def flipped(pair: Pair) -> Iterator[dict[Path, Any]]:
    """All the flags of the model's class at once, or else in the largest groups that build."""
    taken = _options(pair) | {x.path[0] for x in pair.form.arguments.values() if x.required}
    values = {path: pair.old.value(path) for path in own_paths(pair.old, inherited=False)}
    waiting = [[path for path, value in values.items() if path[0] in taken and type(value) is bool]]
    for paths in filter(None, waiting):
        if pair.old_with(changes := {path: not values[path] for path in paths}):
            yield changes
        elif half := len(paths) // 2:
            waiting += [paths[:half], paths[half:]]


def reaches_every_option(factory: Pair, name: str) -> bool:
    """Whether a factory builds this class, and passes on any of its optional arguments."""
    root, offered = factory.old.trial.root, {path[0] for path in factory.form.arguments}
    return getattr(root, "__name__", None) == name and _options(factory) <= offered


def _options(pair: Pair) -> set[str]:
    """The optional arguments of the model's class."""
    every = (x for each in constructors(pair.old.trial.root) for x in parameters_of(each, True))
    return {each.name for each in every if each.default is not each.empty}


def _makes_optional(pair: Pair, without: Trial, doubled: Values) -> bool:
    """Whether a size of zero leaves a part out, as with no classes. No layers is no real model."""
    keys, larger = pair.old.trial.shapes.keys(), pair.old_with(doubled)
    return without.shapes.keys() != keys and not (larger and larger.shapes.keys() != keys)
