"""An exported converter does what its plan does, without ckptfix."""

import pytest
import torch

import ckptfix
from ckptfix import recipes as r
from ckptfix.migrations.export import export
from ckptfix.plan import Plan, Rule, Side

A, B, V = r.Take("a"), r.Take("b"), r.Take("v")
X = torch.ones(1, 3, 4, dtype=torch.float64).cumsum(1).sin()


def loaded(code):
    assert "import ckptfix" not in code and "from ckptfix" not in code
    names = {}
    exec(code, names)
    return names


def plan_of(recipes, state, framework="torch", ties=None):
    shapes = {key: tuple(value.shape) for key, value in state.items()}
    made = {key: r.shape_of(recipe, shapes) for key, recipe in recipes.items()}
    rules = {key: Rule(recipe, "") for key, recipe in recipes.items()}
    return Plan(Side("Old()", framework, shapes, ties or {}), Side("New()", framework, made), rules)


@pytest.mark.parametrize("framework", ["torch", "mindspore"])
@pytest.mark.parametrize(
    "recipe",
    [
        r.Reshape(r.Permute(A, (1, 0)), (2, 12)),
        r.Slice(A, 1, (range(1, 6, 2),)),
        r.Slice(A, 1, (range(5, -1, -1),)),
        r.Slice(A, 1, (range(1), range(3, 4), range(1, 2), range(4, 5))),
        r.Slice(A, 0, (range(3, 4), range(3))),
        r.Stack((r.Concat((A, B), 1), r.Concat((B, A), 1)), 2),
        r.Length(A, 0),
        r.Length(A, None),
        r.WeightNorm(V, A, 0),
        r.Fold(A, 0, V, 1e-3, scale=V),
        r.Fold(None, 0, V, 1e-3, V, V, V),
        r.Counter(),
    ],
)
def test_every_step_gives_the_plan_s_values(recipe, framework):
    state = {"a": torch.randn(4, 6), "b": torch.randn(4, 6), "v": torch.rand(4) + 1}
    if framework != "torch":
        state = {key: value.numpy() for key, value in state.items()}
    plan = plan_of({"made": recipe, "a": B, "b": A, "v": V}, state, framework)

    got = loaded(export(plan))["convert"](state)

    tensors = [{k: torch.as_tensor(v) for k, v in x.items()} for x in (got, plan.convert(state))]
    torch.testing.assert_close(*tensors)


def test_keys_stay_data():
    odd = "'\"\\\n{__import__('os')}\u202e'''"
    state = {f"{odd}.{i}": torch.full((1,), i) for i in range(3)}
    recipes = {f"{2 * i}{odd}": r.Take(key) for i, key in enumerate(state)}

    got = loaded(export(plan_of(recipes, state)))["convert"](state)

    assert got == {key: state[recipe.key] for key, recipe in recipes.items()}


def test_a_tied_key_may_be_missing():
    state = {"a": torch.ones(2), "b": torch.ones(2)}
    plan = plan_of({"x": A, "y": B}, state, ties={"b": "a"})

    assert loaded(export(plan))["convert"]({"b": state["b"]}).keys() == {"x", "y"}


def test_the_hook_converts_old_checkpoints_and_leaves_new_ones(project, refactors):
    size = "model.py::Net(depth=12)"
    old, other = project.build("Net(depth=12)"), project.build()
    for name in ("rename", "swap", "split", "renumber"):
        project.edit(*refactors[name])
    ckptfix.diff(f"HEAD:{size}", size).save("plan.json")

    code = project.run("export", "plan.json").out

    converter, new = loaded(code), project.build("Net(depth=12)")
    new.register_load_state_dict_pre_hook(converter["load_hook"])
    around = torch.nn.Sequential(new)
    for state in (torch.nn.Sequential(old).state_dict(), around.state_dict()):
        around.load_state_dict(state)
        torch.testing.assert_close(new(X), old(X))
    assert len(code.splitlines()) < 70
    with pytest.raises(ValueError, match="at that size"):
        converter["convert"](other.state_dict())
