"""Published libraries, fetched with pip into the user's cache folder on first use.

ckptfix reads a release's `sources`. Only the judges import it, through `run`, in an environment
that is kept apart from the project's own.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ckptfix-benchmarks"

TORCHVISION = "torchvision==0.29.1"
_FRAMEWORKS = {
    "torch": ["torch==2.14.1", TORCHVISION, "huggingface_hub", "pyyaml", "safetensors", "scipy"],
    "mindspore": ["mindspore==2.10.0", "numpy<2", "pyyaml", "tqdm"],
}
_PIP = ["-m", "pip", "install", "-qq", "--no-compile"]


def _installed(folder: Path, *arguments: str) -> Path:
    if not folder.exists():
        print(f"fetching {arguments[-1]}", file=sys.stderr)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            staging = Path(scratch, "release")
            pip = [sys.executable, *_PIP, "--no-warn-conflicts", "--target", str(staging)]
            subprocess.run([*pip, *arguments], check=True)
            staging.rename(folder)
    return folder


def sources(release: str) -> Path:
    """The folder with the files of a release, such as "timm==1.0.32", and nothing else."""
    return _installed(CACHE / "sources" / release.replace("==", "-"), "--no-deps", release)


def _importable(release: str) -> Path:
    # Each transformers needs its own tokenizers and hub client. The others need only a framework.
    if release.startswith("transformers=="):
        return _installed(CACHE / "complete" / release.replace("==", "-"), release)
    return sources(release)


def _python(framework: str) -> Path:
    folder = CACHE / "environments" / framework
    python, ready = folder / "bin" / "python", folder / "ready"
    if not ready.exists():
        print(f"setting up {folder}", file=sys.stderr)
        venv.create(folder, with_pip=True, symlinks=True)
        subprocess.run([python, *_PIP, *_FRAMEWORKS[framework]], check=True)
        ready.touch()
    return python


def run(releases: list[str], function: str, *arguments: Any) -> Any:
    """Call "module:function" where `releases` can be imported. Values travel as JSON."""
    framework = "mindspore" if any(each.startswith("mindcv==") for each in releases) else "torch"
    path = [ROOT, *(_importable(each) for each in releases if each != TORCHVISION)]
    with tempfile.TemporaryDirectory() as scratch:
        result = Path(scratch, "result.json")
        subprocess.run(
            [_python(framework), "-m", __name__, function, result],
            input=json.dumps(arguments, default=os.fspath).encode(),
            env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, path))},
            cwd=scratch,
            check=True,
        )
        return json.loads(result.read_text())


def remembered(name: str, releases: list[str], function: str, *arguments: Any) -> Any:
    """Like `run`, but only once: the result is kept in the cache under `name`."""
    path = CACHE / f"{name}.json"
    if not path.exists():
        result = run(releases, function, *arguments)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(result))
    return json.loads(path.read_text())


if __name__ == "__main__":
    import pkgutil

    called = pkgutil.resolve_name(sys.argv[1])
    Path(sys.argv[2]).write_text(json.dumps(called(*json.load(sys.stdin))))
