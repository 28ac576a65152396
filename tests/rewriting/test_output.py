"""Whatever goes wrong, the source is intact and the output is whole or absent."""

import errno
import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from ckptfix import fix
from ckptfix.errors import BadInput
from ckptfix.rewriting import copying
from tests.rewriting.plans import bits, noise, prefixed, renaming

STATE = {"a": noise(1 << 19), "b": noise(1 << 19)}
PLAN, EXPECTED = renaming(STATE), bits(prefixed("new.", STATE))
SRC, DST = Path("old.safetensors"), Path("new.safetensors")


@pytest.fixture(autouse=True)
def _source(_in_a_scratch_folder):
    save_file(STATE, SRC)
    os.mkdir("folder")
    save_file(STATE, "folder/model.safetensors")


def listing():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize(
    ("src", "dst", "options", "message"),
    [
        ("absent.pt", "new.pt", {}, "absent.pt: cannot read it: No such file"),
        (SRC, SRC, {"force": True}, "it is the source itself"),
        (SRC, "link", {"force": True}, "it is the source itself"),
        (SRC, "folder/model.safetensors", {}, "already there.*--force"),
        (SRC, "folder", {"force": True}, "it is a folder"),
        (SRC, "absent/new.pt", {}, "there is no folder 'absent'"),
        (SRC, None, {}, "there is no output"),
        (SRC, DST, {"in_place": True}, "takes the place of an output"),
        ("folder", "folder/inner", {}, "inside the other"),
        ("folder", ".", {"force": True}, "inside the other"),
        ("folder", "papers", {"force": True}, "holds no checkpoint"),
        ("folder", SRC, {}, "already there"),
        ("folder", "runs", {"force": True}, "'1/model.safetensors'.*which the source does not"),
        ("folder", "runs/1", {"force": True}, "'notes.txt', which the source does not"),
        (SRC, "absent/", {}, "name a file"),
    ],
)
def test_paths_that_would_lose_something_are_bad_input(src, dst, options, message):
    os.symlink(SRC, "link")
    os.mkdir("papers")
    Path("papers/thesis.tex").write_text("years of work")
    os.makedirs("runs/1")
    save_file(STATE, "runs/1/model.safetensors")
    Path("runs/1/notes.txt").write_text("the best run")
    before = listing()

    with pytest.raises(BadInput, match=message):
        fix.apply(PLAN, src, dst, fix.Options(**options))
    assert listing() == before


@pytest.mark.parametrize(("src", "make"), [(SRC, Path.touch), ("folder", Path.mkdir)])
def test_force_replaces_what_is_empty_and_an_earlier_output(src, make):
    Path("folder/config.json").write_text("{}")
    make(Path("out"))

    for _ in range(2):
        PLAN.apply(src, "out", force=True)

    assert bits(load_file("out" if src == SRC else "out/model.safetensors")) == EXPECTED


def test_a_dry_run_reports_and_writes_nothing():
    before = listing()

    report = PLAN.apply(SRC, DST, dry_run=True)

    assert (report.tensors, report.bytes, listing()) == (2, 4 << 20, before)


def test_progress_rises_to_its_total():
    seen = []
    report = fix.apply(PLAN, SRC, DST, progress=lambda *both: seen.append(both))

    assert seen == sorted(seen)
    assert seen[-1] == (4 << 20, 4 << 20)
    assert report.bytes == DST.stat().st_size


CASES = [(SRC, DST, {}), (SRC, None, {"in_place": True}), ("folder", "out", {"jobs": 2})]
CASES.append(("folder", None, {"in_place": True}))


@pytest.mark.parametrize(("src", "dst", "options"), CASES)
@pytest.mark.parametrize(
    ("fault", "seen"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "No space"), BadInput)],
)
def test_a_write_that_stops_half_way_leaves_nothing(src, dst, options, fault, seen):
    def fail(done, total):
        raise fault

    before = listing()

    with pytest.raises(seen):
        fix.apply(PLAN, src, dst, fix.Options(**options), fail)
    assert listing() == before


