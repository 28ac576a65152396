"""Building a model with one set of values after another, within a budget."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, TypeVar

from ckptfix.analysis.arguments.form import Form
from ckptfix.analysis.arguments.values import Path, Values
from ckptfix.analysis.python.opaque import FAILS
from ckptfix.analysis.python.state import MOST_STEPS, run
from ckptfix.analysis.python.walks import Walk
from ckptfix.dataflow.unknown import Unknown
from ckptfix.errors import BadInput, Refusal
from ckptfix.frameworks.base import Component
from ckptfix.model import Model

# Effort is counted in the interpreter's steps, so that a busy machine cannot change a result.
EFFORT_OF_A_BUILD = 30
EFFORT_OF_A_TENSOR = 3
MOST_EFFORT = 300_000
FEWEST_BUILDS = 80  # That a search may make, however large the model is.
SPARE_STEPS = 10_000

COUNT, RANK = -1, -2
# A key with one of its axes or with RANK, or the text before an index with COUNT.
Measure = tuple[str, int]
Shapes = Mapping[str, Sequence[int | None] | None]
Change = tuple[Path, Any]
T = TypeVar("T")
_INDEX = re.compile(r"\d+")


@lru_cache(maxsize=1 << 18)
def template(key: str) -> str:
    return _INDEX.sub("#", key)


@lru_cache(maxsize=1 << 18)
def _indices(key: str) -> list[tuple[Measure, int]]:
    return [((key[: each.start()], COUNT), int(each[0][:9]) + 1) for each in _INDEX.finditer(key)]


def measures(shapes: Shapes) -> dict[Measure, int]:
    """Every number that keys and shapes show: sizes, and how far each index runs."""
    found: dict[Measure, int] = {}
    for key, shape in shapes.items():
        for measure, count in _indices(key):
            if count > found.get(measure, 0):
                found[measure] = count
        if shape is not None:
            found[key, RANK] = len(shape)
        for axis, size in enumerate(shape or ()):
            if size is not None:
                found[key, axis] = size
    return found


def groups(items: Sequence[T], is_harmless: Callable[[Sequence[T]], bool]) -> Iterator[T]:
    """The items that are not harmless. Most are, so they are tested many at a time."""
    if not items or is_harmless(items):
        return
    if len(items) == 1:
        yield items[0]
        return
    size = 1 if len(items) <= 4 else -(-len(items) // 3)
    for start in range(0, len(items), size):
        yield from groups(items[start : start + size], is_harmless)


@dataclass(eq=False)
class Trial:
    values: Values
    model: Model
    faults: frozenset[str]  # Operations that failed, and of which the interpreter made gaps.
    steps: int
    root: type | None = None  # The model's class.
    # The arguments of each function's first call.
    received: dict[Any, dict[str, Any]] = field(default_factory=dict)
    walks: list[Walk] = field(default_factory=list)  # Over its sealed parts.
    changed: list[Any] = field(default_factory=list)  # The objects, if it has such parts.

    @cached_property
    def shapes(self) -> Shapes:
        return {key: info.shape for key, info in self.model.tensors.items()}

    @cached_property
    def measures(self) -> dict[Measure, int]:
        return measures(self.shapes)

    @cached_property
    def is_hollow(self) -> bool:
        return any(
            shape and any(x is not None and x <= 0 for x in shape) for shape in self.shapes.values()
        )

    def finished(self) -> Model:
        return replace(self.model, arguments={".".join(p): v for p, v in self.values.items()})


class _Failed(BaseException):
    """Gets past `Program.build`, which would answer an error by filling every registry."""


class Workshop:
    """Builds one form, and remembers what came of it."""

    def __init__(self, form: Form, tensors_wanted: int = 0) -> None:
        self.form, self.tensors_wanted = form, tensors_wanted
        self.effort = self.builds = 0
        self.complaints: list[str] = []  # Of the latest build.
        self.progress = 0  # The steps that the latest build took.
        self.root: type | None = None  # The class of what was last built.
        self._built: dict[str, Trial | None] = {}

    def insist(self, values: Values) -> Trial:
        """Build, or raise `CannotBuild`."""
        return self._build(values, MOST_STEPS, patient=True)

    def afresh(self, values: Values, most_steps: int = MOST_STEPS) -> Trial | None:
        try:
            return self._build(values, most_steps, patient=False)
        except (_Failed, Refusal):
            return None
        except BadInput:
            if run.steps <= MOST_STEPS and most_steps == MOST_STEPS:
                raise
            return None  # These values ask for too much.

    def vary(self, base: Trial, changes: Values) -> Trial | None:
        """The model with some other values, unless they make something fail."""
        values = {**base.values, **changes}
        name = self.form.spell(values)
        if name not in self._built:
            # A size that is tried as a depth must not take long to be found out.
            growth = max(1, self.tensors_wanted / max(1, len(base.model.tensors)))
            self._built[name] = self.afresh(values, SPARE_STEPS + int(3 * growth * base.steps))
        trial = self._built[name]
        return trial if trial and trial.faults <= base.faults else None

    def telling(self, base: Trial, changes: Sequence[Change]) -> Iterator[Change]:
        """The changes that alter keys or shapes, or fail."""

        def is_silent(group: Sequence[Change]) -> bool:
            trial = self.vary(base, dict(group))
            return trial is not None and trial.shapes == base.shapes

        return groups(changes, is_silent)

    def _build(self, values: Values, most_steps: int, patient: bool) -> Trial:
        head_start = max(0, MOST_STEPS - most_steps)
        failures: list[Any] = []
        received: dict[Any, dict[str, Any]] = {}
        walks, changed = list[Walk](), list[Any]()

        def make() -> Any:
            run.steps, self.complaints, self.root = head_start, [], None
            try:
                root = self.form.make(values)
            except Exception as error:
                self.complaints.append(f"{type(error).__name__}: {error}")
                if patient:
                    raise
                raise _Failed from None
            finally:
                received.update(run.received)
                walks[:], changed[:] = run.walks.values(), run.changed
                failures[:] = [each for each in run.failures if FAILS in each.reason]
                self.complaints[:0] = [each.reason for each in failures]
                self.progress = run.steps - head_start
                self.builds += 1
                self.effort += EFFORT_OF_A_BUILD + self.progress
            if isinstance(root, Unknown) and not patient:
                raise _Failed
            self.root = type(root) if isinstance(root, Component) else None
            return root

        model = self.form.program.build(self.form.spell(values), make)
        self.effort += EFFORT_OF_A_TENSOR * len(model.tensors)
        model = replace(model, name=self.form.spell(values))  # A loose config may have grown.
        faults = frozenset(each.text for each in failures)
        return Trial(values, model, faults, self.progress, self.root, received, walks, changed)


class Budget:
    """What one search may spend."""

    def __init__(self, shop: Workshop) -> None:
        self._shop = shop
        self._effort, self._builds = shop.effort + MOST_EFFORT, shop.builds + FEWEST_BUILDS

    @property
    def is_spent(self) -> bool:
        return self._shop.effort > self._effort and self._shop.builds > self._builds
