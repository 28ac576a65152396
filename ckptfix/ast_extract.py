"""Stage one: read scripts into models, without importing or running them."""

from __future__ import annotations

from dataclasses import dataclass, field

from ckptfix.analysis import choosing, spec
from ckptfix.analysis.program import Program
from ckptfix.model import Evidence, Model


@dataclass(frozen=True, slots=True)
class Context:
    """What is known besides the scripts."""

    evidence: Evidence = field(default_factory=Evidence)
    paths: tuple[str, ...] = ()  # More folders to find imports in.


def extract(model: str, context: Context | None = None) -> list[Model]:
    """Read `[REV:]FILE[::EXPRESSION]`. A bare file with no checkpoint gives every class."""
    context = context or Context()
    return choosing.models(Program(spec.parse(model), context.paths), context.evidence)


def extract_pairs(old: str, new: str, context: Context | None = None) -> list[tuple[Model, Model]]:
    """Read the old models, each with its counterpart in the new code."""
    context = context or Context()
    before, after = (Program(spec.parse(each), context.paths) for each in (old, new))
    return choosing.pairs(before, after, context.evidence)
