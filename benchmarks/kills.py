"""Stop `ckptfix apply` at random moments, and check that nothing is lost.

python -m benchmarks.kills [COUNT]

Afterwards the source is as it was, and the output is whole or absent. With --in-place, the source
is either as it was or whole and new.
"""

import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import torch
from safetensors.torch import save_file

from benchmarks.releases import ROOT
from tests.rewriting.plans import noise, renaming

JOBS = [(src, dst) for src in ("model.pt", "folder") for dst in ("out", "--in-place")]


def contents(path):
    files = sorted(path.rglob("*")) if path.is_dir() else [path] * path.exists()
    return {str(each.relative_to(path)): each.read_bytes() for each in files}


def prepare():
    state = {f"w{n}": noise(1 << 20) for n in range(16)}
    os.makedirs("kept/folder")
    torch.save(state, "kept/model.pt")
    save_file(state, "kept/folder/model.safetensors")
    Path("kept/folder/config.json").write_text("{}")
    renaming(state).save("kept/plan.json")


def attempt(src, dst, delay=None, stop=signal.SIGKILL):
    """What the source and the output hold afterwards, and how long it ran."""
    shutil.rmtree("run", ignore_errors=True)
    shutil.copytree("kept", "run")
    command, start = [sys.executable, "-m", "ckptfix", "apply", "plan.json", src, dst], time.time()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd="run", **quiet) as process:
        if delay is not None:
            time.sleep(delay)
            process.send_signal(stop)
    return (contents(Path("run", src)), contents(Path("run/out"))), time.time() - start


def main(count):
    prepare()
    draw, outcomes = random.Random(0), Counter()
    finished = {job: attempt(*job) for job in JOBS}
    for _ in range(count):
        job = draw.choice(JOBS)
        whole, seconds = finished[job]
        stop = draw.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGINT])
        found, _ = attempt(*job, draw.uniform(0, seconds), stop)
        if found == (contents(Path("kept", job[0])), {}):
            outcomes["untouched, amid writing" if [*Path("run").glob(".*")] else "untouched"] += 1
        else:
            outcomes["finished" if found == whole else "LOST"] += 1
    print(f"of {count}:", ", ".join(f"{n} {outcome}" for outcome, n in outcomes.most_common()))
    return "LOST" in outcomes


if __name__ == "__main__":
    os.environ["PYTHONPATH"] = str(ROOT)
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 200))
