"""First values for the arguments that have no default: any with which the model can be built."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ckptfix.analysis.arguments import loose, options
from ckptfix.analysis.arguments.form import (
    Argument,
    attempt,
    constructors,
    is_config_class,
    parameters_of,
)
from ckptfix.analysis.arguments.options import SMALL
from ckptfix.analysis.arguments.trials import Trial, Workshop
from ckptfix.analysis.arguments.values import Path, Source, Values, is_plain
from ckptfix.analysis.program import CannotBuild
from ckptfix.analysis.python.attributes import is_scripted

MOST_ROUNDS = 40
MOST_GUESSES = 120
MOST_STEPS = 200_000
_LISTS: list[Any] = [
    [SMALL] * 4,
    *([SMALL] * length for length in (2, 3, 5, 8)),
    ["a"],
    *([(SMALL,) * width] * 2 for width in (2, 3, 4)),
]
_SIZES = (2, 32, 1, 64, 0.5, 96)


class Start:
    """An argument of unknown kind is first given a number of a type of its own.

    If it was no number, the error that follows names that type, and tells what was done to it.
    """

    def __init__(self, shop: Workshop, sizes: Sequence[int] = ()) -> None:
        self.shop, self.form, self.sizes = shop, shop.form, sizes
        self._marked: dict[str, Path] = {}
        self._guesses: dict[Path, list[Any]] = {}
        self._is_marking = self._has_looked = False

    def find(self, given: Values) -> Trial:
        """Build with these values and guesses for what else is required, or raise `CannotBuild`."""
        if trial := self.attempt(given):
            return trial
        trial = self._insist(given)
        self._look_inside(trial)
        return trial

    def explore(self, given: Values | None = None) -> None:
        """Complete the form, if some of its arguments show only in a build."""
        unsaid = any(not each.annotation for each in self._required(given or {}))
        if unsaid or self.form.calls[()].is_open:
            self.attempt(given or {})

    def attempt(self, given: Values) -> Trial | None:
        self._is_marking = True
        for _ in range(MOST_ROUNDS):
            for argument in self._required(given):
                if argument.default is None:
                    argument.default = self._by_annotation(argument)
            trial = self._build(given)
            if not any(map(self._learn_from, self.shop.complaints)):
                break
        self._is_marking = False
        for argument in self.form.arguments.values():
            if type(argument.default).__name__ in self._marked:
                argument.default, trial = SMALL, None
        if self._required(given) and (not trial or trial.faults):
            trial = self._guess_again(given)
        if trial:
            self._look_inside(trial)
        return trial

    def _build(self, given: Values) -> Trial | None:
        is_guessed = bool(self._required(given))
        return self.shop.afresh(given, MOST_STEPS) if is_guessed else self.shop.afresh(given)

    def _required(self, given: Values) -> list[Argument]:
        return [x for x in self.form.leaves(given) if x.required and x.path not in given]

    def _mark(self, path: Path) -> Any:
        if not self._is_marking:
            return SMALL
        name = f"guess{len(self._marked)}x"
        self._marked[name] = path
        return type(name, (int,), {})(SMALL)

    def _by_annotation(self, argument: Argument) -> Any:
        written = re.findall(r"\w+", argument.annotation.lower())
        words = [each for each in written if each not in ("optional", "union", "typing")]
        if "int" in re.findall(
            r"\w+", re.sub(r"(?i)(list|tuple|sequence|dict)\[.*?\]", "", argument.annotation)
        ):
            return SMALL
        if words[:1] == ["bool"]:
            return False
        if words[:1] == ["float"]:
            self._guesses[argument.path] = [1.0, float(SMALL)]
            return 0.5
        if words[:1] in (["str"], ["literal"]):
            return self._first_of(argument, [*options.words(self.form, argument, None), "a"])
        if words[:1] in (["list"], ["tuple"], ["sequence"], ["iterable"]):
            fixed = words[0] == "tuple" and words[1:] and "..." not in argument.annotation
            first = [(SMALL,) * len(words[1:])] if fixed else [["a"]] * (words[1:] == ["str"])
            return self._first_of(argument, [*first, *_LISTS])
        return self._mark(argument.path)

    def _first_of(self, argument: Argument, guesses: list[Any]) -> Any:
        self._guesses[argument.path] = guesses[1:]
        return guesses[0]

    def _learn_from(self, complaint: str) -> bool:
        """Change the kind of the argument that an error blames, if it blames one."""
        if lacking := re.search(r"(?:lacks the|required \w+) arguments?:? '(\w+)'", complaint):
            return self._require(lacking[1])
        blamed = re.search(r"guess\d+x", complaint)
        argument = blamed and self.form.arguments.get(self._marked.get(blamed[0], ()))
        if not (blamed and argument) or type(argument.default).__name__ != blamed[0]:
            return False
        attribute = re.search(r"has no attribute '(\w+)'", complaint)
        name = attribute[1] if attribute else ""
        classes = list(options.classes(self.form))
        if name in ("items", "values", "keys"):
            guess: Any = {"a": SMALL}
        elif name == "get" or "mapping" in complaint or self._is_read_by_key(argument, complaint):
            loose.add_dict(self.form, argument.path, self._mark)
            guess = SMALL
        elif name in ("append", "insert", "copy", "pop", "extend"):
            guess = self._first_of(argument, _LISTS)
        elif hasattr(str, name):
            guess = self._first_of(argument, [*options.words(self.form, argument, None), "a"])
        elif name:
            having = [x for x in classes if hasattr(self.form.program.classes.get(x.text), name)]
            guess = self._first_of(argument, having) if having else self._add_config(argument, name)
        elif "not callable" in complaint:
            guess = self._first_of(argument, classes or [SMALL])
        elif re.search(r"iterable|subscriptable|len\(|reversible|list|tuple", complaint):
            guess = self._first_of(argument, _LISTS)
        else:
            guess = self._first_of(
                argument, [*options.words(self.form, argument, None), "a", SMALL]
            )
        argument.default = guess
        return True

    def _is_read_by_key(self, argument: Argument, complaint: str) -> bool:
        text = self.form.program.module.script.text
        by_key = re.search(rf"\b{re.escape(argument.name)}[\"']?\]?\[[\"']", text)
        return "subscriptable" in complaint and bool(
            by_key or "dict" in argument.annotation.lower()
        )

    def _require(self, name: str) -> bool:
        """Something that `**kwargs` or `**config` has to supply."""
        form = self.form
        passed_on = [x for x in form.arguments.values() if x.name == name and x.inherited]
        dicts = [at for at, call in form.calls.items() if call.text == "dict"]
        for at in [*(x.path[:-1] for x in passed_on), *dicts, *[()] * form.calls[()].is_open]:
            argument = form.arguments.setdefault((*at, name), Argument((*at, name), None))
            if not argument.required:
                argument.required, argument.inherited = True, False
                return True
        return False

    def _add_config(self, argument: Argument, field: str) -> int:
        """The config class at hand that has this field, or else a bare namespace."""
        script = self.form.program.module.script
        own = [each.defines for each in script.statements if each.is_class and each.defines]
        imported = re.findall(r"\b[A-Z]\w+", " ".join(re.findall(r"import (.*)", script.text)))
        for name in dict.fromkeys(own + imported):
            config = attempt(lambda: self.form.lookup(name))  # noqa: B023
            if is_config_class(config):
                fields = [p.name for f in constructors(config) for p in parameters_of(f, True)]
                if field in fields:
                    self.form.add_call(argument.path, name, config)
                    return SMALL
        loose.add_namespace(self.form, argument.path, self._mark)
        return SMALL

    def _guess_again(self, given: Values) -> Trial | None:
        """Try other guesses, one at a time, and keep those with which the build gets further."""

        def build() -> tuple[tuple[bool, int, int], Trial | None]:
            trial = self._build(given)
            whole = trial is not None
            return (whole, -len(self.shop.complaints), 0 if whole else self.shop.progress), trial

        (score, best), left = build(), MOST_GUESSES
        while not best or best.faults:
            before = score
            for group, guess in self._other_guesses(given):
                kept = [each.default for each in group]
                for argument in group:
                    argument.default = guess
                other, trial = build()
                if other > score:
                    score, best = other, trial
                else:
                    for argument, default in zip(group, kept):
                        argument.default = default
                if (left := left - 1) < 0 or (best and not best.faults):
                    return best
            if score == before:
                break
        return best

    def _other_guesses(self, given: Values) -> Iterator[tuple[list[Argument], Any]]:
        required = self._required(given)
        numbers = [each for each in required if each.path not in self._guesses]
        for argument in required:
            yield from (([argument], guess) for guess in self._guesses.get(argument.path, ()))
        for size in (*self.sizes[:2], *_SIZES):
            yield from (([argument], size) for argument in numbers)
            if size in _SIZES[:2] and numbers[1:]:
                yield numbers, size
        for argument in numbers:
            yield from (([argument], word) for word in options.words(self.form, argument, None))
        for argument in required:
            if isinstance(argument.default, list) and argument.default[:1] == [SMALL]:
                yield from (
                    ([argument], [x] * len(argument.default)) for x in (32, *self.sizes[:1])
                )

    def _insist(self, given: Values) -> Trial:
        try:
            return self.shop.insist(given)
        except CannotBuild as error:
            if not (needed := [each.name for each in self._required(given)]):
                raise
            example = self.form.spell(
                {**given, **{x.path: Source("...") for x in self._required(given)}}
            )
            cause = f"no values were found for {', '.join(needed)} ({error.cause})"
            remedy = f"pass them, as in '{self.form.program.spec.file}::{example}'"
            raise CannotBuild(error.where, cause, remedy) from None

    def _look_inside(self, trial: Trial) -> None:
        """Learn where `**kwargs` go, and what is passed there when they are empty."""
        form, root = self.form, self.shop.root
        maker = form.calls[()].maker
        if self._has_looked or not (form.calls[()].is_open and root and is_scripted(root)):
            return
        self._has_looked = True
        functions = list(constructors(root))[maker is root :]
        if not functions:
            return
        with _watching(root, functions) as calls:
            self.shop.afresh(trial.values)
        for function in functions:
            for parameter in parameters_of(function, is_method=True):
                is_new = (path := (parameter.name,)) not in form.arguments
                form.add_parameter((), root, function, parameter, inherited=True)
                argument = form.arguments.get(path)
                if argument and (is_new or argument.inherited):
                    passed = calls.get(function, {}).get(parameter.name, argument.default)
                    if is_plain(passed) or callable(passed):
                        argument.default, argument.inherited = passed, False


@contextmanager
def _watching(cls: type, functions: list[Any]) -> Iterator[dict[Any, dict[str, Any]]]:
    """Record the arguments of the first call of each of a class's constructors."""
    calls: dict[Any, dict[str, Any]] = {}

    def watched(function: Any) -> Any:
        def __init__(*args: Any, **kwargs: Any) -> Any:
            calls.setdefault(function, {**dict(zip(names, args)), **kwargs})
            return function(*args, **kwargs)

        every = parameters_of(function, is_method=False)
        names = [x.name for x in every if x.kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD]
        return __init__

    owners = {
        x: f for x in cls.__mro__ if is_scripted(x) and (f := vars(x).get("__init__")) in functions
    }
    for owner, function in owners.items():
        type.__setattr__(owner, "__init__", watched(function))
    try:
        yield calls
    finally:
        for owner, function in owners.items():
            type.__setattr__(owner, "__init__", function)
