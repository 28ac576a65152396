"""The keys that a model saves, at any of its sizes, and whether a checkpoint has just those."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import NamedTuple

from ckptfix.migrations.rules import expressions, patterns
from ckptfix.migrations.rules.expressions import Expression, Number
from ckptfix.migrations.rules.patterns import ANYTHING
from ckptfix.plan import Side
from ckptfix.recipes import Shape

Counts = dict[tuple[str, tuple[int, ...]], int]  # By a list and the indices that lead to it.


class Misfit(ValueError):
    """Why a checkpoint is not one that a layout or its rules were shown to cover."""


@dataclass(frozen=True, slots=True)
class Line:
    shape: tuple[Expression, ...]  # Each size is a number or a multiple of one name.
    buffer: bool = False
    frozen: bool = False
    optional: bool = False  # Some arguments of the model leave it out.
    tied: str | None = None  # The first key of the same tensor.
    also: tuple[tuple[Expression, ...], ...] = ()  # Its shapes with other numbers of axes.
    # Not 0 if only some members of a list have it. Lines with one number are in the same members.
    sparse: int = 0

    @property
    def by_rank(self) -> dict[int, tuple[Expression, ...]]:
        return {len(shape): shape for shape in (self.shape, *self.also)}


class Member(NamedTuple):
    """A key's place in a layout."""

    pattern: str
    values: Mapping[str, int]  # Of the pattern's variables, and the lengths of their lists.
    rest: str = ""  # What the pattern's `*` stands for.


@dataclass(frozen=True)
class Layout:
    framework: str
    lines: Mapping[str, Line]  # By pattern, in the order of saving.
    least: Mapping[str, int] = field(default_factory=dict)  # The shortest lists that were tried.
    interleaved: bool = False  # Whether `a{i}` and `b{i}` are saved as a0, b0, a1, b1.
    by_slice: bool = False  # Whether each slice of a list saves its keys in an order of its own.

    @cached_property
    def lists(self) -> dict[str, str]:
        """The variable that runs over each list. Lists that share one are equally long."""
        return {loop.list: loop.variable for each in self.lines for loop in patterns.loops(each)}

    @cached_property
    def families(self) -> dict[tuple[str, int], bool]:
        """Each kind of key with its rank, and whether every checkpoint has it."""
        found: dict[tuple[str, int], bool] = defaultdict(bool)
        for pattern, line in self.lines.items():
            zeros = {loop.variable: 0 for loop in patterns.loops(pattern)}
            may_lack = line.optional or line.tied or line.also or pattern.endswith(ANYTHING)
            for rank in line.by_rank:
                found[patterns.family(patterns.fill(pattern, zeros)), rank] |= not may_lack
        return dict(found)

    def families_of(self, shapes: Mapping[str, Shape]) -> set[tuple[str, int]]:
        """The kinds of key in a state dict, but for those in modules that were not followed."""
        opaque = tuple(kind[:-1] for kind, _ in self.families if kind.endswith(ANYTHING))
        kinds = {(patterns.family(key), len(shape)) for key, shape in shapes.items()}
        return {each for each in kinds if not each[0].startswith(opaque)}

    def read(self, shapes: Mapping[str, Shape], supplied: Collection[str] = ()) -> Reading:
        """Place every key, or raise `Misfit`. Tied keys and `supplied` patterns may be absent."""
        counts = count_lists(shapes, self.lists)
        if sum(counts.values()) > 16 * len(shapes) + 1024:
            raise Misfit("its indices are far larger than its number of keys")
        lengths = self._lengths(counts)
        members: dict[str, Member] = {}
        for pattern, found in self._expected(shapes, counts, lengths).items():
            line = self.lines[pattern]
            if pattern.endswith(ANYTHING):
                members |= _inside(found, shapes, keep=pattern in supplied)
                continue
            absent = [key for key in found if key not in shapes]
            if line.optional and len(absent) == len(found):
                continue
            if not (found or line.optional) and _has_no_list(pattern, counts, lengths):
                raise Misfit(f"it lacks {pattern!r}")
            if absent and not (line.tied or pattern in supplied):
                raise Misfit(f"it lacks {absent[0]!r}")
            members |= found
        for key, shape in shapes.items():
            if key not in members:
                raise Misfit(f"it holds {key!r}, which is none of the recorded keys")
            ranks = self.lines[members[key].pattern].by_rank
            if len(shape) not in ranks and not members[key].rest:
                raise Misfit(f"{key!r} has {len(shape)} axes, not {' or '.join(map(str, ranks))}")
        return Reading(self, shapes, members)

    def _expected(
        self, keys: Collection[str], counts: Counts, lengths: dict[str, int]
    ) -> dict[str, dict[str, Member]]:
        """The keys of each pattern. A sparse one is due wherever one of its number has a key."""
        found = {pattern: dict(members_of(pattern, counts, lengths)) for pattern in self.lines}
        sparse = {pattern: line.sparse for pattern, line in self.lines.items() if line.sparse}
        occupied: dict[int, set[tuple[int, ...]]] = defaultdict(set)
        places = {k: patterns.locate(k, self.lists).indices for each in sparse for k in found[each]}
        for pattern, number in sparse.items():
            occupied[number].update(places[key] for key in found[pattern] if key in keys)
        for pattern, number in sparse.items():
            if due := occupied[number]:
                found[pattern] = {k: x for k, x in found[pattern].items() if places[k] in due}
        return found

    def _lengths(self, counts: Counts) -> dict[str, int]:
        """The lengths of the lists that are in no other list."""
        lengths: dict[str, int] = {}
        for (name, outer), count in counts.items():
            length = patterns.count_of(self.lists[name])
            if count < (least := self.least.get(length, 0)):
                raise Misfit(
                    f"'{name}*' ends at {count - 1}, and the shortest tried at {least - 1}"
                )
            if not outer and lengths.setdefault(length, count) != count:
                raise Misfit(f"'{name}*' is not as long as the other lists that {length} counts")
        return lengths


