import pytest
import torch

from ckptfix import fix


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


@pytest.fixture
def fixed():
    """Save something with torch, apply a plan to the file, and load the result."""

    def run(plan, content, **options):
        torch.save(content, "old.pt")
        fix.apply(plan, "old.pt", "new.pt", fix.Options(force=True, **options))
        return torch.load("new.pt", weights_only=False)

    return run
