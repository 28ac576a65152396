"""Looking at models with their unchanged parts sealed, so that it costs what the edit reaches.

A sample is built whole unless the insides of those parts cannot change its verdict.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from ckptfix.analysis.python.functions import Function
from ckptfix.analysis.python.sealing import OPENED, SEAL, WHOLE, Seal, Seals, words_in_methods
from ckptfix.analysis.python.state import run
from ckptfix.migrations import insides, verdicts
from ckptfix.migrations.learning.samples import Pair, Sample
from ckptfix.migrations.lens import Lens
from ckptfix.migrations.repository.reach import Reach
from ckptfix.migrations.survey import Finding, Survey
from ckptfix.migrations.wiring import holdings
from ckptfix.model import Model
from ckptfix.plan import Plan
from ckptfix.recipes import Take, sources

MOST_ROUNDS = 4  # Of judging a sample, and opening the parts that it puts in question.
DEEPEST_OPENING = 8


def glance(reach: Reach) -> Survey:
    lens = _Glance(reach)
    with run.sealing(lens.seals):
        return Survey(reach, every_factory=False, lens=lens)


class _Glance(Lens):
    def __init__(self, reach: Reach) -> None:
        super().__init__(reach)
        self.seals = Seals(self._is_unchanged)
        self._rebuilt, self._may_call = cache(_rebuilt), cache(self._test_of_calls)

    def _is_unchanged(self, path: Path, name: str) -> bool:
        top = f"{self.reach.change.new.top.as_posix()}/"
        return self.reach.is_unchanged(path.as_posix().removeprefix(top), name)

    def may_run(self, tracing: bool = True) -> Callable[[str], bool]:
        called = self.seals.built | self.seals.traced if tracing else self.seals.built
        return self._may_call(frozenset(called), frozenset(self.seals.classes))

    def _test_of_calls(
        self, called: frozenset[Function], classes: frozenset[type]
    ) -> Callable[[str], bool]:
        factories = (each.new.text for each in self.reach.subjects if each.is_factory)
        words = set(factories).union(*(each.words() for each in called))
        # Only the calls of modules' methods are seen, so any other function may have run.
        differences = self.reach.differences
        within = differences.within(words, words_in_methods(classes)) | differences.outside_models()
        unnamed = "_" if "getattr" in within else "__"  # Such methods are called without a mention.
        return lambda method: method in within or method.startswith(unnamed)

    def only_traced(self) -> set[str]:
        built = {each.__name__ for each in self.seals.built}
        return {each.__name__ for each in self.seals.traced} - built

    def current(self, pair: Pair) -> Pair:
        sample = self._renewed(pair.base)
        return pair if sample is None or sample is pair.base else pair.around(sample)

    def holds_alike(self, sample: Sample) -> bool:
        sealed = self._renewed(sample)
        return bool(sealed and _holds_alike(sealed) and self._is_built_alike(sealed))

    def to_judge(self, pair: Pair, sample: Sample, is_first: bool) -> Sample | None:
        sealed = sample
        for _ in range(MOST_ROUNDS):
            if (renewed := self._renewed(sealed)) is None:
                break
            if self._is_unaffected(sealed := renewed):
                return replace(sealed, new=sealed.old)
            is_conclusive = self._is_conclusive(sealed, is_first)
            if not self._is_stale(sealed):
                if is_conclusive:
                    return sealed
                break
        if sample is not pair.base:
            return self._rebuilt(sealed, None)
        with run.sealing(None):  # Guesses that suit a model's outside may not suit its parts.
            is_guessed = is_first and any(each.required for each in pair.old.assumed)
            return (None if is_guessed else self._rebuilt(sealed, None)) or pair.anew().base

    def _renewed(self, sample: Sample) -> Sample | None:
        """With the parts open that only one version has, and those that were looked into."""
        for _ in range(DEEPEST_OPENING):
            for state in (SEAL, OPENED):
                old, new = (_calls(each, state) for each in _models(sample))
                self.seals.wanted.update((old - new) + (new - old))
            if not self._is_stale(sample):
                return sample
            if (again := self._rebuilt(sample, self.seals)) is None:
                break
            sample = again
        return None

    def _is_stale(self, sample: Sample) -> bool:
        """Whether some of its parts would no longer be sealed."""
        for model in _models(sample):
            opened = {each.path for each in model.tensors.values()} - _sealed(model).keys()
            if any(path.endswith(WHOLE) for path in opened):
                return True
        return not self.seals.wanted.isdisjoint(_unbuilt(sample))

    def _is_unaffected(self, sample: Sample) -> bool:
        """Whether the old model runs nothing that has changed, so the new one needs no tracing."""
        if self.may_build_otherwise() or not _holds_alike(sample):
            return False
        with suppress(Exception):
            sample.old.model.dataflow()
            changed = self.reach.differences.functions or ()
            is_affected = any(map(self.may_run(), changed)) or self._reads_new_attributes(sample)
            return not (is_affected or self._is_stale(sample))
        return False

    def _reads_new_attributes(self, sample: Sample) -> bool:
        """Whether the old code would, as a base class reads the settings of its subclasses."""
        differences = self.reach.differences
        if not differences.attributes:
            return False
        words = set[str]().union(*(x.words() for x in (*sample.old.received, *self.seals.traced)))
        within = differences.within(words, words_in_methods(self.seals.classes))
        return not differences.attributes.isdisjoint(within)

    def _is_conclusive(self, sample: Sample, is_first: bool) -> bool:
        if not _unbuilt(sample):
            return True
        if any(map(_names_its_keys, _models(sample))):
            return False
        try:
            if sample.is_plainly_same:
                return self._is_stale(sample) or self._is_built_alike(sample)
            # Under the same keys, what the first sample of a class did not show is seldom a break.
            is_worth_it = is_first or not _holds_alike(sample)
            plan = verdicts.judge(sample)[0] if is_worth_it and not self._is_stale(sample) else None
        except Exception:  # The whole models will show what is wrong.
            return False
        if plan:
            self.seals.wanted.update(_in_question(plan, sample))
            self.seals.wanted.update(_moved_in_vain(plan, sample, self.seals))
        return plan is not None and _is_sure(plan)

    def _is_built_alike(self, sample: Sample) -> bool:
        """A constructor can change the insides of parts unseen, so in doubt they are built."""
        ran = {function for each in (sample.old, sample.new) for function in each.received}
        is_beyond = self.reach.differences.are_beyond(set().union(*(x.words() for x in ran)))
        if is_beyond and not self._reads_new_attributes(sample):
            return True
        code = words_in_methods(self.seals.classes)
        for function in ran:
            code.setdefault(function.__name__, set()).update(function.words())
        if insides.are_alike(sample, self.reach, code):
            return True
        return _holds_alike(self._rebuilt(sample, None))


def is_partial(finding: Finding) -> bool:
    """Whether its plan has one key for some whole part."""
    return bool(_sealed(finding.sample.new.model))


def _models(sample: Sample) -> tuple[Model, Model]:
    return sample.old.model, sample.new.model


def _rebuilt(sample: Sample, seals: Seals | None) -> Sample | None:
    with run.sealing(seals), suppress(Exception):  # Building the pair anew will make a note of it.
        return sample.rebuilt()
    return None


def _holds_alike(sample: Sample | None) -> bool:
    return sample is not None and holdings(sample.old.model) == holdings(sample.new.model)


def _calls(model: Model, state: str) -> Counter[str]:
    """Those that made the parts which are sealed, or else those which code has opened."""
    return Counter(
        x.attributes[state].call for x in model.modules.values() if state in x.attributes
    )


def _unbuilt(sample: Sample) -> set[str]:
    """The calls of all such parts."""
    return {call for x in _models(sample) for state in (SEAL, OPENED) for call in _calls(x, state)}


def _sealed(model: Model) -> dict[str, Seal]:
    """Each sealed part, by its one key."""
    return {
        f"{path}.{WHOLE}".lstrip("."): module.attributes[SEAL]
        for path, module in model.modules.items()
        if SEAL in module.attributes
    }


def _in_question(plan: Plan, sample: Sample) -> Iterator[str]:
    """The calls of the sealed parts that are asked about, or that are tied in another way."""
    old, new = _sealed(sample.old.model), _sealed(sample.new.model)
    asked = {key for each in plan.questions for key in (*each.old_keys, *each.new_keys)}
    if len(plan.old.ties) != len(plan.new.ties) or plan.merged:
        asked.update(*plan.old.ties.items(), *plan.new.ties.items(), *plan.merged)
    return (side[key].call for side in (old, new) for key in asked & side.keys())


def _moved_in_vain(plan: Plan, sample: Sample, seals: Seals) -> Iterator[str]:
    """The calls of the sealed parts that have moved, and have no parameters to lose by it."""
    new = _sealed(sample.new.model)
    recipes = ((key, rule.recipe) for key, rule in plan.rules.items() if key in new)
    moved = {key: sources(recipe)[0] for key, recipe in recipes if recipe != Take(key)}
    # Of parts that move along with their list, one that has weights will do.
    named = [key for key, source in moved.items() if key.split(".")[-2:] != source.split(".")[-2:]]
    suspects = named if any(seals.holds_parameters(new[key]) for key in moved) else moved
    kinds = {new[key].call: new[key] for key in suspects}
    return (call for call, seal in kinds.items() if not seals.holds_parameters(seal))


def _names_its_keys(model: Model) -> bool:
    """Whether something but their attributes does. It would treat a sealed part's otherwise."""
    has_hooks = any(each.attributes.get("_state_dict_hooks") for each in model.modules.values())
    return has_hooks or any(key != info.path for key, info in model.tensors.items())


def _is_sure(plan: Plan) -> bool:
    """A new order of parameters is not: the parts that moved may have none."""
    is_moved = any(rule.recipe != Take(key) for key, rule in plan.rules.items())
    return plan.old.shapes != plan.new.shapes or (is_moved and not plan.questions)
