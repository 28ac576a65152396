"""Following `forward`, and whatever else it takes to see every weight in use."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from ckptfix.analysis.calling import Method, Trace, trace_with_options
from ckptfix.analysis.python.attributes import is_scripted
from ckptfix.analysis.python.functions import Function
from ckptfix.analysis.python.stack import with_room
from ckptfix.analysis.python.state import run
from ckptfix.dataflow import ops
from ckptfix.dataflow.graph import Dataflow, Node, recording
from ckptfix.frameworks.base import Component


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

    def _reads_training(self) -> bool:
        """Whether any method that could call the unused weights asks for the mode."""
        owners = {type(self.modules[path]) for path in self._owners()}
        members = (x for cls in owners for base in cls.__mro__ for x in vars(base).values())
        functions = (inspect.unwrap(x) for x in members if callable(x))
        return any(isinstance(x, Function) and "training" in x.words() for x in functions)

    def _owners(self) -> list[str]:
        """The modules that hold unused weights, outermost first."""
        paths = {p.rsplit(".", n)[0] for p in self.unused.values() for n in range(p.count(".") + 1)}
        return [path for path in self.modules if not path or path in paths]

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
            self._keep(trace_with_options(forward, set(self.unused)))
            if self.unused and self._reads_training():
                self._set_training(True)
                self._keep([forward.trace(self.traces[0].given, "forward in training")])
                self._set_training(False)
        for path in self._owners():
            if self._idle_under(path):
                self._follow_apart(path, self.modules[path])
        return self.traces

    def _follow_apart(self, path: str, module: Component) -> None:
        own = {each.tensor.weight for each in self.rules.saved(module) if each.tensor.parameter}
        has_children = any(True for _ in self.rules.children(module))
        whole = own <= self.unused.keys() and (has_children or is_scripted(type(module)))
        if path and whole and (entry := self._entry_of(path)):
            self._keep(trace_with_options(entry, own))
        for name in _other_methods(module, self._idle_under(path)):
            if self._idle_under(path):
                with _restored(module):
                    bound = getattr(module, name)
                    method = Method(f"{path}.{name}".lstrip("."), bound, bound)
                    self._keep([method.trace(method.required)])


@with_room
def trace(
    modules: Mapping[str, Component], identities: Mapping[Node, int], unrolled: bool = False
) -> Dataflow:
    """`unrolled` follows a loop over a stack of experts once for each, as for a list of them."""
    recording.unrolls_stacks = unrolled
    recording.framework = modules[""].__framework__.name
    attributes = [each for module in modules.values() for each in vars(module).values()]
    kept = [each.node for each in ops.tensors_in(attributes)]
    with run.anew():
        traces = Tracer(modules).follow()
    return Dataflow(
        tuple(each.entry for each in traces),
        identities,
        tuple(node for node in kept if node not in identities),
        tuple(failure for each in traces for failure in each.failures),
    )
