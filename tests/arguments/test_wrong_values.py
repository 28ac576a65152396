"""A value that was typed or configured, and with which the constructor fails."""

import json

import pytest
import torch

import ckptfix
from tests.arguments.scripts import learned

OLD = """
class Block(nn.Module):
    def __init__(self, dim=8, heads=2):
        super().__init__()
        assert dim % heads == 0, "heads must divide dim"
        self.fc = nn.Linear(dim, dim)

    def forward(self, x):
        return self.fc(x).tanh()

class Net(nn.Module):
    def __init__(self, width=8, depth=3, heads=2, out=5, act="relu"):
        super().__init__()
        self.blocks = nn.Sequential(*[Block(width, heads) for _ in range(depth)])
        self.act = {"relu": nn.ReLU, "gelu": nn.GELU}[act]()
        self.head = nn.Linear(width, out)

    def forward(self, x):
        return self.head(self.act(self.blocks(x)))
"""
NEW = OLD.replace("blocks", "layers")
WITH_EXTRA = NEW.replace("depth=3", "depth=3, extra=0").replace("(depth)", "(depth + extra)")


@pytest.fixture
def files(script):
    return str(script(OLD)), str(script(NEW))


@pytest.mark.parametrize(
    "entry",
    [
        'depth="n/a"', "depth=None", "depth=2.5", "depth=[2]", 'out="n/a"', "out=2.5", "out=-1",
        "heads=0", "heads=5", 'act="tanh"',
    ],
)  # fmt: skip
def test_the_wrong_entry_of_a_config_is_named(files, entry):
    config = {"width": 9, "heads": 3, "epochs": "many"} | eval(f"dict({entry})")

    with pytest.raises(ckptfix.BadInput) as caught:
        ckptfix.diff(*files, config=config)

    assert (caught.value.where.path, "leave" in caught.value.remedy) == (files[0], True)
    assert caught.value.cause.startswith(f"Net cannot be built with {entry}: ")


def test_a_required_argument_can_be_wrong_too(script):
    file = script(OLD.replace("width=8, depth=3", "width, depth"))

    with pytest.raises(ckptfix.BadInput, match='with depth="n/a": '):
        learned(f"{file}::Net", configs=[{"depth": "n/a"}])


def test_a_value_is_not_blamed_for_a_size_that_was_guessed(script):
    file = script(OLD.replace("width=8", "width"))

    assert learned(f"{file}::Net", configs=[{"heads": 7}]).name.startswith("Net(width=")


def test_an_argument_that_only_the_new_model_has(script):
    old, new = str(script(OLD)), str(script(WITH_EXTRA))

    with pytest.raises(ckptfix.BadInput, match=f'{new}.*with extra="n/a": '):
        ckptfix.diff(old, new, config={"extra": "n/a"})


@pytest.mark.parametrize("endings", [("::Net(depth='n/a')", ""), ("", "::Net(depth='n/a')")])
def test_a_wrong_value_that_was_typed_is_named(files, endings):
    with pytest.raises(ckptfix.BadInput, match='with depth="n/a": '):
        ckptfix.diff(*(file + ending for file, ending in zip(files, endings)))


def test_a_value_that_only_the_new_code_takes_may_be_typed_for_it(script):
    old, new = script(OLD), script(NEW.replace('"gelu"', '"smooth"'))

    plan = ckptfix.diff(str(old), f"{new}::Net(depth=2, act='smooth')")

    assert plan.old.name == "Net(depth=2)"


def test_a_config_need_not_suit_a_part_on_its_own(files):
    plan = ckptfix.diff(*files, config={"width": 9, "heads": 3, "dim": "wide"})

    assert (plan.old.name, plan.questions) == ("Net(width=9, heads=3)", ())


def test_a_value_may_leave_a_size_open(script):
    file = script(
        OLD.replace("Linear(width, out)", "Linear(width, 5) if out else nn.LazyLinear(5)")
    )

    assert learned(f"{file}::Net", configs=[{"out": None}]).name == "Net(out=None)"


def test_a_value_is_not_blamed_for_code_that_cannot_be_followed(script):
    failing = "self.extra = nn.Linear(1, 1, 1, 1, 1, 1, 1) if out > 6 else None; self.head ="
    file = script(OLD.replace("self.head =", failing))

    assert learned(f"{file}::Net", configs=[{"out": 7}]).name == "Net(out=7)"


@pytest.mark.parametrize("entry", [{"depth": "n/a"}, {"out": "n/a"}, {"act": "tanh"}])
def test_a_wrong_entry_beside_a_checkpoint_is_passed_over(script, tmp_path, entry):
    old, new, name = script(OLD), script(NEW), "Net(width=9, depth=2, heads=3)"
    before, after, x = old.build(name), new.build(name), torch.randn(4, 9)
    torch.save(before.state_dict(), tmp_path / "a.pt")
    (tmp_path / "config.json").write_text(json.dumps({"width": 9, "heads": 3} | entry))

    plan = ckptfix.diff(str(old), str(new), tmp_path / "a.pt")
    plan.apply(tmp_path / "a.pt", tmp_path / "b.pt")

    after.load_state_dict(torch.load(tmp_path / "b.pt"))
    assert (plan.old.name, after(x).equal(before(x))) == (name, True)
