"""Folders as the DeBERTa package saves them, into an edited copy of it, with no arguments typed."""

from __future__ import annotations

import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks import releases
from benchmarks.published.command import refactored, require

HERE = "benchmarks.published.deberta"
SCRIPT = "DeBERTa/deberta/deberta.py"
WEIGHTS = "pytorch_model.bin"
CONFIG = {
    "hidden_size": 32,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "intermediate_size": 48,
    "vocab_size": 100,
    "max_position_embeddings": 32,
    "relative_attention": True,
    "position_buckets": 8,
    "position_biased_input": False,
    "pos_att_type": "p2c|c2p",
    "norm_rel_ebd": "layer_norm",
    "conv_kernel_size": 3,
}
EDITS = {
    "DeBERTa/deberta/bert.py": [
        (r"self\.LayerNorm", "self.norm"),
        (r"self\.self\b", "self.heads"),
        (r"self\.layer\b", "self.blocks"),
    ],
    "DeBERTa/deberta/disentangled_attention.py": [
        (r"self\.(pos_)?(q|k|v)(?:uery|ey|alue)_proj", r"self.\1\2"),
    ],
}


def _build(root: str) -> Any:
    import collections.abc
    from importlib import import_module
    from unittest.mock import MagicMock

    import numpy

    # The package is older than this Python and numpy, and imports tools that no model needs.
    vars(collections)["Sequence"] = collections.abc.Sequence
    vars(numpy)["int"] = int
    sys.modules.update(
        {name: MagicMock() for name in ("regex", "requests", "sentencepiece", "six")}
    )
    sys.path.insert(0, root)
    package = import_module("DeBERTa.deberta")
    return package.DeBERTa(package.ModelConfig.from_dict(CONFIG)).eval()


def _outputs(model: Any) -> list[float]:
    import torch

    tokens = torch.arange(24).view(2, 12)
    return model(tokens)[-1].flatten().tolist()


def save(root: str, beside: str, inside: str) -> list[float]:
    """Write one folder with the config beside the weights, and one with it inside their file."""
    import torch

    from benchmarks.published.torch_models import randomise

    model = randomise(_build(root))
    torch.save(model.state_dict(), Path(beside, WEIGHTS))
    Path(beside, "model_config.json").write_text(json.dumps(CONFIG))
    torch.save({**model.state_dict(), "config": CONFIG}, Path(inside, WEIGHTS))
    return _outputs(model)


def judge(root: str, folders: list[str], expected: list[float]) -> None:
    import torch

    for folder in map(Path, folders):
        model, state = _build(root), torch.load(folder / WEIGHTS)
        config = state.pop("config", None) or json.loads((folder / "model_config.json").read_text())
        model.load_state_dict(state)
        assert config == CONFIG and _outputs(model) == expected
        print(f"ok: {folder.name} keeps its config, loads strictly and gives equal outputs")


def main(scratch: Path) -> None:
    old = releases.sources("DeBERTa==0.1.12")
    new = shutil.copytree(old, scratch / "edited")
    for file, edits in EDITS.items():
        (new / file).write_text(refactored(old / file, edits))
    sources = [scratch / "beside", scratch / "inside"]
    fixed = [each.with_suffix(".fixed") for each in sources]
    for each in sources:
        each.mkdir()
    expected = releases.run([], f"{HERE}:save", old, *sources)
    for source, target in zip(sources, fixed):
        require(old / SCRIPT, new / SCRIPT, source, target)
    releases.run([], f"{HERE}:judge", new, fixed, expected)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
