"""What is timed. Each part yields rows of the table."""

import json
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

from benchmarks import releases
from benchmarks.speed import scripts
from benchmarks.speed.libraries import Case
from benchmarks.speed.report import Row, Target
from benchmarks.speed.timing import Way, ckptfix, python, run

BARE = "python -c pass"
_WIDTH, _PER_GIBIBYTE = 2048, 32  # A tensor has 32 MiB.

# A file, its format, and the script that `fix` must beat by some factor.
_FORMATS = [
    ("a.safetensors", "safetensors", 2.2),
    ("a.pt", "torch", 3.5),
    ("a.ckpt", "MindSpore", 9),
    ("a.pth", "torch legacy", None),
    ("a.pdparams", "Paddle", None),
    ("a.npz", "npz", None),
]


class Bench:
    """A case's scripts, checkpoint and plan in a folder, and the ways to rewrite it."""

    def __init__(self, case, folder):
        self.case, self.plan = case, folder / "plan.json"
        self.src, self.dst = folder / case.file, folder / f"new-{case.file}"
        self.scripts = [scripts.write(folder, x, case.framework) for x in (case.old, case.new)]
        run(self._step("prepare", self.src))

    def _step(self, name, *paths):
        return python("-m", "benchmarks.speed.libraries", name, json.dumps(self.case), *paths)

    def diff(self):
        return Way(
            "diff", ckptfix("diff", *self.scripts, "--checkpoint", self.src, "-o", self.plan)
        )

    def apply(self, checked=True):
        if not self.plan.exists():
            self.diff().run()
        check = self._step("check", self.dst) if checked else None
        return Way("apply", ckptfix("apply", self.plan, self.src, self.dst), check)

    def fix(self, checked=False):
        check = self._step("check", self.dst) if checked else None
        return Way("fix", ckptfix(*self.scripts, self.src, self.dst), check)

    def cp(self):
        return Way("cp", ["cp", "-r", "--reflink=never", self.src, self.dst])

    def by_hand(self, library):
        return Way(f"{library} load and save", self._step("by_hand", self.src, self.dst))


@contextmanager
def _bench(case, folder):
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        yield Bench(case, Path(scratch))


def _sized(file, gibibytes, *forms):
    return Case(file, max(1, round(gibibytes * _PER_GIBIBYTE / 4)), 4, _WIDTH, *forms)


def _bare():
    return Way(BARE, python("-c", "pass"))


def commands(race, options):
    """Each command and API call on a model of 16 tensors: what it costs to start."""
    with _bench(Case("a.pt", 4, 4, 16), options.folder) as bench:
        (old, new), src, dst, plan = bench.scripts, bench.src, bench.dst, bench.plan
        calls = {
            "ckptfix.diff()": "ckptfix.diff(old, new, src)",
            "ckptfix.fix()": "ckptfix.fix(old, new, src, dst)",
            "Plan.load().apply()": "ckptfix.Plan.load(plan).apply(src, dst)",
        }
        start = "import sys, ckptfix; old, new, src, dst, plan = sys.argv[1:]; "
        bare, *ways = race(
            _bare(),
            Way("--help", ckptfix("--help")),
            Way("show CHECKPOINT", ckptfix("show", src)),
            Way("show MODEL", ckptfix("show", old)),
            bench.diff(),
            bench.apply(checked=False),
            bench.fix(),
            Way("export", ckptfix("export", plan)),
            *(Way(k, python("-c", start + v, old, new, src, dst, plan)) for k, v in calls.items()),
            output=dst,
        )
    for way in ways:
        yield Row(
            f"`{way.name}`, small", way, bare, Target(5) if way.name == "--help" else Target()
        )


def rename(race, options):
    """Every tensor of a large file gets a new key, in each format."""
    gibibytes = 2 * options.scale
    for file, name, factor in _FORMATS:
        with _bench(_sized(file, gibibytes), options.folder) as bench:
            others = (bench.fix(), bench.by_hand(name)) if factor else ()
            apply, cp, *_ = race(bench.apply(), bench.cp(), *others, output=bench.dst)
        work = f"{gibibytes:g} GiB rename, {name}"
        yield Row(f"`apply`, {work}", apply, cp, Target(1.15, megabytes=60))
        if factor:
            yield Row(f"`fix`, {work}", *others, Target(1 / factor))


