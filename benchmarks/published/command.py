"""What the checks share: running ckptfix as a user would, and getting its inputs."""

from __future__ import annotations

import re
import shlex
import subprocess
import sys
import time
from os import PathLike
from pathlib import Path

from benchmarks import releases

PATIENCE = 300  # Seconds.


def ckptfix(*arguments: str | PathLike[str]) -> subprocess.CompletedProcess[str]:
    """Run the command line with no terminal. Its two streams are joined in `stdout`."""
    return subprocess.run(
        [sys.executable, "-m", "ckptfix", *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        cwd=releases.ROOT,
        timeout=PATIENCE,
    )


def require(*arguments: str | PathLike[str], exit_code: int = 0) -> str:
    """Show a command, run it, and stop the check unless it ends as expected."""
    print("$ ckptfix", shlex.join(map(str, arguments)), flush=True)
    start = time.perf_counter()
    done = ckptfix(*arguments)
    if done.returncode != exit_code:
        sys.exit(f"{done.stdout}\nFAILED: exit {done.returncode}, where {exit_code} was expected")
    print(f"exit {exit_code} after {time.perf_counter() - start:.1f} s", flush=True)
    return done.stdout


def weights(repository: str) -> Path:
    """A published model.safetensors, with its config.json beside it."""
    from huggingface_hub import snapshot_download

    wanted = ["model.safetensors", "config.json"]
    return Path(snapshot_download(repository, allow_patterns=wanted), wanted[0])


def refactored(original: Path, edits: list[tuple[str, str]]) -> str:
    """A file's text after substitutions, each of which must apply."""
    text = original.read_text()
    for pattern, replacement in edits:
        text, count = re.subn(pattern, replacement, text, flags=re.DOTALL)
        if not count:
            raise ValueError(f"{original} has no {pattern}")
    return text
