"""Recorded migrations, applied to real checkpoints and judged by the models' outputs."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file

import ckptfix

X = torch.randn(2, 5, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
SIZES = ["Net()", "Net(width=20, depth=11, heads=5)", "Net(width=4, depth=1, heads=1)"]


def saved(project, path, expression="Net()"):
    """Save a random model, and return its outputs."""
    model = project.build(expression)
    torch.save(model.state_dict(), path)
    return model(X)


def outputs(project, state, expression="Net()"):
    model = project.build(expression)
    model.load_state_dict(state if isinstance(state, dict) else torch.load(state))
    return model(X)


def refactor(project, edit, *flags):
    project.edit(*edit)
    assert project.run("check").code == 1
    project.record(*flags)
    assert project.run("check") == (0, "", "")
    project.commit()


def test_a_checkpoint_of_every_commit_and_size_survives_five_refactors(
    project, refactors, tmp_path
):
    expected = {}
    for age, edit in enumerate([*refactors.values(), None]):
        for number, size in enumerate(SIZES):
            path = tmp_path / f"{age}-{number}.pt"
            expected[path] = age, size, saved(project, path, size)
        if edit:
            refactor(project, edit)

    for path, (age, size, wanted) in expected.items():
        done = project.run("upgrade", path, "-o", tmp_path / "out")
        if age in (1, 2):  # Before and after the swap, which leaves no trace.
            assert done.code == 1 and "--from 0001_rename_head or --from 0002" in done.err
            done = project.run("upgrade", path, "-o", tmp_path / "out", "--from", age)
        assert done.code == 0, done
        assert ("up to date" in done.out) == (age == 5)
        torch.testing.assert_close(outputs(project, tmp_path / "out" / path.name, size), wanted)
    assert project.run("check", "--against", "HEAD~5") == (0, "", "")

    path = tmp_path / "5-1.pt"
    assert (tmp_path / "out" / path.name).read_bytes() == path.read_bytes()
    for version in (3, 0):
        assert project.run("upgrade", path, "--in-place", "--to", version).code == 0
        project.git("checkout", f"HEAD~{5 - version}", "model.py")
        torch.testing.assert_close(outputs(project, path, SIZES[1]), expected[path][2])


def test_a_stamp_keeps_a_swap_from_being_applied_twice(project, refactors, tmp_path):
    model, path = project.build(), tmp_path / "old.safetensors"
    save_file(model.state_dict(), path)
    refactor(project, refactors["swap"])

    assert project.run("upgrade", path, "--in-place").code == 1
    assert project.run("upgrade", path, "--in-place", "--from", "0").code == 0
    for again in ([], ["--from", "0"]):
        assert "up to date" in project.run("upgrade", path, "--in-place", *again).out
    refactor(project, refactors["swap"])
    assert project.run("upgrade", path, "--in-place").code == 0
    torch.testing.assert_close(outputs(project, load_file(path)), model(X))


def test_training_goes_on_as_it_would_have(project, refactors, tmp_path):
    def step(model, optimizer):
        optimizer.zero_grad()
        model(X).square().sum().backward()
        optimizer.step()

    size, path = "Net(width=12, depth=3)", tmp_path / "training.pt"
    old = project.build(size)
    optimizer = torch.optim.SGD(old.parameters(), lr=0.001, momentum=0.9)
    step(old, optimizer)
    torch.save({"model": old.state_dict(), "optimizer": optimizer.state_dict()}, path)
    step(old, optimizer)
    for name in ("reorder", "split"):
        refactor(project, refactors[name])

    assert project.run("upgrade", path, "--in-place").code == 0

    new, checkpoint = project.build(size), torch.load(path)
    optimizer = torch.optim.SGD(new.parameters(), lr=0.001, momentum=0.9)
    new.load_state_dict(checkpoint["model"])
    optimizer.load_state_dict(checkpoint["optimizer"])
    step(new, optimizer)
    torch.testing.assert_close(new(X), old(X))


def test_a_value_that_no_shape_shows_is_asked_for(project, tmp_path):
    size, path = "Net(width=30, depth=3, heads=5)", tmp_path / "old.pt"
    wanted = saved(project, path, size)
    per_head = "self.qkv(h).unflatten(-1, (self.heads, 3, -1)).transpose(-2, -3).flatten(-2)"
    refactor(project, ("self.qkv(h).chunk(3, dim=-1)", f"{per_head}.unbind(-2)"))

    done = project.run("upgrade", path, "--in-place", "--from", 0)
    assert done.code == 1 and "--set heads=N" in done.err
    done = project.run("upgrade", path, "--in-place", "--from", 0, "--set", "heads=7")
    assert done.code == 1 and "not a whole number" in done.err
    (tmp_path / "config.json").write_text('{"heads": 3, "width": 6}')
    assert "--set heads=N" in project.run("upgrade", path, "--in-place", "--from", 0).err
    (tmp_path / "config.json").write_text('{"heads": 5, "width": 30}')
    assert project.run("upgrade", path, "--in-place", "--from", 0).code == 0
    torch.testing.assert_close(outputs(project, path, size), wanted)


def test_a_size_at_which_the_code_does_something_else_is_refused(project, tmp_path):
    saved(project, tmp_path / "deep.pt", "Net(depth=9)")
    loop = "for block in self.layers[::-1] if len(self.layers) > self.limit else self.layers:"
    edit = ("self.blocks =", "self.limit = 99 if depth < 7 else 0\n        self.layers =")
    refactor(project, (*edit, "for block in self.blocks:", loop))

    done = project.run("upgrade", tmp_path / "deep.pt", "-o", tmp_path / "out")

    assert done.code == 1 and "depth" in done.err
    assert not (tmp_path / "out").exists()


def test_a_swap_is_not_skipped_for_a_size_that_it_does_not_cover(project, refactors, tmp_path):
    path = tmp_path / "deep.pt"
    saved(project, path, "Net(depth=4)")
    project.edit("range(depth)", "range(2)")
    project.commit()
    refactor(project, refactors["swap"])
    project.edit("range(2)", "range(depth)")
    project.commit()
    refactor(project, refactors["rename"])

    assert "--from 0 or" in project.run("upgrade", path, "--in-place").err
    done = project.run("upgrade", path, "--in-place", "--from", 0)
    assert done.code == 1 and "not shown to cover" in done.err
    assert "model.py::Net model.py::Net SRC DST" in done.err


def test_answers_hold_at_other_depths(project, tmp_path):
    path, size = tmp_path / "old.pt", "Net(depth=6)"
    wanted = saved(project, path, size)
    gate = "self.heads = heads\n        self.gate = nn.Parameter(torch.ones(width))"
    project.edit(
        "self.heads = heads", gate, "return x + self.down", "return x + self.gate * self.down"
    )
    done = project.run("record")
    assert done.code == 1 and "--fresh blocks.0.gate" in done.out and not project.migrations

    project.record("--fresh", "blocks.0.gate", "--fresh", "blocks.1.gate")

    assert project.run("check").code == 0
    assert "left for the new code" in project.run("upgrade", path, "--in-place").out
    assert "up to date" in project.run("upgrade", path, "--in-place").out
    gates = {f"blocks.{i}.gate": torch.ones(8) for i in range(6)}
    torch.testing.assert_close(outputs(project, torch.load(path) | gates, size), wanted)


def test_a_deliberate_break_is_not_crossed(project, refactors, tmp_path):
    saved(project, tmp_path / "before.pt")
    edit = ("nn.Linear(width, 3)", "nn.Sequential(nn.Linear(width, 5), nn.Linear(5, 3))")
    refactor(project, edit, "--break", "a deeper head")
    wanted = saved(project, tmp_path / "after.pt")
    refactor(project, refactors["rename"])

    done = project.run("upgrade", tmp_path / "before.pt", tmp_path / "after.pt", "--in-place")

    assert done.code == 1 and "on purpose (a deeper head)" in done.err
    torch.testing.assert_close(outputs(project, tmp_path / "after.pt"), wanted)


def test_a_deliberate_change_of_behaviour_rewrites_nothing(project, refactors, tmp_path):
    path = tmp_path / "old.pt"
    saved(project, path)
    before = path.read_bytes()
    refactor(project, refactors["swap"], "--as-is", "they were called in the wrong order")

    assert "up to date" in project.run("upgrade", path, "--in-place").out
    assert path.read_bytes() == before
    project.edit(*refactors["rename"])
    assert "its keys changed" in project.run("record", "--as-is", "no").err


def test_a_model_keeps_its_history_when_its_class_is_renamed_and_moved(
    project, refactors, tmp_path
):
    wanted = saved(project, tmp_path / "old.pt")
    refactor(project, refactors["rename"])
    project.edit("class Net", "class Former")
    project.git("mv", "model.py", "former.py")
    assert project.run("check").code == 0
    project.commit()
    project.edit(*refactors["split"], name="former.py")
    project.record()

    assert project.run("upgrade", tmp_path / "old.pt", "--in-place").code == 0
    model = project.build("Former()", "former.py")
    model.load_state_dict(torch.load(tmp_path / "old.pt"))
    torch.testing.assert_close(model(X), wanted)


def test_a_module_that_cannot_be_followed_moves_whole(project, refactors, tmp_path):
    project.edit(
        "nn.Linear(4, width)",
        "elsewhere.Stem(width)",
        "import torch\n",
        "import torch, elsewhere\n",
    )
    project.commit()
    project.edit("self.embed", "self.stem")
    done = project.run("check")
    assert done.code == 0 and done.out.count("\n") == 1 and "embed.* is now stem.*" in done.out
    project.record()
    layout = json.loads(next(project.top.glob("weight_migrations/*")).read_text())
    assert "embed.*" in layout["models"][0]["before"]["keys"]
    project.git("stash")
    project.edit("elsewhere.Stem(width)", "nn.Sequential(nn.Linear(4, width))", ", elsewhere", "")
    state = project.build().state_dict()

    new = ckptfix.upgrade_state_dict(state, "weight_migrations")

    assert new.keys() == {key.replace("embed", "stem") for key in state}
    assert new["stem.0.weight"] is state["embed.0.weight"]


def test_a_state_dict_is_upgraded_in_memory_behind_any_prefix(project, refactors):
    model = project.build(SIZES[1])
    for name in ("split", "rename"):
        refactor(project, refactors[name])
    wrapped = {f"module.{key}": value for key, value in model.state_dict().items()}

    state = ckptfix.upgrade_state_dict(wrapped, project.top / "weight_migrations")

    state = {key.removeprefix("module."): value for key, value in state.items()}
    torch.testing.assert_close(outputs(project, state, SIZES[1]), model(X))
    assert ckptfix.upgrade_state_dict(state, "weight_migrations").keys() == state.keys()
    with pytest.raises(ckptfix.Refusal, match="not a checkpoint of any model"):
        ckptfix.upgrade_state_dict(torch.nn.Linear(2, 2).state_dict(), "weight_migrations")


@pytest.mark.parametrize("merge_into", ["main", "feature"])
def test_two_branches_that_each_added_a_migration(project, refactors, tmp_path, merge_into):
    wanted = saved(project, tmp_path / "old.pt")
    project.git("checkout", "-qb", "feature")
    refactor(project, refactors["split"])
    project.git("checkout", "-q", "main")
    refactor(project, refactors["rename"])
    project.git("checkout", "-q", merge_into)
    project.git("merge", "--no-commit", "feature" if merge_into == "main" else "main")

    for command in (["check"], ["record"], ["upgrade", tmp_path / "old.pt", "--in-place"]):
        done = project.run(*command)
        assert done.code == 1 and "ckptfix record --against BRANCH" in done.err
    project.record("--against", "main")

    assert project.migrations == ["0001_rename_head", "0002_split_qkv"]
    assert project.run("check").code == 0
    project.commit()
    assert project.run("upgrade", tmp_path / "old.pt", "--in-place").code == 0
    torch.testing.assert_close(outputs(project, tmp_path / "old.pt"), wanted)


def test_flags_are_covered_together_and_a_backbone_gets_its_own_entry(project, refactors, tmp_path):
    task = """
