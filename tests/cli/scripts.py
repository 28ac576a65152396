"""Small PyTorch scripts, and the real framework as their judge."""

import runpy
from pathlib import Path

import torch

EXAMPLES = Path(__file__).parents[2] / "examples"
TWO_LAYERS = "self.a = nn.Linear(width, width); self.b = nn.Linear(width, width)"


def script(path, init=TWO_LAYERS, forward="self.b(self.a(x).relu())", arguments="width=4"):
    Path(path).write_text(
        "import torch\n"
        "from torch import nn\n"
        "class Net(nn.Module):\n"
        f"    def __init__(self, {arguments}):\n"
        "        super().__init__()\n"
        f"        {init}\n"
        "    def forward(self, x):\n"
        f"        return {forward}\n"
    )


def renamed(path, **others):
    init = "self.first = nn.Linear(width, width); self.last = nn.Linear(width, width)"
    script(path, init, "self.last(self.first(x).relu())", **others)


def build(path, **arguments):
    return runpy.run_path(str(path))["Net"](**arguments).eval()


def train(path, checkpoint, **arguments):
    """Stands in for training: saves a model whose every weight is random."""
    torch.manual_seed(0)
    model = build(path, **arguments)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    torch.save(model.state_dict(), checkpoint)
    return model


def agrees(model, path, state, x=None, **arguments):
    """Whether the script loads the state dict or file strictly, and computes what `model` does."""
    other = build(path, **arguments)
    other.load_state_dict(state if isinstance(state, dict) else torch.load(state))
    x = torch.randn(8, arguments.get("width", 4)) if x is None else x
    return torch.allclose(other(x), model(x), atol=1e-4)
