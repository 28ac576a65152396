"""Scramble the census's real models, and check that ckptfix finds each weight again.

python -m benchmarks.scrambled [GLOB ...] [--each N] [-v]

The scrambled libraries are kept in the cache. A model counts only if its real library builds the
scrambled code with the expected keys and, where it can run the original, runs it too.
"""

import argparse
import inspect
import json
import random
import re
import shutil
import sys
from collections import Counter
from importlib import import_module

from benchmarks import releases, scrambling
from benchmarks.scrambling import opaque, scramble

VERDICTS = ("right", "asked", "WRONG", "crashed", "left out")
FOLDERS = {"timm": ["models", "layers"], "torchvision": ["models", "ops"], "mindcv": ["models"]}
# The frameworks' own layers use these names.
RESERVED = {
    *("weight", "bias", "running_mean", "running_var", "num_batches_tracked", "out_proj"),
    *("in_proj_weight", "in_proj_bias", "parametrizations", "original0", "original1"),
}
RESERVED_IN_MINDSPORE = {"gamma", "beta", "moving_mean", "moving_variance", "embedding_table"}


def survey(root, calls):
    """Runs beside the real library: each model's keys, and whether its forward pass works."""
    sys.path.insert(0, root)
    found = {}
    for call in calls:
        file, expression = call.split("::")
        try:
            namespace = vars(import_module(file.removesuffix(".py").replace("/", ".")))
            found[call] = _try_out(expression, namespace, file.partition("/")[0])
        except Exception as error:
            found[call] = {"keys": [], "failure": repr(error)[:200]}
    return found


def _try_out(expression, namespace, library):
    if library == "mindcv":
        return {"keys": [each.name for each in eval(expression, namespace).get_parameters()]}
    import torch

    try:
        with torch.device("meta"):
            model = eval(expression, namespace)
    except (NotImplementedError, RuntimeError):  # The constructor reads the values of a tensor.
        model = eval(expression, namespace).to("meta")
    found = {"keys": list(model.state_dict())}
    size = getattr(model, "pretrained_cfg", {}).get("input_size", (3, 224, 224))
    reads_text = getattr(model, "main_input_name", "") == "input_ids"
    try:
        with torch.device("meta"), torch.no_grad():
            model.eval()(torch.zeros(1, 8, dtype=int) if reads_text else torch.zeros(1, *size))
    except Exception as error:
        found["failure"] = type(error).__name__
    return found


class Library:
    """A release beside its scrambled copy."""

    def __init__(self, name, release, every):
        self.name, self.release = name, release
        self.source = releases.sources(release)
        rules = opaque(inspect.getsource(scrambling))  # Other rules need another copy.
        self.copy = releases.CACHE / "scrambled" / f"{self.source.name}-{rules}"
        segments = {part for each in every for key in each.shapes for part in key.split(".")}
        reserved = RESERVED | (RESERVED_IN_MINDSPORE if name == "mindcv" else set())
        self.names = {each for each in segments if each.isidentifier()} - reserved
        self.originals = {opaque(each): each for each in self.names}
        if not self.copy.exists():
            self._write(every)

    def call(self, subject):
        return subject.model.removeprefix(f"{self.source}/")

    def _write(self, every):
        staging = self.copy.with_name(self.copy.name + ".partial")
        shutil.copytree(self.source, staging, dirs_exist_ok=True)
        folders = [staging / self.name / each for each in FOLDERS.get(self.name, ())]
        files = {file for folder in folders for file in folder.rglob("*.py")}
        for file in files or {staging / self.call(each).partition("::")[0] for each in every}:
            file.write_text(scramble(file.read_text("utf-8"), self.names), "utf-8")
        staging.rename(self.copy)

    def surveyed(self, root, subjects):
        kept = self.copy.with_name(f"{root.name}.json")
        known = json.loads(kept.read_text()) if kept.exists() else {}
        if calls := [self.call(each) for each in subjects if self.call(each) not in known]:
            known |= releases.run([self.release], "benchmarks.scrambled:survey", root, calls)
            kept.write_text(json.dumps(known))
        return known

    def original(self, key):
        return ".".join(self.originals.get(part, part) for part in key.split("."))

    def flaw(self, subject, before, after):
        """Why the scrambled model is no true refactor of the original, if it is not."""
        if sorted(map(self.original, after["keys"])) != sorted(subject.shapes):
            return after.get("failure", "its keys differ")
        if after.get("failure") != before.get("failure"):
            return f"its forward pass ends in {after.get('failure')}"
        return "no key changed" if set(after["keys"]) == set(subject.shapes) else None

    def judge(self, subject, keys):
        import ckptfix
        from benchmarks.census.scoring import OutOfTime, last_words, patience
        from ckptfix.recipes import Take

        try:
            with patience():
                new = f"{self.copy}/{self.call(subject)}"
                plan = ckptfix.diff(subject.model, new, paths=subject.paths)
        except ckptfix.CkptfixError as error:
            return "asked", [f"{error.where}: {error.cause}"]
        except (Exception, OutOfTime) as error:
            return "crashed", [last_words(error)]
        if plan.questions:
            return "asked", [self.readable(each.message) for each in plan.questions]

        def is_right(key):
            recipe, wanted = getattr(plan.rules.get(key), "recipe", None), self.original(key)
            first = subject.ties.get
            return isinstance(recipe, Take) and first(recipe.key, recipe.key) == first(
                wanted, wanted
            )

        wrong = [key for key in dict.fromkeys([*keys, *plan.rules]) if not is_right(key)]
        said = [self.readable(f"{key} = {plan.rules.get(key)}") for key in wrong]
        return "WRONG" if wrong else "right", said

    def readable(self, message):
        return re.sub(r"\bz[0-9a-f]{7}\b", lambda x: f"~{self.originals.get(x[0], x[0])}", message)


def main():
    from benchmarks.census import subjects

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("only", nargs="*", default=["*"], help="globs, as 'timm/*' or 'Bert*'")
    parser.add_argument("--each", type=int, default=45, help="the most models of one library")
    parser.add_argument("-v", "--verbose", action="store_true", help="print commands and more")
    options = parser.parse_args()
    counts = {}
    for name, release in subjects.RELEASES.items():
        chosen = subjects.chosen(name, options.only, held_out=False)
        by_file = {each.model.partition("::")[0]: each for each in reversed(chosen)}
        if not by_file:
            continue
        chosen = random.Random(name).sample(list(by_file.values()), len(by_file))[: options.each]
        library = Library(name, release, subjects.built_by(release))
        befores, afters = (library.surveyed(x, chosen) for x in (library.source, library.copy))
        for subject in chosen:
            before, after = (each[library.call(subject)] for each in (befores, afters))
            flaw = library.flaw(subject, before, after)
            verdict, said = ("left out", [flaw]) if flaw else library.judge(subject, after["keys"])
            counts.setdefault(name, Counter())[verdict] += 1
            for line in said[: 6 if options.verbose else 1]:
                print(f"{verdict:9}{subject.name} ({len(said)}): {line:.260}", flush=True)
            if said and options.verbose:
                paths = "".join(f" --path {each}" for each in subject.paths)
                new = f"{library.copy}/{library.call(subject)}"
                print(f"  ckptfix diff '{subject.model}' '{new}'{paths}")
    total = sum(counts.values(), Counter())
    for name, count in {**counts, "all": total}.items():
        print(f"{name:13}" + ", ".join(f"{count[each]} {each}" for each in VERDICTS))
    return bool(total["WRONG"] or total["crashed"])


if __name__ == "__main__":
    sys.exit(main())
