"""A model, with what is known of its arguments."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ckptfix.analysis.arguments.fit import Fit, Saved
from ckptfix.analysis.arguments.form import Argument, Form
from ckptfix.analysis.arguments.trials import Trial, Workshop
from ckptfix.analysis.arguments.values import Path, Values
from ckptfix.model import Model


@dataclass(frozen=True, eq=False)
class Instance:
    shop: Workshop
    trial: Trial
    stated: frozenset[Path] = frozenset()  # Typed or configured.
    saved: Saved | None = None
    is_typed: bool = False  # Then even a default is what the user asked for.
    namesakes: Mapping[Path, Path] = field(default_factory=dict)  # Its arguments to the old ones.

    @classmethod
    def typed(cls, shop: Workshop, model: Model, values: Values) -> Instance:
        stated = frozenset({*shop.form.arguments, *values})
        return cls(shop, Trial(values, model, frozenset(), 0), stated, is_typed=True)

    @property
    def form(self) -> Form:
        return self.shop.form

    @property
    def assumed(self) -> list[Argument]:
        """The arguments that nobody stated, and that do not come from the old model."""
        known = {*self.stated, *self.namesakes}
        leaves = [] if self.is_typed else self.form.leaves(self.trial.values)
        return [each for each in leaves if not each.inherited and each.path not in known]

    def value(self, path: Path) -> Any:
        return self.form.value(self.trial.values, path)

    @cached_property
    def fit(self) -> Fit:
        return self.saved.fit(self.trial.model) if self.saved else Fit()