@pytest.mark.parametrize(("src", "dst", "options"), CASES)
def test_a_killed_run_loses_nothing_and_the_next_clears_up(pytestconfig, src, dst, options):
    PLAN.save("plan.json")
    before = listing()
    script = f"""
import os, signal, sys
sys.path.insert(0, {str(pytestconfig.rootpath)!r})
from ckptfix.fix import Options, apply
from ckptfix.plan import Plan
die = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
apply(Plan.load("plan.json"), {str(src)!r}, {dst and str(dst)!r}, Options(**{options}), die)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert {k: v for k, v in listing().items() if not str(k).startswith(".")} == before

    PLAN.apply(src, dst, **options)
    result = Path(dst or src)
    assert bits(load_file(result / "model.safetensors" if result.is_dir() else result)) == EXPECTED
    assert not list(Path().glob(".*"))


def test_of_two_runs_on_one_output_the_later_one_gives_way():
    other = renaming(STATE, "paddle")

    def overtake(done, total):
        if not DST.exists():
            other.apply(SRC, DST)

    with pytest.raises(BadInput, match="already there"):
        fix.apply(PLAN, SRC, DST, progress=overtake)
    assert fix.read_stamp(DST) == other.identity()
    assert bits(load_file(DST)) == EXPECTED


@pytest.mark.parametrize(
    ("src", "change"),
    [
        (SRC, lambda: os.truncate(SRC, 100)),
        (SRC, lambda: save_file({"a": noise(1 << 19), "b": noise(1 << 19)}, SRC)),
        ("folder", lambda: Path("folder/log.txt").touch()),
    ],
)
def test_a_source_that_changes_meanwhile_is_not_replaced(src, change):
    with pytest.raises(BadInput, match="it changed while it was being read"):
        fix.apply(PLAN, src, None, fix.Options(in_place=True), lambda *_: change())
    assert not list(Path().glob(".*"))


@pytest.mark.parametrize("mode", [0o400, 0o600, 0o640])
def test_the_output_has_the_permissions_of_the_source(mode):
    SRC.chmod(mode)
    Path("folder/model.safetensors").chmod(mode)

    PLAN.apply(SRC, DST)
    PLAN.apply("folder", "out")

    modes = [stat.S_IMODE(os.stat(path).st_mode) for path in (DST, "out/model.safetensors")]
    assert modes == [mode, mode]


def test_links_are_read_through_and_their_targets_never_change():
    os.mkdir("snapshot")
    os.symlink(SRC.absolute(), "snapshot/model.safetensors")
    os.symlink(SRC, "link")

    PLAN.apply("snapshot", in_place=True)
    PLAN.apply("link", in_place=True)

    assert bits(load_file("snapshot/model.safetensors")) == bits(load_file("link")) == EXPECTED
    assert bits(load_file(SRC)) == bits(STATE)


@pytest.mark.parametrize("way", ["ext4", "in the kernel", "across file systems"])
def test_each_way_of_copying_gives_the_same_bytes(way, monkeypatch):
    def across_file_systems(*_):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    monkeypatch.setattr(copying, "_is_ext4", lambda _: way == "ext4")
    monkeypatch.setattr(copying, "_BLOCK", 10_000)
    if way == "across file systems":
        monkeypatch.setattr(os, "copy_file_range", across_file_systems, raising=False)
    PLAN.apply(SRC, DST)

    assert bits(load_file(DST)) == EXPECTED


def test_the_successor_of_an_only_copy_is_on_disk_before_it_takes_its_place(monkeypatch):
    original, flushed = SRC.stat().st_ino, []
    monkeypatch.setattr(
        os, "fsync", lambda fd: flushed.append((os.fstat(fd).st_ino, SRC.stat().st_ino))
    )

    PLAN.apply(SRC, in_place=True)

    assert flushed[0] == (SRC.stat().st_ino, original)


def test_in_memory_tensors_that_only_move_are_not_copied():
    state = {"a": torch.nn.Parameter(STATE["a"]), "b": STATE["b"], "epoch": 3}

    result = PLAN.convert(state)

    assert list(result) == ["new.a", "new.b", "epoch"]
    assert result["new.a"] is state["a"]
    assert list(state) == ["a", "b", "epoch"]
