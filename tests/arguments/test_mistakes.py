"""What is said when the models are named wrongly, or the checkpoint is already the new one's."""

import pytest
import torch

import ckptfix
from ckptfix.analysis.arguments import learning

OLD = """
class Net(nn.Module):
    def __init__(self, depth=5):
        super().__init__()
        self.blocks = nn.Sequential(*(nn.Linear(3, 3) for _ in range(depth)))

    def forward(self, x):
        return self.blocks(x)
"""


@pytest.fixture
def files(script, tmp_path):
    old, new = script(OLD), script(OLD.replace("blocks", "layers"))
    torch.save(old.build("Net(2)").state_dict(), tmp_path / "a.pt")
    return str(old), str(new), tmp_path / "a.pt"


def test_fixing_twice_is_safe_at_any_size(files):
    assert not ckptfix.fix(*files, in_place=True).up_to_date
    assert ckptfix.fix(*files, in_place=True).up_to_date


def test_models_in_the_wrong_order(files):
    old, new, checkpoint = files
    with pytest.raises(ckptfix.Refusal, match="name the old model first"):
        ckptfix.diff(new, old, checkpoint)


@pytest.mark.parametrize(
    ("ending", "said"), [(":Net", r"write .*\.py::Net"), ("::Net(depth=2", "never closed")]
)
def test_a_slip_in_naming_a_model(files, ending, said):
    with pytest.raises(ckptfix.BadInput, match=said):
        ckptfix.diff(files[0] + ending, files[1])


@pytest.fixture
def begun(monkeypatch):
    """The script and the class of each model whose arguments were looked for."""
    calls, begin = [], learning.begin

    def counting(program, name, evidence):
        calls.append((program.spec.file, name))
        return begin(program, name, evidence)

    monkeypatch.setattr(learning, "begin", counting)
    return calls


def test_a_misfit_with_keys_of_the_old_code_is_not_tried_on_the_new(files, begun):
    old, new, checkpoint = files
    torch.save(torch.load(checkpoint) | {"stale.ids": torch.ones(2)}, checkpoint)

    with pytest.raises(ckptfix.Refusal, match=r"--drop stale\.ids"):
        ckptfix.diff(old, new, checkpoint)
    assert begun == [(old, "Net")]


def test_a_class_that_a_config_names_is_begun_once(files, begun):
    old, new, checkpoint = files

    assert ckptfix.diff(old, new, checkpoint, config={"class": "Net"}).old.name == "Net(depth=2)"
    assert begun == [(old, "Net")]


def test_a_new_flag_may_explain_a_checkpoint_that_has_the_old_keys(script, tmp_path):
    old = script(OLD)
    flagged = OLD.replace("depth=5", "depth=5, legacy=False").replace(
        "self.blocks = nn.Sequential(*(nn.Linear(3, 3) for _ in range(depth)))",
        "self.add_module('blocks' if legacy else 'layers', "
        "nn.Sequential(*(nn.Linear(3, 3) for _ in range(depth)))); self.head = nn.Linear(3, 1)",
    )
    new = script(flagged)
    torch.save(new.build("Net(2, True)").state_dict(), tmp_path / "a.pt")

    with pytest.raises(ckptfix.Refusal, match="it fits the new model"):
        ckptfix.diff(str(old), str(new), tmp_path / "a.pt")
