"""The one comparison for a checkpoint, which its stamp may show to have been fixed already."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from os import fspath

from ckptfix import ast_extract
from ckptfix.analysis.arguments.misfit import DoesNotFit
from ckptfix.comparing.comparison import Comparison
from ckptfix.comparing.others import check_other_models
from ckptfix.comparing.reading import compare
from ckptfix.comparing.roots import the_root
from ckptfix.errors import CkptfixError, Refusal
from ckptfix.model import Evidence
from ckptfix.plan import Answers, PathName


def compare_one(
    old: PathName,
    new: PathName,
    src: PathName | None,
    context: ast_extract.Context,
    answers: Answers,
) -> Comparison:
    """The comparison to fix `src` by. If it was fixed before, that is the one that fixed it."""
    from ckptfix.fix import read_stamp

    stamp = None if src is None else read_stamp(src)

    def is_stamped_by(earlier: Comparison) -> bool:
        with suppress(CkptfixError):
            return stamp is not None and earlier.plan_to_apply(answers).identity() == stamp
        return False

    try:
        found = the_root(compare(old, new, context, answers.drop), fspath(old))
    except DoesNotFit as misfit:
        if not (stamp or misfit.may_be_newer()):
            raise
        if not (earlier := _from_the_new_side(old, new, context, lacks_fresh=bool(stamp))):
            raise
        if is_stamped_by(earlier):
            return earlier
        cause = "ckptfix has rewritten it already, and " * bool(stamp)
        cause += "it fits the new model, not the old one"
        remedy = "give the checkpoint that the old model saved, and name the old model first"
        raise Refusal(str(src), cause, remedy) from None
    check_other_models(found, old, new, context)
    # After a swap it can fit the old model too, if at other sizes than it had.
    if stamp and found.old.tensors.keys() == found.new.tensors.keys():
        earlier = _from_the_new_side(old, new, context, lacks_fresh=True)
        return earlier if earlier and is_stamped_by(earlier) else found
    return found


def _from_the_new_side(
    old: PathName, new: PathName, context: ast_extract.Context, lacks_fresh: bool
) -> Comparison | None:
    """The two models at the sizes of a checkpoint of the new one, if it is one."""
    lenient = replace(context, evidence=replace(context.evidence, partial=True))
    for each in (context, lenient) if lacks_fresh else (context,):
        with suppress(CkptfixError):
            backwards = the_root(compare(new, old, each), fspath(new))
            return Comparison(backwards.new, backwards.old, Evidence())
    return None
