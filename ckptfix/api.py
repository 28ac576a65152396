"""The two calls of the Python API."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from os import fspath
from typing import TYPE_CHECKING, Any

from ckptfix import usage
from ckptfix.collector import seldom_collecting
from ckptfix.comparing import Config, compare_one, gather
from ckptfix.plan import Answers, PathName, Plan

if TYPE_CHECKING:
    from ckptfix.fix import Report


@seldom_collecting()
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

    usage.check(old=old, new=new, checkpoint=checkpoint, map=map)
    usage.check(config=config, partial=partial, key=key)
    usage.check_models(old, new)
    answers = Answers(tuple((map or {}).items()), _several("drop", drop), _several("fresh", fresh))
    with nullcontext() if checkpoint is None else opened(checkpoint) as source:
        context = gather(source, config, _several("paths", paths), partial, key)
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
    again: bool = False,
    **comparing: Any,
) -> Report:
    """Rewrite the old model's checkpoint `src` as `dst`, for the new model.

    Further keywords are those of `diff`. An open question raises `Refusal`.
    """
    from ckptfix.fix import Options, apply, check_paths, opened

    options = Options(
        force, in_place, dry_run, partial, key, strip_prefix, drop_optimizer, jobs, again
    )
    usage.check_names(comparing, usage.COMPARING)
    usage.check(old=old, new=new, src=src, dst=dst)
    usage.check(**{name: getattr(options, name) for name in usage.WRITING})
    usage.check_models(old, new)
    check_paths(src, dst, options)
    with opened(src) as source:
        plan = diff(old, new, source, partial=partial, key=key, **comparing)
        return apply(plan, source, dst, options)


def _several(name: str, value: PathName | Iterable[PathName]) -> tuple[str, ...]:
    values = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    for each in values:
        usage.check(**{name: each})
    return tuple(fspath(each) for each in values)
