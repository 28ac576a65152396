"""Timing whole processes against one another. Linux only, for its figures of peak memory."""

import os
import resource
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Way:
    """One command, and what its runs took."""

    name: str
    command: list
    check: list | None = None  # A command that judges the output of the first run.
    limit: int | None = None  # Seconds of processor time after which a run is stopped.
    was_stopped: bool = False
    seconds: list[float] = field(default_factory=list)
    processor: list[float] = field(default_factory=list)
    megabytes: float = 0

    @property
    def least(self):
        return min(self.seconds)

    @property
    def median(self):
        return statistics.median(self.seconds)

    def run(self):
        with tempfile.TemporaryFile() as log:
            start = time.perf_counter()
            process = subprocess.Popen(
                self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
            if self.limit:
                resource.prlimit(process.pid, resource.RLIMIT_CPU, (self.limit, self.limit))
            _, process.returncode, usage = os.wait4(process.pid, 0)
            self.seconds.append(time.perf_counter() - start)
            self.was_stopped = bool(self.limit) and process.returncode == signal.SIGKILL
            if process.returncode and not self.was_stopped:
                log.seek(0)
                raise Failed(f"{' '.join(map(str, self.command))}\n{log.read().decode()[-2000:]}")
        self.processor.append(usage.ru_utime + usage.ru_stime)
        self.megabytes = max(self.megabytes, usage.ru_maxrss * 1024 / 1e6)


class Failed(Exception):
    pass


def python(*words):
    return [sys.executable, *words]


def ckptfix(*words):
    return python("-m", "ckptfix", *words)


def run(command):
    Way("", command).run()


def remove(path):
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


@dataclass
class Race:
    runs: int

    def __call__(self, *ways: Way, output: Path | None = None):
        """Run the ways in turns, each of which starts with the next of them."""
        for turn in range(self.runs):
            first = turn % len(ways)
            for way in ways[first:] + ways[:first]:
                if not way.was_stopped:
                    os.sync()
                    way.run()
                    if way.check and turn == 0 and not way.was_stopped:
                        run(way.check)
                    if output:
                        remove(output)
        return ways
