"""Comparing long models by way of short ones, which `abridging/` makes and spreads."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial

from ckptfix import mapper, stale
from ckptfix.abridging.lengthening import Irregular, lengthened
from ckptfix.abridging.shortening import Shortening
from ckptfix.comparing.comparison import Comparison
from ckptfix.comparing.roots import the_root
from ckptfix.errors import BadInput
from ckptfix.model import Evidence
from ckptfix.plan import Answers, Plan

Read = Callable[[str, str, Evidence], list[Comparison]]


@dataclass(frozen=True, kw_only=True)
class _Abridged(Comparison):
    """Two long models, aligned by way of short ones, or in full if that leaves any doubt."""

    shortening: Shortening
    short: Comparison
    in_full: Callable[[], Comparison]

    def plan(self, answers: Answers) -> Plan:
        counts = self.shortening.short, self.shortening.long
        with suppress(BadInput, Irregular):
            short, own = self.short, stale.for_matching(answers, self.stale_keys, self.old)
            plan = mapper.align(short.old, short.new, own, short.evidence)
            is_followed = not any(x.dataflow().failures for x in (short.old, short.new))
            if is_followed and not plan.questions:
                plan = lengthened(plan, self.old, self.new, own, *counts)
                return stale.dropping(plan, self.stale_keys)
        return self.in_full().plan(answers)


def abridged(
    old: str, new: str, whole: Evidence, shortening: Shortening, read_all: Read
) -> Comparison:
    (old_file, _, old_text), (new_file, _, new_text) = old.partition("::"), new.partition("::")

    def read(before: str, after: str, evidence: Evidence) -> Comparison:
        names = f"{old_file}::{before}", f"{new_file}::{after}"
        return the_root(read_all(*names, evidence), old)

    texts = shortening.shortened(old_text), shortening.shortened(new_text)
    short = read(*texts, shortening.evidence(whole))
    names = shortening.restored(short.old.name), shortening.restored(short.new.name)
    long = read(*names, whole)
    in_full = cache(partial(read, old_text, new_text, whole))
    return _Abridged(**vars(long), shortening=shortening, short=short, in_full=in_full)
