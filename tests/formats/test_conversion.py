import argparse
import pickle
from pathlib import Path

import mindspore as ms
import numpy as np
import paddle
import pytest
import torch
from safetensors.torch import load_file, load_model, save_model
from torch import nn

from ckptfix import fix
from ckptfix.errors import Refusal
from tests.rewriting.models import PLAN, Old, computes_the_same, randomised
from tests.rewriting.plans import bits, noise, plan_between, prefixed, renaming

STATE = {"w": torch.randn(3, 40).T, "half": torch.randn(2).half(), "count": torch.tensor(7)}
FORMATS = {
    ".pt": ("torch", torch.load),
    ".safetensors": ("torch", load_file),
    ".ckpt": ("mindspore", lambda p: {k: v.asnumpy() for k, v in ms.load_checkpoint(p).items()}),
    ".pdparams": ("paddle", lambda path: paddle.load(path, return_numpy=True)),
    ".pkl": ("caffe2", lambda path: pickle.loads(Path(path).read_bytes())),
    ".npz": ("torch", lambda path: dict(np.load(path))),
}


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
@pytest.mark.parametrize("last", FORMATS)
@pytest.mark.parametrize("first", FORMATS)
def test_every_format_converts_to_every_other(first, last):
    torch.save(STATE, "start.pt")
    renaming(STATE, "torch", FORMATS[first][0]).apply("start.pt", f"first{first}")
    framework, load = FORMATS[last]

    plan = renaming(prefixed("new.", STATE), FORMATS[first][0], framework)
    plan.apply(f"first{first}", f"last{last}")

    assert bits(load(f"last{last}")) == bits(prefixed("new.new.", STATE))


def test_ckpt_means_torch_for_a_torch_model():
    torch.save(STATE, "old.pt")
    renaming(STATE, "torch", "mindspore").apply("old.pt", "middle.ckpt")

    renaming(prefixed("new.", STATE), "mindspore", "torch").apply("middle.ckpt", "new.ckpt")

    assert bits(torch.load("new.ckpt")) == bits(prefixed("new.new.", STATE))


def test_the_weights_are_taken_out_of_a_training_checkpoint_and_the_rest_is_named():
    old = randomised(Old())
    model = nn.DataParallel(old).state_dict()
    torch.save({"args": argparse.Namespace(lr=1), "model": model, "best": model.copy()}, "old.pt")

    report = PLAN.apply("old.pt", "model.safetensors")

    assert computes_the_same(old, load_file("model.safetensors"))
    assert report.notes == ("only the weights are converted; left behind: 'args', 'best'",)


def test_of_two_different_copies_the_user_chooses():
    ema = randomised(Old())
    torch.save({"model": Old().state_dict(), "ema": ema.state_dict()}, "old.pt")

    with pytest.raises(Refusal, match=r"more than once, as 'model', 'ema'.*--key model"):
        PLAN.apply("old.pt", "model.safetensors")
    PLAN.apply("old.pt", "model.safetensors", key="ema")
    assert computes_the_same(ema, load_file("model.safetensors"))


def test_ties_are_stored_once_in_safetensors_and_shared_again_in_torch():
    old, new = (nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)) for _ in range(2))
    old[1].weight, new[1].weight = old[0].weight, new[0].weight
    torch.save(old.state_dict(), "old.pt")
    save_model(old, "old.safetensors")

    plan_between(old, new).apply("old.pt", "new.safetensors")
    plan_between(old, new).apply("old.safetensors", "new.pt")

    load_model(new, "new.safetensors")
    shared = torch.load("new.pt")
    assert bits(new.state_dict()) == bits(shared) == bits(old.state_dict())
    assert shared["0.weight"].data_ptr() == shared["1.weight"].data_ptr()


@pytest.mark.parametrize("dry_run", [False, True])
def test_a_dtype_that_the_format_lacks_is_refused(dry_run):
    state = {"a": noise(2, dtype=torch.bfloat16)}
    torch.save(state, "old.pt")

    with pytest.raises(Refusal, match="npz format cannot hold bfloat16"):
        renaming(state).apply("old.pt", "new.npz", dry_run=dry_run)
    assert fix.is_checkpoint("old.pt")
    assert not fix.is_checkpoint("new.npz")
