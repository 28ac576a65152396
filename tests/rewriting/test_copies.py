import argparse
import os
from collections import OrderedDict
from dataclasses import replace

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, load_model, save_model
from torch import nn

from ckptfix import fix
from ckptfix.errors import Refusal
from ckptfix.plan import Question
from tests.rewriting.models import PLAN, RECIPES, New, Old, computes_the_same, randomised
from tests.rewriting.plans import bits, moved, plan_between, prefixed


@pytest.fixture
def old():
    return randomised(Old())


def behind(prefix, state):
    return {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}


def test_every_copy_is_fixed_and_all_else_comes_through(fixed, old):
    ema, other = randomised(Old()), nn.Linear(3, 3).state_dict()
    rest = {"args": argparse.Namespace(lr=0.1, key="first.weight"), "epoch": 3, "big": 1 << 70}
    rng = torch.get_rng_state()
    content = {"model": old.state_dict(), "history": [{"ema": ema.state_dict()}], "other": other}

    result = fixed(PLAN, content | rest | {"rng": rng})

    assert computes_the_same(old, result["model"])
    assert computes_the_same(ema, result["history"][0]["ema"])
    assert bits(result["other"]) == bits(other)
    assert result["rng"].equal(rng)
    assert {key: result[key] for key in rest} == rest


def test_one_dict_under_two_names_is_fixed_once(fixed, old):
    state = old.state_dict()

    result = fixed(PLAN, {"last": state, "best": state})

    assert result["last"] is result["best"]
    assert computes_the_same(old, result["best"])


@pytest.mark.parametrize("prefix", ["module.", "_orig_mod.", "module._orig_mod.", "task.net."])
def test_a_prefix_is_kept_or_stripped_on_request(fixed, old, prefix):
    state = prefixed(prefix, old.state_dict())

    assert computes_the_same(old, behind(prefix, fixed(PLAN, state)))
    assert computes_the_same(old, fixed(PLAN, state, strip_prefix=True))


def test_a_wrapper_in_the_middle_of_keys_follows_its_module(fixed, old):
    state = {k.replace("second.", "second._orig_mod."): v for k, v in old.state_dict().items()}

    result = fixed(PLAN, state)

    assert [key for key in result if "_orig" in key] == [
        f"first._orig_mod.{x}" for x in ("weight", "bias")
    ]
    assert computes_the_same(old, fixed(PLAN, state, strip_prefix=True))


def test_a_task_wrapper_keeps_its_own_tensors_and_its_module_versions(fixed, old):
    def task(model):
        return nn.ModuleDict(
            {
                "loss": nn.Linear(2, 2),
                "net": model,
                "ema": torch.optim.swa_utils.AveragedModel(model),
            }
        )

    before, after = task(old), task(New())

    result = fixed(PLAN, before.state_dict())

    assert list(result) == list(after.state_dict())
    assert result["loss.weight"].equal(before["loss"].weight)
    assert computes_the_same(old, behind("ema.module.", result))
    assert result._metadata["net.stem.1"] == result._metadata["ema.module.stem.1"] == {"version": 2}
    assert result._metadata.keys() <= after.state_dict()._metadata.keys()


@pytest.mark.parametrize(("prefix", "separator"), [("model_ema.net", ""), ("ema_", "_")])
def test_an_average_without_dots_is_fixed(fixed, old, prefix, separator):
    def average(state, model):
        return {prefix + k.replace(".", separator): state[k] for k, _ in model.named_parameters()}

    ema = randomised(Old()).state_dict()
    content = prefixed("net.", old.state_dict()) | average(ema, old)

    result = fixed(PLAN, content | {"model_ema.decay": torch.tensor(0.5)})

    expected = average(fix.convert(PLAN, ema), New())
    assert bits(behind(prefix, result)) == bits(behind(prefix, expected))
    assert result["model_ema.decay"] == 0.5


