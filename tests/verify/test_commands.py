"""`verify` and `fix --verify` on the command line."""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch

import ckptfix.verify
from ckptfix.cli import main
from tests.verify.models import TWO_LAYERS, randomised, script, swapped
from tests.verify.nearby import start_here

OLD = script(TWO_LAYERS, "self.b(self.a(x).tanh())")
NEW = script(TWO_LAYERS, "self.a(self.b(x).tanh())")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs the command line in a folder that holds old.py, new.py and src.pt."""
    monkeypatch.chdir(tmp_path)
    Path("old.py").write_text(OLD)
    Path("new.py").write_text(NEW)
    torch.save(randomised(OLD), "src.pt")
    return lambda words, *more: (main([*words.split(), *more]), *capsys.readouterr())


@pytest.fixture
def quickly(run, monkeypatch):
    """The same without child processes."""
    monkeypatch.setattr(ckptfix.verify, "verify", partial(ckptfix.verify.verify, start=start_here))
    return run


def listing():
    return {path: path.read_bytes() for path in Path().iterdir()}


def test_a_revision_is_run_with_its_own_imports_and_data_in_its_own_python(run):
    def git(*words):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        return subprocess.run(["git", *identity, *words], check=True, capture_output=True).stdout

    package = Path("src dir/pkg")
    package.mkdir(parents=True)
    (package / "__init__.py").write_text("print('noise on stdout')")
    (package / "model.py").write_text("from .layers import Net")
    (package / "data.txt").write_text("old")
    reads_data = "assert open(__file__.replace('layers.py', 'data.txt')).read() == 'old'\n"
    (package / "layers.py").write_text(reads_data + OLD)
    for words in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        git(*words)
    (package / "layers.py").write_text(NEW)
    (package / "data.txt").write_text("new")
    torch.save(swapped(randomised(OLD)), "dst.pt")
    other = Path("other-python").absolute()
    other.write_text(f'#!/bin/sh\necho used >> "$0.log"\nexec "{sys.executable}" "$@"\n')
    other.chmod(0o755)
    status, model = git("status", "--porcelain"), f"{package}/model.py::Net()"

    code, out, _ = run(
        "verify", f"HEAD:{model}", model, "src.pt", "dst.pt", f"--old-python={other}"
    )

    assert (code, out.partition(" (")[0]) == (0, "verified: on inputs of 2x7x4, the outputs agree")
    assert Path("other-python.log").read_text() == "used\n"
    Path("other-python.log").unlink()
    assert git("status", "--porcelain") == status


@pytest.mark.parametrize(
    "source, complaint",
    [
        ("\nimport no_such_thing", "old.py:2:1: ModuleNotFoundError"),
        ("import os; print('gone', flush=True); os._exit(9)", "ended while it ran Net() (gone)"),
        ("raise SystemExit", "old.py:1:1: SystemExit"),
        ("Net = dict", "a dict is no model"),
    ],
)
def test_code_that_does_not_run_gets_one_message(run, source, complaint):
    Path("old.py").write_text(source)
    code, _, err = run("verify old.py::Net() new.py::Net() src.pt src.pt")
    assert (code, len(err.splitlines())) == (1, 1) and complaint in err


def test_mindspore_runs_in_a_fresh_process(run):
    pytest.importorskip("mindspore")
    Path("old.py").write_text("from mindspore.nn import Dense")
    torch.save(torch.nn.Linear(4, 4).state_dict(), "src.pt")
    code, out, _ = run("verify old.py::Dense(4,4) old.py::Dense(4,4) src.pt src.pt --input 2x3x4")
    assert code == 0 and out.startswith("verified")


def test_a_mismatch_is_exit_1_and_names_the_layer(quickly):
    code, out, _ = quickly("verify old.py new.py src.pt src.pt --input 3x4 --format json")
    found = json.loads(out)["verification"]
    assert (code, found["status"], found["layer"], found["inputs"]) == (
        1,
        "different",
        "b",
        ["3x4"],
    )


@pytest.mark.parametrize("dst", ["dst.pt", "dst.safetensors", "--in-place"])
def test_fix_writes_what_it_has_verified(quickly, dst):
    code, out, _ = quickly(f"old.py new.py src.pt {dst} --verify")
    assert code == 0 and "verified: " in out
    torch.save(randomised(OLD), "original.pt")
    assert (
        quickly(f"verify old.py new.py original.pt {dst.replace('--in-place', 'src.pt')}")[0] == 0
    )


@pytest.mark.parametrize("dst", ["dst.pt", "there.pt --force", "--in-place"])
def test_a_failed_verification_changes_nothing(quickly, dst):
    torch.save(randomised(NEW), "there.pt")
    before = listing()
    code, _, err = quickly(f"old.py new.py src.pt {dst} --verify --map a=a --map b=b")
    assert code == 1 and "nothing was written" in err and "diverges is 'b'" in err
    assert listing() == before


def test_a_checkpoint_that_was_fixed_already_is_not_called_verified(quickly):
    assert quickly("old.py new.py src.pt --in-place")[0] == 0
    code, _, err = quickly("old.py new.py src.pt --in-place --verify")
    assert code == 1 and "applied already" in err


@pytest.mark.parametrize(
    "flags",
    ["--verify --dry-run", "--verify --partial", "--input 2x4", "--verify --tolerance nan",
     "--verify --input two", "--verify --python ./none"],
)  # fmt: skip
def test_bad_usage_writes_nothing(run, flags):
    before = listing()
    assert run(f"old.py new.py src.pt dst.pt {flags}")[0] == 2
    assert listing() == before


@pytest.mark.parametrize("command", ["verify", "fix"])
def test_the_help_says_that_code_is_run(run, command):
    assert "the code of OLD and NEW" in " ".join(run(f"{command} --help")[1].split())


def test_stale_keys_that_are_dropped_do_not_stand_in_the_way(quickly):
    torch.save(randomised(OLD) | {"a.position_ids": torch.arange(4)}, "src.pt")
    for command in ("fix --verify", "verify"):
        code, out, _ = quickly(f"{command} old.py new.py src.pt dst.pt --drop *.position_ids")
        assert code == 0 and "verified: " in out


def test_a_model_without_a_forward_is_not_asked_for_inputs(quickly):
    Path("old.py").write_text(OLD.replace("forward", "training_step"))
    code, _, err = quickly("verify old.py::Net() new.py::Net() src.pt src.pt")
    assert code == 1 and "has no forward" in err and "--input" not in err
