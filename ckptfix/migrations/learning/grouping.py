"""Sorting the keys of several sizes of a model into patterns whose keys all fare alike."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from itertools import chain, count, pairwise, product
from typing import NamedTuple

from ckptfix.dataflow.graph import in_order
from ckptfix.migrations.learning.fitting import Unlearnable
from ckptfix.migrations.rules import patterns
from ckptfix.migrations.rules.layout import Counts, count_lists
from ckptfix.plans.folding import grouped

FEWEST_LENGTHS = 3  # Two lengths of a list can be joined by any rule, so they show nothing.
LONGEST_END = 5  # Members at each end of a list that may differ from the rest.
LONGEST_PERIOD = 8

_FORMS = sorted(
    product(range(LONGEST_END + 1), range(LONGEST_END + 1), range(1, LONGEST_PERIOD + 1)), key=sum
)


class Item(NamedTuple):
    """One key of one sample."""

    sample: int
    key: str
    indices: tuple[int, ...]
    fate: Hashable  # Equal for keys that one rule might serve.


class Group(NamedTuple):
    """The keys of one pattern."""

    items: list[Item]
    gaps: frozenset[str] = frozenset()  # Variables whose lists have it in no regular places.


def find_lists(samples: Sequence[Collection[str]]) -> set[str]:
    """The places in keys at which a number is an index, as the list's length varies."""
    lists: set[str] = set()
    while True:
        last: dict[str, dict[tuple[int, tuple[int, ...]], int]] = defaultdict(dict)
        for number, keys in enumerate(samples):
            for name, outer, index in chain.from_iterable(_numbers(key, lists) for key in keys):
                last[name][number, outer] = max(index, last[name].get((number, outer), 0))
        found = [name for name in last if name not in lists and _varies(last[name])]
        if not found:
            return lists
        # Outer lists first, because the names of inner ones change with them.
        lists.update(a for a in found if not any(a != b and a.startswith(b) for b in found))


def _numbers(key: str, lists: set[str]) -> Iterator[tuple[str, tuple[int, ...], int]]:
    (text, *rest), numbers = patterns.split_numbers(key)
    outer: tuple[int, ...] = ()
    for number, after in zip(numbers, rest):
        yield text, outer, number
        outer += (number,) * (text in lists)
        text += (patterns.BLANK if text in lists else str(number)) + after


def _varies(last: dict[tuple[int, tuple[int, ...]], int]) -> bool:
    by_sample = grouped(last.items(), lambda each: each[0][0]).values()
    return len({frozenset(index for _, index in each) for each in by_sample}) >= FEWEST_LENGTHS


