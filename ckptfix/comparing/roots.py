"""Which of a script's models are whole ones, and not parts of another."""

from __future__ import annotations

from collections.abc import Sequence

from ckptfix.comparing.comparison import Comparison
from ckptfix.errors import Refusal
from ckptfix.model import Model


def outermost(models: Sequence[Model]) -> list[bool]:
    """For each model, whether its class is one that none of the others builds."""
    inner = [{m.class_name for m in model.modules.values() if m.path} for model in models]
    return [
        not any(model.modules[""].class_name in classes for classes in inner if classes is not own)
        for model, own in zip(models, inner)
    ]


def the_root(comparisons: Sequence[Comparison], old: str) -> Comparison:
    """The one model that a script is about, for work that cannot be done on every class."""
    flags = outermost([each.old for each in comparisons])
    roots = [each for each, is_root in zip(comparisons, flags) if is_root] or comparisons
    if len(roots) != 1:
        names = [each.old.modules[""].class_name for each in roots]
        cause = f"it defines several models ({', '.join(names)})"
        raise Refusal(old, cause, f"name one, as in {old}::{names[-1]}, or give a checkpoint")
    return roots[0]
