"""Check that `verify` passes right checkpoints, and fails them once two weights are swapped.

python -m benchmarks.verified CORPUS [GLOB ...]

CORPUS holds `edits/*/case.json`, and `cases.py` to build, run and judge them. The right checkpoint
is the case's own answer, so the matcher has no part in the result.
"""

import random
import sys
from argparse import ArgumentParser
from collections import Counter
from fnmatch import fnmatchcase
from importlib import import_module
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from safetensors.numpy import save_file

from ckptfix import Refusal
from ckptfix.verify import Input, Settings, Subject, processes, verify
from tests.verify.nearby import start_here


def verdict(case, src, state, start, typed=True):
    """The status that `verify` gives to `state` as the new model's checkpoint."""
    dst = src.with_name("new.safetensors")
    save_file(state, dst)
    inputs = [Input(tuple(x["shape"]), "int64" if "high" in x else "float32") for x in case.inputs]
    fresh = [glob for flag, glob in zip(case.flags, case.flags[1:]) if flag == "--fresh"]
    old, new = (
        Subject(model, model.partition("::")[2], file, file.name)
        for model, file in ((case.old, src), (case.new, dst))
    )
    try:
        return verify(old, new, Settings(inputs if typed else (), fresh=fresh), start).status
    except Refusal as refusal:
        return f"refused ({refusal.cause})"


def swaps(case, cases, answer):
    """States with two same-shaped weights swapped, where the corpus's judge sees other outputs."""
    runtime = cases.RUNTIMES[case.group]()
    model = cases.build(case.new, case.folder)
    if case.group == "mindspore":
        own = {each.name: each for each in model.get_parameters()}
    else:
        own = model.state_dict()
    assign = {
        "torch": lambda tensor, values: tensor.copy_(runtime.torch.from_numpy(values)),
        "mindspore": lambda tensor, values: tensor.set_data(runtime.ms.Tensor(values)),
        "paddle": lambda tensor, values: tensor.set_value(values),
    }[case.group]

    def outputs(state):
        for key, values in state.items():
            assign(own[key], values)
        return runtime.run(model, case._arrays())

    expected = outputs(answer)
    floats = [key for key, values in answer.items() if values.dtype.kind == "f"]
    pairs = [(a, b) for a, b in combinations(floats, 2) if answer[a].shape == answer[b].shape]
    for a, b in random.Random(case.name).sample(pairs, len(pairs)):
        state = answer | {a: answer[b], b: answer[a]}
        if not all(map(cases.close, outputs(state), expected)):
            yield f"{a} and {b}", state


def main():
    parser = ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path)
    parser.add_argument("globs", nargs="*", default=["*"])
    parser.add_argument("--swaps", type=int, default=5, help="how many to try in each case")
    parser.add_argument("--processes", action="store_true", help="use real child processes (slow)")
    given = parser.parse_args()
    sys.dont_write_bytecode = True
    sys.path.append(str(given.corpus.resolve()))
    cases, start = import_module("cases"), processes.start if given.processes else start_here
    counts = Counter()
    for path in sorted(given.corpus.resolve().glob("edits/*/case.json")):
        case = cases.Edit(path.parent)
        if case.must_refuse or not any(fnmatchcase(case.name, glob) for glob in given.globs):
            continue
        with TemporaryDirectory() as scratch:
            src = Path(scratch, "old" + case.suffix)
            case.write_old(src)
            answer = {
                key: np.array(np.asarray(x), order="C") for key, x in case.answer(src).items()
            }
            right, guessed = (verdict(case, src, answer, start, typed) for typed in (True, False))
            counts.update(
                {"cases": 1, "passed": right == "same", "without --input": guessed == "same"}
            )
            if not right == guessed == "same":
                print(f"{case.name}: {right}; without --input: {guessed}", flush=True)
            tried = list(zip(range(given.swaps), swaps(case, cases, answer)))
            counts["cases with a swap"] += bool(tried)
            for _, (keys, state) in tried:
                status = verdict(case, src, state, start)
                counts.update({"swaps": 1, "caught": status == "different"})
                if status != "different":
                    print(f"{case.name}: {status} with {keys} swapped", flush=True)
    print(", ".join(f"{name}: {count}" for name, count in counts.items()))
    return not 0 < counts["passed"] == counts["cases"] or counts["caught"] < counts["swaps"]


if __name__ == "__main__":
    sys.exit(main())
