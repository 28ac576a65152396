import os
from pathlib import Path

import mindspore as ms
import numpy as np
import pytest
from mindspore import nn

from ckptfix import fix
from ckptfix.errors import BadInput, Refusal
from ckptfix.formats import mindspore as mindspore_format
from ckptfix.recipes import Permute, Take
from tests.rewriting.plans import cut, moved, plan_for, renaming

RANDOM = np.random.default_rng(0)
STATE = {
    "fc.weight": RANDOM.random((6, 4), np.float32),
    "fc.count": np.array(3),
    "table.big": RANDOM.random((700, 400), np.float32),
}


def save(state, path, **options):
    ms.save_checkpoint(
        [{"name": k, "data": ms.Tensor(v)} for k, v in state.items()], path, **options
    )


def assert_holds(loaded, expected):
    np.testing.assert_equal({key: value.asnumpy() for key, value in loaded.items()}, expected)


@pytest.mark.parametrize("crc_check", [False, True])
@pytest.mark.parametrize("kind", ["ckpt", "safetensors"])
def test_both_formats_load_with_their_crc(kind, crc_check):
    save(STATE, f"old.{kind}", crc_check=crc_check, format=kind)
    recipes = {"z": Permute(Take("fc.weight"), (1, 0)), "y": "fc.count", "x": "table.big"}
    plan = plan_for(STATE, recipes, "mindspore")

    plan.apply(f"old.{kind}", f"new.{kind}")

    expected = {"z": STATE["fc.weight"].T, "y": STATE["fc.count"], "x": STATE["table.big"]}
    assert_holds(ms.load_checkpoint(f"new.{kind}", crc_check=crc_check, format=kind), expected)
    assert fix.read_stamp(f"new.{kind}") == plan.identity()


@pytest.mark.parametrize("kind", ["ckpt", "safetensors"])
def test_damage_that_the_crc_shows_is_not_given_a_new_one(kind):
    save(STATE, f"old.{kind}", crc_check=True, format=kind)
    data = bytearray(Path(f"old.{kind}").read_bytes())
    data[5000] ^= 1
    Path(f"bad.{kind}").write_bytes(data)

    with pytest.raises(BadInput, match="CRC does not match"):
        renaming(STATE, "mindspore").apply(f"bad.{kind}", f"new.{kind}")
    assert not os.path.exists(f"new.{kind}")


def test_a_tensor_in_several_records_is_read_and_written_so(monkeypatch):
    monkeypatch.setattr(ms.train.serialization, "SLICE_SIZE", 100)  # In kilobytes.
    monkeypatch.setattr(mindspore_format, "_SLICE", 64 << 10)
    save(STATE, "old.ckpt")
    assert Path("old.ckpt").read_bytes().count(b"table.big") > 1
    plan = plan_for(STATE, {"whole": "table.big", "part": cut("table.big", 10, 600)}, "mindspore")

    plan.apply("old.ckpt", "new.ckpt")

    expected = {"whole": STATE["table.big"], "part": STATE["table.big"][10:600]}
    assert_holds(ms.load_checkpoint("new.ckpt"), expected)


def test_renamed_bytes_keep_their_place_in_a_page():
    save(STATE, "old.ckpt")

    renaming(STATE, "mindspore").apply("old.ckpt", "new.ckpt")

    data = STATE["table.big"].tobytes()
    before, after = (Path(name).read_bytes().index(data) for name in ("old.ckpt", "new.ckpt"))
    assert before % 4096 == after % 4096


def test_appended_values_pass_through_and_stay_out_of_the_survey():
    state = {"fc.weight": STATE["fc.weight"]}
    save(state, "old.ckpt", append_dict={"epoch_num": 3, "note": "größe", "best": 0.5})

    renaming(state, "mindspore").apply("old.ckpt", "new.ckpt")

    loaded = ms.load_checkpoint("new.ckpt")
    assert (int(loaded["epoch_num"]), loaded["note"], float(loaded["best"])) == (3, "größe", 0.5)
    assert {"fc.weight": (6, 4)} in fix.survey("old.ckpt").states


