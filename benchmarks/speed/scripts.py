"""The models whose checkpoints are timed, before and after each change."""

_SPELLINGS = {
    "torch": {},
    "mindspore": {
        "torch": "mindspore",
        "nn.Module)": "nn.Cell)",
        "nn.ModuleList": "nn.CellList",
        "nn.Linear": "nn.Dense",
        "bias=": "has_bias=",
        "forward": "construct",
    },
    "paddle": {
        "torch": "paddle",
        "nn.Module)": "nn.Layer)",
        "nn.ModuleList": "nn.LayerList",
        "bias=": "bias_attr=",
    },
}

_SCRIPT = """\
import torch
from torch import nn

class Gated(nn.Module):
    def __init__(self, width):
        super().__init__()
        {init}

    def forward(self, x):
        gate, value = {parts}
        return gate.sigmoid() * value

class Layer(nn.Module):
    def __init__(self, width, experts):
        super().__init__()
        self.experts = nn.ModuleList([Gated(width) for _ in range(experts)])

    def forward(self, x):
        for expert in self.experts:
            x = x + expert(x)
        return x

class Net(nn.Module):
    def __init__(self, width=8, depth=2, experts=2):
        super().__init__()
        self.layers = nn.ModuleList([Layer(width, experts) for _ in range(depth)])

    def forward(self, x):
        for layer in self.layers:
            x = layer(x).tanh()
        return x
"""

_FORMS = {
    "fused": ("self.fused = nn.Linear(width, 2 * width, bias=False)", "self.fused(x).chunk(2, -1)"),
    "renamed": ("self.both = nn.Linear(width, 2 * width, bias=False)", "self.both(x).chunk(2, -1)"),
    "split": (
        "self.gate, self.value = (nn.Linear(width, width, bias=False) for _ in range(2))",
        "self.gate(x), self.value(x)",
    ),
    "transposed": (
        "self.matrix = nn.Parameter(torch.empty(width, 2 * width))",
        "(x @ self.matrix).chunk(2, -1)",
    ),
}


def write(folder, form, framework):
    init, parts = _FORMS[form]
    text = _SCRIPT.format(init=init, parts=parts)
    for ours, theirs in _SPELLINGS[framework].items():
        text = text.replace(ours, theirs)
    path = folder / f"{form}.py"
    path.write_text(text)
    return path
