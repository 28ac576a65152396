"""Following `forward`, and whatever else it takes to see every weight in use."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from ckptfix.analysis.python.attributes import is_scripted
from ckptfix.analysis.python.functions import Function
from ckptfix.analysis.python.opaque import RAISED_AT
from ckptfix.analysis.python.state import run
from ckptfix.dataflow import ops, sizes
from ckptfix.dataflow.graph import Dataflow, Entry, Misfit, Node, in_order, recording
from ckptfix.dataflow.tensor import Tensor
from ckptfix.dataflow.unknown import Unknown
from ckptfix.errors import Locator
from ckptfix.frameworks.base import Component

HIGHEST_RANK = 6
MOST_TRIALS = 24  # Of optional arguments, in search of weights that the plain call leaves unused.

Failure = tuple[str, Locator | None]


@dataclass(slots=True)
class Trace:
    entry: Entry
    given: tuple[str, ...]
    progress: int  # Nodes made, which ranks calls that fail.
    failures: list[Failure]
    used: set[Node] = field(init=False)

    def __post_init__(self) -> None:
        nodes = in_order((node for _, node in self.entry.outputs), lambda node: node.inputs)
        self.used = {node for node in nodes if node.op == "weight"}

    @property
    def lacks_argument(self) -> int:
        """How often the code failed on a None, which an optional argument may have been."""
        return sum("None" in reason for reason, _ in self.failures) + (not self.entry.outputs)


def _outputs(value: Any, label: str = "", depth: int = 4) -> Iterator[tuple[str, Node]]:
    if isinstance(value, Tensor):
        if value.node.depends and value.node.op != "weight":
            yield label, value.node
    elif depth and isinstance(value, tuple | list):
        for each in value:
            yield from _outputs(each, label, depth - 1)
    elif depth and not isinstance(value, Component):
        fields = dict(dict.items(value)) if isinstance(value, dict) else {}
        if not fields and is_scripted(type(value)):
            fields = vars(value)
        for name, each in fields.items():
            yield from _outputs(
                each, f"{label}.{name}" if isinstance(name, str) else label, depth - 1
            )


class Method:
    """A method of one module, to be called with inputs of which nothing is known."""

    def __init__(self, name: str, function: Any, call: Callable[..., Any]) -> None:
        self.name, self._call = name, call
        self._function = inspect.unwrap(getattr(function, "__func__", function))
        every = inspect.signature(function).parameters.values()
        self._named = {p.name: p for p in every if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
        self.required = tuple(name for name, p in self._named.items() if p.default is p.empty)
        if not self._named and any(p.kind is p.VAR_POSITIONAL for p in every):
            self.required = ("*",)
        self.optional = tuple(
            name
            for name, p in self._named.items()
            if isinstance(p.default, bool) or (p.default is None and self.takes_tensor(name))
        )
        self._ranks: dict[str, int] = {}

    def _annotation(self, name: str) -> str:
        return self._function.annotation(name) if isinstance(self._function, Function) else ""

    def takes_tensor(self, name: str) -> bool:
        if name in self._named and isinstance(self._named[name].default, bool):
            return False
        written = self._annotation(name)
        return not written or any(word in written for word in ("Tensor", "array", "Any"))

    def _argument(self, name: str, position: int) -> Any:
        if self.takes_tensor(name):
            return ops.model_input(name, position, self._ranks.setdefault(name, 1), self.name)
        if self._annotation(name) == "int":
            return sizes.fresh()
        if self._annotation(name) in ("", "bool", "float", "str"):
            return Unknown(f"it depends on the argument '{name}'")
        return ops.item(ops.model_input(name, position, 1, self.name), "record")

    def reachable(self, given: tuple[str, ...]) -> set[Node]:
        """The weights that some choice of the other arguments would use."""
        others = {name: Unknown(f"'{name}' may be given") for name in self.optional}
        probe = self._attempt(given, set(), self.name, others)
        return probe.used

    def _attempt(
        self, given: tuple[str, ...], open_ranks: set[str], label: str, others: Mapping[str, Any]
    ) -> Trace:
        order = [*self._named] or ["*"]
        with run.anew():
            recording.open_ranks, recording.nodes = set(open_ranks), 0
            values = {name: self._argument(name, order.index(name)) for name in given}
            leading = [values.pop(name) for name in given if name == "*" or self._leads(name)]
            rest = {name: each for name, each in others.items() if name not in given}
            failures: list[Failure] = []
            try:
                outputs = tuple(_outputs(self._call(*leading, **{**rest, **values})))
            except Exception as error:
                outputs = ()
                failures.append((f"{self.name} raises {error!r}", getattr(error, RAISED_AT, None)))
            failures += [(each.reason, each.where) for each in run.failures]
            return Trace(Entry(label, outputs), given, recording.nodes, failures)

    def _leads(self, name: str) -> bool:
        parameter = self._named[name]
        return name in self.required and parameter.kind is not parameter.KEYWORD_ONLY

    def trace(self, given: tuple[str, ...], label: str | None = None) -> Trace:
        """Call it, raising the ranks of its inputs until the shapes fit."""
        open_ranks, furthest, best = set(given), -1, dict(self._ranks)
        try:
            while True:
                try:
                    return self._attempt(given, open_ranks, label or self.name, {})
                except Misfit as misfit:
                    if recording.nodes > furthest:
                        furthest, best = recording.nodes, dict(self._ranks)
                    lowest = min(self._ranks[name] for name in misfit.inputs)
                    for name in misfit.inputs:
                        self._ranks[name] += misfit.by * (self._ranks[name] == lowest)
                    if lowest + misfit.by > HIGHEST_RANK:  # No rank is to blame after all.
                        self._ranks, furthest = dict(best), -1
                        open_ranks -= misfit.inputs
        finally:
            recording.open_ranks = set()


def _with_options(method: Method, wanted: set[Node]) -> list[Trace]:
    """Trace the plain call, then add the optional arguments that it turns out to need."""
    tensors = [name for name in method.optional if method.takes_tensor(name)]
    best, others = method.trace(method.required or tuple(tensors[:1])), []
    if method.optional and best.entry.outputs and wanted - best.used:
        wanted = wanted & (method.reachable(best.given) or wanted)
    for name in [each for each in method.optional if each not in best.given][:MOST_TRIALS]:
        if best.used >= wanted and not best.lacks_argument:
            break
        if name not in tensors and not best.entry.outputs:
            continue
        trial = method.trace((*best.given, name))
        if not (best.entry.outputs or trial.entry.outputs or method.required):
            trial = max(trial, method.trace((name,)), key=lambda each: each.progress)
        if not best.entry.outputs:
            best = trial if trial.entry.outputs or trial.progress > best.progress else best
        elif trial.used >= best.used and trial.entry.outputs:
            mended = best.lacks_argument and trial.lacks_argument < best.lacks_argument
            best = trial if mended or trial.used & wanted - best.used else best
        elif trial.used & wanted - best.used:
            others.append(trial)
            wanted = wanted - trial.used
    return [best, *others]


@contextmanager
def _restored(module: Component) -> Iterator[None]:
    """Undo what a method does to its module's attributes, as it may be a setter."""
    tables = [vars(module), *(each for each in vars(module).values() if isinstance(each, dict))]
    before = [dict(each) for each in tables]
    try:
        yield
    finally:
        for table, contents in zip(tables, before, strict=True):
            table.clear()
            table.update(contents)


