"""A program written out as a script, together with the state dict that the script should load."""

import re
from dataclasses import dataclass, field
from textwrap import indent
from typing import NamedTuple

from tests.generated.program import CHAINS, Item, Scope, Step
from tests.generated.spellings import CALL, Speller

HEADER = """\
from collections import OrderedDict

import torch
import torch.nn.functional as F
from torch import nn
"""


class Saved(NamedTuple):
    tensor: object
    role: tuple  # The same in two programs that differ only in steps without weights.


class Script(NamedTuple):
    source: str
    saved: dict[str, Saved]

    @property
    def state(self):
        return {key: each.tensor for key, each in self.saved.items()}


class Held(NamedTuple):
    """One member of a module."""

    item: Item
    name: str
    constructor: str
    saved: dict[str, Saved]

    @property
    def box(self):
        """Its container's name and class. Parameters and modules are kept apart."""
        if not self.item.box or self.constructor.startswith("nn.Buffer"):
            return None
        name, kind = self.item.box
        if "" in self.saved:
            return f"{name}_values", f"nn.Parameter{kind.title()}"
        return name, f"nn.Module{kind.title()}"


@dataclass
class Class:
    """A class that is being written. Its code says `<3>` for the fourth member."""

    members: list[Held] = field(default_factory=list)
    methods: list[str] = field(default_factory=list)
    called: dict = field(default_factory=dict)  # The members of steps, by their layers.

    def hold(self, item, suffix, constructor, saved):
        name = item.name + suffix
        while any(each.name == name for each in self.members):
            name += "x"
        self.members.append(Held(item, name, constructor, saved))
        return f"<{len(self.members) - 1}>"

    def declare(self):
        """The lines of `__init__`, each member's expression, and what is saved."""
        groups, lines, spelled, saved = {}, [], {}, {}
        for number, held in sorted(enumerate(self.members), key=lambda each: each[1].item.rank):
            groups.setdefault(held.box or (held.name, None), []).append((number, held))
        for (name, kind), group in groups.items():
            entries = []
            for index, (number, held) in enumerate(group):
                label = held.name if kind and kind.endswith("Dict") else index
                spelled[number] = f"self.{name}[{label!r}]" if kind else f"self.{name}"
                saved |= below(f"{name}.{label}" if kind else name, held.saved)
                entries.append(f"{label!r}: " * (label != index) + held.constructor)
            value = ", ".join(entries)
            if kind:
                value = f"{kind}({{{value}}})" if kind.endswith("Dict") else f"{kind}([{value}])"
            lines.append(f"self.{name} = {value}")
        return lines, spelled, saved


def below(prefix, saved):
    return {f"{prefix}.{key}".rstrip("."): each for key, each in saved.items()}


def function(name, parameters, lines):
    return f"def {name}({', '.join(['self', *parameters])}):\n" + indent("\n".join(lines), "    ")


class Writer:
    def __init__(self, program, weights):
        self.program = program
        speller = Speller(program, weights)
        self.pieces = {step: speller(step) for step in program.root.steps}
        self.classes = {}  # Names by body, so that repeated blocks share a class.

    def script(self):
        body, saved = self.body(self.program.root, self.program.inputs, self.program.outputs)
        classes = [f"class {name}(nn.Module):\n{text}\n" for text, name in self.classes.items()]
        return Script("\n\n".join([HEADER, *classes, f"class Net(nn.Module):\n{body}\n"]), saved)

    def body(self, scope, inputs, outputs):
        owner = Class()
        forward = self.method("forward", scope, inputs, outputs, owner)
        lines, spelled, saved = owner.declare()
        lines += ties(saved) if scope is self.program.root else []
        methods = [
            function("__init__", [], ["super().__init__()", *lines]),
            *owner.methods,
            forward,
        ]
        text = re.sub(r"<(\d+)>", lambda found: spelled[int(found[1])], "\n\n".join(methods))
        return indent(text, "    "), saved

    def method(self, name, scope, inputs, outputs, owner):
        names = {value: f"x{index or ''}" for index, value in enumerate(inputs)}
        lines = []
        for item in scope.items:
            made = item.outputs if isinstance(item, Step) else self.program.results(item)
            names |= {value: f"h{len(names) + index}" for index, value in enumerate(made)}
            given, out = [names[v] for v in item.inputs], ", ".join(names[v] for v in made)
            write = self.step if isinstance(item, Step) else self.call
            lines.append(write(item, given, out, owner))
        lines.append("return " + ", ".join(names[value] for value in outputs))
        return function(name, [names[value] for value in inputs], lines)

    def step(self, step, given, out, owner):
        piece, same = self.pieces[step], (step.op, *step.layers)
        if not step.layers or same not in owner.called:
            owner.called[same] = [
                owner.hold(step, each.suffix, each.constructor, self.saved(step, each))
                for each in piece.members
            ]
        words = dict(zip("xyz", given)) | dict(zip("mn", owner.called[same]))
        return piece.code.format(out=out, inputs=given, **words)

    def saved(self, step, member):
        tensors = member.tensors.items()
        return {key: Saved(tensor, (*step.layers, member.suffix, key)) for key, tensor in tensors}

    def call(self, scope, given, out, owner):
        arguments = ", ".join(given)
        if scope.style == "method":
            text = self.method("@", scope, scope.inputs, self.program.results(scope), owner)
            name = f"_part{len(owner.methods)}"
            owner.methods.append(text.replace("@", name, 1))
            return f"{out} = self.{name}({arguments})"
        constructor, saved = self.module(scope)
        member = owner.hold(scope, "", constructor, saved)
        if constructor.startswith("nn.ModuleList"):
            return f"{out} = {arguments}\nfor layer in {member}:\n    {out} = layer({out})"
        return f"{out} = {member}({arguments})"

    def module(self, item, may_loop=True):
        """The constructor of an item that is written as one module, and what that saves."""
        if isinstance(item, Step):
            (member,) = self.pieces[item].members
            return member.constructor, self.saved(item, member)
        if item.style in CHAINS and self.can_chain(item):
            return self.chain(item, may_loop)
        text, saved = self.body(item, item.inputs, self.program.results(item))
        return self.classes.setdefault(text, f"Part{len(self.classes)}") + "()", saved

    def can_chain(self, scope):
        calls = all(isinstance(i, Scope) or self.pieces[i].code == CALL for i in scope.items)
        return calls and self.program.is_chain(scope.items)

    def chain(self, scope, may_loop):
        links = Class()
        for item in scope.items:
            links.hold(item, "", *self.module(item, may_loop=False))
        named, saved = scope.style == "named", {}
        for index, held in enumerate(links.members):
            saved |= below(held.name if named else index, held.saved)
        if named:
            pairs = ", ".join(f"({held.name!r}, {held.constructor})" for held in links.members)
            return f"nn.Sequential(OrderedDict([{pairs}]))", saved
        listed = ", ".join(held.constructor for held in links.members)
        looped = scope.style == "loop" and may_loop
        return f"nn.ModuleList([{listed}])" if looped else f"nn.Sequential({listed})", saved


def ties(saved):
    """Assignments that make one tensor of the keys that hold the same one."""
    first = {}
    for key, each in saved.items():
        path = "self." + re.sub(r"\.(\d+)\b", r"[\1]", key)
        if first.setdefault(id(each.tensor), path) != path:
            yield f"{path} = {first[id(each.tensor)]}"


def write(program, weights):
    return Writer(program, weights).script()
