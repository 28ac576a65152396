"""No order of `upgrade`, `fix` and `apply` makes a change twice, or passes one over."""

import json
from pathlib import Path

import pytest
import torch

import ckptfix
from tests.migrations.test_upgrade import X, outputs, refactor, saved

SIZE = "Net(width=16, heads=4)"
PER_HEAD = (
    "self.qkv(h).chunk(3, dim=-1)",
    "self.qkv(h).unflatten(-1, (self.heads, 3, -1)).transpose(-2, -3).flatten(-2).unbind(-2)",
)
RIGHT = ("--from", 1, "--set", "heads=4")


@pytest.fixture
def wanted(project, refactors):
    """A rename and then a shuffle. `v0.pt` and `v1.pt` hold one model, whose outputs these are."""
    result = saved(project, "v0.pt", SIZE)
    refactor(project, refactors["rename"])
    assert project.run("upgrade", "v0.pt", "-o", "first").code == 0
    torch.save(torch.load("first/v0.pt"), "v1.pt")
    refactor(project, PER_HEAD)
    return result


def test_copies_are_upgraded_one_by_one(project, wanted):
    torch.save({"model": torch.load("v1.pt"), "ema": torch.load("v1.pt")}, "two.pt")

    def upgrade(*key):
        return project.run("upgrade", "two.pt", "--in-place", *RIGHT, *key)

    assert "written" in upgrade("--key", "ema").out
    assert upgrade().code == 1 and "--key" in upgrade().err
    assert "written" in upgrade("--key", "model").out
    for key, state in torch.load("two.pt").items():
        assert "up to date" in upgrade("--key", key).out
        torch.testing.assert_close(outputs(project, state, SIZE), wanted)


@pytest.mark.parametrize("keys", [("net", "state.net", "net"), ("state", "net", "state.net")])
def test_an_upgrade_is_found_under_any_spelling_of_its_key(project, refactors, keys):
    wanted = saved(project, "old.pt")
    torch.save({"state": {f"net.{k}": v for k, v in torch.load("old.pt").items()}}, "run.pt")
    refactor(project, refactors["swap"])
    command = "upgrade", "run.pt", "--in-place", "--key"

    assert "written" in project.run(*command, keys[0], "--from", 0).out
    assert "up to date" in project.run(*command, keys[1], "--from", 0).out
    assert "up to date" in project.run(*command, keys[2]).out

    state = {k.removeprefix("net."): v for k, v in torch.load("run.pt")["state"].items()}
    torch.testing.assert_close(outputs(project, state), wanted)


def test_a_folder_that_is_half_upgraded_is_not_up_to_date(project, wanted):
    Path("run").mkdir()
    for name in "ab":
        torch.save(torch.load("v1.pt"), f"run/{name}.pt")
    torch.save({"rng": torch.get_rng_state()}, "run/rng.pt")
    assert project.run("upgrade", "run/a.pt", "--in-place", *RIGHT).code == 0

    assert project.run("upgrade", "run", "--in-place", *RIGHT).code == 1
    assert project.run("upgrade", "run", "--in-place", *RIGHT, "--key", "b.pt").code == 0

    assert "up to date" in project.run("upgrade", "run", "--in-place", *RIGHT).out
    for name in "ab":
        torch.testing.assert_close(outputs(project, f"run/{name}.pt", SIZE), wanted)


def test_an_older_copy_is_not_hidden_by_a_newer_one(project, refactors):
    old = project.build().state_dict()
    refactor(project, refactors["rename"])
    torch.save({"model": project.build().state_dict(), "ema": old}, "two.pt")

    done = project.run("upgrade", "two.pt", "--in-place")

    assert done.code == 1 and "different versions" in done.err


@pytest.mark.parametrize("place", [("-o", "out"), ("--in-place",)])
def test_the_result_of_other_answers_is_not_taken_for_this_one(project, wanted, place):
    wrong = ("upgrade", "v1.pt", *place, "--from", 1, "--set", "heads=2")
    assert [project.run(*wrong).code for _ in range(2)] == [0, 0]

    assert project.run("upgrade", "v1.pt", *place, *RIGHT).code != 0

    if "-o" in place:
        assert project.run("upgrade", "v1.pt", *place, *RIGHT, "--force").code == 0
        torch.testing.assert_close(outputs(project, "out/v1.pt", SIZE), wanted)