def count_lists(keys: Iterable[str], lists: Collection[str]) -> Counts:
    counts: Counts = {}
    for key in keys:
        _, names, indices = patterns.locate(key, lists)
        for depth, name in enumerate(names):
            place = name, indices[:depth]
            counts[place] = max(counts.get(place, 0), indices[depth] + 1)
    return counts


def _inside(modules: dict[str, Member], keys: Iterable[str], keep: bool) -> dict[str, Member]:
    found = {
        key: member._replace(rest=key[len(module) - 1 :])
        for module, member in modules.items()
        for key in keys
        if key.startswith(module[:-1])
    }
    return found or (modules if keep else {})


def _has_no_list(pattern: str, counts: Counts, lengths: dict[str, int]) -> bool:
    variable, _, name = patterns.loops(pattern)[0]
    return (name, ()) not in counts and patterns.count_of(variable) not in lengths


def members_of(
    pattern: str, counts: Counts, lengths: dict[str, int]
) -> Iterator[tuple[str, Member]]:
    found: list[tuple[tuple[int, ...], dict[str, int]]] = [((), lengths)]
    for variable, indices, name in patterns.loops(pattern):
        length = patterns.count_of(variable)
        found = [
            ((*outer, index), {**values, variable: index, length: count})
            for outer, values in found
            for count in [counts.get((name, outer), 0 if outer else lengths.get(length, 0))]
            for index in range(count)[indices]
        ]
    return ((patterns.fill(pattern, values), Member(pattern, values)) for _, values in found)


@lru_cache(maxsize=4096)
def _unit(size: str) -> tuple[str, Number]:
    """The name that a size is a multiple of, and the factor."""
    (name,) = expressions.names(size)
    return name, expressions.exactly(size, {name: 1})


