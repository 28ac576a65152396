"""How much a survey sees of its models, and so which edits it takes to be within their reach."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from ckptfix.migrations.learning.samples import Pair, Sample
from ckptfix.migrations.repository.conditions import Condition
from ckptfix.migrations.repository.reach import Name, Reach
from ckptfix.migrations.wiring import holdings


class Lens:
    """This one sees all of each model. `glancing` has another."""

    def __init__(self, reach: Reach) -> None:
        self.reach = reach

    def current(self, pair: Pair) -> Pair:
        """The pair as it would be built now."""
        return pair

    def holds_alike(self, sample: Sample) -> bool:
        return holdings(sample.old.model) == holdings(sample.new.model)

    def to_judge(self, pair: Pair, sample: Sample, is_first: bool) -> Sample | None:
        """The sample in as much detail as its verdict takes. `is_first` of those of its class."""
        return sample

    def may_run(self, tracing: bool = True) -> Callable[[str], bool]:
        """A test of whether the models so far may call a method; or else their constructors."""
        return lambda _: True

    def only_traced(self) -> set[str]:
        """The methods that are known to have run in `forward` and in no constructor."""
        return set()

    def may_build_otherwise(self) -> bool:
        changed = self.reach.differences.functions
        return changed is None or any(map(self.may_run(tracing=False), changed))

    def conditions(self) -> Iterator[tuple[Name, Condition]]:
        """Those of the edited statements that a model may run."""
        may_run = self.may_run()
        for name, edit in self.reach.edited.items():
            for each in edit.conditions:
                if each.function == name.text or may_run(each.function):
                    yield name, each

    def flags(self) -> set[str]:
        return set().union(*(each.flags for _, each in self.conditions()))