def test_an_average_kept_as_a_list_takes_the_new_order(fixed, old):
    shadow = [parameter.detach().clone() for parameter in old.parameters()]

    result = fixed(PLAN, {"model": old.state_dict(), "ema": {"shadow_params": shadow}})

    expected = [result["model"][key] for key, _ in New().named_parameters()]
    assert bits(dict(enumerate(result["ema"]["shadow_params"]))) == bits(dict(enumerate(expected)))


def test_a_list_of_the_parameters_in_an_unknown_order_is_refused(fixed, old):
    content = {"model": old.state_dict(), "ema": list(old.state_dict().values())}

    with pytest.raises(Refusal, match="'ema' seems to list the parameters"):
        fixed(PLAN, content)


def test_extra_state_follows_its_module(fixed, old):
    result = fixed(PLAN, old.state_dict() | {"second._extra_state": {"calls": 3}, "epoch": 1})

    assert (result["first._extra_state"], result["epoch"]) == ({"calls": 3}, 1)


def test_the_same_class_at_another_size_needs_a_choice(fixed, old):
    content = {"student": old.state_dict(), "teacher": Old(8).state_dict()}

    with pytest.raises(Refusal, match=r"'teacher' has the keys of the old model.*--key student"):
        fixed(PLAN, content)
    result = fixed(PLAN, content, key="student")
    assert computes_the_same(old, result["student"])
    assert bits(result["teacher"]) == bits(content["teacher"])


def test_a_part_beside_the_whole_is_not_left_behind_unnoticed(fixed, old):
    content = {"model": old.state_dict(), "ema": prefixed("second.", old.second.state_dict())}

    with pytest.raises(Refusal, match="'ema' may be a part of the old model"):
        fixed(PLAN, content)
    assert list(fixed(PLAN, content, partial=True)["ema"]) == ["first.weight", "first.bias"]


def test_part_of_a_model_needs_partial(fixed, old):
    state = {key: value for key, value in old.state_dict().items() if "fused" not in key}

    with pytest.raises(Refusal, match=r"lacks 'fused.weight', 'fused.bias'.*--partial"):
        fixed(PLAN, state)
    whole = fix.convert(PLAN, old.state_dict())
    expected = {key: value for key, value in whole.items() if key.startswith(("first", "stem"))}
    assert bits(fixed(PLAN, state, partial=True)) == bits(expected)


def test_half_of_a_fusion_is_refused(fixed):
    state = {key: value for key, value in New().state_dict().items() if "gate" not in key}

    with pytest.raises(Refusal, match=r"'fused.weight' cannot be made.*lacks 'gate.weight'"):
        fixed(PLAN.reverse(), state, partial=True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (Old(6).state_dict(), r"'first.weight' has the shape \[6, 6\], not \[4, 4\]"),
        (Old().state_dict() | {"extra.weight": torch.ones(2)}, "holds 'extra.weight', which Old"),
        (nn.LSTM(2, 2).state_dict(), "does not fit Old.*holds 'weight_ih_l0'"),
        ({"epoch": 3}, "holds no tensors"),
        (Old(), "pickled module"),
        ({"model": Old(), "epoch": 1}, "pickled module"),
        ({"module": Old().state_dict(), "ds_version": "0.9"}, "DeepSpeed.*zero_to_fp32"),
    ],
)
def test_what_does_not_fit_is_refused_and_nothing_is_written(fixed, tmp_path, content, message):
    with pytest.raises(Refusal, match=message):
        fixed(PLAN, content)
    assert [path.name for path in tmp_path.iterdir()] == ["old.pt"]


def test_a_plan_with_an_open_question_is_refused(fixed, old):
    with pytest.raises(Refusal):
        fixed(plan_between(old, New(), RECIPES, questions=(Question("Which?"),)), old.state_dict())


def test_dropped_and_fresh_keys_are_left_out(fixed):
    old = nn.ModuleDict({"kept": nn.Linear(2, 2), "gone": nn.Linear(200, 200)})
    new = nn.ModuleDict({"added": nn.Linear(3, 3), "kept": nn.Linear(2, 2)})

    result = fixed(plan_between(old, new), old.state_dict())

    assert bits(result) == bits(prefixed("kept.", old["kept"].state_dict()))
    assert os.path.getsize("new.pt") < 10_000


