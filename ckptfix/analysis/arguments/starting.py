"""First values for the arguments that have no default: any with which the model can be built.

An argument of unknown kind is given a number with a type of its own. If it should have been no
number, the error that follows names that type, and tells what was done to it.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ckptfix.analysis.arguments import kinds, loose, options
from ckptfix.analysis.arguments.form import Argument
from ckptfix.analysis.arguments.options import SMALL
from ckptfix.analysis.arguments.signatures import constructors, parameters_of
from ckptfix.analysis.arguments.trials import Trial, Workshop
from ckptfix.analysis.arguments.values import UNKNOWN, Path, Values, is_plain
from ckptfix.analysis.program import CannotBuild
from ckptfix.analysis.python.attributes import is_scripted

MOST_ROUNDS = 60
MOST_GUESSES = 120
MOST_NONES = 12
MOST_STEPS = 300_000  # Of a build with guesses.
_SIZES = (2, 32, 1, 64, 0.5, 96)
_LACKING = re.compile(r"(?:lacks the|required \w+) arguments?:? '(\w+)'")

# Which of some classes to pass an instance of, given a way to build the model with each.
ChoosePart = Callable[[Path, Sequence[str], Callable[[str], Trial | None]], str | None]


class Start:
    def __init__(
        self, shop: Workshop, sizes: Sequence[int] = (), choose_part: ChoosePart = lambda *_: None
    ) -> None:
        """`sizes` are those that the model is known to have, the commonest first."""
        self.shop, self.form = shop, shop.form
        self._sizes, self._choose_part = sizes, choose_part
        self._marked: dict[str, Path] = {}
        self._guesses: dict[Path, list[Any]] = {}
        self._settled: set[tuple[str, Path]] = set()  # What has been looked into, and for which.
        self._is_marking = False

    def find(self, given: Values) -> Trial:
        """Build with these values and guesses for what else is required, or raise `CannotBuild`."""
        if trial := self.attempt(given):
            return trial
        try:
            trial = self.shop.insist(given)
        except CannotBuild as error:
            raise self._unbuildable(given, error) from None
        self._look_inside(trial)
        return trial

    def complete(self, values: Callable[[], Values]) -> Trial | None:
        """Build with values that depend on the form, again and again while a build adds to it."""
        while True:
            known, given = list(self.form.arguments.values()), values()
            trial = self.attempt(given)
            if known == list(self.form.arguments.values()):
                return trial
            if trial and not trial.faults and trial.model.name == self.form.spell(values()):
                return trial

    def attempt(self, given: Values) -> Trial | None:
        trial = self._find_kinds(given)
        if self._required(given) and (not trial or trial.faults):
            trial = self._guess_again(given)
        if trial:
            self._look_inside(trial)
        return trial

    def _required(self, given: Values) -> list[Argument]:
        return [x for x in self.form.leaves(given) if x.required and x.path not in given]

    def _build(self, given: Values) -> Trial | None:
        for argument in self._required(given):
            if argument.default is None:
                self._suggest(argument, kinds.by_annotation(self.form, argument))
        is_guessed = bool(self._required(given))
        return self.shop.afresh(given, MOST_STEPS) if is_guessed else self.shop.afresh(given)

    def _suggest(self, argument: Argument, guesses: list[Any]) -> None:
        argument.default = guesses[0] if guesses else self._mark(argument.path)
        if guesses[1:]:
            self._guesses[argument.path] = guesses[1:]

    def _mark(self, path: Path) -> Any:
        if not self._is_marking:
            return SMALL
        name = f"guess{len(self._marked)}x"
        self._marked[name] = path
        return type(name, (int,), {})(SMALL)

    def _once(self, what: str, path: Path) -> bool:
        is_first = (what, path) not in self._settled
        self._settled.add((what, path))
        return is_first

    # Kinds.

    def _find_kinds(self, given: Values) -> Trial | None:
        was_marking, self._is_marking = self._is_marking, True
        for _ in range(MOST_ROUNDS):
            trial = self._build(given)
            complaints = self.shop.complaints
            if not (
                any(map(self._learn_from, complaints))
                or self._replace_none(given, trial)
                or self._adopt_class()
                or self._add_part(given)
            ):
                break
        self._is_marking = was_marking
        marked = [
            x for x in self.form.arguments.values() if type(x.default).__name__ in self._marked
        ]
        for argument in marked:
            argument.default = SMALL
        return self._build(given) if marked else trial

    def _learn_from(self, complaint: str) -> bool:
        """Change the kind of the argument that an error blames, if it blames one."""
        if lacking := _LACKING.search(complaint):
            return self._require(lacking[1])
        blamed = re.search(r"guess\d+x", complaint)
        argument = blamed and self.form.arguments.get(self._marked.get(blamed[0], ()))
        if not (blamed and argument) or type(argument.default).__name__ != blamed[0]:
            return False
        if "not callable" in complaint and self._is_only_field(argument.path):
            # It is a method, so what has it is no config.
            self.form.replace_call(argument.path[:-1], None)
            self._suggest(self.form.arguments[argument.path[:-1]], [UNKNOWN])
            return True
        found = kinds.by_complaint(self.form, argument, complaint)
        self._suggest(argument, found if isinstance(found, list) else [SMALL])
        if not isinstance(found, list) and not self._add_part_at(argument, {}):
            add = loose.add_dict if found is dict else loose.add_namespace
            add(self.form, argument.path, self._mark)
        return True

    def _is_only_field(self, path: Path) -> bool:
        fields = [each for each in self.form.arguments if each[:-1] == path[:-1]]
        return self.form.calls[path[:-1]].is_loose and fields == [path]

    def _require(self, name: str) -> bool:
        """Something that `**kwargs` or `**config` has to supply."""
        form = self.form
        passed_on = [x.path[:-1] for x in form.arguments.values() if x.name == name and x.inherited]
        dicts = [at for at, call in form.calls.items() if call.is_loose and call.text == "dict"]
        for at in [*passed_on, *dicts, *[()] * form.calls[()].is_open]:
            argument = form.arguments.setdefault((*at, name), Argument((*at, name), None))
            if not argument.required:
                argument.required, argument.inherited = True, False
                return True
        return False

    def _replace_none(self, given: Values, trial: Trial | None) -> bool:
        """Require an argument whose default of None the code cannot work with."""

        def troubles(built: Trial | None, word: str) -> int:
            shapes = built.shapes.values() if built else ()
            unknown = sum(1 if shape is None else shape.count(None) for shape in shapes)
            return unknown + sum(word in each for each in self.shop.complaints)

        of_none, of_any, progress = troubles(trial, "None"), troubles(trial, ""), self.shop.progress
        unset = [x for x in self.form.leaves(given) if x.default is None and x.path not in given]
        for argument in [x for x in unset if not x.inherited][:MOST_NONES] if of_none else ():
            if not self._once("none" if trial else f"none at step {progress}", argument.path):
                continue
            other = self.shop.afresh({**given, argument.path: SMALL}, MOST_STEPS)
            if not trial:  # Getting further counts, but not failing sooner.
                argument.required = other is not None or self.shop.progress > progress
            elif argument.path[1:]:
                argument.required = other is not None and troubles(other, "") < of_any
            else:  # It may be a config, for which a number fails as often.
                argument.required = other is not None and troubles(other, "None") < of_none
            if argument.required:
                return True
        return False

    def _adopt_class(self) -> bool:
        namespaces = [at for at, x in self.form.calls.items() if x.is_loose and x.text != "dict"]
        return any(
            self._once("class", x) and loose.adopt_class(self.form, x, self._mark)
            for x in namespaces
        )

    def _add_part(self, given: Values) -> bool:
        return any(self._add_part_at(each, given) for each in self._required(given))

    def _add_part_at(self, argument: Argument, given: Values) -> bool:
        """Pass a module, as a wrapper takes its backbone."""
        form, path = self.form, argument.path
        if path[1:] or argument.default != SMALL or not self._once("part", path):
            return False

        def with_part(name: str) -> Trial | None:
            form.add_call(path, name, form.program.classes[name])
            return self._build(given)

        names = kinds.parts_for(form, argument)
        chosen = self._choose_part(path, names, with_part) if names[1:] else next(iter(names), None)
        trial = with_part(chosen) if chosen else None
        if trial and any(x.path and x.class_name == chosen for x in trial.model.modules.values()):
            return True
        form.replace_call(path, None)
        return False

    # Values.

    def _guess_again(self, given: Values) -> Trial | None:
        """Try other guesses, one at a time, and keep those with which the build gets further."""

        def build() -> tuple[tuple[bool, int, int], Trial | None]:
            trial = self._build(given)
            whole = trial is not None
            return (whole, -len(self.shop.complaints), 0 if whole else self.shop.progress), trial

        (score, best), left = build(), MOST_GUESSES
        before = None
        while score != before:
            before = score
            for group, guess in self._other_guesses(given):
                if (left := left - 1) < 0 or (best and not best.faults):
                    return best
                kept = [each.default for each in group]
                for argument in group:
                    argument.default = guess
                other, trial = build()
                if other > score:
                    score, best = other, trial
                else:
                    for argument, default in zip(group, kept):
                        argument.default = default
        return best

    def _other_guesses(self, given: Values) -> Iterator[tuple[list[Argument], Any]]:
        required = self._required(given)
        numbers = [each for each in required if each.path not in self._guesses]
        for argument in required:
            yield from (([argument], guess) for guess in self._guesses.get(argument.path, ()))
        yield from (([argument], [SMALL]) for argument in numbers)
        for size in (*self._sizes[:2], *_SIZES):
            yield from (([argument], size) for argument in numbers)
            if size in _SIZES[:2] and numbers[1:]:
                yield numbers, size
        for argument in numbers:
            yield from (([argument], word) for word in options.words(self.form, argument, None))
        for argument in required:
            if isinstance(items := argument.default, list) and items[:1] == [SMALL]:
                yield from (([argument], [size] * len(items)) for size in (32, *self._sizes[:1]))

    def _unbuildable(self, given: Values, error: CannotBuild) -> CannotBuild:
        if not (needed := self._required(given)):
            return error
        example = self.form.spell({**given, **{each.path: UNKNOWN for each in needed}})
        cause = (
            f"no values were found for {', '.join(each.name for each in needed)} ({error.cause})"
        )
        remedy = f"pass them, as in '{self.form.program.spec.file}::{example}'"
        return CannotBuild(error.where, cause, remedy)

    def _look_inside(self, trial: Trial) -> None:
        """Learn where `**kwargs` go, and what is passed there when they are empty."""
        form, root = self.form, trial.root
        if not (form.calls[()].is_open and root and is_scripted(root) and self._once("kwargs", ())):
            return
        for function in list(constructors(root))[form.calls[()].maker is root :]:
            received = trial.received.get(inspect.unwrap(function), {})
            for parameter in parameters_of(function, is_method=True):
                form.add_parameter((), root, function, parameter, inherited=True)
                argument = form.arguments.get((parameter.name,))
                if argument and argument.inherited and argument.path not in trial.values:
                    passed = received.get(parameter.name, argument.default)
                    if is_plain(passed) or callable(passed):
                        argument.default, argument.inherited = passed, False
                elif argument:
                    argument.inherited = False
