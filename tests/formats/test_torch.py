import zipfile
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.utils.serialization import config

from ckptfix import fix
from ckptfix.errors import Refusal
from ckptfix.formats.archive import ArchiveWriter
from ckptfix.recipes import Concat, Permute, Take
from tests.rewriting.plans import bits, cut, noise, plan_for, prefixed, renaming


def awkward_state():
    base = noise(6, 8)
    return {
        "dropped": noise(100),
        "base": base,
        "view": base[2:4],
        "strided": base[1:, ::2].T,
        "expanded": noise(3).expand(2, 3),
        "channels_last": noise(2, 3, 4, 5).to(memory_format=torch.channels_last),
        "parameter": nn.Parameter(torch.randn(3)),
        "empty": torch.empty(0, 3),
        "scalar": torch.tensor(3),
        "größe": noise(5, dtype=torch.bfloat16),
        "fp8": noise(7, dtype=torch.float8_e4m3fn),
    }


@pytest.mark.parametrize("alignment", [64, 4096])
@pytest.mark.parametrize("mode", ["plain", "mmap", "calculated offsets"])
def test_output_loads_in_every_mode(mode, alignment):
    state = awkward_state()
    kept = list(state)[:0:-1]
    recipes = {f"new.{key}": key for key in kept} | {"rows": cut("base", 1, 3)}
    with config.patch({"save.storage_alignment": alignment}):
        torch.save(state, "old.pt")

    plan_for(state, recipes).apply("old.pt", "new.pt")

    with config.patch({"load.calculate_storage_offsets": mode == "calculated offsets"}):
        result = torch.load("new.pt", weights_only=True, mmap=mode != "plain")
    expected = {f"new.{key}": state[key] for key in kept} | {"rows": state["base"][1:3]}
    assert bits(result) == bits(expected)
    assert list(result) == list(recipes)
    assert zipfile.ZipFile("new.pt").testzip() is None


def test_untouched_tensors_keep_their_views_and_their_kind(fixed):
    state = awkward_state()

    result = fixed(renaming(state), state)

    assert result["new.view"].data_ptr() == result["new.base"][2].data_ptr()
    assert result["new.strided"].stride() == state["strided"].stride()
    assert type(result["new.parameter"]) is nn.Parameter


def test_views_are_read_by_their_strides(fixed):
    state = awkward_state()
    keys = ["view", "strided", "expanded", "channels_last", "empty"]

    result = fixed(plan_for(state, {key: Concat((Take(key),) * 2, 1) for key in keys}), state)

    assert bits(result) == bits({key: torch.cat([state[key]] * 2, 1) for key in keys})


def test_device_tags_are_kept_and_inherited(monkeypatch):
    state, devices = {"a": noise(2, 3)}, []
    monkeypatch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:1")
    torch.save(state, "old.pt")

    plan_for(state, {"b": "a", "c": Permute(Take("a"), (1, 0))}).apply("old.pt", "new.pt")

    torch.load("new.pt", map_location=lambda storage, device: devices.append(device) or storage)
    assert devices == ["cuda:1", "cuda:1"]


@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize("is_zip", [True, False])
def test_either_format_stays_what_it_was_whatever_its_name(is_zip, protocol):
    state = awkward_state()
    del state["fp8"]  # torch cannot load it from its older format.
    content = {"model": state, "tags": {"a", 1}, "blob": bytes(range(256)) * 400}
    torch.save(content, "old.pkl", pickle_protocol=protocol, _use_new_zipfile_serialization=is_zip)
    plan = plan_for(state, {f"new.{key}": key for key in state} | {"rows": cut("base", 1, 3)})

    plan.apply("old.pkl", "new.pkl")

    result = torch.load("new.pkl", weights_only=False)
    expected = prefixed("new.", state) | {"rows": state["base"][1:3]}
    assert bits(result.pop("model")) == bits(expected)
    assert result == {"tags": content["tags"], "blob": content["blob"]}
    assert zipfile.is_zipfile("new.pkl") == is_zip
    assert fix.read_stamp("new.pkl") == plan.identity()


def test_a_file_without_checksums_is_read(fixed):
    state = {"a": noise(4)}
    with config.patch({"save.compute_crc32": False}):
        assert bits(fixed(renaming(state), state)) == bits(prefixed("new.", state))


@pytest.mark.parametrize("position", [0, 1000, 0xFFFFFFFE, 0xFFFFFFFF, 5 << 30])
@pytest.mark.parametrize("size", [0, 10, 0xFFFFFFFE, 0xFFFFFFFF, 5 << 30])
def test_offsets_beyond_four_gigabytes_are_those_that_torch_calculates(position, size):
    torch.save({}, "archive.pt")
    reader = torch._C.PyTorchFileReader("archive.pt")

    expected = reader.get_record_offset_no_read(position, "data/17", size, 64)

    assert ArchiveWriter().payload_offset("archive/data/17", size, position) == expected


@pytest.mark.parametrize("name", ["model.pt", "model.safetensors"])
def test_renamed_bytes_keep_their_place_in_a_page(name):
    state = {"a": noise(300_000), "b": noise(300_001)}
    torch.save(state, "first.pt")
    plan_for(state, {key: key for key in state}).apply("first.pt", name)

    plan_for(state, {key * 100: key for key in state}).apply(name, f"new-{name}")

    for _, _, data in bits(state).values():
        before, after = (Path(path).read_bytes().index(data) for path in (name, f"new-{name}"))
        assert before % 4096 == after % 4096


@pytest.mark.filterwarnings("ignore")
def test_torchscript_is_named_with_the_way_out():
    torch.jit.trace(nn.Linear(2, 2), torch.ones(2)).save("traced.pt")

    with pytest.raises(Refusal, match=r"TorchScript.*torch.jit.load\(PATH\).state_dict"):
        fix.survey("traced.pt")
