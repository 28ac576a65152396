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


def test_the_format_may_stand_before_the_command(ckptfix, model):
    assert ckptfix("--format", "json", "show", "old.pt") == ckptfix(
        "show", "old.pt", "--format=json"
    )


def test_a_dry_run_without_an_output_does_not_name_the_source_as_one(ckptfix, model):
    assert "would write: a new checkpoint from old.pt" in ckptfix(*FIX[:3], "--dry-run").out


@pytest.mark.parametrize("src", ["old.pt", "first/old.pt"])
def test_an_option_is_obeyed_though_the_plan_has_been_applied(ckptfix, model, src):
    state = {f"module.{key}": value for key, value in model.state_dict().items()}
    torch.save({"model": state, "opt": torch.optim.Adam(model.parameters()).state_dict()}, "old.pt")
    ckptfix("diff", "old.py", "new.py", "-o", "plan.json")
    ckptfix("apply", "plan.json", "old.pt", "-o", "first")
    command, flags = (
        ["apply", "plan.json", src, "-o", "out"],
        ["--strip-prefix", "--drop-optimizer"],
    )
    assert ckptfix(*command).code == 0

    assert [ckptfix(*command, flag).code for flag in flags] == [2, 2]
    assert ckptfix(*command, *flags, "--force").code == 0

    assert "already written" in ckptfix(*command, *flags).out
    assert torch.load("out/old.pt").keys() == {"model"}
    assert agrees(model, "new.py", torch.load("out/old.pt")["model"])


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
        pytest.param(None, [*FIX[:3], "new.py", "--force"], 2, "new.py", id="onto a script"),
        pytest.param(None, [*FIX[2:], *FIX[:2]], 2, "old.pt: it is a checkpoint", id="swapped"),
        pytest.param(None, ["diff", *FIX[2:]], 2, "old.pt: it is a checkpoint", id="diff"),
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


@pytest.mark.parametrize("prefix", ["", "module.", "task.net."])
def test_drop_answers_a_stale_key_that_the_old_model_lacks(ckptfix, model, prefix):
    state = model.state_dict() | {"a.position_ids": torch.arange(4)}
    torch.save({prefix + key: value for key, value in state.items()}, "old.pt")

    refused = ckptfix(*FIX)
    assert refused.code == 1
    assert "--drop a.position_ids" in refused.err

    assert ckptfix(*FIX, "--drop", "a.position_ids", "--strip-prefix").code == 0
    assert agrees(model, "new.py", "new.pt")


def test_drop_answers_a_stale_key_in_one_copy_of_several(ckptfix, model):
    stale = model.state_dict() | {"position_ids": torch.arange(4)}
    torch.save({"model": stale, "ema": model.state_dict()}, "old.pt")

    assert "--drop position_ids" in ckptfix(*FIX).err
    assert ckptfix(*FIX, "--drop", "position_ids").code == 0
    assert all(agrees(model, "new.py", copy) for copy in torch.load("new.pt").values())


def test_a_glob_may_name_stale_keys_and_the_models_own(ckptfix):
    script("old.py", EXTRA_LAYER)
    renamed("new.py")
    model = train("old.py", "old.pt", width=6)
    torch.save(model.state_dict() | {"c.mask": torch.ones(2)}, "old.pt")

    saved = ckptfix("diff", *FIX[:2], "--checkpoint", "old.pt", "--drop", "c.*", "-o", "plan.json")

    assert saved.code == 0
    assert ckptfix("apply", "plan.json", "old.pt", "new.pt").code == 0
    assert agrees(model, "new.py", "new.pt", width=6)


def test_fixing_in_place_again_says_that_it_has_been_done(ckptfix, model):
    ckptfix(*FIX[:3], "--in-place")
    before = files()

    again = ckptfix(*FIX[:3], "--in-place")

    assert again.code == 0
    assert "up to date: old.pt" in again.out
    assert files() == before


def test_a_file_that_another_plan_has_fixed_is_not_called_up_to_date(ckptfix, model):
    ckptfix(*FIX[:3], "--in-place")
    Path("swapped.py").write_text(
        Path("new.py").read_text().replace("self.last(self.first(", "self.first(self.last(")
    )

    again = ckptfix("old.py", "swapped.py", "old.pt", "--in-place")

    assert again.code == 1
    assert "has rewritten it already" in again.err


def test_a_swap_is_not_undone_though_its_output_fits_the_old_model_at_other_sizes(ckptfix):
    init = "self.{} = nn.Linear(width, inner); self.{} = nn.Linear(inner, width)"
    script("old.py", init.format(*"ab"), "self.b(self.a(x).relu())", "width=4, inner=6")
    script("new.py", init.format(*"ba"), "self.a(self.b(x).relu())", "width=4, inner=6")
    model = train("old.py", "old.pt")

    codes = [ckptfix(*FIX[:3], "--in-place").code for _ in range(2)]

    assert codes == [0, 0]
    assert agrees(model, "new.py", "old.pt")
