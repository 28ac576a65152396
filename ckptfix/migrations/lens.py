"""How much a survey sees of its models, and so which edits it takes to be within their reach."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from ckptfix.migrations.learning.samples import Pair, Sample
from ckptfix.migrations.repository.conditions import Condition
from ckptfix.migrations.repository.reach import Name, Reach, Subject


class Lens:
    """This one sees all of each model. `glancing` has another."""

    def __init__(self, reach: Reach) -> None:
        self.reach = reach

    def current(self, pair: Pair) -> Pair:
        """The pair as it would be built now."""
        return pair

    def holds_alike(self, sample: Sample) -> bool:
        return sample.old.shapes == sample.new.shapes

    def to_judge(self, pair: Pair, sample: Sample, is_first: bool) -> Sample | None:
        """The sample in as much detail as its verdict takes. `is_first` of those of its class."""
        return sample

    def may_run(self, *others: Subject) -> Callable[[str], bool]:
        """A test of whether the models so far, or these others, may call a method."""
        return lambda _: True

    def conditions(self) -> Iterator[tuple[Name, Condition]]:
        """Those of the edited statements that a model may run."""
        may_run = self.may_run()
        for name, edit in self.reach.edited.items():
            for each in edit.conditions:
                if each.function == name.text or may_run(each.function):
                    yield name, each

    def flags(self) -> set[str]:
        return set().union(*(each.flags for _, each in self.conditions()))
