"""Whether the stamps show a plan to be due, done or in doubt, and what they say afterwards."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise

from ckptfix.errors import Refusal
from ckptfix.formats.checkpoint import Checkpoint, Unsupported
from ckptfix.rewriting import keys, optimizer, places, stamps, traces
from ckptfix.rewriting.changes import Changes
from ckptfix.rewriting.copies import find_spots
from ckptfix.rewriting.options import Options
from ckptfix.rewriting.places import Spot, is_within
from ckptfix.rewriting.stamps import Mark
from ckptfix.rewriting.tree import dotted, listed, tensors_in, walk


class Stamping:
    """One plan and one checkpoint. Raises `Unsupported` if a change might be made twice."""

    def __init__(self, checkpoint: Checkpoint, changes: Changes, options: Options) -> None:
        self._changes, self._options = changes, options
        self._files = checkpoint.stamped_files()
        spots = cache(lambda x: list(find_spots(walk(self._files[x].root), changes, options)))
        self._places = places.chosen(self._files, options.key, spots, options.strip_prefix)
        self._marks = {name: stamps.decode(file.stamp) for name, file in self._files.items()}
        wanted = {stamps.STRIPPED: options.strip_prefix, "drop-optimizer": options.drop_optimizer}
        flags = " ".join(flag for flag, is_given in wanted.items() if is_given)
        plan, old = changes.plan, changes.plan.old
        self._own = Mark(plan.identity(), old.framework, old.digest, "", flags, options.journey)
        # The tree is about to be edited, so all that depends on it is worked out here.
        self._placed = {x: stamps.placed(y, partial(spots, x)) for x, y in self._marks.items()}
        self._due = {name: self._to_mark(name, partial(spots, name)) for name in self._files}
        self._found = {
            name: {k: v for place in chosen for k, v in self._at(name, place).items()}
            for name, chosen in self._places.items()
        }
        done = self._done()
        self.is_applied = bool(done)
        # An option can leave work to do where the plan does not.
        self.is_up_to_date = any({*flags.split()} <= {*mark.flags.split()} for mark in done)
        if not (done or options.again):
            self._check_is_new()

    def after(self) -> dict[str, str | None]:
        """The stamp of each file, should it be rewritten."""
        if self.is_up_to_date:
            return {name: file.stamp for name, file in self._files.items()}
        found = {}
        for name, marks in self._marks.items():
            for place, origin in self._due[name].items():
                marks = stamps.marked(marks, place, self._next(self._at(name, origin).values()))
            found[name] = stamps.encode(marks)
        return found

    def converted(self) -> str | None:
        """The stamp of a file that holds the chosen copy alone."""
        mark = self._next(mark for marks in self._found.values() for mark in marks.values())
        origin = f" key={self._options.key}" if self._options.key else ""
        return stamps.encode({"": mark._replace(flags=mark.flags + origin)})

    def _at(self, name: str, place: str) -> dict[str, Mark | None]:
        return stamps.at(self._placed[name], place)

    def _to_mark(self, name: str, spots: Callable[[], list[Spot]]) -> dict[str, str]:
        """The places that a rewrite of this file marks, each with the one whose history it has."""
        if name not in self._places:  # It is written only for the optimizer in it.
            return {} if spots() else {"": ""}
        due = {place: place for place in self._places[name]}
        if self._options.strip_prefix and "" not in due:
            inside = [x for x in spots() if any(is_within(x.name, place) for place in due)]
            # The first copy in a dict leaves its mark inside its new place. The others move.
            for before, spot in pairwise(inside):
                moved = Spot(spot.holder, keys.unwrapped(spot.prefix, keys.WRAPPERS)).name
                if before.holder == spot.holder and not any(is_within(moved, x) for x in due):
                    due[dotted(moved)] = dotted(spot.name)
        return due

    def _next(self, marks: Iterable[Mark | None]) -> Mark:
        earlier = list(filter(None, marks))
        for mark in filter(self._is_own, earlier):
            flags = {*mark.flags.split(), *self._own.flags.split()}
            return mark._replace(flags=" ".join(sorted(flags)))
        before = " ".join(mark.traces for mark in earlier)
        return self._own._replace(traces=traces.added(before, self._changes))

    def _is_own(self, mark: Mark | None) -> bool:
        if mark and (end := self._own.journey.end):
            return mark.journey.end == end
        return mark is not None and mark.plan == self._own.plan

    def _done(self) -> list[Mark]:
        """The marks that show the plan to be applied, to all that has need of it."""
        done: dict[str, Mark] = {}
        for name, marks in self._found.items():
            own = {place: mark for place, mark in marks.items() if mark and self._is_own(mark)}
            if own and len(own) < len(marks):
                cause = f"this plan has been applied to {listed(own)} already"
                if "" in own:
                    cause = f"{listed(marks.keys() - own.keys())} has been rewritten on its own"
                raise Unsupported(cause, "name each copy of the model with --key")
            if own:
                done[name] = own[self._places[name][0]]
        if done and any(self._needs_it(name) for name in self._found if name not in done):
            raise Unsupported(
                f"{listed(done)} has been fixed already, but not all of the folder",
                "fix the other files one by one",
            )
        return list(done.values())

    def _needs_it(self, name: str) -> bool:
        changes = self._changes
        return (not changes.keeps_positions and self._has_optimizer(name)) or any(
            changes.covers_trainable(found)
            for node in walk(self._files[name].root)
            for found in keys.by_prefix(tensors_in(node.value), changes.known).values()
        )

    def _has_optimizer(self, name: str) -> bool:
        return any(map(optimizer.holds_state, walk(self._files[name].root)))

    def _check_is_new(self) -> None:
        marks = [(name, x) for name, found in self._found.items() for x in found.values() if x]
        start = self._own.journey.start
        if start and any(mark.journey.end == start for _, mark in marks):
            return  # The migrations follow one another.
        for name, mark in marks:
            key = traces.clash(mark.traces, self._changes, self._has_optimizer(name))
            if key and (not name or self._needs_it(name)) and not self._undoes(mark):
                what = key if key == traces.ORDER else f"'{key}'"
                raise Unsupported(
                    f"an earlier {'upgrade' if mark.journey.end else 'fix'} has changed {what}, "
                    "and keys and shapes do not show whether this would repeat that change",
                    "start from the original checkpoint, or give --again if this change came later",
                )

    def _undoes(self, mark: Mark) -> bool:
        """Whether the plan is the reverse of the last one, or that of code which changed back."""
        plan = self._changes.plan
        if plan.old.framework != plan.new.framework == mark.framework:
            return True
        with suppress(Refusal):
            back = plan.reverse()
            candidates = [back]
            # A swap is its own reverse, so it must be known to start from other code.
            digests = {plan.old.digest, mark.digest}
            if digests == {""} or len(digests - {""}) == 2:
                old = replace(back.old, digest=mark.digest)
                candidates.append(replace(back, old=old, backwards=False))
            return not self._own.journey.end and any(x.identity() == mark.plan for x in candidates)
        return False
