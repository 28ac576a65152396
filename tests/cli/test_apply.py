import json
import os
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tests.plan.plans import as_lists, plan_of, rows, run

SHAPES = {"a": (2, 2), "b": (2, 2), "qk": (4, 2)}
SWAP = plan_of(SHAPES, {"a": "b", "b": "a", "qk": "qk"})
SPLIT = plan_of(SHAPES, {"x": "a", "b": "b", "q": rows("qk", 0, 2), "k": rows("qk", 2, 4)})


def checkpoint(path, seed=0):
    random = np.random.default_rng(seed)
    tensors = {key: random.random(shape, np.float32) for key, shape in SHAPES.items()}
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    save_file(tensors, path)
    return tensors


def holds(path, tensors):
    return as_lists(load_file(path)) == as_lists(tensors)


def statuses(result):
    return [each["status"] for each in json.loads(result.out)["checkpoints"]]


@pytest.mark.parametrize("plan", [SWAP, SPLIT], ids=["swap", "split"])
def test_a_saved_plan_is_applied_and_undone(ckptfix, plan):
    plan.save("plan.json")
    tensors = checkpoint("old.safetensors")

    forth = ckptfix("apply", "plan.json", "old.safetensors", "new.safetensors")
    back = ckptfix("apply", "--reverse", "plan.json", "new.safetensors", "back.safetensors")

    assert (forth.code, back.code, forth.err) == (0, 0, "")
    assert forth.out.startswith("written: new.safetensors (safetensors, ")
    assert holds("new.safetensors", run(plan, tensors))
    assert holds("back.safetensors", tensors)


def test_a_plan_that_cannot_be_undone_writes_nothing(ckptfix):
    plan_of(SHAPES, {"a": "a", "b": "b"}, dropped={"qk": "--drop"}).save("plan.json")
    checkpoint("new.safetensors")

    result = ckptfix("apply", "--reverse", "plan.json", "new.safetensors", "back.safetensors")

    assert result.code == 1
    assert result.err.startswith("error: qk: this tensor cannot be restored")
    assert not Path("back.safetensors").exists()


def test_a_swap_in_place_is_never_made_twice(ckptfix):
    SWAP.save("plan.json")
    saved = {name: checkpoint(name, seed) for seed, name in enumerate(["1.st", "2.st"])}
    ckptfix("apply", "plan.json", "1.st", "--in-place")

    result = ckptfix("apply", "plan.json", *saved, "--in-place")

    assert result.code == 0
    assert result.out.splitlines()[-1] == "2 checkpoints: 1 up to date, 1 written"
    assert all(holds(name, run(SWAP, tensors)) for name, tensors in saved.items())


def test_checkpoints_of_one_name_keep_the_folders_that_tell_them_apart(ckptfix):
    SPLIT.save("plan.json")
    first, second = checkpoint("runs/a/last.st", 1), checkpoint("runs/b/last.st", 2)

    result = ckptfix("apply", "plan.json", "runs/a/last.st", "runs/b/last.st", "-o", "out")

    assert result.code == 0
    assert holds("out/a/last.st", run(SPLIT, first))
    assert holds("out/b/last.st", run(SPLIT, second))


def test_one_failure_leaves_the_rest_to_go_on_and_a_second_run_finishes_the_work(ckptfix):
    SWAP.save("plan.json")
    saved = {name: checkpoint(name, seed) for seed, name in enumerate(["1.st", "2.st", "3.st"])}
    os.truncate("2.st", 100)
    command = ["apply", "plan.json", *saved, "-o", "out", "--format", "json"]

    first = ckptfix(*command)
    checkpoint("2.st", 1)
    second = ckptfix(*command)

    assert (first.code, statuses(first)) == (2, ["written", "failed", "written"])
    assert json.loads(first.err)["error"]["where"] == "2.st"
    assert (second.code, statuses(second)) == (0, ["already written", "written", "already written"])
    assert all(holds(f"out/{name}", run(SWAP, tensors)) for name, tensors in saved.items())


@pytest.mark.parametrize("change", ["source", "plan"])
def test_an_output_from_another_source_or_plan_is_neither_kept_quietly_nor_lost(ckptfix, change):
    SWAP.save("plan.json")
    checkpoint("last.st")
    ckptfix("apply", "plan.json", "last.st", "-o", "out")
    earlier = Path("out/last.st").read_bytes()
    if change == "plan":
        SPLIT.save("plan.json")
    else:
        checkpoint("last.st", seed=1)
        os.utime("last.st", (1, 1))

    result = ckptfix("apply", "plan.json", "last.st", "-o", "out")

    assert (result.code, "--force" in result.err) == (2, True)
    assert Path("out/last.st").read_bytes() == earlier


def test_no_output_takes_the_place_of_another_source(ckptfix):
    SWAP.save("plan.json")
    checkpoint("x.st")
    tensors = checkpoint("out/x.st", seed=1)

    result = ckptfix("apply", "plan.json", "x.st", "out/x.st", "-o", "out", "--force")

    assert (result.code, "clash" in result.err) == (2, True)
    assert holds("out/x.st", tensors)


@pytest.mark.parametrize("place", [[], ["new.st"], ["-o", "out"], ["--in-place"]])
def test_a_dry_run_writes_nothing(ckptfix, place):
    SWAP.save("plan.json")
    tensors = checkpoint("old.st")

    result = ckptfix("apply", "plan.json", "old.st", *place, "--dry-run")

    assert (result.code, result.out.startswith("would write: ")) == (0, True)
    assert sorted(os.listdir()) == ["old.st", "plan.json"]
    assert holds("old.st", tensors)


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        (["1.st"], "--in-place"),
        (["1.st", "2.st", "3.st"], "add -o DIR or --in-place"),
        (["1.st", "-o", "out", "--in-place"], "give only one"),
    ],
)
def test_where_to_write_is_never_guessed(ckptfix, words, remedy):
    SWAP.save("plan.json")
    checkpoint("1.st")

    result = ckptfix("apply", "plan.json", *words)

    assert (result.code, remedy in result.err) == (2, True)