def test_fix_does_not_repeat_what_upgrade_did_nor_the_other_way_round(project, wanted):
    models = f"HEAD~:model.py::{SIZE}", f"model.py::{SIZE}"
    assert project.run("diff", *models, "-o", "plan.json").code == 0
    assert project.run("upgrade", "v0.pt", "-o", "out", "--set", "heads=4").code == 0
    assert project.run(*models, "v1.pt", "--in-place").code == 0

    for command in (
        ("apply", "plan.json", "out/v0.pt"),
        ("fix", *models, "out/v0.pt"),
        ("upgrade", "v1.pt", *RIGHT),
    ):
        done = project.run(*command, "--in-place")
        assert done.code == 1 and "repeat that change" in done.err

    for path in ("out/v0.pt", "v1.pt"):
        torch.testing.assert_close(outputs(project, path, SIZE), wanted)


def test_a_change_to_other_tensors_follows_any_rewrite(project, wanted, refactors):
    assert project.run("upgrade", "v0.pt", "--in-place", "--set", "heads=4").code == 0
    project.edit(*refactors["swap"])

    assert project.run("HEAD:model.py", "model.py", "v0.pt", "--in-place").code == 0
    torch.testing.assert_close(outputs(project, "v0.pt", SIZE), wanted)


def test_again_vouches_for_a_later_change_to_the_same_tensors(project, refactors):
    wanted = saved(project, "old.pt")
    refactor(project, refactors["swap"])
    assert project.run("upgrade", "old.pt", "--in-place", "--from", 0).code == 0
    project.edit(*refactors["swap"])
    command = "HEAD:model.py", "model.py", "old.pt", "--in-place"

    assert "--again" in project.run(*command).err
    assert [project.run(*command, "--again").code for _ in range(2)] == [0, 0]
    torch.testing.assert_close(outputs(project, "old.pt"), wanted)


def test_an_up_to_date_checkpoint_still_loses_its_prefix_and_optimizer(project, refactors):
    refactor(project, refactors["rename"])
    model = project.build()
    state = {f"module.{key}": value for key, value in model.state_dict().items()}
    torch.save({"model": state, "opt": torch.optim.Adam(model.parameters()).state_dict()}, "new.pt")
    command = "upgrade", "new.pt", "-o", "out", "--strip-prefix", "--drop-optimizer"

    assert project.run(*command).code == 0

    assert "already written" in project.run(*command).out
    ((key, state),) = torch.load("out/new.pt").items()
    assert key == "model" and outputs(project, state).equal(model(X))


def test_values_come_from_sections_of_a_config_and_slips_are_named(project, wanted):
    def error(*words):
        return project.run("upgrade", "v0.pt", "--dry-run", *words).err

    assert "whole number for heads, not 'four'" in error("--set", "heads=four")
    assert "--set head: no migration depends" in error("--set", "head=4")
    Path("c.json").write_text(json.dumps({"a": {"heads": 2}, "b": {"heads": 4}}))
    assert "--set heads=N" in error("--config", "c.json")
    Path("c.json").write_text(json.dumps({"model": {"heads": 4}}))
    assert project.run("upgrade", "v0.pt", "--in-place", "--config", "c.json").code == 0
    torch.testing.assert_close(outputs(project, "v0.pt", SIZE), wanted)


def test_the_fallback_starts_from_the_code_that_saved_the_checkpoint(project, wanted):
    done = project.run("upgrade", "v0.pt", "absent.pt", "--dry-run", "--set", "heads=3")

    assert done.out.splitlines()[-2:] == ["failed: absent.pt", "2 checkpoints: 2 failed"]
    old, new = done.err.partition("`ckptfix ")[2].split()[:2]
    assert project.run(f"{old}(16, heads=4)", new, "v0.pt", "new.pt").code == 0
    torch.testing.assert_close(outputs(project, "new.pt", SIZE), wanted)


def test_upgrade_state_dict_names_what_it_was_wrongly_given(project, refactors):
    state = project.build().state_dict()
    refactor(project, refactors["rename"])

    for given, folder, message in (
        ("v0.pt", "weight_migrations", "model.state_dict"),
        ({"model": state, "opt": {"state": {}}}, "weight_migrations", r"state\['model'\]"),
        (state, ".", "no migrations"),
    ):
        with pytest.raises(ckptfix.BadInput, match=message):
            ckptfix.upgrade_state_dict(given, folder)


def test_an_optimizer_is_not_reordered_twice(project):
    up, down = (f"self.{name} = nn.Linear(width, width)" for name in ("up", "down"))
    model = project.build()
    optimizer = torch.optim.Adam(model.parameters())
    model(X).sum().backward()
    optimizer.step()
    torch.save({"model": model.state_dict(), "opt": optimizer.state_dict()}, "run.pt")
    refactor(project, (up, down, down, up))
    assert project.run("diff", "HEAD~:model.py", "model.py", "-o", "plan.json").code == 0
    assert "written" in project.run("upgrade", "run.pt", "--in-place", "--from", 0).out
    before = Path("run.pt").read_bytes()

    project.run("apply", "plan.json", "run.pt", "--in-place")

    assert Path("run.pt").read_bytes() == before