def rearrange(race, options):
    """Every tensor of a large file is split, fused or transposed."""
    gibibytes = 2 * options.scale
    for forms, file, name in [
        (("fused", "split"), "a.safetensors", "safetensors"),
        (("split", "fused"), "a.safetensors", "safetensors"),
        (("fused", "transposed"), "a.pt", "torch"),
    ]:
        with _bench(_sized(file, gibibytes, *forms), options.folder) as bench:
            ways = race(bench.apply(), bench.by_hand(name), output=bench.dst)
        yield Row(f"`apply`, {gibibytes:g} GiB {forms[1]}, {name}", *ways, Target(1 / 2, 300))


def _experts(depth, src, dst, checked):
    """The ways to rewrite a mixture of experts, once it has been saved."""
    step = python("-m", "benchmarks.speed.experts")
    src.parent.mkdir()
    run([*step, "prepare", str(depth), src])
    plan, *both = (src.with_name(name) for name in ("plan.json", "old.py", "new.py"))
    name, check = f"{1000 * depth:,} tensors", [*step, "check", str(depth), dst]
    return {
        "apply": Way(name, ckptfix("apply", plan, src, dst), check if checked else None),
        "fix": Way(name, ckptfix(*both, src, dst), check if checked else None, limit=60),
    }


def many(race, options):
    """A mixture of experts with 100,000 small tensors, against one with 10,000."""
    depth = max(1, round(10 * options.scale))
    for file, name, _ in _FORMATS[:3]:
        with tempfile.TemporaryDirectory(dir=options.folder) as scratch:
            dst = Path(scratch, file)
            large = _experts(10 * depth, Path(scratch, "large", file), dst, checked=False)
            small = _experts(depth, Path(scratch, "small", file), dst, checked=True)
            for command in ("apply", "fix") if name == "safetensors" else ("apply",):
                ours, tenth = race(large[command], small[command], output=dst)
                target = Target(12, megabytes=12 * tenth.megabytes, seconds=15)
                yield Row(f"`{command}`, {ours.name}, {name}", ours, tenth, target)


def large(race, options):
    """Shards of 10 GiB, and one file over 4 GiB."""
    for file, name, size in (("shards", "in shards", 10), ("a.pt", "in one torch file", 4.25)):
        work = f"{size * options.scale:g} GiB {name}"
        with _bench(_sized(file, size * options.scale), options.folder) as bench:
            ways = race(bench.fix(checked=True), bench.cp(), output=bench.dst)
            shown = race(Way("show", ckptfix("show", bench.src)), _bare())
        yield Row(f"`fix`, {work}", *ways, Target(megabytes=150))
        yield Row(f"`show`, {work}", *shown, Target(12))


_BUILD = """\
import sys
from benchmarks import releases
for release in sys.argv[1:]:
    releases.run([release], "benchmarks.speed.libraries:build_vit")
"""


def real(race, options):
    """transformers' ViT in two releases, against importing both and building both models."""
    both = "transformers==4.57.1", "transformers==5.27.1"
    model = "transformers/models/vit/modeling_vit.py::ViTForImageClassification(ViTConfig())"
    folders, building = [releases.sources(each) for each in both], python("-c", _BUILD, *both)
    run(building)  # It fetches both, and leaves their bytecode.
    ways = race(
        Way("diff", ckptfix("diff", *(f"{folder}/{model}" for folder in folders))),
        Way("importing and building both", building),
    )
    yield Row("`diff`, ViT from transformers 4.57.1 to 5.27.1", *ways, Target(1 / 3))


def sharing(race, options):
    """A rename in the folder of --xfs, where the output shares its blocks with the source."""
    if options.xfs:
        gibibytes = 4 * options.scale
        with _bench(_sized("a.safetensors", gibibytes), options.xfs) as bench:
            (apply,) = race(bench.apply(), output=bench.dst)
            before = shutil.disk_usage(options.xfs).used
            bench.apply().run()
            grown = max(0, shutil.disk_usage(options.xfs).used - before) / 1e6
        work = f"`apply`, {gibibytes:g} GiB rename on XFS, taking {grown:.1f} MB more disk"
        yield Row(work, apply, None, Target(seconds=0.3))


PARTS = {x.__name__: x for x in (commands, rename, rearrange, many, large, real, sharing)}
