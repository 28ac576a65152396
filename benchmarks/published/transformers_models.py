"""Loading a checkpoint into transformers without its conversion rules. This runs beside it."""

from __future__ import annotations

from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file

from benchmarks.published.torch_models import require_close


def logits(
    name: str, published: str, weights: str, shape: list[int], absent: list[str]
) -> list[float]:
    """What a class computes from a seeded input. The file may lack only the `absent` keys."""
    maker = getattr(transformers, name)
    config = maker.config_class.from_json_file(Path(published).with_name("config.json"))
    model = maker(config).eval()
    missing, unexpected = model.load_state_dict(load_file(weights), strict=False)
    assert missing == absent and not unexpected, (missing, unexpected)
    torch.manual_seed(0)
    with torch.no_grad():
        return model(torch.randn(*shape)).logits.flatten().tolist()


def judge(
    name: str, published: str, fixed: str, shape: list[int], absent: list[str], old: list[float]
) -> None:
    new = logits(name, published, fixed, shape, absent)
    difference = require_close(torch.tensor(new), torch.tensor(old))
    before, after = load_file(published).keys(), load_file(fixed).keys()
    changed = f"{len(after - before)} of {len(after)} keys changed"
    print(f"ok: {changed}; the logits differ by at most {difference:.1e}")