@pytest.mark.parametrize("kind", ["ckpt", "safetensors"])
def test_packed_tensors_are_renamed_but_never_cut(kind):
    state = {"w": np.arange(8, dtype=np.int8).reshape(4, 2)}
    packed = [{"name": "w", "data": ms.Tensor(state["w"], ms.qint4x2)}]
    ms.save_checkpoint(packed, f"old.{kind}", format=kind)

    renaming(state, "mindspore").apply(f"old.{kind}", f"new.{kind}")

    assert ms.load_checkpoint(f"new.{kind}", format=kind)["new.w"].dtype == ms.qint4x2
    with pytest.raises(Refusal, match="packed"):
        plan_for(state, {"v": cut("w", 0, 2)}, "mindspore").apply(f"old.{kind}", f"cut.{kind}")


def test_an_encrypted_file_is_named_with_the_way_out():
    save(STATE, "old.ckpt", enc_key=b"0123456789abcdef")

    with pytest.raises(Refusal, match=r"encrypted.*dec_key"):
        fix.survey("old.ckpt")


def test_one_rank_of_a_sliced_model_is_named_with_the_way_out():
    os.makedirs("run/rank_0")
    save(STATE, "run/rank_0/net.ckpt")
    Path("run/src_strategy.json").write_text("{}")

    with pytest.raises(Refusal, match=r"one rank's slice.*transform_checkpoints"):
        fix.survey("run/rank_0/net.ckpt")


@pytest.mark.parametrize("dtype", [ms.float32, ms.bfloat16])
def test_parameters_are_converted_in_memory(dtype):
    state = {"a": ms.Parameter(ms.Tensor(STATE["fc.weight"], dtype))}

    result = plan_for(state, {"b": cut("a", 1, 3)}, "mindspore").convert(state)["b"]

    assert isinstance(result, ms.Parameter)
    assert result.dtype == dtype
    np.testing.assert_equal(result.float().asnumpy(), state["a"].float().asnumpy()[1:3])


class Old(nn.Cell):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.fused = nn.Dense(4, 4), nn.Dense(4, 4), nn.Dense(4, 8)

    def construct(self, x):
        both = self.fused(self.second(self.first(x).tanh()))
        return ms.ops.mul(both[:, :4].tanh(), both[:, 4:])


class New(nn.Cell):
    def __init__(self):
        super().__init__()
        self.value, self.first, self.second, self.gate = (nn.Dense(4, 4) for _ in range(4))

    def construct(self, x):
        x = self.first(self.second(x).tanh())
        return ms.ops.mul(self.gate(x).tanh(), self.value(x))


def test_training_resumes_with_each_slot_on_its_parameter():
    batches = [(x, x[:, ::-1].copy()) for x in RANDOM.random((5, 8, 4), np.float32)]

    def train(net, resume=None, name="run"):
        losses, optimizer = [], nn.Adam(net.trainable_params(), 0.05)
        if resume:
            loaded = ms.load_checkpoint(resume)
            for cell in (net, optimizer):
                assert ms.load_param_into_net(cell, loaded, strict_load=True)[0] == []
        note = ms.train.LambdaCallback(
            on_train_step_end=lambda run: losses.append(float(run.original_args().net_outputs))
        )
        keep = ms.train.ModelCheckpoint(name, ".", ms.train.CheckpointConfig(5))
        data = ms.dataset.GeneratorDataset(batches, ["x", "y"], shuffle=False)
        ms.Model(net, nn.MSELoss(), optimizer).train(1, data, [note, keep])
        return losses

    old = Old()
    train(old, name="old")
    recipes = moved(first="second", second="first")
    for leaf in ("weight", "bias"):
        recipes[f"gate.{leaf}"] = cut(f"fused.{leaf}", 0, 4)
        recipes[f"value.{leaf}"] = cut(f"fused.{leaf}", 4, 8)
    plan = plan_for(old.parameters_dict(), recipes, "mindspore")

    plan.apply("old-1_5.ckpt", "new.ckpt")

    assert fix.survey("old-1_5.ckpt").states[0] == plan.old.shapes
    assert train(New(), "new.ckpt") == pytest.approx(train(Old(), "old-1_5.ckpt"), rel=1e-4)
    plan.apply("old-1_5.ckpt", "bare.ckpt", drop_optimizer=True)
    assert not any(key.startswith("moment") for key in ms.load_checkpoint("bare.ckpt"))