def _other_methods(module: Component, idle: set[str]) -> Iterator[str]:
    """Methods that return something and mention an attribute whose weights are still unused."""
    seen = {module.__framework__.entry}
    for cls in filter(is_scripted, type(module).__mro__):
        for name, member in vars(cls).items():
            if name not in seen and isinstance(member, Function) and not name.startswith("__"):
                words = member.words()
                if "return" in words and (words & idle or "getattr" in words):
                    if cls.__module__ == type(module).__module__ or words & idle:
                        yield name
            seen.add(name)


class Tracer:
    def __init__(self, modules: Mapping[str, Component]) -> None:
        self.modules, self.traces = modules, list[Trace]()
        self.rules = modules[""].__framework__
        saved = self.rules.saved(modules[""])
        self.unused = {t.weight: path for _, path, t in saved if t.parameter}

    def _keep(self, traces: list[Trace]) -> None:
        for each in traces:
            if not self.traces or each.used & self.unused.keys():
                self.traces.append(each)
                for node in each.used:
                    self.unused.pop(node, None)

    def _set_training(self, training: bool) -> None:
        for module in self.modules.values():
            vars(module)["training"] = training

    def _entry_of(self, path: str) -> Method | None:
        module, name = self.modules[path], self.rules.entry
        function = getattr(module, name, None)
        return function and Method(f"{path}.{name}" if path else "forward", function, module)  # type: ignore[arg-type]

    def _idle_under(self, path: str) -> set[str]:
        prefix = f"{path}." if path else ""
        below = (each[len(prefix) :] for each in self.unused.values() if each.startswith(prefix))
        return {each.partition(".")[0] for each in below}

    def follow(self) -> list[Trace]:
        self._set_training(False)
        if forward := self._entry_of(""):
            self._keep(_with_options(forward, set(self.unused)))
            if self.unused:
                self._set_training(True)
                self._keep([forward.trace(self.traces[0].given, "forward in training")])
                self._set_training(False)
        owners = {path.rsplit(".", n)[0] for path in self.unused.values() for n in range(1, 32)}
        for path, module in self.modules.items():
            if (not path or path in owners) and self._idle_under(path):
                self._follow_apart(path, module)
        return self.traces

    def _follow_apart(self, path: str, module: Component) -> None:
        own = {each.tensor.weight for each in self.rules.saved(module) if each.tensor.parameter}
        has_children = any(True for _ in self.rules.children(module))
        whole = own <= self.unused.keys() and (has_children or is_scripted(type(module)))
        if path and whole and (entry := self._entry_of(path)):
            self._keep(_with_options(entry, own))
        for name in _other_methods(module, self._idle_under(path)):
            if self._idle_under(path):
                with _restored(module):
                    bound = getattr(module, name)
                    method = Method(f"{path}.{name}".lstrip("."), bound, bound)
                    self._keep([method.trace(method.required)])


def trace(modules: Mapping[str, Component], identities: Mapping[Node, int]) -> Dataflow:
    recording.framework = modules[""].__framework__.name
    attributes = (list(vars(module).values()) for module in modules.values())
    kept = [each.node for each in ops.tensors_in(list(attributes))]
    with run.anew():
        traces = Tracer(modules).follow()
    return Dataflow(
        tuple(each.entry for each in traces),
        identities,
        tuple(node for node in kept if node not in identities),
        tuple(failure for each in traces for failure in each.failures),
    )
