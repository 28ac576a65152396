"""A mixture of experts with very many small tensors, whose experts' layers are renamed.

python -m benchmarks.speed.experts (prepare | check) DEPTH PATH
"""

import sys
from pathlib import Path

from benchmarks.speed.libraries import load, save

EXPERTS, WIDTH = 333, 4  # With its router, a layer has 1,000 tensors.
NAMES = {"w1": "gate_proj", "w2": "down_proj", "w3": "up_proj"}

_SCRIPT = """\
import torch
import torch.nn.functional as F
from torch import nn

class Expert(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.w1 = nn.Linear(width, width, bias=False)
        self.w2 = nn.Linear(width, width, bias=False)
        self.w3 = nn.Linear(width, width, bias=False)

    def forward(self, x):
        return self.w2(F.silu(self.w1(x)) * self.w3(x))

class Layer(nn.Module):
    def __init__(self, width, experts):
        super().__init__()
        self.router = nn.Linear(width, experts, bias=False)
        self.experts = nn.ModuleList([Expert(width) for _ in range(experts)])

    def forward(self, x):
        weights, chosen = self.router(x).softmax(-1).topk(2)
        mixed = torch.zeros_like(x)
        for number, expert in enumerate(self.experts):
            rows, ranks = torch.where(chosen == number)
            mixed.index_add_(0, rows, expert(x[rows]) * weights[rows, ranks, None])
        return x + mixed

class Net(nn.Module):
    def __init__(self, width=8, depth=2, experts=4):
        super().__init__()
        self.layers = nn.ModuleList([Layer(width, experts) for _ in range(depth)])

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x
"""


def _renamed(text):
    for old, new in NAMES.items():
        text = text.replace(f".{old}", f".{new}")
    return text


def _shapes(depth):
    layer = {"router": (EXPERTS, WIDTH)}
    layer |= {f"experts.{n}.{name}": (WIDTH, WIDTH) for n in range(EXPERTS) for name in NAMES}
    return {f"layers.{n}.{k}.weight": shape for n in range(depth) for k, shape in layer.items()}


def prepare(depth, src):
    """Write the checkpoint, and beside it the two scripts and the plan."""
    import numpy as np

    from ckptfix.plan import Plan, Rule, Side
    from ckptfix.recipes import Take

    if src.suffix == ".ckpt":
        from mindspore import Tensor as tensor
    else:
        from torch import from_numpy as tensor
    old = _shapes(depth)
    save({key: tensor(np.full(old[key], n, np.float32)) for n, key in enumerate(old)}, src)
    src.with_name("old.py").write_text(_SCRIPT)
    src.with_name("new.py").write_text(_renamed(_SCRIPT))
    new = {_renamed(key): shape for key, shape in old.items()}
    framework = "mindspore" if src.suffix == ".ckpt" else "torch"
    sides = (Side("Net()", framework, each, parameters=tuple(each)) for each in (old, new))
    rules = {after: Rule(Take(before), "renamed") for before, after in zip(old, new)}
    Plan(*sides, rules).save(src.with_name("plan.json"))


def check(depth, dst):
    found = {key: value.numpy()[0, 0] for key, value in load(dst).items()}
    assert found == {_renamed(key): number for number, key in enumerate(_shapes(depth))}


if __name__ == "__main__":
    {"prepare": prepare, "check": check}[sys.argv[1]](int(sys.argv[2]), Path(sys.argv[3]))
