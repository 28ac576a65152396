"""Deciding which class of a script is meant, and with which arguments."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

from ckptfix.analysis.arguments import blaming, given, learning, misfit, rivals
from ckptfix.analysis.arguments.blaming import WrongValue
from ckptfix.analysis.arguments.carrying import carry
from ckptfix.analysis.arguments.form import Form
from ckptfix.analysis.arguments.instance import Instance
from ckptfix.analysis.arguments.representative import representative
from ckptfix.analysis.arguments.starting import Start
from ckptfix.analysis.arguments.tidying import workable
from ckptfix.analysis.arguments.trials import Workshop, template
from ckptfix.analysis.arguments.values import is_list
from ckptfix.analysis.program import Program
from ckptfix.analysis.python.functions import Function
from ckptfix.errors import BadInput, CkptfixError, Refusal
from ckptfix.model import Evidence, Model

MOST_SEARCHED = 4  # Classes of one script whose arguments are searched for.


def models(program: Program, evidence: Evidence) -> list[Model]:
    """The model that a spec names, or every class of a bare file when there is no checkpoint."""
    if program.spec.is_exact:
        return [_exact(program, evidence)]
    return [each.trial.finished() for each in _instances(program, evidence)]


def pairs(old: Program, new: Program, evidence: Evidence) -> list[tuple[Model, Model]]:
    """Each of the old models with its counterpart in the new script."""
    if old.spec.is_exact and new.spec.is_exact:
        return [(_exact(old, evidence), _exact(new, Evidence()))]
    if old.spec.is_exact:
        before = [_typed(old, _exact(old, evidence))]
    elif new.spec.is_exact:
        before = _instances_like(old, _as_config(new), evidence)
    else:
        try:
            before = _instances(old, evidence)
        except misfit.DoesNotFit as error:
            error.may_be_newer = partial(_may_be_newer, error.nearest, new, evidence)
            raise
    if evidence.states:
        before = [workable(each) for each in before]
    matched = _matched(before, new, evidence)
    if evidence.configs and not evidence.states:
        after = [each for _, each in matched]
        for each in after:
            if not (each.is_typed or _is_part(new, each.form.name, after)):
                _check_configured(each, evidence.configs[0])
    return [_finished(*pair) for pair in matched]


def _may_be_newer(nearest: Instance | None, new: Program, evidence: Evidence) -> bool:
    """Whether a search from the new side is worth its time."""
    with suppress(CkptfixError):
        for pair in _matched([nearest], new, evidence) if nearest else ():
            return not misfit.is_outgrown(*pair)
    return True


def _check_configured(new: Instance, config: Mapping[str, Any]) -> None:
    """What a config says of the arguments that only the new model has."""
    form, stated = new.form, given.configured(new.form, config)
    own = {p: x for p, x in stated.items() if p not in new.namesakes and form.is_unusual(stated, p)}
    blaming.check(Start(new.shop), {**new.trial.values, **own}, own)


def _finished(old: Instance, new: Instance) -> tuple[Model, Model]:
    return old.trial.finished(), replace(
        new.trial.finished(), assumed=partial(rivals.ask, old, new)
    )


def _exact(program: Program, evidence: Evidence) -> Model:
    model = program.build(str(program.spec.expression))
    if blaming.shows_failure(model):
        typed = _typed(program, model)
        blaming.check(Start(typed.shop), typed.trial.values, typed.trial.values)
    misfit.check_typed(program.spec.file, model, evidence)
    return model


def _typed(program: Program, model: Model) -> Instance:
    """A typed expression's model, with the arguments that can be read off it."""
    name = given.callee(model.name)
    form = Form(program, name) if name else Form(program, model.modules[""].class_name, object)
    shop = Workshop(form)
    values = given.typed(form, model.name) if name else {}
    if name and form.calls[()].is_open:
        Start(shop).attempt(values)
    return Instance.typed(shop, model, values)


def _as_config(program: Program) -> dict[str, Any]:
    found = _typed(program, _exact(program, Evidence()))
    return {path[-1]: value for path, value in found.trial.values.items()}


