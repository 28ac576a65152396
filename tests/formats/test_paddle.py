import os
from dataclasses import replace

import mindspore  # noqa: F401 (it cannot be imported after Paddle)
import numpy as np
import paddle
import pytest
from paddle import nn

from ckptfix import fix
from ckptfix.errors import Refusal
from tests.rewriting.plans import cut, moved, plan_for


class Old(nn.Layer):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.fused = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 8)

    def forward(self, x):
        gate, value = self.fused(self.second(self.first(x).tanh())).chunk(2, -1)
        return gate.tanh() * value


class New(nn.Layer):
    def __init__(self):
        super().__init__()
        self.value, self.first, self.second, self.gate = (nn.Linear(4, 4) for _ in range(4))

    def forward(self, x):
        x = self.first(self.second(x).tanh())
        return self.gate(x).tanh() * self.value(x)


def half(name, start):
    weight, bias = (
        cut("fused.weight", start, start + 4, axis=1),
        cut("fused.bias", start, start + 4),
    )
    return {f"{name}.weight": weight, f"{name}.bias": bias}


RECIPES = half("value", 4) | moved(first="second", second="first") | half("gate", 0)
PLAN = plan_for(Old().state_dict(), RECIPES, "paddle")
X = paddle.randn([8, 4])


def started(kind):
    """A model and its optimizer, named as they would be in a new process."""
    with paddle.utils.unique_name.guard():
        model = kind()
    return model, paddle.optimizer.Adam(0.05, parameters=model.parameters())


def train(model, optimizer, state=None):
    losses = []
    with paddle.utils.unique_name.guard():
        if state:
            optimizer.set_state_dict(state)
        for _ in range(5):
            loss = (model(X) - X.flip(-1)).square().mean()
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
            losses.append(float(loss))
    return losses


@pytest.fixture
def trained():
    model, optimizer = started(Old)
    train(model, optimizer)
    os.mkdir("run")
    paddle.save(model.state_dict(), "run/net.pdparams")
    paddle.save(optimizer.state_dict(), "run/net.pdopt")
    paddle.save({"model": model.state_dict(), "opt": optimizer.state_dict(), "epoch": 3}, "all.pd")
    return train(model, optimizer)


def resumed(weights, state, kind=New):
    model, optimizer = started(kind)
    assert model.set_state_dict(weights) == ([], [])
    return pytest.approx(train(model, optimizer, state), rel=1e-4)


@pytest.mark.parametrize("protocol", [2, 4])
def test_a_state_dict_loads_and_computes_the_same(protocol):
    old, new = Old(), New()
    paddle.save(old.state_dict(), "old.pdparams", protocol=protocol)

    PLAN.apply("old.pdparams", "new.pdparams")

    assert new.set_state_dict(paddle.load("new.pdparams")) == ([], [])
    np.testing.assert_allclose(new(X), old(X), atol=1e-6)
    assert fix.read_stamp("new.pdparams") == PLAN.identity()


def test_bfloat16_stays_bfloat16_on_disk_and_in_memory():
    state = {"a": paddle.randn([4, 200]).astype("bfloat16")}
    paddle.save(state, "old.pdparams")
    plan = plan_for(state, {"b": cut("a", 1, 3)}, "paddle")

    plan.apply("old.pdparams", "new.pdparams")

    assert fix.describe("old.pdparams").tensors == {"a": ((4, 200), "bfloat16")}
    for result in (paddle.load("new.pdparams"), plan.convert(state)):
        assert result["b"].dtype == paddle.bfloat16
        np.testing.assert_equal(result["b"].numpy(), state["a"].numpy()[1:3])


def test_training_resumes_from_a_folder_and_again_after_the_way_back(trained):
    PLAN.apply("run", "new")
    PLAN.reverse().apply("new", "back")

    assert resumed(paddle.load("new/net.pdparams"), paddle.load("new/net.pdopt")) == trained
    assert resumed(paddle.load("back/net.pdparams"), paddle.load("back/net.pdopt"), Old) == trained


def test_training_resumes_from_two_files(trained):
    report = PLAN.apply("run/net.pdparams", "new.pdparams")
    PLAN.apply("run/net.pdopt", "new.pdopt")

    assert ".pdopt beside it" in report.notes[0]
    assert fix.survey("run/net.pdopt").states == [PLAN.old.shapes]
    assert resumed(paddle.load("new.pdparams"), paddle.load("new.pdopt")) == trained


def test_training_resumes_from_one_nested_file(trained):
    PLAN.apply("all.pd", "new.pd")

    loaded = paddle.load("new.pd")
    assert resumed(loaded["model"], loaded["opt"]) == trained
    assert loaded["epoch"] == 3


def test_the_names_that_an_optimizer_file_needs_are_not_overwritten(trained):
    with pytest.raises(Refusal, match=r"the .pdopt beside it must be fixed too"):
        PLAN.apply("run/net.pdparams", in_place=True)
    PLAN.apply("run/net.pdopt", in_place=True)
    PLAN.apply("run/net.pdparams", in_place=True)

    assert resumed(paddle.load("run/net.pdparams"), paddle.load("run/net.pdopt")) == trained


def test_names_that_cannot_be_predicted_are_refused(trained):
    shuffled = replace(PLAN, old=replace(PLAN.old, parameters=PLAN.old.parameters[::-1]))

    with pytest.raises(Refusal, match=r"not built in the order.*--drop-optimizer"):
        shuffled.apply("run", "new")
    shuffled.apply("run", "new", drop_optimizer=True)
    assert os.listdir("new") == ["net.pdparams"]