class Grouping:
    def __init__(self, samples: Sequence[Collection[str]], lists: set[str]) -> None:
        self.samples, self.lists = samples, lists
        self.counts: list[Counts] = [count_lists(keys, lists) for keys in samples]
        self.variables = self._variables()

    def _variables(self) -> dict[str, str]:
        letters = chain("ijklm", (f"i{number}" for number in count(2)))
        by_lengths: dict[Hashable, str] = defaultdict(lambda: next(letters))
        names = dict.fromkeys(place for counts in self.counts for place in counts)
        return {
            name: by_lengths[name if outer else tuple(c.get((name, ())) for c in self.counts)]
            for name, outer in names
        }

    def least(self) -> dict[str, int]:
        lengths = defaultdict(list)
        for counts in self.counts:
            for (name, _), length in counts.items():
                lengths[patterns.count_of(self.variables[name])].append(length)
        return {name: min(each) for name, each in lengths.items() if min(each) > 1}

    def patterns(self, fate: Callable[[int, str], Hashable]) -> dict[str, Group]:
        """The keys of each pattern, with the patterns in the order of saving."""
        families = defaultdict(list)
        for number, keys in enumerate(self.samples):
            for key in keys:
                blanked, lists, indices = patterns.locate(key, self.lists)
                families[blanked, lists].append(Item(number, key, indices, fate(number, key)))
        found = {}
        for (blanked, lists), items in families.items():
            for holes, alike in self._split(items, lists, 0):
                found[blanked.replace("{{", "{{{{").replace("}}", "}}}}").format(*holes)] = alike
        return {pattern: found[pattern] for pattern in self._in_order(found)}

    def _split(
        self, items: list[Item], lists: tuple[str, ...], depth: int
    ) -> Iterator[tuple[tuple[str, ...], Group]]:
        if depth == len(lists):
            if len({item.fate for item in items}) > 1:
                raise Unlearnable(f"{items[0].key} fares differently from size to size")
            yield (), Group(items)
            return
        name, variable = lists[depth], self.variables[lists[depth]]
        rows: dict[tuple[int, tuple[int, ...]], list[set[Hashable]]] = {}
        for sample, _, indices, fate in items:
            if (place := (sample, indices[:depth])) not in rows:
                rows[place] = [set() for _ in range(self.counts[sample][name, place[1]])]
            rows[place][indices[depth]].add(fate)
        distinct = {tuple(map(frozenset, row)) for row in rows.values()}
        form = next((form for form in _FORMS if _explains(form, distinct)), None)
        gaps = frozenset({variable} if form is None else ())
        if form is None:
            if len({fates for row in distinct for fates in row if fates}) > 1:
                raise Unlearnable(f"the members of {name}* follow no simple rule")
            form = _FORMS[0]  # All that have it fare alike, wherever they are.

        def part(item: Item) -> str:
            return _part(form, item.indices[depth], len(rows[item.sample, item.indices[:depth]]))

        for indices_text, alike in grouped(items, part).items():
            hole = f"{{{variable}}}" if indices_text == ":" else f"{{{variable}={indices_text}}}"
            for holes, inner in self._split(alike, lists, depth + 1):
                yield (hole, *holes), inner._replace(gaps=inner.gaps | gaps)

    def _in_order(self, found: dict[str, Group]) -> list[str]:
        """One order that agrees with each sample's, within any one member of a list."""
        pattern_of = {(i.sample, i.key): p for p, each in found.items() for i in each.items}
        order: list[str] = []
        earlier: dict[str, dict[str, None]] = defaultdict(dict)
        for number, keys in enumerate(self.samples):
            known, previous = set(order), None
            for pattern in (pattern_of[number, key] for key in keys):
                if pattern not in known:
                    order.insert(order.index(previous) + 1 if previous else 0, pattern)
                    known.add(pattern)
                previous = pattern
            for first, second in pairwise(keys):
                places = (zip(*patterns.locate(x, self.lists)[1:]) for x in (first, second))
                if all(a == b or a[0] != b[0] for a, b in zip(*places)):
                    earlier[pattern_of[number, second]][pattern_of[number, first]] = None
        return in_order(order, earlier.__getitem__)


def _part(form: tuple[int, int, int], index: int, length: int) -> str:
    """The slice that an index is in: one of a list's first or last members, or every n-th other."""
    head, tail, period = form
    if index < head:
        start, stop, step = index, index + 1, 1
    elif index >= length - tail:
        start, stop, step = index - length, index - length + 1, 1
    else:
        start, stop, step = head + (index - head) % period, -tail, period
    return f"{start or ''}:{stop or ''}" + (f":{step}" if step > 1 else "")


def _explains(form: tuple[int, int, int], rows: set[tuple[frozenset[Hashable], ...]]) -> bool:
    head, tail, period = form
    if min(map(len, rows)) < head + tail or (
        sum(form) > 1 and max(map(len, rows)) <= head + tail + period
    ):
        return False
    fates: dict[str, frozenset[Hashable]] = {}
    return all(
        fates.setdefault(_part(form, index, len(row)), fate) == fate
        for row in rows
        for index, fate in enumerate(row)
    )
