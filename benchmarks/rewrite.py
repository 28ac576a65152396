"""Time `ckptfix apply` beside `cp` and each library's own load and save, as whole processes.

    python benchmarks/rewrite.py rename      # 2 GiB in each format
    python benchmarks/rewrite.py split transpose
    python benchmarks/rewrite.py many        # 10,000 and 100,000 small tensors
    python benchmarks/rewrite.py large       # one file of 5 GiB, and 10 GiB of shards

Runs are interleaved and their order rotates. Every output of ckptfix is checked once, by loading
it with its library. Linux only, for its figures of peak memory.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from ckptfix.plan import Plan, Rule, Side
from ckptfix.recipes import Permute, Slice, Take, shape_of

LIBRARIES = {".safetensors": "safetensors", ".pt": "torch", ".ckpt": "MindSpore"}


class Case(NamedTuple):
    change: str
    suffix: str  # "" is a folder of safetensors shards.
    count: int
    shape: tuple[int, int]
    has_peer: bool = True


def cases(name, gibibytes):
    count, shape = round(gibibytes * 32), (4096, 2048)  # 32 MiB of float32.
    if name == "many":
        return [Case("rename", s, n, (4, 4), False) for s in LIBRARIES for n in (10_000, 100_000)]
    if name == "large":
        return [Case("rename", ".pt", 160, shape, False), Case("rename", "", 320, shape, False)]
    suffixes = LIBRARIES if name == "rename" else (".safetensors", ".pt")
    return [Case(name, suffix, count, shape) for suffix in suffixes]


def old_key(number):
    return f"layers.{number // 100}.experts.{number % 100}.weight"


def recipes(case, key):
    new, half = key.replace("layers", "blocks"), case.shape[0] // 2
    if case.change == "split":
        runs = {"gate": range(half), "up": range(half, 2 * half)}
        return {f"{new}_{part}": Slice(Take(key), 0, (run,)) for part, run in runs.items()}
    return {new: Permute(Take(key), (1, 0)) if case.change == "transpose" else Take(key)}


def by_hand(case, key, value):
    """What a careful script would do to one tensor."""
    new, half = key.replace("layers", "blocks"), case.shape[0] // 2
    if case.change == "split":
        return {f"{new}_gate": value[:half], f"{new}_up": value[half:]}
    return {new: value.T.contiguous() if case.change == "transpose" else value}


def load(path):
    if path.suffix == ".ckpt":
        import mindspore

        return mindspore.load_checkpoint(str(path))
    if path.suffix == ".pt":
        import torch

        return torch.load(path, mmap=True)
    from safetensors.torch import load_file

    files = sorted(path.glob("*.safetensors")) if path.is_dir() else [path]
    return {key: value for file in files for key, value in load_file(file).items()}


def save(state, path):
    if path.suffix == ".ckpt":
        import mindspore

        mindspore.save_checkpoint([{"name": k, "data": v} for k, v in state.items()], str(path))
    elif path.suffix == ".pt":
        import torch

        torch.save(state, path)
    else:
        from safetensors.torch import save_file

        save_file(state, path)


# The steps below run in processes of their own, so that this one stays small.


def prepare(case, folder):
    import numpy as np

    if case.suffix == ".ckpt":
        from mindspore import Tensor as from_numpy
    else:
        from torch import from_numpy
    noise = np.random.default_rng(0).random(case.shape, np.float32)
    src, keys = folder / f"old{case.suffix}", [old_key(number) for number in range(case.count)]
    places = {key: f"{number // 32}.safetensors" for number, key in enumerate(keys)}
    if case.suffix:
        save({key: from_numpy(noise + number) for number, key in enumerate(keys)}, src)
    else:
        src.mkdir()
        (src / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
        for name in set(places.values()):
            numbers = [number for number, key in enumerate(keys) if places[key] == name]
            save({keys[number]: from_numpy(noise + number) for number in numbers}, src / name)
    shapes = dict.fromkeys(keys, case.shape)
    rules = {new: Rule(r, "moved") for key in keys for new, r in recipes(case, key).items()}
    made = {key: shape_of(rule.recipe, shapes) for key, rule in rules.items()}
    framework = "mindspore" if case.suffix == ".ckpt" else "torch"
    old, new = (Side("Net()", framework, each, parameters=tuple(each)) for each in (shapes, made))
    Plan(old, new, rules).save(folder / "plan.json")


def changed(case, folder):
    state = load(folder / f"old{case.suffix}")
    return {k: v for key, value in state.items() for k, v in by_hand(case, key, value).items()}


def peer(case, folder):
    save(changed(case, folder), folder / f"new{case.suffix}")


def check(case, folder):
    expected, found = changed(case, folder), load(folder / f"new{case.suffix}")
    assert found.keys() == expected.keys()
    assert all((found[key].numpy() == value.numpy()).all() for key, value in expected.items())


STEPS = {step.__name__: step for step in (prepare, peer, check)}


def run(command):
    """Seconds and peak megabytes."""
    with tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, status
        if status:
            log.seek(0)
            sys.exit(f"{command} failed:\n{log.read().decode()}")
    return seconds, usage.ru_maxrss * 1024 / 1e6


def measure(case, folder, runs):
    def step(name):
        return [sys.executable, __file__, "--step", json.dumps([name, case, str(folder)])]

    src, dst = (folder / f"{stem}{case.suffix}" for stem in ("old", "new"))
    ways = {
        "ckptfix": [sys.executable, "-m", "ckptfix", "apply", folder / "plan.json", src, dst],
        "cp": ["cp", "-r", src, dst],
    }
    if case.has_peer:
        ways[LIBRARIES[case.suffix]] = step("peer")
    run(step("prepare"))
    results, names = {name: [] for name in ways}, list(ways)
    for turn in range(runs):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            os.sync()
            results[name].append(run(ways[name]))
            if name == "ckptfix" and turn == 0:
                run(step("check"))
            shutil.rmtree(dst) if dst.is_dir() else dst.unlink()
    return results


def show(case, results):
    size = case.count * case.shape[0] * case.shape[1] * 4 / 2**30
    print(f"\n{case.change}, {case.suffix or 'shards'}, {case.count:,} tensors, {size:.2f} GiB")
    print(f"{'':12}{'least s':>9}{'median s':>10}{'x ckptfix':>16}{'peak MB':>9}")
    times = {name: [seconds for seconds, _ in runs] for name, runs in results.items()}
    for name, runs in results.items():
        least, median = min(times[name]), statistics.median(times[name])
        ratios = least / min(times["ckptfix"]), median / statistics.median(times["ckptfix"])
        peak = max(megabytes for _, megabytes in runs)
        print(f"{name:12}{least:9.2f}{median:10.2f}{ratios[0]:9.2f}{ratios[1]:7.2f}{peak:9.0f}")


def main():
    if sys.argv[1:2] == ["--step"]:
        name, (change, suffix, count, shape, has_peer), folder = json.loads(sys.argv[2])
        return STEPS[name](Case(change, suffix, count, tuple(shape), has_peer), Path(folder))
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "work", nargs="+", choices=["rename", "split", "transpose", "many", "large"]
    )
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--gibibytes", type=float, default=2)
    parser.add_argument("--folder", help="where the files are made, to try another file system")
    options = parser.parse_args()
    for name in options.work:
        for case in cases(name, options.gibibytes):
            with tempfile.TemporaryDirectory(dir=options.folder) as folder:
                show(case, measure(case, Path(folder), options.runs))


if __name__ == "__main__":
    main()
