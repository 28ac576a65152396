import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from torch import nn

from ckptfix import fix
from ckptfix.errors import Refusal
from ckptfix.formats import tensor as tensor_module
from ckptfix.recipes import (
    Concat,
    Counter,
    Fold,
    Length,
    Permute,
    Reshape,
    Slice,
    Stack,
    Take,
    WeightNorm,
)
from ckptfix.rewriting import arithmetic, layout
from tests.rewriting.models import randomised
from tests.rewriting.plans import bits, cut, noise, plan_for

DTYPES = [
    *(torch.bool, torch.uint8, torch.int16, torch.uint16, torch.int64),
    *(torch.float8_e4m3fn, torch.float8_e5m2, torch.bfloat16, torch.float16),
    *(torch.float32, torch.float64, torch.complex64, torch.complex128),
]
A, B = Take("a"), Take("b")


@pytest.fixture
def tiny_blocks(monkeypatch):
    """Make small tensors take the paths of large ones."""
    monkeypatch.setattr(tensor_module, "BLOCK", 64)
    monkeypatch.setattr(arithmetic, "BLOCK", 64)
    monkeypatch.setattr(layout, "_LONG_RANGE", 16)
    monkeypatch.setattr(layout, "_TILE", 2)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_rearranged_values_keep_every_bit(fixed, dtype):
    a, b = noise(6, 4, dtype=dtype), noise(6, 4, dtype=dtype)
    cases = {
        "rows": (cut("a", 2, 5), a[2:5]),
        "columns": (Slice(A, 1, (range(3, 4), range(2))), torch.cat([a[:, 3:], a[:, :2]], 1)),
        "alternate": (Slice(A, 0, (range(1, 6, 2),)), a[1::2]),
        "transposed": (Permute(A, (1, 0)), a.T),
        "reshaped": (Reshape(A, (6, 4, 1, 1)), a[..., None, None]),
        "tall": (Concat((B, A), 0), torch.cat([b, a])),
        "wide": (Concat((B, A), 1), torch.cat([b, a], 1)),
        "stacked": (Stack((A, B), 1), torch.stack([a, b], 1)),
        "counter": (Counter(), torch.tensor(0)),
    }
    state = {"a": a, "b": b}
    plan = plan_for(state, {key: recipe for key, (recipe, _) in cases.items()})
    expected = bits({key: value for key, (_, value) in cases.items()})

    assert bits(fixed(plan, state)) == expected
    assert bits(fix.convert(plan, state)) == expected


@st.composite
def rearrangements(draw):
    """An array, and a chain of steps both as a recipe and as numpy does them."""
    shape = draw(st.lists(st.integers(1, 5), min_size=1, max_size=4))
    start = array = np.arange(np.prod(shape), dtype=np.int16).reshape(shape)
    recipe = A
    for _ in range(draw(st.integers(1, 4))):
        axis = draw(st.integers(0, array.ndim - 1))
        size = array.shape[axis]
        match draw(st.sampled_from(["permute", "slice", "concat", "stack", "reshape"])):
            case "permute":
                axes = tuple(draw(st.permutations(range(array.ndim))))
                recipe, array = Permute(recipe, axes), array.transpose(axes)
            case "slice":
                runs = draw(st.lists(st.slices(size), min_size=1, max_size=3))
                runs = (*(range(size)[run] for run in runs), range(1))
                indices = [index for run in runs for index in run]
                recipe, array = Slice(recipe, axis, runs), array.take(indices, axis)
            case "concat":
                recipe = Concat((Slice(recipe, axis, (range(size - 1, size),)), recipe), axis)
                array = np.concatenate([array.take([-1], axis), array], axis)
            case "stack":
                flipped = Slice(recipe, 0, (range(len(array) - 1, -1, -1),))
                recipe, array = Stack((recipe, flipped), axis), np.stack([array, array[::-1]], axis)
            case "reshape":
                recipe, array = Reshape(recipe, array.shape[::-1]), array.reshape(array.shape[::-1])
    return start, recipe, array


