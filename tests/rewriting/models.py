"""One network before and after a refactor that reorders, renames and splits its layers."""

import torch
from torch import nn

from tests.rewriting.plans import cut, moved, plan_between


class Old(nn.Module):
    def __init__(self, width=4):
        super().__init__()
        self.first = nn.Linear(width, width)
        self.second = nn.Linear(width, width)
        self.norm = nn.BatchNorm1d(width)
        self.fused = nn.Linear(width, 2 * width)

    def forward(self, x):
        gate, value = self.fused(self.second(self.norm(self.first(x)).tanh())).chunk(2, -1)
        return gate.sigmoid() * value


class New(nn.Module):
    def __init__(self, width=4):
        super().__init__()
        self.value = nn.Linear(width, width)
        self.first = nn.Linear(width, width)  # The old `second`.
        self.stem = nn.Sequential(nn.Linear(width, width), nn.BatchNorm1d(width))
        self.gate = nn.Linear(width, width)

    def forward(self, x):
        x = self.first(self.stem(x).tanh())
        return self.gate(x).sigmoid() * self.value(x)


RECIPES = {
    **moved(first="second", stem__0="first"),
    **moved(*nn.BatchNorm1d(1).state_dict(), stem__1="norm"),
    **{f"gate.{leaf}": cut(f"fused.{leaf}", 0, 4) for leaf in ("weight", "bias")},
    **{f"value.{leaf}": cut(f"fused.{leaf}", 4, 8) for leaf in ("weight", "bias")},
}
PLAN = plan_between(Old(), New(), RECIPES)


def randomised(model):
    for value in model.state_dict().values():
        value.copy_(torch.rand(value.shape) + 0.5 if value.is_floating_point() else 7)
    return model


def computes_the_same(old, state):
    """Whether the new model, strictly loaded with `state`, gives the outputs of `old`."""
    new, x = New(), torch.randn(5, 4)
    new.load_state_dict(state)
    return torch.allclose(new.eval()(x), old.eval()(x), atol=1e-5)
