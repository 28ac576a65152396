"""What `verify` passes and fails. The models run in this process."""

from textwrap import dedent

import numpy as np
import pytest
import torch

from ckptfix import BadInput, Refusal
from ckptfix.verify import Input, Settings, Subject, verify
from tests.verify.models import TWO_LAYERS, randomised, renamed, script, swapped
from tests.verify.nearby import start_here


@pytest.fixture
def compare(tmp_path):
    def run(old, new, convert=dict, inputs=(), prepare=dict, wrap=lambda state: state, **settings):
        state = prepare(randomised(old))
        subjects = []
        for name, source, saved in (("old", old, state), ("new", new, convert(state))):
            (tmp_path / f"{name}.py").write_text(source)
            torch.save(wrap(saved), tmp_path / f"{name}.pt")
            subjects.append(
                Subject(f"{tmp_path}/{name}.py", "Net()", tmp_path / f"{name}.pt", name)
            )
        given = [Input.parse(each) for each in inputs]
        return verify(*subjects, Settings(given, **settings), start_here)

    return run


OLD = script(TWO_LAYERS, "self.b(self.a(x).tanh())")
NEW = script(TWO_LAYERS, "self.a(self.b(x).tanh())")


def test_a_right_checkpoint_passes(compare):
    verdict = compare(OLD, NEW, swapped)
    assert (verdict.status, verdict.difference, verdict.inputs) == ("same", 0, ("2x7x4",))


def test_a_checkpoint_that_loads_but_is_wrong_fails_at_its_first_layer(compare):
    verdict = compare(OLD, NEW)
    assert (verdict.status, verdict.layer) == ("different", "b")


def test_layers_before_the_fault_are_not_blamed_though_they_were_split(compare):
    tail = "; self.c = nn.Linear(4, 4); self.d = nn.Linear(4, 4)"
    old = script(
        "self.ab = nn.Linear(4, 8)" + tail, "self.d(self.c(torch.mul(*self.ab(x).chunk(2, -1))))"
    )
    new = script(TWO_LAYERS + tail, "self.d(self.c(self.a(x) * self.b(x)))")

    def split(state, damaged=""):
        parts = {
            f"{name}.{slot}": part
            for slot in ("weight", "bias")
            for name, part in zip("ab", state[f"ab.{slot}"].chunk(2))
        }
        parts |= {key: value for key, value in state.items() if not key.startswith("ab")}
        return {key: -value if key == damaged else value for key, value in parts.items()}

    assert compare(old, new, split).passed
    for layer in "cd":
        assert compare(old, new, lambda s, x=layer: split(s, f"{x}.bias")).layer == layer


@pytest.mark.parametrize(
    "change, complaint",
    [
        (lambda state: {k: v for k, v in state.items() if k != "a.bias"}, "lacks 'a.bias'"),
        (lambda state: state | {"c.bias": torch.ones(4)}, "holds 'c.bias'"),
        (lambda state: state | {"a.bias": torch.ones(1)}, r"'a.bias' has the shape \[1\]"),
        (lambda state: state | {"a.bias": torch.ones(4).to(torch.float8_e5m2)}, "quantised"),
    ],
)
def test_loading_is_strict(compare, change, complaint):
    with pytest.raises(Refusal, match=complaint):
        compare(OLD, OLD, change)


def test_fresh_keys_may_be_absent_and_further_outputs_are_noted(compare):
    new = script(
        TWO_LAYERS + "; self.aux = nn.Linear(4, 1)", "self.b(self.a(x).tanh()), self.aux(x)"
    )
    verdict = compare(OLD, new, fresh=["aux.*"])
    assert verdict.passed and "new model has 1 more" in verdict.notes[0]


@pytest.mark.parametrize(
    "forward, prepare, reason",
    [
        ("self.a(x).log()", dict, "NaN"),
        ("self.a(x) / 0", dict, "infinite"),
        ("x.tanh()", dict, "do not depend on its weights"),
        (
            "x + self.a(x)",
            lambda s: {k: 0 * v for k, v in s.items()},
            "do not depend on its weights",
        ),
        ("self.b(self.a(x))", lambda s: s | {"b.weight": torch.zeros(4, 4)}, "on its inputs"),
        ("None", dict, "no tensors"),
    ],
)
def test_agreement_that_proves_nothing_is_no_pass(compare, forward, prepare, reason):
    source = script(TWO_LAYERS, forward)
    verdict = compare(source, source, prepare=prepare)
    assert verdict.status == "inconclusive" and reason in verdict.message


@pytest.mark.parametrize("constant", ["-1e9", "float('-inf')"])
def test_masked_outputs_hide_no_difference(compare, constant):
    source = script(TWO_LAYERS, f"self.b(self.a(x)).masked_fill(torch.arange(4) > 0, {constant})")
    assert compare(source, source).passed
    assert compare(source, source, swapped).status == "different"


@pytest.mark.parametrize("result", ["self.a(x).log()", "self.a(x)[:1]"])
def test_new_outputs_that_are_nan_or_of_another_shape_fail(compare, result):
    verdict = compare(script(TWO_LAYERS, "self.a(x)"), script(TWO_LAYERS, result))
    assert (verdict.status, verdict.difference) == ("different", None)


def test_named_outputs_are_compared_by_name(compare):
    old = script(TWO_LAYERS, "{'p': self.a(x), 'q': self.b(x)}")
    new = script(TWO_LAYERS, "{'q': self.b(x), 'p': self.a(x)}")
    assert compare(old, new).passed
    assert not compare(old, new, swapped).passed