@settings(max_examples=300)
@given(rearrangements())
def test_any_chain_of_steps_agrees_with_numpy_block_by_block(tiny_blocks, case):
    start, recipe, expected = case
    state = {"a": start}

    assert np.array_equal(fix.convert(plan_for(state, {"b": recipe}), state)["b"], expected)


@pytest.mark.parametrize("dim", [0, 1, 2, None])
def test_weight_norm_comes_off_and_goes_on_as_torch_computes_it(tiny_blocks, fixed, dim):
    layer = randomised(
        nn.utils.parametrizations.weight_norm(nn.Conv1d(3, 4, 5, bias=False), dim=dim)
    )
    g, v = layer.state_dict().values()
    off = plan_for({"g": g, "v": v}, {"w": WeightNorm(Take("g"), Take("v"), dim)})
    weight = fixed(off, {"g": g, "v": v})["w"]
    on = plan_for({"w": weight}, {"g": Reshape(Length(Take("w"), dim), tuple(g.shape)), "v": "w"})

    torch.testing.assert_close(weight, layer.weight)
    torch.testing.assert_close(fixed(on, {"w": weight})["g"], g)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("has_bias", [True, False])
def test_a_folded_batch_norm_is_rounded_once_to_its_dtype(tiny_blocks, fixed, dtype, has_bias):
    model = nn.Sequential(nn.Conv2d(3, 4, 2, bias=has_bias), nn.BatchNorm2d(4))
    state = dict(randomised(model).to(dtype).state_dict())
    variance, scale = Take("1.running_var"), Take("1.weight")
    bias = Take("0.bias") if has_bias else None
    recipes = {
        "weight": Fold(Take("0.weight"), 0, variance, 1e-5, scale),
        "bias": Fold(bias, 0, variance, 1e-5, scale, Take("1.running_mean"), Take("1.bias")),
    }
    result = fixed(plan_for(state, recipes), state)

    expected = nn.utils.fuse_conv_bn_eval(*model.double().eval()).to(dtype).state_dict()
    assert bits(result) == bits(expected)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", ["quantised", "sparse"])
def test_a_quantised_or_sparse_tensor_is_renamed_but_never_cut(fixed, kind):
    dense = torch.randn(4, 4)
    is_sparse = kind == "sparse"
    state = {
        "a": dense.to_sparse()
        if is_sparse
        else torch.quantize_per_tensor(dense, 0.1, 0, torch.qint8)
    }
    values = torch.Tensor.to_dense if is_sparse else torch.Tensor.dequantize

    assert values(fixed(plan_for(state, {"b": "a"}), state)["b"]).equal(values(state["a"]))
    with pytest.raises(Refusal, match=f"cannot make 'b': 'a' is quantised, packed .*{kind}"):
        fixed(plan_for(state, {"b": cut("a", 0, 2)}), state)


def test_parts_of_different_dtypes_are_not_joined(fixed):
    state = {"a": noise(2), "b": noise(2, dtype=torch.float16)}

    with pytest.raises(Refusal, match="float32 and float16"):
        fixed(plan_for(state, {"c": Concat((A, B), 0)}), state)


def test_no_arithmetic_is_done_on_eight_bit_values(fixed):
    state = {"a": noise(2, 2, dtype=torch.float8_e4m3fn)}

    with pytest.raises(Refusal, match="arithmetic on float8_e4m3fn"):
        fixed(plan_for(state, {"b": Length(A, 0)}), state)


def test_cutting_and_joining_rows_imports_neither_numpy_nor_a_framework(pytestconfig):
    state = {"a": noise(4, 3), "b": noise(2, 3)}
    save_file(state, "old.safetensors")
    plan_for(state, {"c": Reshape(Stack((cut("a", 1, 3), B), 0), (12,))}).save("plan.json")
    script = f"""
import sys
sys.path.insert(0, {str(pytestconfig.rootpath)!r})
from ckptfix.plan import Plan
Plan.load("plan.json").apply("old.safetensors", "new.safetensors")
assert not {{"numpy", "torch", "safetensors"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)

    expected = torch.cat([state["a"][1:3], state["b"]]).flatten()
    assert bits(load_file("new.safetensors")) == bits({"c": expected})
