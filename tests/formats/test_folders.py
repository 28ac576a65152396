import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import load_file, save_file
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

from ckptfix import fix
from ckptfix.errors import BadInput, Refusal
from ckptfix.recipes import Concat, Take
from ckptfix.rewriting.hub import _wanted
from tests.rewriting.models import PLAN, New, Old, computes_the_same, randomised
from tests.rewriting.plans import plan_between
from tests.rewriting.test_optimizers import BATCHES, OPTIMIZERS, train


@pytest.mark.parametrize("jobs", [1, 3])
def test_transformers_loads_shards_after_a_fusion_across_them(jobs):
    transformers = pytest.importorskip("transformers")
    sizes = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 2, "tie_word_embeddings": True, "rms_norm_eps": 1e-5}
    old = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes))
    config = transformers.Phi3Config(**sizes, pad_token_id=0)
    fusions = {"self_attn": ("qkv", "q", "k", "v"), "mlp": ("gate_up", "gate", "up")}
    recipes = {
        f"{block}.{fused}_proj.weight": Concat(
            tuple(Take(f"{block}.{p}_proj.weight") for p in parts), 0
        )
        for layer in range(2)
        for name, (fused, *parts) in fusions.items()
        for block in [f"model.layers.{layer}.{name}"]
    }
    old.save_pretrained("old", max_shard_size=2500)

    plan = plan_between(old, transformers.Phi3ForCausalLM(config), recipes)
    plan.apply("old", "new", jobs=jobs)

    new, problems = transformers.Phi3ForCausalLM.from_pretrained(
        "new", config=config, output_loading_info=True
    )
    tokens = torch.randint(50, (2, 5))
    assert not any(problems.values())
    torch.testing.assert_close(new(tokens).logits, old(tokens).logits)
    assert Path("new/config.json").read_bytes() == Path("old/config.json").read_bytes()
    assert fix.survey("old").configs[0]["hidden_size"] == 16
    assert fix.read_stamp("new") == plan.identity()


def sharded(state, folder="old"):
    os.mkdir(folder)
    places = {key: f"part-{number % 2}.bin" for number, key in enumerate(state)}
    for name in set(places.values()):
        torch.save({k: v for k, v in state.items() if places[k] == name}, f"{folder}/{name}")
    Path(folder, "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": places}))
    return places


def test_shards_are_joined_for_an_output_that_is_one_file():
    old = randomised(Old())
    sharded(old.state_dict())

    PLAN.apply("old", "model.safetensors")

    assert computes_the_same(old, load_file("model.safetensors"))


@pytest.mark.parametrize(
    ("place", "message"),
    [
        ("../outside.bin", "not a file in its own folder"),
        ("part-1.bin", "disagree about 'first.weight'"),
        ("absent.bin", "absent.bin: cannot read it"),
    ],
)
def test_an_index_that_is_wrong_is_bad_input(place, message):
    places = sharded(Old().state_dict()) | {"first.weight": place}
    Path("old/pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": places}))

    with pytest.raises(BadInput, match=message):
        PLAN.apply("old", "new")
    assert os.listdir() == ["old"]


def test_an_optimizer_in_a_file_of_its_own_follows_and_other_files_are_copied():
    old, new = Old(), New()
    optimizer, resumed = (OPTIMIZERS["two groups"](model) for model in (old, new))
    train(old, optimizer, BATCHES[:5])
    os.makedirs("run/logs/empty")
    save_file(old.state_dict(), "run/model.safetensors")
    torch.save(optimizer.state_dict(), "run/optimizer.pt")
    torch.save({"cpu": torch.get_rng_state()}, "run/rng_state.pth")
    Path("run/logs/tokenizer.bin").write_text("not a checkpoint")
    others = {
        name: Path("run", name).read_bytes() for name in ("rng_state.pth", "logs/tokenizer.bin")
    }

    PLAN.apply("run", in_place=True)

    new.load_state_dict(load_file("run/model.safetensors"))
    resumed.load_state_dict(torch.load("run/optimizer.pt"))
    expected = train(old, optimizer, BATCHES[5:])
    assert train(new, resumed, BATCHES[5:]) == pytest.approx(expected, rel=1e-4)
    assert {name: Path("run", name).read_bytes() for name in others} == others
    assert os.path.isdir("run/logs/empty")
    assert PLAN.apply("run", in_place=True).up_to_date


def test_a_folder_is_up_to_date_though_its_largest_file_needed_no_fix():
    os.mkdir("run")
    torch.save(Old().state_dict(), "run/model.pt")
    torch.save(nn.Linear(50, 50).state_dict(), "run/other.pt")

    reports = [PLAN.apply("run", in_place=True) for _ in range(2)]

    assert [report.up_to_date for report in reports] == [False, True]
    assert fix.read_stamp("run") == PLAN.identity()


@pytest.mark.parametrize("first", ["large.pt", "small.pt"])
def test_a_folder_that_is_half_fixed_is_neither_skipped_nor_fixed_twice(first):
    os.mkdir("run")
    torch.save({"model": Old().state_dict(), "log": torch.ones(1000)}, "run/large.pt")
    torch.save(Old().state_dict(), "run/small.pt")
    PLAN.apply(f"run/{first}", in_place=True)

    with pytest.raises(Refusal, match=f"'{first}' has been fixed already, but not all"):
        PLAN.apply("run", in_place=True)


