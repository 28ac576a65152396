"""The old model is found, and its sizes learned, in checkpoints as people really have them."""

import json
from argparse import Namespace
from pathlib import Path

import huggingface_hub.constants
import peft
import pytest
import torch
from huggingface_hub import load_torch_model, save_torch_model
from omegaconf import OmegaConf
from safetensors.torch import save_file
from torch.optim.swa_utils import AveragedModel

from tests.ports.scripts import after, before
from tests.rewriting.plans import prefixed

X = torch.randn(8, 4, generator=torch.Generator().manual_seed(2))


def trained(width=6):
    model = before.Net(width, depth=2)
    for parameter in model.parameters():
        parameter.data.normal_(std=0.5)
    return model


def agrees(old, state, prefix=""):
    new = after.Net(old.stem.out_features, depth=2)
    new.load_state_dict({k[len(prefix) :]: v for k, v in state.items() if k.startswith(prefix)})
    return torch.allclose(new(X), old(X), atol=1e-4)


def test_every_copy_is_fixed_and_the_rest_comes_through(fix):
    model, average, shadow, listed = (trained() for _ in range(4))
    rest = {
        "args": Namespace(width=6, lr=0.1),
        "cfg": OmegaConf.create({"model": {"depth": 2}}),
        "critic": torch.nn.Sequential(torch.nn.Linear(4, 9)).state_dict(),
        "rng": torch.get_rng_state(),
    }
    copies = {
        "model": torch.nn.DataParallel(model).state_dict(),
        "swa": AveragedModel(average).state_dict(),
        "snapshots": [prefixed("_orig_mod.", model.state_dict())],
        "ema": {key.replace(".", ""): value for key, value in shadow.state_dict().items()},
        "shadow_params": [parameter.detach() for parameter in listed.parameters()],
    }
    torch.save(copies | rest, "old.pt")

    fix(before, after, "old.pt", "new.pt")

    found, keys = torch.load("new.pt", weights_only=False), list(after.Net(6, 2).state_dict())
    assert agrees(model, found["model"], "module.")
    assert agrees(average, found["swa"], "module.")
    assert agrees(model, found["snapshots"][0], "_orig_mod.")
    assert agrees(shadow, {key: found["ema"][key.replace(".", "")] for key in keys})
    assert agrees(listed, dict(zip(keys, found["shadow_params"], strict=True)))
    assert (found["args"], found["cfg"]) == (rest["args"], rest["cfg"])
    torch.testing.assert_close([found["critic"], found["rng"]], [rest["critic"], rest["rng"]])


@pytest.mark.parametrize("prefix", ["", "module.", "task.net."])
def test_wrappers_in_the_middle_of_keys_can_be_stripped(fix, prefix):
    model = trained()
    state = {k.replace(".0.", ".0._orig_mod."): v for k, v in model.state_dict().items()}
    torch.save(prefixed(prefix, state), "old.pt")

    fix(before, after, "old.pt", "new.pt", "--strip-prefix")

    assert agrees(model, torch.load("new.pt"))


@pytest.mark.parametrize("is_flat", [False, True])
def test_key_picks_one_of_two_sizes(ckptfix, fix, is_flat):
    models = torch.nn.ModuleDict({"student": trained(6), "teacher": trained(10)})
    nested = {name: model.state_dict() for name, model in models.items()}
    torch.save(models.state_dict() if is_flat else nested, "run.pt")

    refused = ckptfix(before.__file__, after.__file__, "run.pt", "new.pt")
    for name in models:
        fix(before, after, "run.pt", "--in-place", "--key", name)

    found = torch.load("run.pt")
    assert refused.code == 1
    assert "--key" in refused.err
    for name, model in models.items():
        assert agrees(model, found, f"{name}.") if is_flat else agrees(model, found[name])


def test_a_backbone_alone_takes_partial(ckptfix, fix):
    model = trained()
    torch.save({k: v for k, v in model.state_dict().items() if "head" not in k}, "old.pt")

    refused = ckptfix(before.__file__, after.__file__, "old.pt", "new.pt")
    fix(before, after, "old.pt", "new.pt", "--partial")

    assert "--partial" in refused.err
    assert agrees(model, torch.load("new.pt") | prefixed("out.", model.head.state_dict()))


@pytest.mark.parametrize("is_safe", [True, False], ids=["safetensors", "bin"])
def test_shards(fix, is_safe):
    old, new = trained(), after.Net(6, 2)
    Path("old").mkdir()
    save_torch_model(old, "old", max_shard_size=400, safe_serialization=is_safe)

    fix(before, after, "old", "new")

    load_torch_model(new, "new", strict=True, safe=is_safe)
    torch.testing.assert_close(new(X), old(X))


def test_a_lora_adapter(fix):
    old, new = trained(), after.Net(6, 2)
    torch.save(old.state_dict(), "base.pt")
    options = {"target_modules": ["fused", "fc1"], "modules_to_save": ["head"]}
    adapted = peft.get_peft_model(old, peft.LoraConfig(r=2, init_lora_weights=False, **options))
    adapted.save_pretrained("old")

    fix(before, after, "base.pt", "--in-place")
    fix(before, after, "old", "new")

    new.load_state_dict(torch.load("base.pt"))
    torch.testing.assert_close(peft.PeftModel.from_pretrained(new, "new")(X), adapted(X))


@pytest.mark.parametrize(
    ("save", "advice"),
    [
        (lambda model: torch.jit.trace(model, X).save("old.pt"), "TorchScript"),
        (lambda model: torch.save(model, "old.pt"), "pickled module"),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_what_is_no_state_dict_is_named_with_the_way_out(ckptfix, save, advice):
    save(trained())

    refused = ckptfix(before.__file__, after.__file__, "old.pt", "new.pt")

    assert refused.code == 1
    assert advice in refused.err
    assert "state_dict()" in refused.err


def test_a_hub_address(fix, monkeypatch, tmp_path):
    model, commit = trained(), "1" * 40
    snapshot = tmp_path / "cache/models--org--ported/snapshots" / commit
    snapshot.mkdir(parents=True)
    save_file(model.state_dict(), snapshot / "model.safetensors")
    (snapshot / "config.json").write_text(json.dumps({"width": 6, "depth": 2}))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)

    fix(before, after, f"hf://org/ported@{commit}", "new.pt")

    assert agrees(model, torch.load("new.pt"))


def test_many_checkpoints_take_one_analysis_and_a_rerun_finishes_the_first(fix):
    models = {f"{step}.pt": trained() for step in range(3)}
    for name, model in models.items():
        torch.save({"model": model.state_dict()}, name)

    fix("diff", before, after, "--checkpoint", "0.pt", "-o", "plan.json")
    fix("apply", "plan.json", "0.pt", "--in-place")
    summary = fix("apply", "plan.json", *models, "--in-place")

    assert "1 up to date, 2 written" in summary
    assert all(agrees(model, torch.load(name)["model"]) for name, model in models.items())
