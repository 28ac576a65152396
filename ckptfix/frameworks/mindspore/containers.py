"""`SequentialCell`, `CellList` and `CellDict`, which rename their members as they arrive."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from ckptfix.dataflow.unknown import Undecided, Unknown
from ckptfix.frameworks.mindspore.cell import Cell, paths, rename


def _place(members: dict[str, Any]) -> tuple[str, int]:
    """Guess a container's prefix, and its number of segments, from its members' names.

    A container does not know where it is attached. With no parameter to tell it, it uses none.
    """
    firsts = (
        (key, str(parameter.name).split("."))
        for key, cell in members.items()
        for _, parameter in islice(paths(cell), 1)
    )
    found = list(islice(firsts, 2))
    prefix, depth = "", 0
    for key, segments in found[:1]:
        for at in (at for at, segment in enumerate(segments) if segment == key):
            prefix, depth = "".join(each + "." for each in segments[:at]), at
            if len(found) > 1 and found[1][1][at] == found[1][0]:
                break
    return prefix, depth


def _renumber(cell: Any, index: int, prefix: str, depth: int) -> None:
    for _, parameter in paths(cell):
        rest = str(parameter.name).split(".")[depth + 1 :]
        parameter.name = f"{prefix}{index}.{'.'.join(rest)}"


class _Container(Cell):
    def __len__(self) -> int:
        return len(self._cells)

    def _put(self, key: str, cell: Any, prefix: str | None = None) -> None:
        if not isinstance(cell, Cell | Unknown):
            raise TypeError(f"a {type(cell).__name__} is not a Cell")
        if self._auto_prefix:
            rename(cell, f"{_place(self._cells)[0] if prefix is None else prefix}{key}.")
        self._cells[key] = cell


class _Sequence(_Container):
    def __bool__(self) -> bool:
        return bool(self._cells)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._cells.values())

    def __setitem__(self, index: int, cell: Any) -> None:
        self._put(list(self._cells)[index], cell)

    def append(self, cell: Any) -> None:
        self._put(str(len(self)), cell)

    def _remove(self, index: int | slice, numbered: list[bool]) -> None:
        members = list(self._cells.items())
        del members[index], numbered[index]
        place = _place(dict(members))
        self._cells = {}
        for at, (key, cell) in enumerate(members):
            if numbered[at] and self._auto_prefix:
                _renumber(cell, at, *place)
            self._cells[str(at) if numbered[at] else key] = cell


class SequentialCell(_Sequence):
    def __init__(self, *args: Any) -> None:
        super().__init__()
        given: Any = args[0] if len(args) == 1 and not isinstance(args[0], Cell | Unknown) else args
        named = isinstance(given, dict)
        for key, cell in given.items() if named else enumerate(given):
            self.insert_child_to_cell(str(key), cell)
            rename(cell, f"{key}.")
        self._is_dynamic_name = [not named] * len(self)
        # What runs. A cell that is attached as an attribute does not join it by itself.
        self.cell_list = list(self)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return type(self)(OrderedDict(list(self._cells.items())[index]))
        return list(self._cells.values())[index]

    def __setitem__(self, index: int, cell: Any) -> None:
        super().__setitem__(index, cell)
        self.cell_list = list(self)

    def __delitem__(self, index: int | slice) -> None:
        self._remove(index, self._is_dynamic_name)
        self.cell_list = list(self)

    def append(self, cell: Any) -> None:
        super().append(cell)
        self._is_dynamic_name.append(True)
        self.cell_list = list(self)

    def construct(self, input_data: Any) -> Any:
        for cell in self.cell_list:
            input_data = cell(input_data)
        return input_data


class CellList(_Sequence):
    def __init__(self, *args: Any, auto_prefix: bool = True) -> None:
        super().__init__(auto_prefix)
        if len(args) == 1:
            self.extend(args[0])

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return CellList(list(self._cells.values())[index])
        return self._cells[str(range(len(self))[index])]

    def __delitem__(self, index: int | slice) -> None:
        self._remove(index, [True] * len(self))

    def __iadd__(self, cells: Iterable[Any]) -> CellList:
        return self.extend(cells)

    def extend(self, cells: Iterable[Any]) -> CellList:
        prefix, _ = _place(self._cells)
        for cell in cells:
            self._put(str(len(self)), cell, prefix)
        return self

    def insert(self, index: int, cell: Any) -> None:
        at = index if index == len(self) else range(len(self))[index]
        prefix, depth = _place(self._cells)
        for later in range(len(self), at, -1):
            self._cells[str(later)] = self._cells[str(later - 1)]
            if self._auto_prefix:
                _renumber(self._cells[str(later)], later, prefix, depth)
        self._put(str(at), cell, prefix)


class CellDict(_Container):
    def __init__(self, *args: Any, auto_prefix: bool = True) -> None:
        super().__init__(auto_prefix)
        if len(args) == 1:
            self.update(args[0])

    def __getitem__(self, key: str) -> Any:
        return self._cells[str(key)]

    def __setitem__(self, key: str, cell: Any) -> None:
        self._claim(str(key), self._cells)
        self._put(key, cell)

    def __delitem__(self, key: str) -> None:
        del self._cells[str(key)]

    def __iter__(self) -> Iterator[str]:
        return iter(self._cells)

    def __contains__(self, key: Any) -> bool:
        return str(key) in self._cells

    def clear(self) -> None:
        self._cells.clear()

    def pop(self, key: str) -> Any:
        return self._cells.pop(str(key))

    def keys(self) -> Iterable[str]:
        return self._cells.keys()

    def values(self) -> Iterable[Any]:
        return self._cells.values()

    def items(self) -> Iterable[tuple[str, Any]]:
        return self._cells.items()

    def update(self, cells: Any) -> None:
        if isinstance(cells, Unknown):
            raise Undecided(cells)
        for key, cell in cells.items() if isinstance(cells, dict | CellDict) else cells:
            self[key] = cell