@dataclass(frozen=True)
class Reading:
    """One checkpoint's keys, each placed in a layout."""

    layout: Layout
    saved: Mapping[str, Shape]
    members: Mapping[str, Member]

    def line(self, key: str) -> Line:
        return self.layout.lines[self.members[key].pattern]

    @cached_property
    def ties(self) -> dict[str, str]:
        templates = ((key, self.line(key).tied) for key in self.members)
        ties = {k: patterns.fill(t, self.members[k].values) for k, t in templates if t}
        return {
            key: first
            for key, first in ties.items()
            if key != first and first in self.members and first not in ties
            if len({self.saved[each] for each in (key, first) if each in self.saved}) < 2
        }

    @cached_property
    def shapes(self) -> dict[str, Shape]:
        """Of every key, in the order of saving."""
        known = {first: self.saved[key] for key, first in self.ties.items() if key in self.saved}
        known |= self.saved
        firsts = ((key, self.ties.get(key, key)) for key in sorted(self.members, key=self._place))
        return {
            key: known[first] if first in known else self._guess(first) for key, first in firsts
        }

    def _guess(self, key: str) -> Shape:
        """The shape of a key that is not saved, which therefore has no bearing on any value."""
        sizes = defaultdict(lambda: 1, self.shared_sizes)
        return tuple(
            size if isinstance(size, int) else max(1, int(_unit(size)[1] * sizes[_unit(size)[0]]))
            for size in self.line(key).shape
        )

    @cached_property
    def _ranks(self) -> dict[str, list[tuple[int, str | None]]]:
        """For each segment of each pattern: its rank among its siblings, and its variable."""
        ranks: dict[tuple[str, str], int] = {}
        found: dict[str, list[tuple[int, str | None]]] = {}
        for pattern in self.layout.lines:
            parent, found[pattern] = "", []
            for sliced in pattern.split("."):
                segment = patterns.without_slices(sliced)
                for loop in patterns.loops(segment):
                    run = parent, loop.variable if self.layout.interleaved else segment
                    found[pattern].append((ranks.setdefault(run, len(ranks)), loop.variable))
                found[pattern].append((ranks.setdefault((parent, segment), len(ranks)), None))
                parent += f".{sliced if self.layout.by_slice else segment}"
        return found

    def _place(self, key: str) -> list[tuple[int, int]]:
        pattern, values, _ = self.members[key]
        return [(rank, values[name] if name else 0) for rank, name in self._ranks[pattern]]

    def _recorded(self, key: str, shape: Shape) -> tuple[Expression, ...]:
        return self.line(key).by_rank.get(len(shape), ())

    def _shown(self, key: str, shape: Shape) -> Iterator[tuple[str, Number]]:
        for size, actual in zip(self._recorded(key, shape), shape):
            if isinstance(size, str):
                yield _unit(size)[0], Fraction(actual, _unit(size)[1])

    @cached_property
    def shared_sizes(self) -> dict[str, Number]:
        """The names that have one value throughout the checkpoint."""
        seen = defaultdict(set)
        for key, shape in self.saved.items():
            for name, value in self._shown(key, shape):
                seen[name].add(value)
        return {name: values.pop() for name, values in seen.items() if len(values) == 1}

    def sizes_in(self, keys: Iterable[str]) -> dict[str, Number]:
        """The names that these keys' shapes show, if they are in the recorded proportions."""
        sizes: dict[str, Number] = {}
        for key in (each for each in keys if not self.members[each].rest):
            shape, recorded = self.shapes[key], self._recorded(key, self.shapes[key])
            sizes = dict(self._shown(key, shape)) | sizes
            if tuple(expressions.exactly(size, sizes) for size in recorded) != shape:
                written = ", ".join(map(str, recorded))
                raise Misfit(f"{key!r} has the shape {list(shape)}, not one like [{written}]")
        return sizes

    @cached_property
    def is_in_proportion(self) -> bool:
        """Whether all shapes are as recorded, and not only those that a rule relies on."""
        together = defaultdict(list)
        for key in self.saved:
            together[tuple(self.members[key].values.items())].append(key)
        try:
            for keys in together.values():
                self.sizes_in(keys)
        except Misfit:
            return False
        return True

    def side(self, name: str) -> Side:
        parameters = [k for k in self.shapes if not (self.line(k).buffer or k in self.ties)]
        frozen = frozenset(key for key in parameters if self.line(key).frozen)
        return Side(name, self.layout.framework, self.shapes, self.ties, tuple(parameters), frozen)