@pytest.mark.filterwarnings("ignore")
def test_a_distributed_checkpoint_resumes_with_several_groups():
    old, new = Old(), New()
    optimizer, resumed = (OPTIMIZERS["two groups"](model) for model in (old, new))
    train(old, optimizer, BATCHES[:5])
    content = dict(zip(("model", "optimizer"), get_state_dict(old, optimizer)))
    dcp.save(content | {"step": 5}, checkpoint_id="old")

    PLAN.apply("old", "new")

    state = dict(zip(("model", "optimizer"), get_state_dict(new, resumed))) | {"step": 0}
    dcp.load(state, checkpoint_id="new")
    set_state_dict(
        new, resumed, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
    )
    expected = train(old, optimizer, BATCHES[5:])
    assert train(new, resumed, BATCHES[5:]) == pytest.approx(expected, rel=1e-4)
    assert state["step"] == 5


RANK = """
import sys
sys.path.insert(0, sys.argv[2])
import torch, torch.distributed as dist, torch.distributed.checkpoint as dcp
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
from tests.rewriting.models import PLAN, New, Old, computes_the_same, randomised

rank = int(sys.argv[1])
dist.init_process_group("gloo", store=dist.FileStore("store", 2), rank=rank, world_size=2)
mesh = init_device_mesh("cpu", (2,))
spread = lambda model, axis: {
    key: distribute_tensor(value, mesh, [Shard(axis % value.ndim)]) if value.ndim else value
    for key, value in model.state_dict().items()
}
torch.manual_seed(0)
old = randomised(Old())
for axis in (0, 1):
    dcp.save(spread(old, axis), checkpoint_id=f"old{axis}")
    if rank == 0:
        PLAN.apply(f"old{axis}", f"new{axis}", jobs=2)
    dist.barrier()
    state = spread(New(), 0)
    dcp.load(state, checkpoint_id=f"new{axis}")
    assert computes_the_same(old, {k: v.full_tensor() if v.ndim else v for k, v in state.items()})
dist.destroy_process_group()
"""


def test_two_ranks_load_what_two_ranks_saved(pytestconfig):
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    commands = ([sys.executable, "-c", RANK, rank, pytestconfig.rootpath] for rank in "01")
    ranks = [subprocess.Popen(command, env=loopback) for command in commands]
    try:
        assert [rank.wait(timeout=180) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()


def adapted(model, folder, **options):
    peft = pytest.importorskip("peft")
    wrapped = peft.get_peft_model(model, peft.LoraConfig(r=2, **options))
    for parameter in wrapped.parameters():
        if parameter.requires_grad:
            parameter.data.uniform_(0.5, 1.5)
    wrapped.save_pretrained(folder)
    return wrapped.eval()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "options",
    [
        {"target_modules": ["first", "fused"]},
        {"target_modules": "second|fu.*", "use_dora": True},
        {"target_modules": ["first", "second"], "rank_pattern": {"first": 3}},
        {"target_modules": ["fused", "first"], "alpha_pattern": {"fused": 1}},
        {"target_modules": ["second"], "modules_to_save": ["first"]},
    ],
)
def test_peft_loads_an_adapter_onto_the_new_model(options):
    peft = pytest.importorskip("peft")
    old, new, x = Old(), New(), torch.randn(3, 4)
    new.load_state_dict(PLAN.convert(old.state_dict()))
    expected = adapted(old, "old", **options)(x)

    PLAN.apply("old", "new")

    torch.testing.assert_close(peft.PeftModel.from_pretrained(new, "new").eval()(x), expected)
    evidence = fix.survey("old")
    assert evidence.partial
    assert evidence.states[0].items() <= PLAN.old.shapes.items()


def test_an_adapter_is_refused_without_its_config_or_for_a_fused_layer():
    adapted(New(), "old", target_modules=["gate", "value"])

    with pytest.raises(Refusal, match=r"no layer of its own.*merge_and_unload"):
        PLAN.reverse().apply("old", "new")
    with pytest.raises(Refusal, match=r"it is an adapter.*give its folder"):
        PLAN.reverse().apply("old/adapter_model.safetensors", "new.safetensors")


HUB_FILES = ["README.md", "config.json", "model.safetensors", "pytorch_model.bin", "onnx/a.onnx"]


@pytest.mark.parametrize(
    ("inside", "wanted"),
    [
        ("", ["README.md", "config.json", "model.safetensors"]),
        ("pytorch_model.bin", ["pytorch_model.bin", "config.json", "model_config.json"]),
    ],
)
def test_the_hub_is_asked_for_the_weights_once(inside, wanted):
    assert _wanted(HUB_FILES, inside) == wanted


def test_a_hub_address_is_read_from_its_cache(monkeypatch, tmp_path):
    constants = pytest.importorskip("huggingface_hub.constants")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    old, commit = randomised(Old()), "a" * 40
    snapshot = Path(f"cache/models--org--net/snapshots/{commit}")
    snapshot.mkdir(parents=True)
    save_file(old.state_dict(), snapshot / "model.safetensors")
    (snapshot / "config.json").write_text('{"width": 4}')

    PLAN.apply(f"hf://org/net@{commit}", "new")
    PLAN.apply(f"hf://org/net@{commit}/model.safetensors", "new.pt")

    assert computes_the_same(old, load_file("new/model.safetensors"))
    assert computes_the_same(old, torch.load("new.pt"))
    assert fix.survey(f"hf://org/net@{commit}").configs == [{"width": 4}]
    with pytest.raises(BadInput, match="cannot download it"):
        fix.survey("hf://org/absent")
