"""Models with many experts are aligned by way of a few, unless that could give another plan."""

import pytest
import torch

import ckptfix
from ckptfix import mapper
from ckptfix.abridging import shortening

EXPERTS = 40
EXPERT = """
import torch
from torch import nn

class Expert(nn.Module):
    def __init__(self, width, swapped=False):
        super().__init__()
        self.gate, self.up, self.down = (nn.Linear(width, width, bias=False) for _ in range(3))
        self.swapped = swapped

    def forward(self, x):
        gate, up = (self.up, self.gate) if self.swapped else (self.gate, self.up)
        return self.down(gate(x).tanh() * up(x))
"""
LAYER = """
class Layer(nn.Module):
    def __init__(self, width, count):
        super().__init__()
        self.router = nn.Linear(width, count)
        self.experts = nn.ModuleList(Expert(width) for i in range(count))

    def forward(self, x):
        shares = self.router(x).softmax(-1)
        return x + sum(shares[:, i, None] * each(x) for i, each in enumerate(self.experts))
"""
NET = """
class Net(nn.Module):
    def __init__(self, width=6, count=3):
        super().__init__()
        self.layers = nn.Sequential(Layer(width, count), Layer(width, count))

    def forward(self, x):
        return self.layers(x)
"""
STACKED = """
class Layer(nn.Module):
    def __init__(self, width, count):
        super().__init__()
        self.router = nn.Linear(width, count)
        self.both = nn.Parameter(torch.empty(count, 2 * width, width))
        self.down = nn.Parameter(torch.empty(count, width, width))

    def forward(self, x):
        shares, result = self.router(x).softmax(-1), 0
        for i in range(len(self.down)):
            gate, up = (x @ self.both[i].T).chunk(2, -1)
            result = result + shares[:, i, None] * ((gate.tanh() * up) @ self.down[i].T)
        return x + result
"""
OLD = EXPERT + LAYER + NET
RENAMED = OLD.replace("self.down", "self.out").replace("self.experts", "self.pool")
LATE_ONES_SWAPPED = OLD.replace("Expert(width)", "Expert(width, swapped=i >= 32)")
IN_GROUPS = OLD.replace(
    "Expert(width) for i in range(count)",
    "nn.ModuleList(Expert(width) for _ in range(min(32, count - i))) for i in range(0, count, 32)",
).replace("enumerate(self.experts)", "enumerate(x for group in self.experts for x in group)")
EDITS = {
    "renamed": (OLD, RENAMED, True),
    "swapped": (OLD, OLD.replace("swapped=False", "swapped=True"), True),
    "stacked": (OLD, EXPERT + STACKED + NET, True),
    "reversed": (OLD, OLD.replace("(self.experts)", "(self.experts[::-1])"), False),
    "in groups": (OLD, IN_GROUPS, False),
    "late ones swapped now": (OLD, LATE_ONES_SWAPPED, False),
    "late ones swapped before": (LATE_ONES_SWAPPED, RENAMED, False),
}


def built(source):
    names = {}
    exec(source, names)
    return names["Net"](4, EXPERTS).double()


@pytest.fixture
def aligned(monkeypatch, tmp_path):
    """The sizes of the old models that get aligned."""
    sizes, align = [], mapper.align

    def counting(old, *rest):
        sizes.append(len(old.tensors))
        return align(old, *rest)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(mapper, "align", counting)
    monkeypatch.setattr(shortening, "MANY_TENSORS", 100)
    return sizes


def saved(old, new, tmp_path):
    (tmp_path / "old.py").write_text(old)
    (tmp_path / "new.py").write_text(new)
    model = built(old)
    torch.save(model.state_dict(), "old.pt")
    return model


@pytest.mark.parametrize("call", ["", f"::Net(4, {EXPERTS})"], ids=["learned", "typed"])
@pytest.mark.parametrize(("old", "new", "is_abridged"), EDITS.values(), ids=EDITS)
def test_the_plan_is_that_of_the_whole_models(
    old, new, is_abridged, call, aligned, tmp_path, monkeypatch
):
    before, after, x = saved(old, new, tmp_path), built(new), torch.randn(3, 4).double()

    plan = ckptfix.diff(f"old.py{call}", f"new.py{call}", "old.pt")

    assert (max(aligned) < EXPERTS) is is_abridged
    after.load_state_dict(plan.convert(before.state_dict()))
    torch.testing.assert_close(after(x), before(x))
    monkeypatch.setattr(shortening, "MANY_TENSORS", 10_000)
    in_full = ckptfix.diff(f"old.py{call}", f"new.py{call}", "old.pt")
    assert (plan.identity(), plan.old, plan.new) == (in_full.identity(), in_full.old, in_full.new)


@pytest.mark.parametrize(("which", "count"), [("*", EXPERTS), ("?", 10), ("39", 1)])
def test_answers_hold_for_just_the_members_that_they_name(which, count, aligned, tmp_path):
    saved(OLD, OLD, tmp_path)
    keys = f"layers.0.experts.{which}.down.weight"

    plan = ckptfix.diff("old.py", "new.py", "old.pt", drop=keys, fresh=keys)

    assert len(plan.dropped) == len(plan.fresh) == count
    assert (max(aligned) < EXPERTS) is (which == "*")