def _instances_like(program: Program, typed: dict[str, Any], evidence: Evidence) -> list[Instance]:
    """What was typed for the new model holds for the old one, unless the checkpoint says no."""
    if evidence.states:
        with suppress(Refusal):
            return [learning.told(each, typed) for each in _instances(program, evidence)]
    try:
        return _instances(program, replace(evidence, configs=[*evidence.configs, typed]))
    except WrongValue as error:  # It may be one that only the new code takes.
        rest = {name: value for name, value in typed.items() if name not in error.names}
        if len(rest) == len(typed):
            raise
        return _instances_like(program, rest, evidence)


def _instances(program: Program, evidence: Evidence) -> list[Instance]:
    begin = cache(partial(learning.begin, program, evidence=evidence))
    if evidence.states and len(named := _configured(_names(program), evidence)) == 1:
        with suppress(Refusal):  # No other class can do better than to fit all of it.
            start = begin(named[0])
            if start.fit.is_exact and start.saved and not start.saved.outside:
                return [_fitted(program, [start], evidence)]
    starts = _starts(program, begin)
    if evidence.states:
        return [_fitted(program, starts, evidence)]
    return [representative(each) for each in starts]


def _names(program: Program) -> list[str]:
    if not (program.spec.name or program.classes):
        remedy = f"name the file that does, or a factory, as in {program.spec.file}::build_model"
        raise BadInput(program.spec.file, "it defines no model class", remedy)
    return [program.spec.name] if program.spec.name else list(program.classes)


def _configured(names: Sequence[str], evidence: Evidence) -> list[str]:
    """The classes that a config names."""
    values = [value for config in evidence.configs for value in config.values()]
    words = [word for each in values for word in (each if is_list(each) else [each])]
    return [name for name in names if name in words]


def _starts(program: Program, begin: Callable[[str], Instance]) -> list[Instance]:
    """Each class that can be built."""
    found, errors, wrong = [], [], {}
    for name in _names(program):
        try:
            found.append(begin(name))
        except WrongValue as error:
            wrong[name] = error
            with suppress(Refusal):
                found.append(learning.begin(program, name, Evidence()))
        except Refusal as error:
            errors.append(error)
    for name in reversed(wrong):  # A config is about the whole model, not a part on its own.
        if not (found and _is_part(program, name, found)):
            raise wrong[name]
    if not found:
        raise errors[-1]
    return found


def _inner(instances: Sequence[Instance]) -> set[str]:
    """The classes that these models build."""
    return {m.class_name for x in instances for m in x.trial.model.modules.values() if m.path}


def _is_part(program: Program, name: str, instances: Sequence[Instance]) -> bool:
    return not program.spec.name and (name in _inner(instances) or bool(_users(program, name)))


def _fitted(program: Program, starts: Sequence[Instance], evidence: Evidence) -> Instance:
    """The class that accounts for most of the checkpoint. A part of the model fits a part of it."""

    def promise(each: Instance) -> tuple[int, float]:
        own = set(map(template, each.trial.shapes))
        return -len(own & each.saved.templates.keys()) if each.saved else 0, each.fit.distance

    inner = _inner(starts)
    found: list[Instance] = []
    for start in sorted(starts, key=promise):
        covered = max((x.fit.matched for x in found if x.fit.is_exact), default=0)
        is_contender = start.saved is not None and len(start.saved.shapes) >= covered
        is_alike = promise(start)[0] == min(map(promise, starts))[0]
        is_root = start.form.name not in inner
        if start.fit.is_exact or (
            is_contender and len(found) < MOST_SEARCHED and (is_alike or (is_root and not covered))
        ):
            found.append(learning.learn(start, evidence))
    found.sort(
        key=lambda x: (-x.fit.matched, not misfit.is_usable(x.trial.model, x.fit), x.fit.distance)
    )
    best = found[0] if found else starts[-1]
    misfit.check_learned(best)
    alike = [x for x in found if x.fit.is_exact and x.fit.matched == best.fit.matched] or [best]
    chosen = _only(program, alike, inner, evidence)
    name, saved = chosen.form.name, chosen.saved
    if saved and saved.outside and not program.spec.name and (users := _users(program, name)):
        file, whole, part = program.spec.file, users[-1], saved.prefix.rstrip(".")
        cause = f"the checkpoint does not fit {whole}; only its part '{part}' fits {name}"
        raise Refusal(file, cause, f"give {file}::{whole} to see why, or ::{name} to fix that part")
    return chosen


