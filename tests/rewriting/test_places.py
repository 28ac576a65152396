"""However `--key` spells a copy of the model, a swap reaches it once."""

import json
from pathlib import Path

import pytest
import torch
from torch import nn

from ckptfix import fix
from ckptfix.errors import Refusal
from ckptfix.rewriting.stamping import Stamping
from tests.rewriting.models import randomised
from tests.rewriting.plans import bits, moved, plan_between, prefixed


def net():
    return randomised(nn.ModuleDict({"a": nn.Linear(3, 3), "b": nn.Linear(3, 3)}))


SWAP = plan_between(net(), net(), moved(a="b", b="a"))


def swapped(state):
    return {key: state[rule.recipe.key] for key, rule in SWAP.rules.items()}


def swap(key, path="run.pt", **options):
    """Whether anything was rewritten."""
    return not SWAP.apply(path, in_place=True, key=key, **options).up_to_date


@pytest.fixture
def one():
    return net().state_dict()


@pytest.fixture
def other():
    return net().state_dict()


@pytest.fixture
def swap_as_spelt(monkeypatch):
    """Leave the kind of stamp that holds `--key` as it was typed."""

    def run(key, **options):
        flags = "strip-prefix" if options else ""
        stamp = json.dumps({key: [SWAP.identity(), "torch", "", "swap", flags, ["", "", {}]]})
        with monkeypatch.context() as patch:
            patch.setattr(Stamping, "after", lambda _: {"": stamp})
            swap(key, **options)

    return run


@pytest.mark.parametrize(
    ("first", "second"),
    [("net", "state.net"), ("state.net", "net"), ("state/net", "net."), ("state", "net")],
)
def test_two_spellings_name_one_place(one, first, second):
    torch.save({"state": prefixed("net.", one)}, "run.pt")

    assert [swap(first), swap(second), swap(first)] == [True, False, False]
    assert bits(torch.load("run.pt")["state"]) == bits(prefixed("net.", swapped(one)))


def test_a_prefix_may_be_spelt_with_its_underscore(one):
    def flat(state):
        return {f"ema_{key.replace('.', '_')}": value for key, value in state.items()}

    torch.save(flat(one), "run.pt")

    assert [swap("ema_"), swap("ema")] == [True, False]
    assert bits(torch.load("run.pt")) == bits(flat(swapped(one)))


def test_a_prefix_that_names_a_fixed_copy_and_another_is_refused(one, other):
    torch.save({"state": prefixed("net.", one), "ema": prefixed("net.", other)}, "run.pt")
    swap("ema")

    with pytest.raises(Refusal, match=r"applied to 'ema\.net' already"):
        swap("net")

    assert [swap("state"), swap("net")] == [True, False]
    assert bits(torch.load("run.pt")["ema"]) == bits(prefixed("net.", swapped(other)))


def test_a_layer_that_is_named_like_a_key_is_no_place(one, other):
    torch.save({"a": one, "ema": other}, "run.pt")

    assert [swap("a"), swap("ema"), swap("a")] == [True, True, False]
    assert bits(torch.load("run.pt")["ema"]) == bits(swapped(other))


def test_a_file_has_the_same_places_alone_and_in_its_folder(one, other):
    Path("run").mkdir()
    for name in ("run/x.pt", "run/y.pt"):
        torch.save({"net": other, "state": prefixed("net.", one)}, name)

    assert [swap("x.pt.net", "run"), swap("net", "run")] == [True, True]
    assert not any([swap("y.pt.state.net", "run"), swap("net", "run/x.pt")])
    assert swap("y.pt.net", "run")

    for saved in map(torch.load, ("run/x.pt", "run/y.pt")):
        assert bits(saved["net"]) == bits(swapped(other))
        assert bits(saved["state"]) == bits(prefixed("net.", swapped(one)))


def test_a_copy_keeps_its_mark_when_it_loses_a_wrapper(one, other):
    torch.save(prefixed("module.net.", one) | prefixed("module.ema.", other), "run.pt")

    assert [swap("module", strip_prefix=True), swap("ema")] == [True, False]
    assert bits(torch.load("run.pt")) == bits(swapped(one) | prefixed("ema.", swapped(other)))


@pytest.mark.parametrize("as_spelt", [False, True])
def test_a_copy_that_lost_its_prefix_is_not_fixed_again(one, swap_as_spelt, as_spelt):
    torch.save({"state": prefixed("net.", one)}, "run.pt")
    (swap_as_spelt if as_spelt else swap)("net", strip_prefix=True)

    assert not swap("net", strip_prefix=True)
    with pytest.raises(Refusal, match="already"):
        swap("state")
    assert bits(torch.load("run.pt")["state"]) == bits(swapped(one))


def test_a_stamp_that_holds_a_spelling_is_read(one, other, swap_as_spelt):
    torch.save({"state": prefixed("net.", one), "ema": other}, "run.pt")
    swap_as_spelt("net")

    assert [swap(key) for key in ("net", "ema", "state.net")] == [False, True, False]
    assert list(fix.journeys("run.pt", "net")) == ["state.net"]
    assert bits(torch.load("run.pt")["state"]) == bits(prefixed("net.", swapped(one)))
