"""Small PyTorch scripts, and weights for them."""

import torch

TWO_LAYERS = "self.a = nn.Linear(4, 4); self.b = nn.Linear(4, 4)"


def script(init, forward, parameters="x"):
    return f"""\
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        {init}

    def forward(self, {parameters}):
        return {forward}
"""


def randomised(source):
    namespace = {}
    exec(source, namespace)
    torch.manual_seed(0)
    state = namespace["Net"]().state_dict()
    for key, tensor in state.items():
        if tensor.is_floating_point():
            tensor.uniform_(0.5 if key.endswith("running_var") else -1, 1)
    return state


def renamed(state, **names):
    parts = {key: key.partition(".") for key in state}
    return {names.get(a, a) + dot + b: state[key] for key, (a, dot, b) in parts.items()}


def swapped(state):
    return renamed(state, a="b", b="a")
