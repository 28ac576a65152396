"""Giving the new model the old one's arguments."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

from ckptfix.analysis.arguments import given
from ckptfix.analysis.arguments.accounting import Tally, account_for
from ckptfix.analysis.arguments.form import Form
from ckptfix.analysis.arguments.instance import Instance
from ckptfix.analysis.arguments.starting import Start
from ckptfix.analysis.arguments.tidying import with_harmless_guesses
from ckptfix.analysis.arguments.trials import Trial, Workshop
from ckptfix.analysis.arguments.values import Path, Source, Values, kind_of
from ckptfix.analysis.program import Program
from ckptfix.model import Evidence


def carry(old: Instance, program: Program, name: str, evidence: Evidence) -> Instance:
    """The new model for an old one."""
    shop = Workshop(Form(program, name), len(old.trial.model.tensors))
    form, sizes = shop.form, Tally.of(old).sizes
    start = Start(shop, [size for size, _ in sizes.most_common()], partial(_same_part, old))
    # Configs that the checkpoint contradicted have nothing to say here either.
    configs = evidence.configs if old.stated or not evidence.states else ()

    def stated() -> Values:
        links = _namesakes(old, form)
        each = (given.configured(form, config) for config in reversed(configs))
        return {
            path: value for values in each for path, value in values.items() if path not in links
        }

    def passed() -> Values:
        values = stated()
        return {p: x for p, x in values.items() if form.is_unusual(values, p)} | _by_name(old, form)

    trial = start.complete(passed)
    links = _namesakes(old, form)
    if trial is None or not trial.faults <= old.trial.faults:
        configs = configs if trial else ()
        trial = _without_false_friend(start, passed(), trial, links)
    _forget_idle_guesses(old, form, trial, links)
    fixed = frozenset({*links, *stated()})
    free = [each.path for each in form.leaves(trial.values) if each.path not in fixed]
    orphans = [
        old.value(path)
        for path in _paths(old)
        if path not in links.values() and old.form.is_unusual(old.trial.values, path)
    ]
    trial = with_harmless_guesses(shop, account_for(old, shop, trial, free, orphans), fixed)
    return Instance(shop, trial, frozenset(stated()), namesakes=links)


def _forget_idle_guesses(old: Instance, new: Form, trial: Trial, links: dict[Path, Path]) -> None:
    """A guess in a config that is not passed would show up once another field is varied."""
    for to, source in links.items():
        argument, was = new.arguments[to], old.form.arguments.get(source)
        if argument.required and to[1:] and was and not was.required and was.default is None:
            argument.required = False
            if new.spell(trial.values) == trial.model.name:
                argument.default = None
            else:
                argument.required = True


def _paths(old: Instance) -> list[Path]:
    values = old.trial.values
    return list(dict.fromkeys([*(each.path for each in old.form.leaves(values)), *values]))


def _namesakes(old: Instance, new: Form) -> dict[Path, Path]:
    """For each new argument, the old one of that name, even if one of them is in a config."""
    had = _paths(old)
    links = {path: path for path in had if path in new.arguments}
    for length in (2, 1):
        olds = _by_ending([path for path in had if path not in links.values()], length)
        news = [x.path for x in new.leaves({}) if x.path not in links and not x.inherited]
        links |= {path: olds[end] for end, path in _by_ending(news, length).items() if end in olds}

    def agree(to: Path, source: Path) -> bool:
        argument = new.arguments[to]
        if to in new.calls or source in old.form.calls:
            return source in old.trial.values and kind_of(old.value(source)) != "number"
        kinds = {kind_of(old.value(source)), kind_of(argument.default)} - {None}
        return argument.required or len(kinds) < 2 or kinds == {"number", "bool"}

    return {to: source for to, source in links.items() if agree(to, source)}


def _by_ending(paths: Sequence[Path], length: int) -> dict[Path, Path]:
    counts = Counter(path[-length:] for path in paths)
    return {path[-length:]: path for path in paths if counts[path[-length:]] == 1}


def _by_name(old: Instance, new: Form) -> dict[Path, Any]:
    """The old values, except defaults: there the new code's own default holds."""
    carried = {}
    for to, source in _namesakes(old, new).items():
        if new.arguments[to].required or old.form.is_unusual(old.trial.values, source):
            value = old.value(source)
            is_own = isinstance(value, type) and value in old.form.program.classes.values()
            carried[to] = Source(value.__name__) if is_own else value
    return carried


def _without_false_friend(
    start: Start, values: Values, trial: Trial | None, links: dict[Path, Path]
) -> Trial:
    """Leave out a value whose name means something else to the new code, if there is one."""
    trial = trial or start.attempt(values)
    for path in [each for each in values if each in links] if not trial or trial.faults else ():
        other = start.attempt({other: value for other, value in values.items() if other != path})
        if other and (not trial or other.faults < trial.faults):
            del links[path]
            return other
    return trial or start.find(values)


def _same_part(old: Instance, path: Path, names: Sequence[str], build: Any) -> str | None:
    """The class that was passed there before, or else the old model itself, now wrapped."""
    known = [old.form.calls[path].text] if path in old.form.calls else []
    return next((each for each in (*known, old.form.name) if each in names), None)
