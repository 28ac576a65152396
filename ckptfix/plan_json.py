"""Plans as JSON."""

from __future__ import annotations

import hashlib

from ckptfix.plan import Plan


def identity(plan: Plan) -> str:
    recipes = sorted((key, repr(rule.recipe)) for key, rule in plan.rules.items())
    effect = sorted(plan.old.shapes.items()), recipes, plan.old.parameters, plan.new.parameters
    return hashlib.sha256(repr(effect).encode()).hexdigest()[:16]
