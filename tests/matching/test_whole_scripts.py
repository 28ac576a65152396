"""Refactored scripts from `fixtures/`: the framework saves, ckptfix rewrites, and outputs agree."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest

import ckptfix

CASES = sorted((Path(__file__).parents[1] / "fixtures").glob("*/case.json"))


def with_torch(old, new, inputs, folder, fix):
    import torch

    for value in old.parameters():
        value.data.uniform_(-0.5, 0.5)
    torch.save(old.state_dict(), folder / "old.pt")
    fix(folder / "old.pt", folder / "new.pt")
    new.load_state_dict(torch.load(folder / "new.pt", weights_only=True), strict=True)
    return [net.eval()(*map(torch.from_numpy, inputs)).detach().numpy() for net in (old, new)]


def with_mindspore(old, new, inputs, folder, fix):
    import mindspore as ms

    draw = np.random.default_rng(1).uniform
    for value in old.get_parameters():
        value.set_data(ms.Tensor(draw(-0.5, 0.5, value.shape), value.dtype))
    ms.save_checkpoint(old, str(folder / "old.ckpt"))
    fix(folder / "old.ckpt", folder / "new.ckpt")
    state = ms.load_checkpoint(str(folder / "new.ckpt"))
    assert ms.load_param_into_net(new, state, strict_load=True) == ([], [])
    return [net(*map(ms.Tensor, inputs)).asnumpy() for net in (old, new)]


def draw_input(shape, high=None):
    rng = np.random.default_rng(0)
    return rng.integers(high, size=shape) if high else rng.normal(size=shape).astype("float32")


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.parent.name)
def test_two_file_names_are_enough(path, tmp_path):
    case = json.loads(path.read_text())
    files, calls = zip(*(case[side].split("::") for side in ("old", "new")))
    scripts = [str(path.parent / each) for each in files]
    old, new = (eval(call, runpy.run_path(script)) for script, call in zip(scripts, calls))
    inputs = [draw_input(**each) for each in case["inputs"]]
    run = {"torch": with_torch, "mindspore": with_mindspore}[case["framework"]]

    before, after = run(old, new, inputs, tmp_path, lambda *paths: ckptfix.fix(*scripts, *paths))

    np.testing.assert_allclose(after, before, rtol=1e-4, atol=1e-5)
