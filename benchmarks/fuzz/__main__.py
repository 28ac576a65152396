"""Fuzz ckptfix's own parsers with atheris (`pip install atheris`), one after another.

    python -m benchmarks.fuzz                    # each for ten minutes of processor time
    python -m benchmarks.fuzz zip --seconds 60

A finding is an input that raises anything but one of ckptfix's errors, takes too long, or leads to
an output that cannot be read. One is kept for each line that fails, and the run goes on. The inputs
that reached new code are kept too, so a later run starts where this one ended.
"""

import argparse
import os
import pkgutil
import resource
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from importlib import import_module
from pathlib import Path

PARSERS = ("zip", "pickle", "protobuf", "safetensors", "plan")
SLOW = 5  # Seconds of processor time for one input.
MEMORY = 2 << 30


class TooSlow(BaseException):
    pass


def too_slow(*_):
    raise TooSlow


def instrumented_target(name):
    import atheris

    with atheris.instrument_imports(include=["ckptfix"], enable_loader_override=False):
        for package in ("ckptfix.formats", "ckptfix.plans", "ckptfix.rewriting"):
            for module in pkgutil.iter_modules(import_module(package).__path__):
                import_module(f"{package}.{module.name}")
        from benchmarks.fuzz import targets
    return targets.plan if name == "plan" else targets.checkpoint


def fuzz(name, seconds, folder, scratch):
    """Run in this process, which it ends: libFuzzer itself can only count time on the clock."""
    import atheris

    target, path, found = instrumented_target(name), scratch / "input", set()
    tried, end = 0, time.process_time() + seconds

    def attempt(data):
        nonlocal tried
        tried += 1
        path.write_bytes(data)
        signal.setitimer(signal.ITIMER_VIRTUAL, SLOW)
        try:
            target(path)
        except (Exception, TooSlow) as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            place = f"{name}-{type(error).__name__}-{Path(frame.filename).stem}-{frame.lineno}"
            if place not in found:
                found.add(place)
                (folder / "findings" / place).write_bytes(data)
                print(f"{folder / 'findings' / place}: {error!a:.200}", flush=True)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        if time.process_time() > end:
            print(f"{name}: {tried:,} inputs in {seconds} s, {len(found)} findings", flush=True)
            os._exit(bool(found))

    signal.signal(signal.SIGVTALRM, too_slow)
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    flags = ["-max_len=8192", "-verbosity=0", f"-artifact_prefix={folder / 'findings'}/"]
    atheris.Setup([sys.argv[0], *flags, str(folder / name)], attempt)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parsers", nargs="*", metavar="PARSER", help=", ".join(PARSERS))
    parser.add_argument("--seconds", type=int, default=600, help="of processor time, for each")
    parser.add_argument("--folder", type=Path, default=Path("build/fuzz"), help="for the inputs")
    options = parser.parse_args()
    if unknown := set(options.parsers) - set(PARSERS):
        parser.error(f"there is no fuzzer for {min(unknown)}")
    if not (options.folder / "findings").exists():
        subprocess.run([sys.executable, "-m", "benchmarks.fuzz.seeds", options.folder], check=True)
        (options.folder / "findings").mkdir()
    failed = False
    for name in options.parsers or PARSERS:
        with tempfile.TemporaryDirectory() as scratch:
            if (child := os.fork()) == 0:
                fuzz(name, options.seconds, options.folder, Path(scratch))
            failed |= os.waitpid(child, 0)[1] != 0
    return failed


if __name__ == "__main__":
    sys.exit(main())
