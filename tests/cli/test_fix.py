import json
import os
import shlex
from pathlib import Path

import pytest
import torch

from tests.cli.scripts import EXAMPLES, TWO_LAYERS, agrees, renamed, script, train

FIX = ["old.py", "new.py", "old.pt", "new.pt"]
EXTRA_LAYER = TWO_LAYERS + "; self.c = nn.Linear(width, 2)"


@pytest.fixture
def model(ckptfix):
    script("old.py")
    renamed("new.py")
    return train("old.py", "old.pt")


def files():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


def test_the_example_is_fixed_and_fits_one_screen(ckptfix):
    old, new = EXAMPLES / "old.py", EXAMPLES / "new.py"
    model = train(old, "old.pt")

    result = ckptfix(old, new, "old.pt", "new.pt")

    assert (result.code, result.err) == (0, "")
    assert len(result.out.splitlines()) <= 24
    assert agrees(model, new, "new.pt", torch.arange(12).view(2, 6))


def test_options_may_stand_anywhere(ckptfix, model):
    result = ckptfix("--force", "old.py", "new.py", "old.pt", "--format", "json", "new.pt")

    printed = json.loads(result.out)
    assert printed["plan"]["rules"]["first.bias"] == "a.bias"
    assert printed["checkpoint"]["status"] == "written"
    assert agrees(model, "new.py", "new.pt")


def test_in_place_takes_the_place_of_an_output(ckptfix, model):
    assert ckptfix("fix", *FIX[:3], "--in-place").code == 0
    assert agrees(model, "new.py", "old.pt")


@pytest.mark.parametrize("words", [FIX, FIX[:3]])
def test_a_dry_run_writes_nothing(ckptfix, model, words):
    before = files()

    assert ckptfix(*words, "--dry-run").code == 0
    assert files() == before


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("self.b(self.a(x).relu())", "self.a(self.b(x).relu())"),
        ("self.b(torch.cat([p.relu(), q], -1))", "self.b(torch.cat([q, p.relu()], -1))"),
        ("p.relu() * q", "q.relu() * p"),
    ],
    ids=["layers", "columns", "rows"],
)
def test_a_swap_is_made_once_and_made_again_when_the_code_swaps_back(ckptfix, before, after):
    for path, forward in (("old.py", before), ("new.py", after)):
        script(path, forward=f"(lambda p, q: {forward})(*self.a(x).chunk(2, -1))")
    model = train("old.py", "model.pt")

    for _ in range(2):
        assert ckptfix("old.py", "new.py", "model.pt", "--in-place").code == 0
        assert agrees(model, "new.py", "model.pt")
    assert ckptfix("new.py", "old.py", "model.pt", "--in-place").code == 0
    assert agrees(model, "old.py", "model.pt")


def test_a_question_writes_nothing_and_its_printed_flags_answer_it(ckptfix, model):
    script("new.py", EXTRA_LAYER, "self.c(self.b(self.a(x).relu()))")

    asked = ckptfix(*FIX)
    assert (asked.code, os.path.exists("new.pt")) == (1, False)
    (flags,) = (line[7:] for line in asked.out.splitlines() if line.startswith("  add  "))

    assert ckptfix(*FIX, *shlex.split(flags)).code == 0
    assert agrees(model, "old.py", "new.pt")


def write(name, content):
    return lambda: Path(name).write_bytes(content)


@pytest.mark.parametrize(
    ("spoil", "words", "code", "place"),
    [
        pytest.param(lambda: os.remove("old.py"), FIX, 2, "old.py", id="no script"),
        pytest.param(lambda: os.remove("old.pt"), FIX, 2, "old.pt", id="no checkpoint"),
        pytest.param(write("new.py", b"x = 1\ndef (:\n"), FIX, 2, "new.py:2:", id="syntax error"),
        pytest.param(write("new.py", b"x = 1\n"), FIX, 2, "new.py", id="no model"),
        pytest.param(lambda: os.truncate("old.pt", 900), FIX, 2, "old.pt", id="truncated"),
        pytest.param(write("old.pt", b"GIF89a" * 9), FIX, 2, "old.pt", id="foreign"),
        pytest.param(write("old.pt", b""), FIX, 2, "old.pt", id="empty"),
        pytest.param(
            lambda: torch.save({"z": torch.ones(1)}, "old.pt"), FIX, 1, "old.p", id="misfit"
        ),
        pytest.param(None, [*FIX[:3], "./old.pt", "--force"], 2, "old.pt", id="onto itself"),
        pytest.param(write("new.pt", b"precious"), FIX, 2, "new.pt", id="already there"),
        pytest.param(None, [*FIX[:3], "none/new.pt"], 2, "none/new.pt", id="no folder"),
        pytest.param(None, FIX[:3], 2, "old.pt", id="no output"),
        pytest.param(None, ["old.py::Nothing", *FIX[1:]], 2, "old.py", id="no such class"),
        pytest.param(None, [*FIX, "--drop", "z.*"], 2, "--drop", id="idle answer"),
        pytest.param(None, [*FIX, "--map", "a"], 2, "ckptfix fix", id="half a pair"),
        pytest.param(None, [*FIX, "--path", "none"], 2, "none", id="no import folder"),
        pytest.param(None, [*FIX, "--forc"], 2, "ckptfix fix", id="unknown option"),
        pytest.param(None, ["dif", *FIX[:2]], 2, "dif", id="unknown command"),
        pytest.param(write("c.json", b"{,"), [*FIX, "--config=c.json"], 2, "c.json:1:2", id="json"),
        pytest.param(
            write("c.yml", b"a: b: c"), [*FIX, "--config=c.yml"], 2, "c.yml:1:5", id="yaml"
        ),
        pytest.param(write("c.json", b"[]"), [*FIX, "--config=c.json"], 2, "c.json", id="list"),
    ],
)
def test_bad_input_gets_one_message_and_changes_no_file(ckptfix, model, spoil, words, code, place):
    if spoil:
        spoil()
    before = files()

    result = ckptfix(*words)

    assert (result.code, result.out) == (code, "")
    (message,) = result.err.splitlines()
    assert message.startswith(f"error: {place}")
    assert "; " in message
    assert files() == before
