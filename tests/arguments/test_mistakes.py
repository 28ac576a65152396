"""What is said when the models are named wrongly, or the checkpoint is already the new one's."""

import pytest
import torch

import ckptfix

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
