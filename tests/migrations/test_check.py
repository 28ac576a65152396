"""What `check` stops, what it lets through, and how it asks git."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import ckptfix

QUIET = (0, "", "")
ENVIRONMENT = {"PYTHONPATH": str(Path(ckptfix.__file__).parent.parent)}

LAYERS = """
def projection(width):
    return nn.Linear(width, width)

class Mlp(nn.Module):
    def __init__(self, width, gated=False):
        super().__init__()
        self.fc = projection(width)
        if gated:
            self.gate = nn.Linear(width, width)
        self.gated = gated

    def forward(self, x):
        return self.fc(x) * self.gate(x).sigmoid() if self.gated else self.fc(x)
"""
USER = """
from .parts import Mlp

class Tower(nn.Module):
    def __init__(self, width=4):
        super().__init__()
        self.mlp = Mlp(width)

    def forward(self, x):
        return self.mlp(x)
"""


@pytest.fixture
def package(repository):
    repository.write("nets/__init__.py", "")
    repository.write("nets/parts/__init__.py", "from .layers import *\n")
    repository.write("nets/parts/layers.py", LAYERS)
    repository.write("nets/tower.py", USER)
    repository.commit()
    return repository


def broken(repository, *words):
    done = repository.run("check", "--format", "json", *words)
    found = [each["model"] for each in json.loads(done.out)["breaks"]]
    assert done.code == bool(found) == repository.run("check", *words).code
    return found


def imported_by_check(*words):
    code = "import sys, ckptfix.cli as c; c.main(['check', *sys.argv[1:]]); print(*sys.modules)"
    command = [sys.executable, "-c", code, *words]
    return set(subprocess.check_output(command, env=os.environ | ENVIRONMENT, text=True).split())


def is_analysed(*words):
    return "libcst" in imported_by_check(*words)


def test_a_break_is_shown_at_its_line_with_the_next_command(project, refactors):
    project.edit(*refactors["rename"])

    done = project.run("check", "--format", "line")

    first, last = done.out.splitlines()
    assert done.code == 1
    assert first.startswith("model.py:27:") and "error: Net: rename head -> classifier" in first
    assert "run `ckptfix record`" in last


@pytest.mark.parametrize(
    "edit",
    [
        ("torch.relu", "torch.tanh"),
        ("h = self.norm(x)", "# Normalise first.\n        h = self.norm(\n            x)"),
        ("class Net", "class Other(nn.Linear):\n    pass\n\n\nclass Net"),
        ("class Net", "class Network"),
        ("Block", "Layer"),
        ("return self.head(x)", "return self.head(nn.functional.dropout(x, 0.1))"),
        ("def __init__(self, width, heads)", "def __init__(self, width, heads, scale=1.0)"),
        (
            *("(self, width, heads)", "(self, width, heads, fused)"),
            *("3 * width", "fused", "Block(width, heads)", "Block(width, heads, 3 * width)"),
        ),
    ],
)
def test_ordinary_work_passes_in_silence(project, edit):
    project.edit(*edit)

    assert project.run("check") == QUIET


@pytest.mark.parametrize(
    "edit",
    [
        (
            "nn.Linear(4, width)",
            "elsewhere.Stem(width)",
            "import torch\n",
            "import elsewhere, torch\n",
        ),
        ("self.head = nn.Linear(width, 3)", "self.head = nn.Linear(width, 3"),
        ("self.heads = heads", "raise NotImplementedError"),
    ],
)
def test_code_that_cannot_be_followed_is_one_note(project, edit):
    project.edit(*edit)

    done = project.run("check")

    assert done.code == 0 and done.out.startswith("note: ") and done.out.count("\n") == 1


def test_when_no_model_is_touched_nothing_heavy_is_imported(project):
    project.write("train.py", "from model import Net\nclass Log:\n    rate = 1\n")
    project.commit()
    project.edit("rate = 1", "rate = 2", name="train.py")
    project.edit("class Net(nn.Module):", 'class Net(nn.Module):\n    """A docstring."""')

    assert project.run("check") == QUIET
    assert not {"libcst", "rich", "numpy", "ckptfix.analysis.program"} & imported_by_check()


def test_assertions_and_type_hints_are_no_change(project):
    project.edit("self.heads = heads", "assert heads > 0, 'no heads'\n        self.heads = heads")
    project.edit("h = self.norm(x)", "h: object = self.norm(x)")
    project.commit()
    project.edit("heads > 0", "heads >= 1", "h: object", "h: torch.Tensor")

    assert not is_analysed()


def test_an_optimizer_is_not_followed_into_the_models_that_use_it(project):
    project.write("optim.py", "class Lion(torch.optim.Optimizer):\n    rate = 1\n")
    using = "    def optimizer(self):\n        return Lion(self.parameters())\n\n"
    project.edit(
        "class Net(nn.Module):\n", f"from optim import Lion\nclass Net(nn.Module):\n{using}"
    )
    project.commit()
    project.edit("rate = 1", "rate = 2", name="optim.py")

    assert not is_analysed()


def test_a_change_is_followed_through_imports_to_the_whole_model(package):
    wrapped = "nn.Sequential(nn.Linear(width, width))\n\nclass"
    package.edit("nn.Linear(width, width)\n\nclass", wrapped, name="nets/parts/layers.py")

    assert broken(package) == ["nets/tower.py::Tower"]
    assert broken(package, "nets/tower.py") == []


@pytest.mark.parametrize("on_disk", ["the same", "emptied", "left out of a sparse checkout"])
def test_importers_count_as_they_are_staged(package, on_disk):
    package.edit("self.fc", "self.up", name="nets/parts/layers.py")
    package.git("add", "-A")
    if on_disk == "emptied":
        package.write("nets/tower.py", "")
    elif on_disk != "the same":
        package.git("update-index", "--skip-worktree", "nets/tower.py")
        Path("nets/tower.py").unlink()

    done = package.run("check", "--staged")

    assert done.code == 1
    assert "checkpoints of Tower" in done.out


def test_a_break_behind_a_flag_is_found(package):
    package.edit(
        "self.gate ", "self.valve ", "self.gate(", "self.valve(", name="nets/parts/layers.py"
    )

    assert broken(package) == ["nets/parts/layers.py::Mlp"]
    package.record()
    assert broken(package) == []


def test_a_factory_s_arguments_count(project):
    project.edit("return self.head(x)\n", "return self.head(x)\n\ndef big():\n    return Net(16)\n")
    project.commit()
    project.edit("Net(16)", "Net(16, depth=3)")

    assert broken(project) == ["model.py::big"]


def test_moved_and_deleted_files(package):
    package.git("mv", "nets/tower.py", "nets/spire.py")
    assert broken(package) == []
    package.edit("self.mlp", "self.body", name="nets/spire.py")
    assert broken(package) == ["nets/spire.py::Tower"]
    package.git("reset", "-q")  # Now one file is deleted, and another is not tracked.
    assert broken(package) == ["nets/spire.py::Tower"]
    Path("nets/spire.py").unlink()
    assert broken(package) == []


def test_the_first_commit_passes(repository):
    repository.write("model.py", LAYERS)
    repository.git("add", "-A")

    assert repository.run("check", "--staged") == QUIET


def test_a_branch_is_compared_with_where_it_left_the_other(project, refactors, monkeypatch):
    project.git("checkout", "-qb", "feature")
    project.edit(*refactors["rename"])
    project.commit()
    project.git("checkout", "-q", "main")
    assert broken(project, "--from-ref", "main", "--to-ref", "feature") == ["model.py::Net"]
    assert broken(project, "--against", "feature") == []
    monkeypatch.setenv("PRE_COMMIT_FROM_REF", "main")
    monkeypatch.setenv("PRE_COMMIT_TO_REF", "feature")
    assert broken(project) == ["model.py::Net"]
    assert project.run("check", "--against", "nowhere").code == 2


def test_a_migration_must_match_the_code(project, refactors):
    project.edit(*refactors["rename"])
    project.record()
    project.edit("torch.relu", "torch.tanh")
    assert project.run("check") == QUIET

    project.edit(*refactors["swap"])
    assert "does not match the code any more" in project.run("check").out
    project.record("--name", "Both at once")
    assert project.migrations == ["0001_both_at_once"] and project.run("check") == QUIET

    project.git("checkout", "model.py")
    assert project.run("check").code == 1
    assert "nothing to record" in project.record().out and project.migrations == []


def test_what_was_just_recorded_is_not_analysed_again(project, refactors):
    project.write("scratch.py", "")
    project.edit(*refactors["rename"])
    project.run("record")
    project.git("add", "model.py", "weight_migrations")
    assert not is_analysed("--staged") and broken(project, "--staged") == []

    project.edit("classifier", "other", name=f"weight_migrations/{project.migrations[0]}.json")
    project.git("add", "weight_migrations")
    assert is_analysed("--staged") and broken(project, "--staged") == ["model.py::Net"]

    project.run("record")
    project.edit(*refactors["swap"])
    project.git("add", "-A")
    assert is_analysed("--staged") and broken(project, "--staged") == ["model.py::Net"]


def test_a_break_can_be_recorded_after_its_commit(project, refactors):
    project.edit(*refactors["rename"])
    project.commit()

    project.record("--against", "HEAD~")

    assert project.run("check") == project.run("check", "--against", "HEAD~") == QUIET
    assert "recorded" in project.record().out


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("pyproject.toml", "[tool.ckptfix]\nexclude = ['model.py']\n", []),
        ("setup.cfg", "[ckptfix]\nexclude =\n    other\n    mod*\n", []),
        ("pyproject.toml", "[tool.ckptfix]\nmodels = ['model.py::Block(6, 3)']\n", ["Block(6, 3)"]),
    ],
)
def test_settings(project, refactors, name, text, expected):
    project.write(name, text)
    project.edit(*refactors["split"])

    assert broken(project) == [f"model.py::{each}" for each in expected]


@pytest.mark.parametrize("text", ["exlude = []", "exclude = 'a'", "migrations = '../x'", "a = ["])
def test_bad_settings_are_named(project, text):
    project.write("pyproject.toml", f"[tool.ckptfix]\n{text}\n")

    done = project.run("check")

    assert done.code == 2 and done.err.startswith("error: pyproject.toml: ")


@pytest.mark.parametrize(
    ("model", "code"),
    [("./model.py::Net", 1), ("model.py :: Net", 1), ("model.py::Nt", 2), ("nope.py::Net", 2)],
)
def test_a_break_never_passes_for_the_way_that_a_model_is_named(project, refactors, model, code):
    project.write("pyproject.toml", f"[tool.ckptfix]\nmodels = ['{model}']\n")
    project.edit(*refactors["rename"])

    assert project.run("check").code == code
    assert (project.run("record").code, len(project.migrations)) == (
        (2, 0) if code == 2 else (0, 1)
    )


def test_a_folder_stands_for_its_files_and_a_wrong_path_is_named(package):
    package.edit("self.mlp", "self.body", name="nets/tower.py")

    paths = [".", "nets", "nets/", "nets/parts", "net", "nets/towre.py", ".."]
    assert [package.run("check", each).code for each in paths] == [1, 1, 1, 0, 2, 2, 2]


@pytest.mark.parametrize("slip", ["self.heads = (", "raise NotImplementedError"])
def test_a_model_that_cannot_be_read_is_not_nothing_to_record(project, refactors, slip):
    project.edit(*refactors["rename"])
    project.record()
    project.edit("self.heads = heads", slip)

    done = project.run("record")

    assert done.code and done.err.startswith("error: model.py") and project.migrations


def test_paths_and_keys_are_escaped_for_github(repository):
    name, key = "a,b:c%d\n::error::x.py", "100%\\n::error::"
    script = """
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.parts = nn.ModuleDict({"plain": nn.Linear(2, 2)})

        def forward(self, x):
            return self.parts["plain"](x)
    """
    repository.write(name, script)
    repository.commit()
    repository.edit("plain", key, name=name)

    lines = repository.run("check", "--format", "github").out.splitlines()

    assert len(lines) == 2
    assert all(x.startswith("::error file=a%2Cb%3Ac%25d%0A%3A%3Aerror%3A%3Ax.py,") for x in lines)
    assert "100%25%0A::error::" in lines[0]


def test_the_hook_that_init_adds_guards_real_commits(project, refactors, tmp_path, monkeypatch):
    monkeypatch.setenv("PRE_COMMIT_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    project.run("init")
    project.commit()
    subprocess.run([sys.executable, "-m", "pre_commit", "install"], check=True, capture_output=True)

    def commit(*flags):
        done = project.git("commit", "-m", "change", *flags, check=False)
        return done.returncode, done.stderr

    project.edit(*refactors["rename"])
    code, said = commit("-a")
    assert code == 1 and "head -> classifier" in said and "ckptfix record" in said
    project.record()
    code, said = commit("-a")
    assert code == 1 and "git add weight_migrations/0001_rename_head.json" in said
    project.git("add", "-A")
    project.edit(*refactors["split"])  # It is not staged, and so no part of the commit.
    assert commit()[0] == 0


def test_in_a_long_file_the_edited_class_settles_what_it_can(repository):
    script = """
    class Pair(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.a, self.b = nn.Linear(width, width), nn.Linear(width, width)

        def forward(self, x):
            return torch.cat([self.a(x).relu(), self.b(x).tanh()], -1)

    class Net(nn.Module):
        def __init__(self, width=4):
            super().__init__()
            self.pair, self.head = Pair(width), nn.Linear(2 * width, 1)

        def forward(self, x):
            return self.head(self.pair(x))
    """
    repository.write("model.py", script + "\n" * 600)
    repository.commit()

    first, second = "self.a(x).relu()", "self.b(x).tanh()"
    repository.edit(first, second, second, first)  # The class's own weights stay as they are.
    assert broken(repository) == ["model.py::Net"]
    repository.git("checkout", "model.py")
    repository.edit("self.a", "self.left")
    assert broken(repository) == ["model.py::Pair"]
    repository.record()
    assert broken(repository) == []


@pytest.mark.parametrize("line", ["SETTINGS['bias'] = False", "set_bias(False)"])
def test_a_setting_of_another_file_reaches_the_model(repository, line):
    library = """
    SETTINGS = {"bias": True}

    def set_bias(value):
        SETTINGS["bias"] = value

    def dense():
        return nn.Linear(2, 2, bias=SETTINGS["bias"])
    """
    model = """
    from library import SETTINGS, dense, set_bias
    pass

    class Net(nn.Sequential):
        def __init__(self):
            super().__init__(dense())
    """
    repository.write("library.py", library)
    repository.write("model.py", model)
    repository.commit()
    repository.edit("pass", line)

    assert broken(repository) == ["model.py::Net"]


@pytest.mark.parametrize("line", ["import necks.small", "from necks import small"])
def test_a_registry_is_filled_by_an_import_that_is_not_used(repository, line):
    registering = """
    from registry import KINDS

    def register(cls):
        KINDS[cls.__name__] = cls

    @register
    class Small(nn.Linear):
        pass
    """
    model = f"""
    {line}
    from registry import KINDS

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.neck = KINDS["Small"](2, 2)

        def forward(self, x):
            return self.neck(x)
    """
    repository.write("registry.py", "KINDS = {}")
    repository.write("necks/small.py", registering)
    repository.write("model.py", model)
    repository.commit()
    repository.edit("self.neck", "self.pyramid")

    assert broken(repository) == ["model.py::Net"]


def test_a_guess_at_a_config_s_field_is_no_break(repository):
    script = """
    from dataclasses import dataclass

    @dataclass
    class Config:
        window: int = None
        gain: float = None
        biased: bool = True

    class Block(nn.Module):
        def __init__(self, width, config: Config = Config()):
            super().__init__()
            self.register_buffer("index", torch.arange(config.window // (width // 8)), False)
            self.fc = nn.Linear(width, width)
            self.gain = nn.Parameter(torch.ones(width)) if config.gain else None
            self.biased = config.biased

        def forward(self, x):
            if self.biased:
                x = x + 1
            return self.fc(x)
    """
    repository.write("model.py", script)
    repository.commit()
    repository.edit("x + 1", "x + 2")

    assert broken(repository) == []


def test_a_model_that_a_branch_added_and_then_changed(repository):
    repository.write("README", "")
    repository.commit()
    repository.write("layers.py", LAYERS)
    repository.commit()
    repository.edit("self.fc", "self.dense", name="layers.py")
    repository.record()
    repository.commit()

    assert repository.run("check", "--against", "HEAD~2") == QUIET


def test_a_break_that_only_a_factory_s_arguments_reach(project):
    table = "if heads == (2, 1):\n            self.register_buffer('table', torch.randn(2))"
    project.edit("self.heads = heads", f"self.heads = 2\n        {table}")
    factory = "def wide():\n    return Net(heads=(2, 1))\n"
    project.edit("return self.head(x)\n", f"return self.head(x)\n\n{factory}")
    project.commit()
    project.edit("'table'", "'lookup'")

    assert broken(project) == ["model.py::wide"]


@pytest.mark.parametrize("signature", ["(self, stages)", "(self, stages=())"])
def test_a_class_whose_arguments_cannot_be_guessed_is_built_by_its_factory(repository, signature):
    script = f"""
    class Net(nn.Module):
        def __init__{signature}:
            super().__init__()
            self.stem = nn.Linear(2, stages[0].width)
            self.body = nn.Sequential(*(each.make() for each in stages if each.kind == KIND))

        def forward(self, x):
            return self.body(self.stem(x))

    KIND = object()

    class Stage:
        width, kind = 4, KIND

        def make(self):
            return nn.Linear(4, 4)

    def small():
        return Net([Stage()])
    """
    repository.write("model.py", script)
    repository.commit()
    repository.edit("self.body", "self.stages")

    assert broken(repository) == ["model.py::small"]
    repository.record()
    assert broken(repository) == []
