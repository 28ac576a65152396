"""Judge ckptfix on generated refactors, with PyTorch as the judge.

python -m benchmarks.generated --cases 5000
python -m benchmarks.generated --seed 17 --shrink --dump FOLDER
"""

import sys
from argparse import ArgumentParser
from collections import Counter, defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from tests.generated.cases import draw, make, shrink
from tests.generated.judge import dump, judge

KINDS = ("right", "asked", "wrong", "crashed")


def table(title, rows):
    print(f"\n| {title} | Cases | {' | '.join(kind.title() for kind in KINDS)} |")
    print("|---" * (len(KINDS) + 2) + "|")
    for name, counts in sorted(rows.items()):
        print(f"| {name} | {counts.total()} | {' | '.join(str(counts[k]) for k in KINDS)} |")


def survey(seeds, folder, listed):
    families, refactors, lasts = (defaultdict(Counter) for _ in range(3))
    for seed in seeds:
        case = make(draw(seed))
        verdict = judge(case, folder)
        families[case.family][verdict.kind] += 1
        if case.last:
            lasts[case.last][verdict.kind] += 1
        else:
            for name in set(case.refactors):
                refactors[name][verdict.kind] += 1
        if verdict.kind in listed:
            edits = "+".join(filter(None, [*case.refactors, case.last]))
            detail = " ".join(verdict.detail.split())[-200:]
            print(f"{seed} {verdict.kind} [{case.family}] {edits}: {detail}", flush=True)
    table("Family", families)
    table("Pure refactors that include", refactors)
    table("Last edit", lasts)
    return any(counts["wrong"] or counts["crashed"] for counts in families.values())


def examine(seed, folder, smallest, target):
    recipe = draw(seed)
    kind = judge(make(recipe), folder).kind
    if smallest:
        recipe = shrink(recipe, lambda other: judge(make(other), folder).kind == kind)
    case = make(recipe)
    print(recipe, *judge(case, folder), sep="\n")
    if target:
        print("ckptfix diff", *map(repr, dump(case, target)))
        torch.save(case.old.state, target / "old.pt")
        torch.save(case.new.state, target / "answer.pt")
    return kind != "right"


def main():
    parser = ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--cases", type=int, default=5000, help="how many seeds to try")
    add("--start", type=int, default=0, help="the first seed")
    add("--list", nargs="*", choices=KINDS, default=KINDS[2:], help="verdicts to list by seed")
    add("--seed", type=int, nargs="+", help="look at these cases only")
    add("--shrink", action="store_true", help="with --seed: find a smaller case that ends alike")
    add("--dump", type=Path, metavar="FOLDER", help="with --seed: keep each case in FOLDER/SEED")
    given = parser.parse_args()
    torch.set_num_threads(1)
    with TemporaryDirectory() as scratch:
        if not given.seed:
            return survey(range(given.start, given.start + given.cases), Path(scratch), given.list)
        failed = [
            examine(seed, Path(scratch), given.shrink, given.dump and given.dump / str(seed))
            for seed in given.seed
        ]
        return any(failed)


if __name__ == "__main__":
    sys.exit(main())
