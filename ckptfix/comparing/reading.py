"""Reading two scripts into comparisons."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from os import fspath

from ckptfix import ast_extract, stale
from ckptfix.abridging.shortening import Shortening
from ckptfix.analysis.arguments.misfit import DoesNotFit
from ckptfix.comparing.abridged import abridged
from ckptfix.comparing.comparison import Comparison
from ckptfix.errors import CkptfixError
from ckptfix.model import Evidence
from ckptfix.plan import PathName


def compare(
    old: PathName, new: PathName, context: ast_extract.Context, drop: Sequence[str] = ()
) -> list[Comparison]:
    """Each old model with its counterpart. `drop` may name saved keys that the model lacks."""
    old, new = fspath(old), fspath(new)
    read = partial(_read, context, drop)
    if shortening := Shortening.of(context.evidence, *(x.partition("::")[2] for x in (old, new))):
        with suppress(CkptfixError):
            return [abridged(old, new, context.evidence, shortening, read)]
    return read(old, new, context.evidence)


def _read(
    context: ast_extract.Context, drop: Sequence[str], old: str, new: str, whole: Evidence
) -> list[Comparison]:
    def read(evidence: Evidence) -> list[Comparison]:
        given = replace(context, evidence=evidence)
        try:
            pairs = ast_extract.extract_pairs(old, new, given)
        except DoesNotFit as misfit:
            if evidence is whole and (rest := stale.set_aside(old, given, drop)) != whole:
                return read(rest)
            raise stale.advised(misfit) from None
        return [Comparison(a, b, evidence, stale.named(a, whole, drop)) for a, b in pairs]

    return read(whole)
