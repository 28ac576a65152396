"""The three stages put together: what the Python API and the command line both do."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from os import PathLike, fspath
from os.path import isdir
from typing import TYPE_CHECKING, Any

from ckptfix import ast_extract, mapper, stale
from ckptfix.config import read_config
from ckptfix.digest import digest
from ckptfix.errors import BadInput, CkptfixError, Position, Refusal
from ckptfix.matching.holdings import saved_state
from ckptfix.model import Evidence, Model
from ckptfix.plan import Answers, PathName, Plan, Question, Side
from ckptfix.recipes import Shape

if TYPE_CHECKING:
    from ckptfix.fix import Report

Config = PathName | Mapping[str, Any]


def diff(
    old: PathName,
    new: PathName,
    checkpoint: PathName | None = None,
    *,
    map: Mapping[str, str] | None = None,
    drop: str | Iterable[str] = (),
    fresh: str | Iterable[str] = (),
    config: Config | None = None,
    paths: PathName | Iterable[PathName] = (),
    partial: bool = False,
    key: str | None = None,
) -> Plan:
    """Compare two models, each given as `[REV:]FILE[::EXPRESSION]`, without running either.

    What the code does not settle is in the plan's `questions`; `map`, `drop` and `fresh` answer.
    """
    from ckptfix.fix import opened

    answers = Answers(tuple((map or {}).items()), _several(drop), _several(fresh))
    with nullcontext() if checkpoint is None else opened(checkpoint) as source:
        context = gather(source, config, _several(paths), partial, key)
        return compare_one(old, new, source, context, answers).plan_to_apply(answers)


def fix(
    old: PathName,
    new: PathName,
    src: PathName,
    dst: PathName | None = None,
    *,
    force: bool = False,
    in_place: bool = False,
    dry_run: bool = False,
    partial: bool = False,
    key: str | None = None,
    strip_prefix: bool = False,
    drop_optimizer: bool = False,
    jobs: int = 1,
    **comparing: Any,
) -> Report:
    """Rewrite the old model's checkpoint `src` as `dst`, for the new model.

    Further keywords are those of `diff`. An open question raises `Refusal`.
    """
    from ckptfix.fix import Options, apply, check_paths, opened

    options = Options(force, in_place, dry_run, partial, key, strip_prefix, drop_optimizer, jobs)
    check_paths(src, dst, options)
    with opened(src) as source:
        plan = diff(old, new, source, partial=partial, key=key, **comparing)
        return apply(plan, source, dst, options)


@dataclass(frozen=True, slots=True)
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
    whole = context.evidence

    def read(evidence: Evidence) -> list[Comparison]:
        given = replace(context, evidence=evidence)
        try:
            pairs = ast_extract.extract_pairs(fspath(old), fspath(new), given)
        except Refusal as misfit:
            if evidence is whole and (rest := stale.set_aside(fspath(old), given, drop)) != whole:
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
    found: Comparison | None = None
    try:
        found = the_root(compare(old, new, context, answers.drop), fspath(old))
    except Refusal:
        if not (stamp and (earlier := _from_the_new_side(old, new, context))):
            raise
    else:
        _check_other_models(found, old, new, context)
        # After a swap it can fit the old model too, if at other sizes than it had.
        has_same_keys = found.old.tensors.keys() == found.new.tensors.keys()
        earlier = _from_the_new_side(old, new, context) if stamp and has_same_keys else None
    with suppress(CkptfixError):
        if earlier and earlier.plan_to_apply(answers).identity() == stamp:
            return earlier
    if found is None:
        cause = "ckptfix has rewritten it already, and it fits the new model, not the old one"
        raise Refusal(str(src), cause, "give the checkpoint that the old model saved")
    return found


def _from_the_new_side(
    old: PathName, new: PathName, context: ast_extract.Context
) -> Comparison | None:
    """The two models at the sizes of a checkpoint of the new one, if it is one."""
    lenient = replace(context, evidence=replace(context.evidence, partial=True))  # For --fresh.
    try:
        backwards = the_root(compare(new, old, lenient), fspath(new))
    except CkptfixError:
        return None
    return Comparison(backwards.new, backwards.old, Evidence())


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


def _several(value: PathName | Iterable[PathName]) -> tuple[str, ...]:
    values = [value] if isinstance(value, str | PathLike) else value
    return tuple(fspath(each) for each in values)
