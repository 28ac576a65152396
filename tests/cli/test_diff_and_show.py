import json
import os
from pathlib import Path

import pytest
import torch

from ckptfix.config import read_config
from tests.cli.scripts import EXAMPLES, TWO_LAYERS, agrees, build, renamed, script, train


def test_a_plan_from_diff_needs_no_source_code_later(ckptfix):
    script("old.py")
    renamed("new.py")
    model = train("old.py", "old.pt", width=6)

    assert (
        ckptfix("diff", "old.py", "new.py", "--checkpoint", "old.pt", "-o", "plan.json").code == 0
    )
    os.remove("old.py")

    assert ckptfix("apply", "plan.json", "old.pt", "new.pt").code == 0
    assert agrees(model, "new.py", "new.pt", width=6)


def test_no_change_is_one_line_of_text_and_no_finding(ckptfix):
    script("old.py")

    assert ckptfix("diff", "old.py", "old.py").out.endswith("no change for its 4 tensors\n")
    assert ckptfix("diff", "old.py", "old.py", "--format", "line") == (0, "", "")


def test_a_change_of_order_alone_is_reported_at_its_line(ckptfix):
    script("old.py")
    script("new.py", "; ".join(reversed(TWO_LAYERS.split("; "))))

    (line,) = ckptfix("diff", "old.py", "new.py", "--format", "line").out.splitlines()

    assert line.startswith("new.py:6:")
    assert "warning: Net: order b now comes before a" in line


def test_a_class_is_reported_once_though_another_builds_it(ckptfix):
    result = ckptfix("diff", EXAMPLES / "old.py", EXAMPLES / "new.py")

    assert (result.code, result.out.count("ln1 -> norm")) == (0, 1)


def test_an_open_question_saves_no_plan(ckptfix):
    script("old.py")
    script("new.py", "self.a = nn.Linear(width, width)", "self.a(x).relu()")

    result = ckptfix("diff", "old.py", "new.py", "-o", "plan.json", "--format", "json")

    (plan,) = json.loads(result.out)["plans"]
    assert (result.code, plan["complete"], os.path.exists("plan.json")) == (1, False, False)
    assert [question["choices"] for question in plan["questions"]] == [[["--drop", "b.*"]]]


def test_a_plan_that_would_miss_hidden_keys_is_not_saved(ckptfix):
    for path, name in (("old.py", "a"), ("new.py", "b")):
        script(path, f"import absent; self.{name} = absent.Backbone()", f"self.{name}(x)")

    result = ckptfix("diff", "old.py", "new.py", "-o", "plan.json")

    assert (result.code, "--checkpoint" in result.out) == (1, True)
    assert not os.path.exists("plan.json")


def test_show_gives_the_keys_and_shapes_that_the_framework_gives(ckptfix):
    state = build(EXAMPLES / "new.py").state_dict()
    torch.save(state, "model.pt")

    for target in (EXAMPLES / "new.py", "model.pt"):
        tensors = json.loads(ckptfix("show", target, "--format", "json").out)["tensors"]
        assert [(key, each["shape"]) for key, each in tensors.items()] == [
            (key, list(tensor.shape)) for key, tensor in state.items()
        ]


def test_show_folds_like_siblings_and_only_those(ckptfix):
    state = {f"h.{i}.w": torch.ones(2 if i < 5 else 3) for i in range(6)}
    torch.save({"[red]\x1b": torch.tensor(1), **state}, "model.pt")

    assert ckptfix("show", "model.pt").out.splitlines()[1:] == [
        "  [red]\\x1b [] (int64)",
        "  h",
        "    {0..4}  w [2]",
        "    5  w [3]",
    ]


def test_yaml_numbers_may_have_an_exponent_and_no_point(tmp_path):
    (tmp_path / "c.yaml").write_text("eps: 1e-5\nsteps: 2.5E3\nname: '1e-5'\nrun: 1e5x\n")

    config = read_config(str(tmp_path / "c.yaml"))

    assert config == {"eps": 1e-5, "steps": 2500.0, "name": "1e-5", "run": "1e5x"}


@pytest.mark.parametrize(
    ("name", "content"), [("c.json", '{"width": 6}'), ("c.yaml", "# Größe\r\nwidth: 6\r\n")]
)
def test_a_config_gives_the_arguments(ckptfix, name, content):
    script("model.py")
    Path(name).write_text(content, encoding="utf-8-sig")

    result = ckptfix("show", "model.py::Net", "--config", name, "--format", "json")

    assert json.loads(result.out)["tensors"]["a.weight"]["shape"] == [6, 6]
