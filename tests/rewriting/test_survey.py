import argparse
import json
from pathlib import Path

import pytest
import torch
from torch import nn

from ckptfix import fix
from ckptfix.errors import Refusal
from tests.rewriting.models import PLAN, Old
from tests.rewriting.plans import prefixed

SHAPES = PLAN.old.shapes


def surveyed(content, key=None):
    torch.save(content, "model.pt")
    return fix.survey("model.pt", key)


def test_states_come_largest_first_without_wrappers_repeats_or_optimizers():
    model = Old()
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.randn(3, 4)).sum().backward()
    optimizer.step()
    content = {
        "head": nn.Linear(2, 3).state_dict(),
        "model": prefixed("module._orig_mod.", model.state_dict()),
        "optimizer": optimizer.state_dict(),
    }

    states = surveyed(content).states

    assert states[0] == SHAPES
    assert states[-1] == {"weight": (3, 2), "bias": (3,)}
    assert not any("exp_avg" in state for state in states)


def test_a_key_picks_a_dict_or_a_prefix_in_it():
    state = prefixed("teacher.", Old(8).state_dict()) | prefixed("student.", Old().state_dict())

    assert surveyed({"weights": state}, "weights.student").states == [SHAPES]
    with pytest.raises(Refusal, match=r"nothing at 'ema'.*'weights'"):
        surveyed({"weights": state}, "ema")


def test_configs_are_found_inside_and_beside_as_plain_data():
    Path("model_config.json").write_text(json.dumps({"heads": 2}), encoding="utf-8-sig")
    Path("config.json").write_text("// Something else's.")
    arguments = argparse.Namespace(width=4, sizes=(1, 2), device=torch.device("cpu"))

    evidence = surveyed({"model": Old().state_dict(), "args": arguments, "config": {"depth": 3}})

    assert evidence.configs == [{"depth": 3}, {"width": 4, "sizes": (1, 2)}, {"heads": 2}]


def test_omegaconf_is_read_without_omegaconf_and_survives(fixed):
    omegaconf = pytest.importorskip("omegaconf")
    config = omegaconf.OmegaConf.create(
        {"model": {"sizes": [1, 2], "a": None, "b": "${x}"}, "x": 1}
    )
    content = {"model": Old().state_dict(), "cfg": config}

    assert surveyed(content).configs == [{"model": {"sizes": [1, 2], "a": None}, "x": 1}]
    assert fixed(PLAN, content)["cfg"].model.b == 1


def test_describe_lists_every_tensor_by_its_path():
    torch.save({"model": {"w": torch.ones(2, 3).half()}, "all": [torch.tensor(1)]}, "model.pt")

    contents = fix.describe("model.pt")

    assert contents.format == "torch"
    assert contents.tensors == {"model.w": ((2, 3), "float16"), "all.0": ((), "int64")}
