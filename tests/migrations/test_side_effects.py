"""Unchanged parts that act on what is around them, or that code reaches without walking."""

import pytest

PARTS = """
import os
from contextlib import contextmanager

BIASED = True

@contextmanager
def unbiased():
    global BIASED
    BIASED = False
    yield
    BIASED = True

class Config:
    def __init__(self):
        self.hidden, self.widths = 8, [8]

    def widen(self):
        self.hidden *= 2

def add_gate(module):
    module.gate = nn.Linear(4, 4)

class Mlp(nn.Module):
    def __init__(self, config):
        super().__init__()
        hidden = config.hidden + config.widths[0] + int(os.getenv("MORE_HIDDEN", 0))
        self.up, self.down = nn.Linear(4, hidden, BIASED), nn.Linear(hidden, 4)
        self.register_buffer("mask", torch.ones(4))
        self.add_module("norm", nn.LayerNorm(4))

    def forward(self, x):
        return self.down(self.up(x)) * self.mask

class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)
        add_gate(self)

    def forward(self, x):
        return self.fc(x)

class Decoder(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.config = config
        # EFFECT
        self.fc = nn.Linear(4, 4)

    def forward(self, x):
        return self.fc(x)

class Stack(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.layer = Decoder(config)

    def forward(self, x):
        return self.layer(x)

class Counted(nn.Module):
    made = 0

    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4, Counted.made == 0)
        Counted.made += 1

    def forward(self, x):
        return self.fc(x)

class Base(nn.Module):
    is_bare = False

    def finish(self):
        for each in self.modules():
            if isinstance(each, nn.Linear) and (self.is_bare or getattr(self, "is_plain", False)):
                each.bias = None
"""
MODEL = """
import os
from copy import deepcopy
from parts import Base, Config, Counted, Gated, Mlp, Stack, unbiased

class Net(Base):
    def __init__(self):
        super().__init__()
        config = Config()
        self.stack = Stack(deepcopy(config))
        self.mlp = Mlp(config)
        self.gated = Gated()
        first, second = Counted(), Counted()
        self.first, self.second = first, second
        # AFTER
        self.finish()

    def forward(self, x):
        return self.second(self.first(self.gated(self.mlp(self.stack(x)))))
"""
EFFECTS = [
    "self.config.hidden = 16",
    "config.widen()",
    "setattr(config, 'hidden', 16)",
    "widths = config.widths; widths.insert(0, 2)",
    "config.widths[:0] = [2]",
]
MLP = "self.mlp = Mlp(config)"
BREAKS = {
    "a layer is replaced by its name": ("# AFTER", "self.mlp.add_module('norm', nn.Identity())"),
    "a buffer is registered again": ("# AFTER", "self.mlp.register_buffer('mask', None)"),
    "a layer was added by its name": ("# AFTER", "if hasattr(self.mlp, 'norm'): del self.mlp.norm"),
    "a helper added a layer": ("# AFTER", "if hasattr(self.gated, 'gate'): del self.gated.gate"),
    "parts that count themselves trade places": ("first, second = C", "second, first = C"),
    "a base class reads a new attribute": ("# AFTER", "self.is_bare = True"),
    "a base class asks for a new attribute": ("# AFTER", "self.is_plain = True"),
    "a part is made in a context": (MLP, f"with unbiased(): {MLP}"),
    "a part reads the environment": (MLP, f"os.environ['MORE_HIDDEN'] = '1'; {MLP}"),
}
HARMLESS = {
    "a config changes after its use": ("# AFTER", "config.widen(); self.mlp.up.weight.detach()"),
    "a buffer gets other values": ("# AFTER", "self.mlp.register_buffer('mask', torch.zeros(4))"),
    "a new attribute that nothing reads": ("# AFTER", "self.is_new = True"),
}


def _is_blocked(repository, parts, edit):
    """The hook's verdict, which must be torch's."""
    repository.write("parts.py", parts)
    repository.write("model.py", MODEL)
    repository.commit()
    old = repository.shapes()
    repository.edit(*edit)
    is_blocked = repository.run("check").code == 1

    assert is_blocked == (repository.shapes() != old)
    return is_blocked


@pytest.fixture(autouse=True)
def _environment(monkeypatch):
    monkeypatch.setenv("MORE_HIDDEN", "0")


@pytest.mark.parametrize("effect", EFFECTS)
def test_a_part_changes_a_config_that_it_now_shares(repository, effect):
    parts = PARTS.replace("# EFFECT", effect)

    assert _is_blocked(repository, parts, ("deepcopy(config)", "config"))


def test_a_part_may_share_a_config_that_it_only_reads(repository):
    assert not _is_blocked(repository, PARTS, ("deepcopy(config)", "config"))


@pytest.mark.parametrize("name", BREAKS)
def test_a_break_is_found(repository, name):
    assert _is_blocked(repository, PARTS, BREAKS[name])


@pytest.mark.parametrize("name", HARMLESS)
def test_a_harmless_edit_passes(repository, name):
    assert not _is_blocked(repository, PARTS, HARMLESS[name])
