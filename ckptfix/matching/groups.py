"""Things that are joined into groups, pair by pair."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)
Member = TypeVar("Member", bound=Hashable)


class Groups(Generic[T]):
    def __init__(self) -> None:
        self._parents: dict[Hashable, T] = {}

    def find(self, member: T) -> T:
        """The one member that stands for a whole group."""
        root = member
        while root in self._parents:
            root = self._parents[root]
        while member is not root and member in self._parents:
            self._parents[member], member = root, self._parents[member]
        return root

    def join(self, a: T, b: T) -> None:
        if (a := self.find(a)) != (b := self.find(b)):
            self._parents[b] = a

    def among(self: Groups[Hashable], members: Iterable[Member]) -> list[list[Member]]:
        found: dict[Hashable, list[Member]] = {}
        for each in members:
            found.setdefault(self.find(each), []).append(each)
        return list(found.values())