def pair(first, second, tied):
    model = nn.ModuleDict(
        OrderedDict((name, nn.Linear(4, 4, bias=False)) for name in (first, second))
    )
    if tied:
        model[second].weight = model[first].weight
    return model


def shares(state):
    return len({value.data_ptr() for value in state.values()}) == 1


@pytest.mark.parametrize("stays_tied", [True, False])
def test_tensors_share_storage_only_while_they_are_tied(fixed, stays_tied):
    old = pair("a", "b", tied=True)
    plan = plan_between(old, pair("c", "d", stays_tied), moved("weight", c="a", d="b"))

    result = fixed(plan, old.state_dict())

    assert bits(result) == bits({"c.weight": old["a"].weight, "d.weight": old["a"].weight})
    assert shares(result) == stays_tied


def test_tensors_become_tied_only_if_their_bytes_are_equal(fixed):
    old = pair("a", "b", tied=False)
    merged = (("a.weight", "b.weight"),)
    plan = plan_between(old, pair("a", "b", tied=True), merged=merged)

    with pytest.raises(Refusal, match=r"'a.weight' and 'b.weight' are one tensor.*values differ"):
        fixed(plan, old.state_dict())
    old["b"].load_state_dict(old["a"].state_dict())
    assert bits(fixed(plan, old.state_dict())) == bits(old.state_dict())


def test_a_tied_key_that_was_left_out_stays_out_or_is_filled_once_untied():
    old, new = pair("a", "b", tied=True), pair("c", "d", tied=True)
    recipes = moved("weight", c="a", d="b")
    save_model(old, "old.safetensors")

    plan_between(old, new, recipes).apply("old.safetensors", "tied.safetensors")
    plan_between(old, pair("c", "d", False), recipes).apply("old.safetensors", "apart.safetensors")

    load_model(new, "tied.safetensors")
    assert new["d"].weight.equal(old["a"].weight)
    with safe_open("tied.safetensors", "pt") as file:
        assert file.metadata().keys() == {"d.weight", "ckptfix"}
    assert bits(load_file("apart.safetensors")) == bits(new.state_dict())


def test_a_plan_is_never_applied_twice(old):
    torch.save(old.state_dict(), "model.pt")
    first = PLAN.apply("model.pt", in_place=True)
    second = PLAN.apply("model.pt", in_place=True)
    PLAN.apply("model.pt", "copy.safetensors")

    assert (first.up_to_date, second.up_to_date) == (False, True)
    assert fix.read_stamp("model.pt") == PLAN.identity()
    assert computes_the_same(old, torch.load("model.pt"))
    assert computes_the_same(old, load_file("copy.safetensors"))


def test_copies_that_are_fixed_one_by_one_are_each_fixed_once(old):
    critic = randomised(Old())
    torch.save({"actor": old.state_dict(), "critic": critic.state_dict()}, "model.pt")

    PLAN.apply("model.pt", in_place=True, key="actor")
    with pytest.raises(Refusal, match="applied to 'actor' already"):
        PLAN.apply("model.pt", in_place=True)
    reports = [PLAN.apply("model.pt", in_place=True, key=key) for key in ("critic", "actor")]

    assert [report.up_to_date for report in reports] == [False, True]
    assert computes_the_same(old, torch.load("model.pt")["actor"])
    assert computes_the_same(critic, torch.load("model.pt")["critic"])


def test_a_key_that_the_old_model_lacks_can_be_dropped(fixed, old):
    state = old.state_dict() | {"table.positions": torch.arange(4)}

    assert computes_the_same(old, fixed(replace(PLAN, dropped={"table.positions": "stale"}), state))


def test_the_reverse_gives_back_every_byte(fixed, old):
    fixed(PLAN, old.state_dict())
    PLAN.reverse().apply("new.pt", "back.pt")

    assert bits(torch.load("back.pt")) == bits(old.state_dict())
