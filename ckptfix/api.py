"""The three stages put together: what the Python API and the command line both do."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike, fspath
from os.path import isdir
from typing import TYPE_CHECKING, Any

from ckptfix import ast_extract, mapper
from ckptfix.config import read_config
from ckptfix.digest import digest
from ckptfix.errors import BadInput, Position, Refusal
from ckptfix.model import Evidence, Model
from ckptfix.plan import Answers, PathName, Plan, Question, Side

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
    context = gather(checkpoint, config, _several(paths), partial, key)
    answers = Answers(tuple((map or {}).items()), _several(drop), _several(fresh))
    return the_root(compare(old, new, context), fspath(old)).plan_to_apply(answers)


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
    from ckptfix.fix import Options, apply, check_paths

    options = Options(force, in_place, dry_run, partial, key, strip_prefix, drop_optimizer, jobs)
    check_paths(src, dst, options)
    return apply(diff(old, new, src, partial=partial, key=key, **comparing), src, dst, options)


@dataclass(frozen=True, slots=True)
class Comparison:
    """An old model and its counterpart, read once and aligned as often as answers arrive."""

    old: Model
    new: Model
    evidence: Evidence

    def plan(self, answers: Answers) -> Plan:
        """The plan for reading. Without a checkpoint, it lacks keys that the code hides."""
        return mapper.align(self.old, self.new, answers, self.evidence)

    def plan_to_apply(self, answers: Answers) -> Plan:
        """The plan for saving or applying, which must know every key."""
        plan = self.plan(answers)
        if plan.old.shapes == plan.new.shapes and plan.changed:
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


def compare(old: PathName, new: PathName, context: ast_extract.Context) -> list[Comparison]:
    pairs = ast_extract.extract_pairs(fspath(old), fspath(new), context)
    return [Comparison(before, after, context.evidence) for before, after in pairs]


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
