"""Where the interpreter is, what it may still spend, and what it could not follow."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

from ckptfix.dataflow.graph import recording
from ckptfix.errors import BadInput, Locator

if TYPE_CHECKING:
    from pathlib import Path

    import libcst as cst

    from ckptfix.analysis.python.functions import Function
    from ckptfix.analysis.python.modules import Module
    from ckptfix.analysis.python.sealing import Seals
    from ckptfix.analysis.python.walks import Walk
    from ckptfix.analysis.source.outline import Chunk

MOST_STEPS = 3_000_000  # Statements and turns of loops, for one build or one trace.
MOST_TURNS = 100_000  # Of one `while` loop.
MOST_ITEMS = 1_000_000  # In one range, list or string.
MOST_BITS = 100_000  # In one integer.
DEEPEST_CALLS = 200


class Internal:
    """One of the interpreter's own objects, whose attributes scripts must not reach."""

    __slots__ = ()

    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self


class Abort(BaseException):
    """Carries an error past the script's `except` clauses and the interpreter's recovery."""

    def __init__(self, error: BadInput) -> None:
        self.error = error


@dataclass(eq=False, slots=True)
class Frame:
    """One scope: a function's call, a class body, a comprehension or a file's statement."""

    module: Module
    chunk: Chunk
    horizon: int | None = None  # Of the file's statements, only those before this one have run.
    parent: Frame | None = None
    names: dict[str, Any] = field(default_factory=dict)
    class_name: str | None = None  # Set in a class body, whose names inner scopes do not see.
    owner: type | None = None  # The class that this body made.
    first_argument: Any = None
    body: Any = None  # Of the function that was called.
    statement: Any = None  # The one of that body which is running.
    outer: frozenset[str] = frozenset()  # Names declared `global` or `nonlocal`.
    results: list[Any] = field(default_factory=list)  # One for each `return` that may be taken.
    yielded: list[Any] | None = None
    at_yield: Callable[[Any], None] | None = None  # The body of a `with`, in its manager's call.
    # Scopes as they were where an unknown condition may have led to `break` or `continue`.
    departures: list[tuple[object, dict[str, Any]]] = field(default_factory=list)
    forks: int = 0

    @property
    def home(self) -> Path | None:
        """The file, if this is the scope at its top."""
        return None if self.parent else self.module.path

    def code_of(self, node: cst.CSTNode) -> str:
        return self.chunk.tree.code_for_node(node)

    def enclosing(self) -> Iterator[Frame]:
        frame: Frame | None = self
        while frame:
            yield frame
            frame = frame.parent


@dataclass(slots=True)
class Run:
    tracing: bool = False  # Otherwise a model is being built.
    seals: Seals | None = None  # Set while unchanged parts are left unbuilt.
    steps: int = 0
    calls: list[tuple[Function, Frame]] = field(default_factory=list)  # Those under way.
    place: tuple[Chunk, cst.CSTNode] | None = None
    catching: list[Any] = field(default_factory=list)  # What enclosing code expects to be raised.
    handling: list[BaseException] = field(default_factory=list)
    # Calls that could not be followed and were given a module, which they may have changed.
    escapes: list[tuple[Any, Any]] = field(default_factory=list)
    failures: list[Any] = field(default_factory=list)
    # The arguments of each function's first call in a build.
    received: dict[Any, dict[str, Any]] = field(default_factory=dict)
    walks: dict[Frame, Walk] = field(default_factory=dict)  # Over sealed parts.
    changed: list[Any] = field(default_factory=list)  # Objects that sealed parts might have read.
    remembered: dict[Any, Any] = field(default_factory=dict)  # What cached functions returned.
    wanderers: list[Any] = field(default_factory=list)  # The samples of loops of unknown length.

    def here(self) -> Locator | None:
        return self.place and partial(self.place[0].locate, self.place[1])

    def step(self) -> None:
        self.steps += 1
        if self.steps > MOST_STEPS:
            self.exceed(f"{MOST_STEPS:,} steps")

    def changing(self, target: Any) -> None:
        if self.seals:
            self.changed.append(target)

    def exceed(self, limit: str) -> NoReturn:
        where = self.here()
        cause = f"following this code takes more than {limit}"
        raise Abort(BadInput(where() if where else "the script", cause, "simplify or bound it"))

    @contextmanager
    def expecting(self, kinds: Any) -> Iterator[None]:
        self.catching.append(kinds)
        try:
            yield
        finally:
            self.catching.pop()

    @contextmanager
    def apart(self) -> Iterator[None]:
        """Run a file's own statement, which knows nothing of the code that first needed it."""
        kept = self.place, self.catching, self.seals, recording.undecided
        self.catching, self.seals, recording.undecided = [], None, []
        try:
            yield
        finally:
            self.place, self.catching, self.seals, recording.undecided = kept

    @contextmanager
    def sealing(self, seals: Seals | None) -> Iterator[None]:
        kept, self.seals = self.seals, seals
        try:
            yield
        finally:
            self.seals = kept

    @contextmanager
    def anew(self, tracing: bool = False) -> Iterator[None]:
        """Follow one build or one trace, with a full budget."""
        Run.__init__(self, tracing, self.seals)
        recording.here, recording.undecided = self.here, []
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(max(limit, 30 * DEEPEST_CALLS))
        try:
            yield
        except Abort as abort:
            raise abort.error from None
        finally:
            sys.setrecursionlimit(limit)


run = Run()
