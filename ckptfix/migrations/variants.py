"""The other arguments at which a survey compares a model, for code that its defaults pass by."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

from ckptfix.analysis.arguments.values import Values
from ckptfix.migrations.learning import variations
from ckptfix.migrations.learning.samples import Pair
from ckptfix.migrations.lens import Lens

MOST_NAMED = 4  # Of a class, for the flags that the edited lines name.


class Variants:
    def __init__(self, lens: Lens) -> None:
        self._lens = lens
        self._tried = defaultdict[str, set[str]](set)  # The flags of each class.

    def named(self, pair: Pair) -> Iterator[Values]:
        """With a flag that the edited lines name. A quick look tries each once for a class."""
        tried = self._tried[pair.base.root]
        flags = self._lens.flags() - (set() if self._lens.reach.thorough else tried)
        tried |= flags & {each.name for each in pair.form.arguments.values()}
        return islice(variations.switches(pair, flags), MOST_NAMED)

    def telling(self, pair: Pair) -> Iterator[Values]:
        """Flags at which the versions hold other things. Few do, so all are flipped together."""

        def differs(changes: Values) -> bool:
            sample = pair.untraced(changes)
            return sample is not None and not self._lens.holds_alike(sample)

        for changes in variations.flipped(pair) if self._lens.may_build_otherwise() else ():
            if differs(changes):
                for path in list(changes):
                    fewer = {other: value for other, value in changes.items() if other != path}
                    changes = fewer if fewer and differs(fewer) else changes
                yield changes
