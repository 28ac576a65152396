"""The numbers among a model's arguments, each of which can be turned on its own."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from ckptfix.analysis.arguments.form import Form
from ckptfix.analysis.arguments.values import Path, Values, is_list, is_number, is_plain

LONGEST_LIST = 256


@dataclass(frozen=True, slots=True)
class Number:
    """A number that is an argument, or that stands at some indices in one."""

    path: Path
    indices: tuple[Any, ...] = ()  # Into lists and dicts.

    @property
    def paths(self) -> tuple[Path, ...]:
        return (self.path,)

    def read(self, form: Form, values: Values) -> Any:
        value = form.value(values, self.path)
        for index in self.indices:
            value = _items(value).get(index)
        return value

    def turned(self, form: Form, values: Values, to: Any) -> Values:
        return {self.path: _with(form.value(values, self.path), self.indices, to)}


@dataclass(frozen=True, slots=True)
class Length:
    """The length that some lists share."""

    paths: tuple[Path, ...]

    def read(self, form: Form, values: Values) -> Any:
        value = form.value(values, self.paths[0])
        return len(value) if is_list(value) else None

    def turned(self, form: Form, values: Values, to: Any) -> Values:
        if not isinstance(to, int) or not 0 <= to <= LONGEST_LIST:
            return {}
        by = to - self.read(form, values)
        lists = {path: form.value(values, path) for path in self.paths}
        return {p: x[: len(x) + by] if by < 0 else x + x[-1:] * by for p, x in lists.items()}


Dial = Number | Length


def _items(value: Any) -> dict[Any, Any]:
    return value if type(value) is dict else dict(enumerate(value)) if is_list(value) else {}


def _with(value: Any, indices: tuple[Any, ...], to: Any) -> Any:
    if not indices:
        return to
    items = {
        k: _with(x, indices[1:], to) if k == indices[0] else x for k, x in _items(value).items()
    }
    return type(value)(items.values()) if is_list(value) else items


def places(path: Path, value: Any, indices: tuple[Any, ...] = ()) -> Iterator[tuple[Number, Any]]:
    """Each scalar in a value, with its place."""
    if is_list(value) or type(value) is dict:
        for index, each in _items(value).items():
            yield from places(path, each, (*indices, index))
    else:
        yield Number(path, indices), value


def dials(form: Form, values: Values, among: Collection[Path]) -> list[Dial]:
    """Lengths first, since they decide which other numbers there are."""
    numbers: list[Dial] = []
    lists: dict[tuple[Path, int], list[Path]] = defaultdict(list)
    for path in among:
        if is_plain(value := form.value(values, path)):
            numbers += [place for place, each in places(path, value) if is_number(each)]
            if is_list(value) and value:
                lists[path[:-1], len(value)].append(path)
    together = [Length(tuple(paths)) for paths in lists.values()]
    alone = [Length((path,)) for paths in lists.values() if paths[1:] for path in paths]
    return [*together, *alone, *numbers]