def _users(program: Program, name: str) -> list[str]:
    """The other classes whose code builds this one, with some arguments if not with all."""
    return [
        str(each.defines)
        for each in program.module.script.statements
        if each.defines in program.classes.keys() - {name} and re.search(rf"\b{name}\(", each.code)
    ]


def _only(
    program: Program, alike: Sequence[Instance], inner: Collection[str], evidence: Evidence
) -> Instance:
    """Of several classes that fit, the one that a config names, or that is no part of another."""
    names = [each.form.name for each in alike]
    names = _configured(names, evidence) or names
    names = [name for name in names if name not in inner] or names
    names = [name for name in names if not _is_mere_base(program, name, names)]
    if names[1:]:
        raise _which(program, "several classes fit the checkpoint", names)
    return next(each for each in alike if each.form.name == names[0])


def _is_mere_base(program: Program, name: str, others: Sequence[str]) -> bool:
    """Whether another class extends it, and leaves no `forward` of its own behind."""
    base: Any = program.classes.get(name)
    for other in (program.classes[each] for each in others if each != name):
        if issubclass(other, base):
            own = getattr(base, base.__framework__.entry, None)
            return not isinstance(own, Function) or own is getattr(other, base.__framework__.entry)
    return False


def _which(program: Program, cause: str, names: Sequence[str]) -> Refusal:
    file = program.spec.file
    return Refusal(file, f"{cause} ({', '.join(names)})", f"name one, as in {file}::{names[-1]}")


def _matched(
    before: Sequence[Instance], new: Program, evidence: Evidence
) -> list[tuple[Instance, Instance]]:
    """Pair classes by name, and the one root that has no namesake with the new script's."""
    inner = _inner(before)
    roots = [each for each in before if each.form.name not in inner] or before
    if new.spec.expression:
        wanted = new.spec.name or given.callee(new.spec.expression)
        chosen = [each for each in before if each.form.name == wanted] or roots
        if len(chosen) > 1:
            names = [each.form.name for each in chosen]
            raise _which(chosen[0].form.program, "it defines several models", names)
        if new.spec.name:
            return [(chosen[0], carry(chosen[0], new, new.spec.name, evidence))]
        return [(chosen[0], _typed(new, _exact(new, Evidence())))]
    namesakes = {each.form.name: _namesake(each, new) for each in before}
    lost = [each for each in roots if not namesakes[each.form.name]]
    found, errors = [], []
    for each in before:
        try:
            name = namesakes[each.form.name]
            if name is None and lost == [each] and (len(roots) == 1 or _new_roots(each, new)):
                name = _new_root(each, new)
            if name:
                found.append((each, carry(each, new, name, evidence)))
        except Refusal as error:
            if [each] == roots:  # Its parts alone would say too little.
                raise
            errors.append(error)
    if not found:
        raise errors[-1] if errors else _which(new, "no class has an old one's name", _names(new))
    return found


def _namesake(old: Instance, new: Program) -> str | None:
    for name in (old.form.name, old.trial.model.modules[""].class_name):
        if name in new.classes:
            return name
        if name.partition(".")[0] in new.module.script.text:
            with suppress(BadInput, Refusal):
                new.maker(name)
                return name
    return None


def _new_roots(old: Instance, new: Program) -> list[str]:
    """The classes with weights that no other builds or extends, but for those that are not new."""
    names = _names(new)
    built = {}
    for name in names:
        with suppress(Refusal):
            built[name] = learning.begin(new, name, Evidence()).trial.model
    used = {m.class_name for model in built.values() for m in model.modules.values() if m.path}
    used |= {base.__name__ for each in new.classes.values() for base in each.__mro__[1:]}
    roots = [x for x in names if x not in used and (x not in built or built[x].tensors)]
    unknown = [name for name in roots if name not in old.form.program.classes] or roots
    return [name for name in unknown if not _users(new, name)] or unknown


def _new_root(old: Instance, new: Program) -> str:
    names = _new_roots(old, new) or _names(new)
    if len(names) > 1:
        raise _which(new, f"it has no {old.form.name}, and several models that may be it", names)
    return names[0]
