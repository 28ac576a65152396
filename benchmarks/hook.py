"""How long `ckptfix check` takes as a whole process, in a repository that holds timm.

    python -m benchmarks.hook              # the times
    python -m benchmarks.hook --install    # the hook, installed by pre-commit from this repository

Each time is the least of several runs, with that of the CPU (git's included) beside it.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.migrations import IDENTITY, commit_release
from benchmarks.releases import ROOT

RELEASE = "timm==1.0.32"
RUNS = 7

# A file, a text in it, its replacement, and the exit code that this should give.
EDITS = {
    "nothing": ("timm/version.py", "", "", 0),
    "training code": ("timm/scheduler/cosine_lr.py", "0.5 *", "0.25 *", 0),
    "a comment in a model": ("timm/models/swin_transformer.py", "class Swin", "# .\nclass Swin", 0),
    "Swin: harmless": (
        "timm/models/swin_transformer.py",
        "self.softmax(attn)",
        "attn.sigmoid()",
        0,
    ),
    "Swin: a rename": ("timm/models/swin_transformer.py", "self.reduction", "self.merge", 1),
    "Swin: in the outermost class": (
        "timm/models/swin_transformer.py",
        "self.patch_embed",
        "self.stem",
        1,
    ),
    "RegNet: harmless": ("timm/models/regnet.py", "self.act3(x)", "self.act3(x).tanh()", 0),
    "RegNet: a rename": ("timm/models/regnet.py", "self.conv3", "self.project", 1),
    "RegNet: in the outermost class": ("timm/models/regnet.py", "self.final_conv", "self.last", 1),
    "XCiT: harmless": ("timm/models/xcit.py", "x = self.act(x)", "x = x.relu()", 0),
    "XCiT: a rename": ("timm/models/xcit.py", "self.local_mp", "self.mixer", 1),
    "XCiT: in the outermost class": ("timm/models/xcit.py", "self.cls_attn_blocks", "self.tail", 1),
}


def _cpu() -> float:
    return os.times().children_user + os.times().children_system


def times(top: Path) -> None:
    commit_release(top, RELEASE)
    # As an installed package has it: compiled.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PYTHONPYCACHEPREFIX"] = str(top / ".git" / "compiled")
    for title, (name, old, new, wanted) in EDITS.items():
        text = (top / name).read_text()
        assert old in text, title
        (top / name).write_text(text.replace(old, new))
        subprocess.run(["git", "add", name], cwd=top, check=True)
        spans = []
        for _ in range(RUNS):
            start = time.perf_counter(), _cpu()
            command = [sys.executable, "-m", "ckptfix", "check", "--staged"]
            done = subprocess.run(command, cwd=top, capture_output=True, text=True, check=False)
            spans.append((time.perf_counter() - start[0], _cpu() - start[1]))
        wall, cpu = map(min, zip(*spans))
        wrong = f"  WRONG: exit {done.returncode}" * (done.returncode != wanted)
        lines = text.count("\n")
        print(f"{title:31}{lines:6} lines {wall:6.2f} s, CPU {cpu:.2f} s{wrong}", flush=True)
        (top / name).write_text(text)
        subprocess.run(["git", "add", name], cwd=top, check=True)


_MODEL = """\
from torch import nn

class Net(nn.Module):
    def __init__(self, width=8):
        super().__init__()
        self.fc = nn.Linear(width, 2)

    def forward(self, x):
        return self.fc(x).relu()
"""


def install(top: Path) -> None:
    """It downloads ckptfix's dependencies, as pre-commit makes an environment for the hook."""
    environment = {**os.environ, "PRE_COMMIT_HOME": str(top / ".git" / "hook-cache")}

    def run(*words: str) -> int:
        return subprocess.run(words, cwd=top, env=environment, check=False).returncode

    def commit(title: str, model: str, wanted: int) -> None:
        print(f"--- {title}", flush=True)
        (top / "model.py").write_text(model)
        run("git", "add", "-A")
        if run("git", *IDENTITY, "commit", "-qm", title) != wanted:
            sys.exit(f"WRONG: {title}")

    revision = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=ROOT, text=True).strip()
    config = f"repos:\n- repo: {ROOT.as_uri()}\n  rev: {revision}\n  hooks:\n  - id: ckptfix\n"
    (top / ".pre-commit-config.yaml").write_text(config)
    run("git", "init", "-q")
    run(sys.executable, "-m", "pre_commit", "install")
    commit("the first commit passes", _MODEL, 0)
    commit("another activation passes", _MODEL.replace("relu", "tanh"), 0)
    commit("a rename is blocked", _MODEL.replace("fc", "head"), 1)
    run(sys.executable, "-m", "ckptfix", "record")
    commit("with its migration, it passes", _MODEL.replace("fc", "head"), 0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        (install if "--install" in sys.argv else times)(Path(scratch).resolve())
