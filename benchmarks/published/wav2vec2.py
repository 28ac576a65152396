"""The published wav2vec2, from transformers 4.29.2's weight norm to that of 5.27.1."""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

from benchmarks import releases
from benchmarks.published.command import require, weights

JUDGES = "benchmarks.published.transformers_models"
OLD, NEW = "transformers==4.29.2", "transformers==5.27.1"
FILE = "transformers/models/wav2vec2/modeling_wav2vec2.py"
NAME, INPUT = "Wav2Vec2ForCTC", [1, 16000]
ABSENT = ["wav2vec2.masked_spec_embed"]  # The published file lacks it.


def main(scratch: Path) -> None:
    published, fixed = weights("facebook/wav2vec2-base-960h"), scratch / "model.safetensors"
    scripts = [f"{releases.sources(each) / FILE}::{NAME}" for each in (OLD, NEW)]
    question = require(*scripts, published, fixed, exit_code=1)
    if "masked_spec_embed" not in question or "--partial" not in question or fixed.exists():
        sys.exit(f"{question}\nFAILED: it should name the absent key and offer --partial")
    require(*scripts, published, fixed, "--partial")
    old = releases.run([OLD], f"{JUDGES}:logits", NAME, published, published, INPUT, ABSENT)
    releases.run([NEW], f"{JUDGES}:judge", NAME, published, fixed, INPUT, ABSENT, old)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
