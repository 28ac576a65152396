"""Small models from a few lines of code, with real torch as the judge of their plans."""

import textwrap
from dataclasses import dataclass
from pathlib import Path

import torch

import ckptfix
from ckptfix.recipes import Take

HEADER = """\
import math
import torch
import torch.nn.functional as F
from einops import rearrange
from torch import nn
L = lambda a=4, b=4, bias=True: nn.Linear(a, b, bias)
P = lambda *shape: nn.Parameter(torch.randn(*shape))
"""


def model(layers, forward, inputs="x", above=""):
    """`layers` reads like keyword arguments. The last line of `forward` is returned."""
    *steps, result = (line.strip() for line in forward.strip().replace(";", "\n").splitlines())
    body = "\n".join([*steps, f"return {result}"])
    return (
        f"{HEADER}{textwrap.dedent(above)}\n"
        "class Net(nn.Module):\n"
        "    def __init__(s):\n"
        "        super().__init__()\n"
        f"        for name, value in dict({layers}).items():\n"
        "            setattr(s, name, value)\n"
        f"    def forward(s, {inputs}):\n{textwrap.indent(body, ' ' * 8)}\n"
    )


def build(source):
    names = {}
    exec(source, names)
    return names["Net"]().eval()


@dataclass
class Edit:
    folder: Path

    def plan(self, old, new, **answers):
        for name, source in (("old.py", old), ("new.py", new)):
            (self.folder / name).write_text(source)
        return ckptfix.diff(*(f"{self.folder}/{x}.py::Net()" for x in ("old", "new")), **answers)

    def carry(self, old, new, *shapes, **answers):
        """Check that the plan asks nothing and that the new model computes what the old did."""
        plan = self.plan(old, new, **answers)
        assert [question.message for question in plan.questions] == []
        torch.manual_seed(0)
        before, after = build(old), build(new)
        for value in before.state_dict().values():
            if value.is_floating_point():
                value.copy_(
                    torch.rand_like(value) + 0.2 if value.dim() < 2 else value.normal_() / 2
                )
        after.load_state_dict(plan.convert(before.state_dict()), strict=True)
        inputs = [each if torch.is_tensor(each) else torch.randn(each) for each in shapes]
        torch.testing.assert_close(after(*inputs), before(*inputs), rtol=1e-3, atol=1e-3)
        return plan

    def stays(self, old, new):
        plan = self.plan(old, new)
        assert [question.message for question in plan.questions] == []
        assert {key: rule.recipe for key, rule in plan.rules.items()} == {
            key: Take(key) for key in build(new).state_dict()
        }
        return plan

    def asks(self, old, new, **answers):
        plan = self.plan(old, new, **answers)
        assert plan.questions
        return plan.questions
