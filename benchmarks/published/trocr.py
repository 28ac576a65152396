"""The conversion in examples/trocr, run as its README says."""

from __future__ import annotations

import runpy
import sys
import tempfile
from pathlib import Path

from benchmarks import releases
from benchmarks.published.command import require

HERE = "benchmarks.published.trocr"
EXAMPLE = releases.ROOT / "examples/trocr"
LIBRARIES = ["timm==1.0.32", "transformers==5.27.1", releases.TORCHVISION]
UNWANTED = ["--drop", "encoder.deit.head.*", "--drop", "decoder.version"]


def run_script(name: str, *arguments: str) -> None:
    sys.path.insert(0, str(EXAMPLE))
    sys.argv[1:] = arguments
    runpy.run_path(str(EXAMPLE / name), run_name="__main__")


def main(scratch: Path) -> None:
    source, fixed = scratch / "trocr.pt", scratch / "model.safetensors"
    releases.run(LIBRARIES, f"{HERE}:run_script", "make_checkpoint.py", source)
    # The libraries are not installed beside ckptfix, so it is told where they are.
    paths = [word for each in LIBRARIES for word in ("--path", releases.sources(each))]
    require(EXAMPLE / "old.py", EXAMPLE / "new.py", source, fixed, *UNWANTED, *paths)
    releases.run(LIBRARIES, f"{HERE}:run_script", "compare.py", source, fixed)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