class Task(nn.Module):
    def __init__(self, width=8, gain=False, shift=False):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(3)) if gain else 1
        self.shift = nn.Parameter(torch.ones(3)) if shift else 0
        self.net = Net(width)

    def forward(self, x):
        return self.net(x) * self.gain + self.shift
"""
    project.edit("return self.head(x)\n", f"return self.head(x)\n{task}")
    project.commit()
    sizes = {"task.pt": "Task(12, gain=True, shift=True)", "net.pt": SIZES[1]}
    wanted = {name: saved(project, tmp_path / name, size) for name, size in sizes.items()}
    refactor(project, (*refactors["split"], "self.gain", "self.scale"))

    assert project.run("upgrade", *(tmp_path / name for name in sizes), "--in-place").code == 0

    for name, size in sizes.items():
        torch.testing.assert_close(outputs(project, tmp_path / name, size), wanted[name])


def test_numbers_that_cannot_be_varied_must_be_confirmed(project, refactors, tmp_path):
    project.edit("heads=2", "more={'heads': 2}", "Block(width, heads)", "Block(width, **more)")
    project.commit()
    saved(project, tmp_path / "old.pt", "Net(more={'heads': 4})")
    refactor(project, refactors["split"])

    done = project.run("upgrade", tmp_path / "old.pt", "--in-place")

    assert done.code == 1 and "--set 'more=" in done.err
