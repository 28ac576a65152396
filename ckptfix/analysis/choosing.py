"""Deciding which class of a script is meant, and with which arguments."""

from __future__ import annotations

from ckptfix.analysis.program import Program
from ckptfix.errors import BadInput
from ckptfix.model import Evidence, Model


def models(program: Program, evidence: Evidence) -> list[Model]:
    spec = program.spec
    if spec.is_exact:
        return [program.build(str(spec.expression))]
    if not (spec.name or program.classes):
        raise BadInput(spec.file, "it defines no model", "name the file that does")
    return [program.build(f"{spec.name or list(program.classes)[-1]}()")]


def pairs(old: Program, new: Program, evidence: Evidence) -> list[tuple[Model, Model]]:
    return [(models(old, evidence)[0], models(new, evidence)[0])]
