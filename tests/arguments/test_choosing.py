"""Which class of a script is meant, and what the new one is given."""

import pytest

from ckptfix.errors import BadInput, Refusal
from tests.arguments.scripts import learned, names

PARTS = """
    class Block(nn.Module):
        def __init__(self, dim):
            super().__init__()
            self.inner = nn.Linear(dim, dim)

    class Net(nn.Module):
        def __init__(self, dim, depth=2):
            super().__init__()
            self.blocks = nn.ModuleList(Block(dim) for _ in range(depth))
            self.head = nn.Linear(dim, 3)
"""


def net(parameters, body, name="Net"):
    return f"""
    class {name}(nn.Module):
        def __init__(self, {parameters}):
            super().__init__()
            {body}
    """


def prefixed(prefix, state):
    return {prefix + key: shape for key, shape in state.items()}


@pytest.mark.parametrize("expression", ["Net(dim=5, depth=3)", "Block(dim=7)"])
def test_the_class_is_the_one_that_fits(script, expression):
    file = script(PARTS)

    assert learned(file, file.shapes(expression)).name == expression


def test_a_wrapper_and_other_state_dicts_are_looked_past(script):
    file = script(PARTS)
    task = {**prefixed("model.", file.shapes("Net(5, 1)")), "loss.weight": (3,)}

    assert learned(file, {"0.exp_avg": (5, 5)}, task).name == "Net(dim=5, depth=1)"


def test_a_tied_key_may_be_left_out(script):
    tied = "self.a, self.b = nn.Embedding(n, 4), nn.Linear(4, n); self.b.weight = self.a.weight"
    file = script(net("n", tied))

    assert learned(file, {"a.weight": (9, 4), "b.bias": (9,)}).name == "Net(n=9)"


def test_a_part_of_the_keys_is_enough_only_when_that_is_declared(script):
    file = script(PARTS)
    part = {key: shape for key, shape in file.shapes("Net(5, 3)").items() if "head" not in key}

    assert learned(file, part, partial=True).name == "Net(dim=5, depth=3)"
    with pytest.raises(Refusal, match=r"lacks 'head\.weight', 'head\.bias'.*--partial"):
        learned(file, part)


def test_a_block_that_fits_does_not_stand_in_for_a_model_that_does_not(script):
    file = script(PARTS)

    with pytest.raises(Refusal, match=r"holds 'extra\.weight', which the model lacks"):
        learned(file, {**file.shapes("Net(5)"), "extra.weight": (2,)})


def test_nor_for_one_that_cannot_be_built(script):
    saved = script(PARTS).shapes("Net(5)")
    file = script(PARTS + "            raise RuntimeError('no GPU')")

    with pytest.raises(Refusal, match=r"does not fit Net; only its part 'blocks\.0' fits Block"):
        learned(file, saved)


def test_a_typed_expression_is_never_adjusted(script):
    file = script(PARTS)

    with pytest.raises(Refusal, match=r"has the shape \[5, 5\], not \[6, 6\]"):
        learned(f"{file}::Net(6)", file.shapes("Net(5)"))


def test_a_misfit_points_to_code_that_was_not_followed(script):
    file = script("\n    import absent" + net("", "self.a = nn.PReLU(); absent.extend(self)"))

    with pytest.raises(Refusal, match=r"'b\.weight'.*\.py:8:\d+ that could not be followed"):
        learned(file, {"a.weight": (1,), "b.weight": (1,)})


def test_two_classes_that_fit_alike_are_listed(script):
    file = script("".join(net("n", "self.a = nn.PReLU(n)", name) for name in ("Actor", "Critic")))

    with pytest.raises(Refusal, match=r"several classes fit the checkpoint \(Actor, Critic\)"):
        learned(file, {"a.weight": (3,)})
    assert learned(file, {"a.weight": (3,)}, configs=[{"kinds": ["Actor"]}]).name == "Actor(n=3)"


def test_a_file_with_no_model_is_bad_input(script):
    with pytest.raises(BadInput, match="defines no model"):
        learned(script("x = 1"), {"a.weight": (3,)})


def test_a_renamed_root_is_the_counterpart(script):
    old, new = script(PARTS), script(PARTS.replace("Net", "Tower"))

    assert names(old, new, old.shapes("Net(5)")) == [("Net(dim=5)", "Tower(dim=5)")]


def test_several_new_roots_are_listed(script):
    old = script(PARTS)
    new = script(PARTS.replace("Net", "Tower") + net("", "self.a = nn.PReLU()", "Critic"))

    with pytest.raises(Refusal, match=r"no Net.*\(Tower, Critic\)"):
        names(old, new, old.shapes("Net(5)"))


def test_without_a_checkpoint_every_class_that_builds_is_paired(script):
    code = PARTS + net("", "raise NotImplementedError", "Abstract")

    found = names(script(code), script(code))

    assert [old.partition("(")[0] for old, _ in found] == ["Block", "Net"]
    assert all(old == new for old, new in found)


LAYER = "self.a = nn.Linear({}, {})"


@pytest.mark.parametrize(
    ("old_parameters", "saved", "new_parameters", "sizes", "expected"),
    [
        ("m=4, n=3", "Net(m=6)", "m=8, n=3", "m n", "Net(m=6)"),
        ("m=4, n=3", "Net()", "m=8, n=3", "m n", "Net()"),
        ("m=4, n=3", "Net()", "m, n", "m n", "Net(m=4, n=3)"),
        ("m, n", "Net(6, 9)", "outputs=1, inputs=1", "inputs outputs", "Net(outputs=9, inputs=6)"),
        ("m=4, n=3", "Net()", "inputs, outputs", "inputs outputs", "Net(inputs=4, outputs=3)"),
        ("m, n", "Net(6, 9)", "m, ratio=4.0", "m int(m*ratio)", "Net(m=6, ratio=1.5)"),
        ("m, n", "Net(6, 9)", "m, n, more=2", "m n*more", "Net(m=6, n=9)"),
    ],
    ids=[
        "by name",
        "a changed default holds",
        "an old default fills a required argument",
        "renamed",
        "only the new model needs them",
        "restated",
        "a new default holds if no old argument is left over",
    ],
)
def test_the_new_arguments(script, old_parameters, saved, new_parameters, sizes, expected):
    old = script(net(old_parameters, LAYER.format("m", "n")))
    new = script(net(new_parameters, LAYER.format(*sizes.split())))

    assert names(old, new, old.shapes(saved))[0][1] == expected


def test_typed_arguments_move_into_a_config(script):
    old = script(net("m, n, heads=8", LAYER.format("m", "n")))
    config = """
    class Config:
        def __init__(self, width=64, n=2, heads=8):
            self.width, self.n, self.heads = width, n, heads
    """
    new = script(config + net("config: Config", LAYER.format("config.width", "config.n")))

    assert names(f"{old}::Net(6, 9, heads=3)", new) == [
        ("Net(6, 9, heads=3)", "Net(config=Config(width=6, n=9, heads=3))")
    ]


def test_what_is_typed_for_the_new_model_holds_for_the_old_if_the_checkpoint_agrees(script):
    old, new = (script(PARTS.replace("depth=2", "depth=2, heads=8")) for _ in range(2))

    found = names(old, f"{new}::Net(5, depth=4, heads=5)", old.shapes("Net(5, 3)"))

    assert found == [("Net(dim=5, depth=3, heads=5)", "Net(5, depth=4, heads=5)")]
