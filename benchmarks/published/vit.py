"""The published ViT, from transformers 4.57.1 to 5.27.1, with nothing typed but two files."""

from __future__ import annotations

import tempfile
from pathlib import Path

from benchmarks import releases
from benchmarks.published.command import require, weights

JUDGES = "benchmarks.published.transformers_models"
REPOSITORY = "google/vit-base-patch16-224"
OLD, NEW = "transformers==4.57.1", "transformers==5.27.1"
FILE = "transformers/models/vit/modeling_vit.py"
NAME, INPUT = "ViTForImageClassification", [1, 3, 224, 224]


def main(scratch: Path) -> None:
    published = weights(REPOSITORY)
    scripts = [releases.sources(each) / FILE for each in (OLD, NEW)]
    require(*scripts, published, scratch / "model.safetensors")
    require(*scripts, f"hf://{REPOSITORY}", scratch / "folder")
    old = releases.run([OLD], f"{JUDGES}:logits", NAME, published, published, INPUT, [])
    for fixed in (scratch / "model.safetensors", scratch / "folder/model.safetensors"):
        releases.run([NEW], f"{JUDGES}:judge", NAME, published, fixed, INPUT, [], old)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
