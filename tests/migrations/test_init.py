"""`init` only adds, and what it adds works."""

import json
import os
import re
import shlex
import xml.etree.ElementTree as xml
from pathlib import Path

import pytest
import torch
import yaml

CONFIG, TASKS, TOOL = ".pre-commit-config.yaml", ".vscode/tasks.json", ".idea/tools/ckptfix.xml"
OTHER = "- repo: meta  # theirs\n  hooks:\n  - id: identity"


def keeps(before, after):
    letters = iter(after)
    return all(each in letters for each in before)


def initialised(repository, name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(text.encode())
    assert repository.run("init").code == 0
    once = {each: Path(each).read_bytes() for each in (CONFIG, TASKS, TOOL)}
    assert repository.run("init").out.count("unchanged") == 3
    assert once == {each: Path(each).read_bytes() for each in once}
    return once[name].decode()


@pytest.mark.parametrize(
    "text",
    [
        "",
        "# id: ckptfix\nfail_fast: true",
        f"repos:  # all\n# first\n{OTHER}",
        "\ufeffrepos:\r\n    " + OTHER.replace("\n", "\r\n    ") + "\r\nfail_fast: true\r\n",
        "---\nrepos: []  # none yet\n",
    ],
)
def test_the_hook_joins_those_that_are_there(repository, text):
    after = initialised(repository, CONFIG, text)

    hooks = [hook["id"] for each in yaml.safe_load(after)["repos"] for hook in each["hooks"]]
    assert hooks == ["ckptfix", "identity"][: 1 + ("identity" in text)]
    assert keeps(text.replace(" []", ""), after)
    assert "\r" not in text or after.count("\r\n") == after.count("\n")


@pytest.mark.parametrize(
    "text",
    [
        "",
        "// nothing yet",
        "{}",
        '{"version": "2.0.0", "tasks": []}',
        '{\n\t"tasks": [\n\t\t{"label": "]//", "inputs": [1]}, // mine, [\n\t],\n}\n// end',
        '{"windows": {"tasks": []}, /* "tasks": [ */ "tasks": [{"label": "a"} // last\n]}',
    ],
)
def test_the_tasks_join_those_that_are_there(repository, text):
    after = initialised(repository, TASKS, text)

    plain = re.sub(r"(?m)(?<!\])// .*|/\*.*?\*/", "", after)
    data = json.loads(re.sub(r",(\s*[\]}])", r"\1", plain))
    assert len(data["tasks"]) == 2 + ("label" in text) and len(data["inputs"]) == 2
    assert keeps(text, after)


def test_nothing_is_written_if_one_file_is_spoilt(repository):
    repository.write(TASKS, '{"tasks": [')

    done = repository.run("init")

    assert done.code == 2 and TASKS in done.err and not Path(CONFIG).exists()


def test_the_tasks_run_and_their_matcher_finds_the_line(project, refactors, tmp_path):
    old = project.build()
    torch.save(old.state_dict(), tmp_path / "old.pt")
    project.run("init")
    project.edit(*refactors["rename"])
    variables = {
        "file": project.top / "model.py",
        "relativeFile": "model.py",
        "input:ckptfixSource": tmp_path / "old.pt",
        "input:ckptfixTarget": tmp_path / "new.pt",
    }

    for task, code in zip(json.loads(Path(TASKS).read_text())["tasks"], (1, 0), strict=True):
        words = [re.sub(r"\${(.*?)}", lambda m: str(variables[m[1]]), x) for x in task["args"]]
        done = project.run(*words)
        pattern = task["problemMatcher"]["pattern"]
        first, *rest = [re.match(pattern["regexp"], line) for line in done.out.splitlines()]
        assert (task["command"], done.code) == ("ckptfix", code) and all(rest)
        line = (
            Path(first[pattern["file"]]).read_text().splitlines()[int(first[pattern["line"]]) - 1]
        )
        assert "self.classifier =" in line and "head -> classifier" in first[pattern["message"]]
    assert torch.equal(torch.load(tmp_path / "new.pt")["classifier.bias"], old.head.bias)


def test_the_external_tool_prints_the_absolute_paths_that_pycharm_links(project, refactors):
    project.run("init")
    project.edit(*refactors["rename"])
    parameters = xml.parse(TOOL).find(".//option[@name='PARAMETERS']").get("value")

    done = project.run(*shlex.split(parameters.replace("$FilePath$", os.path.abspath("model.py"))))

    assert done.out.startswith(f"{project.top}/model.py:27:")