def test_dropout_and_random_draws_do_not_disturb(compare):
    source = script(
        TWO_LAYERS + "; self.drop = nn.Dropout()", "self.drop(self.a(x)) + torch.randn(4)"
    )
    assert compare(source, source.replace("self.drop(", "(")).passed


def test_the_tolerance_can_be_raised(compare):
    def rounded(state):
        return {key: value.bfloat16() for key, value in state.items()}

    assert compare(OLD, OLD, prepare=rounded).difference == 0
    assert not compare(OLD, OLD, rounded).passed
    assert compare(OLD, OLD, rounded, tolerance=0.05).passed


def test_every_copy_in_a_training_checkpoint_is_verified(compare):
    good = randomised(OLD)

    def training(state):
        return {"epoch": 3, "ema": state, "model": {f"module.{k}": v for k, v in good.items()}}

    assert compare(OLD, OLD, wrap=training).copies == ("ema", "model.module")
    assert "with 'ema'" in compare(OLD, OLD, swapped, wrap=training).message
    assert compare(OLD, OLD, swapped, wrap=training, key="model").passed


def test_a_tied_tensor_may_be_saved_once(compare):
    layers = "self.a = nn.Embedding(9, 4); self.b = nn.Linear(4, 9, False)"
    source = script(layers + "; self.b.weight = self.a.weight", "self.b(self.a(x))")
    assert compare(source, source, lambda state: {"b.weight": state["a.weight"]}).passed


@pytest.mark.parametrize(
    "init, forward, inferred",
    [
        ("self.a = nn.Conv1d(3, 4, 3)", "self.a(x)", "2x3x64"),
        ("self.a = nn.Conv2d(1, 1, 1); self.b = nn.Linear(784, 2)",
         "self.b(self.a(x).flatten(1))", "2x1x28x28"),
        ("self.b = nn.Linear(4, 2); self.a = nn.Embedding(9, 4)", "self.b(self.a(x))", "2x7:int64"),
        ("self.a = nn.Linear(4, 5); self.b = nn.BatchNorm1d(5)", "self.b(self.a(x))", "2x4"),
        ("self.a = nn.Parameter(torch.ones(3, 5))", "x @ self.a", "2x7x3"),
    ],
)  # fmt: skip
def test_inputs_are_inferred_from_the_layers(compare, init, forward, inferred):
    verdict = compare(script(init, forward), script(init, forward))
    assert (verdict.status, verdict.inputs) == ("same", (inferred,))


def test_inputs_that_cannot_be_inferred_are_asked_for(compare):
    source = script(TWO_LAYERS, "self.a(x.view(3, 4)) * mask", "x, *, mask")
    with pytest.raises(Refusal, match="give an --input"):
        compare(source, source)
    with pytest.raises(Refusal, match=r"old.py:\d+:1: Net\(\) fails on the inputs 5, mask=4:bool"):
        compare(source, source, inputs=["5", "mask=4:bool"])
    assert compare(source, source, inputs=["12", "mask=4:bool"]).passed


@pytest.mark.parametrize("text", ["", "2x", "2,3", "0x3", "2:complex", "99999x99999"])
def test_a_malformed_input_is_bad_usage(text):
    with pytest.raises(BadInput):
        Input.parse(text)


MINDSPORE = """
    from mindspore import nn

    class Net(nn.Cell):
        def __init__(self):
            super().__init__()
            self.a, self.b, self.norm = nn.Dense(4, 4), nn.Dense(4, 4), nn.BatchNorm1d(4)

        def construct(self, x):
            return self.b(self.norm(self.a(x)))
"""
PADDLE = MINDSPORE
for spelling in ("mindspore paddle", "Cell Layer", "Dense Linear", "1d 1D", "construct forward"):
    PADDLE = PADDLE.replace(*spelling.split())


@pytest.mark.parametrize("framework", ["mindspore", "paddle"])
def test_the_other_frameworks(tmp_path, framework):
    mindspore = pytest.importorskip("mindspore")  # It cannot be imported after Paddle.
    library = pytest.importorskip(framework)
    old = dedent(MINDSPORE if library is mindspore else PADDLE)
    (tmp_path / "old.py").write_text(old)
    (tmp_path / "new.py").write_text(old.replace("self.b", "self.out"))
    namespace, random = {}, np.random.default_rng(0)
    exec(old, namespace)
    model = namespace["Net"]()
    own = model.parameters_dict() if library is mindspore else model.state_dict()
    state = {key: random.uniform(0.5, 2, each.shape).astype("float32") for key, each in own.items()}

    def subject(side, state):
        path = str(tmp_path / f"{side}.ckpt")
        if library is mindspore:
            records = [{"name": k, "data": mindspore.Tensor(v)} for k, v in state.items()]
            mindspore.save_checkpoint(records, path)
        else:
            library.save({key: library.to_tensor(value) for key, value in state.items()}, path)
        return Subject(f"{tmp_path}/{side}.py", "Net()", path, side)

    def outcome(new_state):
        new = subject("new", renamed(new_state, b="out"))
        verdict = verify(subject("old", state), new, Settings(), start_here)
        return verdict.status, verdict.layer

    assert outcome(state) == ("same", None)
    assert outcome(state | {"b.bias": state["a.bias"]}) == ("different", "out")
