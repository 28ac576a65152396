"""Reading two scripts and a checkpoint into a plan: what the API and the commands both do."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from os import fspath
from os.path import isdir
from typing import Any

from ckptfix import ast_extract, mapper, stale
from ckptfix.abridging.lengthening import Irregular, lengthened
from ckptfix.abridging.shortening import Shortening
from ckptfix.analysis.arguments.misfit import DoesNotFit
from ckptfix.config import read_config
from ckptfix.digest import digest
from ckptfix.errors import BadInput, CkptfixError, Position, Refusal
from ckptfix.matching.holdings import saved_state
from ckptfix.model import Evidence, Model
from ckptfix.plan import Answers, PathName, Plan, Question, Side
from ckptfix.recipes import Shape

Config = PathName | Mapping[str, Any]


@dataclass(frozen=True)
class Comparison:
    """An old model and its counterpart, read once and aligned as often as answers arrive."""

    old: Model
    new: Model
    evidence: Evidence
    stale_keys: stale.Stale = field(default_factory=dict)

    def plan(self, answers: Answers) -> Plan:
        """The plan for reading. Without a checkpoint, it lacks keys that the code hides."""
        answers = stale.for_matching(answers, self.stale_keys, self.old)
        plan = mapper.align(self.old, self.new, answers, self.evidence)
        return stale.dropping(plan, self.stale_keys)

    def plan_to_apply(self, answers: Answers) -> Plan:
        """The plan for saving or applying, which must know every key."""
        plan = self.plan(answers)
        if plan.old.shapes == {**plan.new.shapes, **self.stale_keys} and plan.changed:
            plan = replace(plan, old=replace(plan.old, digest=digest(self.old)))
        if not self.evidence.states and (hidden := _first_hidden(self.old, plan.old)):
            plan = replace(plan, questions=(*plan.questions, hidden))
        return plan

    def locate(self, path: str) -> Position | None:
        """The code that builds a module or tensor of the new model."""
        found = self.new.modules.get(path) or self.new.tensors.get(path)
        return found.where() if found and found.where else None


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


def _first_hidden(model: Model, side: Side) -> Question | None:
    hidden = [(key, each.where) for key, each in model.tensors.items() if key not in side.shapes]
    hidden += [(gap.path, gap.where) for gap in model.gaps if gap.identity is not None]
    for path, where in hidden:
        message = f"the code does not show the keys and shapes of {path}; give a --checkpoint"
        return Question(message, where() if where else None, old_keys=(path,))
    return None


def gather(
    checkpoint: PathName | None,
    config: Config | None,
    paths: Sequence[str],
    partial: bool,
    key: str | None,
) -> ast_extract.Context:
    """Everything that is known besides the scripts."""
    for path in paths:
        if not isdir(path):
            raise BadInput(path, "there is no such folder", "check the path to find imports in")
    evidence = Evidence()
    if checkpoint is not None:
        from ckptfix.fix import survey

        evidence = survey(checkpoint, key)
    if config is not None:
        given = config if isinstance(config, Mapping) else read_config(fspath(config))
        evidence = replace(evidence, configs=[given, *evidence.configs])
    return ast_extract.Context(replace(evidence, partial=partial or evidence.partial), tuple(paths))


def compare(
    old: PathName, new: PathName, context: ast_extract.Context, drop: Sequence[str] = ()
) -> list[Comparison]:
    """Each old model with its counterpart. `drop` may name saved keys that the model lacks."""
    old, new = fspath(old), fspath(new)
    if shortening := Shortening.of(context.evidence, *(x.partition("::")[2] for x in (old, new))):
        with suppress(CkptfixError):
            return [_abridged(old, new, context, drop, shortening)]
    return _compare(old, new, context, drop)


def _abridged(
    old: str, new: str, context: ast_extract.Context, drop: Sequence[str], shortening: Shortening
) -> Comparison:
    (old_file, _, old_text), (new_file, _, new_text) = old.partition("::"), new.partition("::")

    def read(before: str, after: str, evidence: Evidence) -> Comparison:
        names = f"{old_file}::{before}", f"{new_file}::{after}"
        return the_root(_compare(*names, replace(context, evidence=evidence), drop), old)

    texts = shortening.shortened(old_text), shortening.shortened(new_text)
    short = read(*texts, shortening.evidence(context.evidence))
    names = shortening.restored(short.old.name), shortening.restored(short.new.name)
    long = read(*names, context.evidence)
    in_full = cache(partial(read, old_text, new_text, context.evidence))
    return _Abridged(**vars(long), shortening=shortening, short=short, in_full=in_full)


def _compare(
    old: str, new: str, context: ast_extract.Context, drop: Sequence[str]
) -> list[Comparison]:
    whole = context.evidence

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


def _check_other_models(
    found: Comparison, old: PathName, new: PathName, context: ast_extract.Context
) -> None:
    """A file can hold several of a script's models, as a GAN's does. None is passed over."""
    seen, states = [found], list(context.evidence.states)
    while "::" not in fspath(old):
        states = [each for each in states if not _holds(each, seen[-1].old)]
        try:
            rest = replace(context, evidence=replace(context.evidence, states=states))
            seen.append(compare(old, new, rest)[0] if states else found)
        except CkptfixError:
            return
        names = [each.old.modules[""].class_name for each in seen]
        if names[-1] in names[:-1]:
            return
        plan = seen[-1].plan(Answers())
        if plan.changed or plan.questions:
            cause = f"the checkpoint holds both {names[0]} and {names[-1]}, and {names[-1]} changed"
            remedy = f"fix one after the other, naming each as in {fspath(old)}::{names[-1]}"
            raise Refusal(fspath(old), cause, remedy)


def _holds(state: Mapping[str, Shape], model: Model) -> bool:
    """Whether most of a model's tensors are in a state dict, behind any prefix."""
    saved = saved_state(model, Evidence([state])) or {}
    return 2 * sum(saved.get(key) == x.shape for key, x in model.tensors.items()) > len(saved)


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
    except DoesNotFit:
        if not (earlier := _from_the_new_side(old, new, context, lacks_fresh=bool(stamp))):
            raise
        if is_stamped_by(earlier):
            return earlier
        cause = "ckptfix has rewritten it already, and " * bool(stamp)
        cause += "it fits the new model, not the old one"
        remedy = "give the checkpoint that the old model saved, and name the old model first"
        raise Refusal(str(src), cause, remedy) from None
    _check_other_models(found, old, new, context)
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
