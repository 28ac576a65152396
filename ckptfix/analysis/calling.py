"""Calling one method of a model with inputs of which nothing is known."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ckptfix.analysis.python.attributes import is_scripted
from ckptfix.analysis.python.functions import Function
from ckptfix.analysis.python.opaque import RAISED_AT
from ckptfix.analysis.python.operators import MAYBE_NONE
from ckptfix.analysis.python.state import run
from ckptfix.dataflow import ops, sizes
from ckptfix.dataflow.graph import Entry, Misfit, Node, in_order, recording
from ckptfix.dataflow.tensor import Tensor
from ckptfix.dataflow.unknown import Unknown
from ckptfix.errors import Locator
from ckptfix.frameworks.base import Component

HIGHEST_RANK = 6
# Nodes that may be spent on trying optional arguments for which nothing in particular speaks.
SPARE_NODES = 20_000

_STARRED = ("*", "*1", "*2", "*3")  # The inputs that are passed as `*args`.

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
        self._star = next((p.name for p in every if p.kind is p.VAR_POSITIONAL), "")
        if self._star and not self._named:
            self.required = _STARRED[:1]
        self.optional = tuple(
            name
            for name, p in self._named.items()
            if isinstance(p.default, bool) or (p.default is None and self.takes_tensor(name))
        )
        self._ranks: dict[str, int] = {}

    def takes_several(self) -> bool:
        """Whether it does more with its `*args` than pass them on, or take the first."""
        if self.required != _STARRED[:1] or not isinstance(self._function, Function):
            return False
        use = rf"(?<![*.\w])(?<!len\(){self._star}\b(?!\[0\])"
        return re.search(use, self._function.code()) is not None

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

    def probe(self, given: tuple[str, ...]) -> Trace:
        """Call it with every other argument both given and not, to see what they could reach."""
        others: dict[str, Any] = {}
        for name in self.optional:
            others[name] = Unknown(f"'{name}' may be given")
            if self.takes_tensor(name):
                others[name] = ops.opaque("optional", ops.model_input(name, 0, 2, self.name))
                others[name].attributes[MAYBE_NONE] = True
        return self._attempt(given, set(), self.name, others)

    def named_by(self, trace: Trace) -> list[str]:
        """The optional arguments that a call's failures seem to ask for."""
        reasons = (why for why, _ in trace.failures if "None" in why or " raises " in why)
        words = {word for why in reasons for word in re.findall(r"\w+", why)}
        return [
            name
            for name in self.optional
            if name not in trace.given and any(f"_{name}".endswith(f"_{word}") for word in words)
        ]

    def _attempt(
        self, given: tuple[str, ...], open_ranks: set[str], label: str, others: Mapping[str, Any]
    ) -> Trace:
        order = [*self._named] or _STARRED
        with run.anew(tracing=True):
            recording.open_ranks, recording.nodes = set(open_ranks), 0
            values = {name: self._argument(name, order.index(name)) for name in given}
            leading = [values.pop(name) for name in given if name in _STARRED or self._leads(name)]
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


def _running(method: Method) -> Trace:
    """The call with the fewest optional arguments that comes to an end, or else gets furthest."""
    tensors = [name for name in method.optional if method.takes_tensor(name)]
    for count in range(2, len(_STARRED) + 1) if method.takes_several() else ():
        if not (several := method.trace(_STARRED[:count])).failures:
            return several
    best = method.trace(method.required or tuple(tensors[:1]))
    untried = [name for name in tensors if name not in best.given]
    while untried and not best.entry.outputs:
        named = [each for each in method.named_by(best) if each in untried]
        name = (named or untried)[0]
        untried.remove(name)
        trial = method.trace((*best.given, name))
        if not (trial.entry.outputs or method.required):
            trial = max(trial, method.trace((name,)), key=lambda each: each.progress)
        if trial.entry.outputs or trial.progress > best.progress:
            best = trial
        elif named and name not in re.findall(
            r"\w+", trial.failures[0][0] if trial.failures else ""
        ):
            best = trial  # It got past one check, and stopped at the next.
    return best


def _mended(method: Method, best: Trace) -> Trace:
    """Add the optional arguments that the code turns out to need after all."""
    tried: set[str] = set()
    while name := next((each for each in method.named_by(best) if each not in tried), None):
        tried.add(name)
        trial = method.trace((*best.given, name))
        if trial.used >= best.used and trial.lacks_argument < best.lacks_argument:
            best = trial
    return best


def _leading_to(probe: Trace, wanted: set[Node]) -> list[str]:
    """The optional inputs that flow into wanted weights without the given ones, such as images."""
    feeding: dict[Node, frozenset[str]] = {}
    found: dict[str, None] = {}
    for node in in_order((node for _, node in probe.entry.outputs), lambda node: node.inputs):
        own = [node.arguments[1]] if node.op == "input" else []
        feeding[node] = frozenset(own).union(*(feeding[each] for each in node.inputs))
        if feeding[node].isdisjoint([*probe.given, *found]) and _uses(node, wanted):
            found |= dict.fromkeys(sorted(feeding[node]))
    return list(found)


def _uses(node: Node, weights: set[Node]) -> bool:
    return any(x in weights or (len(x.inputs) == 1 and x.inputs[0] in weights) for x in node.inputs)


def trace_with_options(method: Method, wanted: set[Node]) -> list[Trace]:
    """Trace the plain call, then with the optional arguments that bring more weights in."""
    best, others = _mended(method, _running(method)), []
    if not (method.optional and best.entry.outputs and wanted - best.used):
        return [best]
    probe = method.probe(best.given)
    wanted = (wanted & probe.used if probe.entry.outputs else wanted) - best.used
    likely, spare = _leading_to(probe, wanted), SPARE_NODES
    for name in dict.fromkeys([*likely, *method.optional]):
        if wanted and name not in best.given and (name in likely or spare > 0):
            trial = method.trace((*best.given, name))
            spare -= 0 if name in likely else trial.progress
            if trial.used & wanted or name in likely:
                trial = _mended(method, trial)
            if trial.used & wanted:
                wanted -= trial.used
                if trial.used >= best.used:
                    best = trial
                else:
                    others.append(trial)
    return [best, *others]
