import subprocess

import pytest

from ckptfix import ast_extract
from ckptfix.errors import BadInput
from tests.analysis.scripts import HEADER, constructor, shapes

BLOCK = "def block():\n    return nn.Linear({}, 1, bias=False)\n"


def user(statement, call="block()"):
    return constructor(f"self.a = {call}", above=statement)


@pytest.mark.parametrize(
    ("model", "library", "statement", "packages"),
    [
        ("model.py", "parts.py", "from parts import block", []),
        ("pkg/nets/model.py", "pkg/parts.py", "from ..parts import block", ["pkg", "pkg/nets"]),
        ("pkg/nets/model.py", "pkg/parts.py", "from pkg.parts import *", ["pkg", "pkg/nets"]),
        ("nets/model.py", "layers/parts.py", "from layers.parts import block", []),
        ("nets/model.py", "nets/parts.py", "from .parts import block", []),
        ("scripts/model.py", "src/pkg/parts.py", "from pkg.parts import block", ["src/pkg"]),
    ],
)
def test_imports_are_read_as_source(project, model, library, statement, packages):
    for each in packages:
        project.write(f"{each}/__init__.py", "")
    project.write(library, BLOCK.format(7))
    project.write(model, user(statement))

    assert shapes(project.read(f"{model}::Net()")) == [("a.weight", (1, 7))]


def test_star_imports_respect_all(project):
    project.write("pkg/__init__.py", "from .first import *\nfrom .second import *")
    project.write("pkg/first.py", BLOCK.format(1))
    project.write("pkg/second.py", "__all__ = []\n" + BLOCK.format(2))
    project.write("model.py", user("import pkg", "pkg.block()"))

    assert shapes(project.read("model.py::Net()")) == [("a.weight", (1, 1))]


def test_files_may_import_each_other(project):
    project.write("parts.py", "from model import WIDTH\n" + BLOCK.format("WIDTH"))
    project.write("model.py", user("WIDTH = 3\nfrom parts import block"))

    assert shapes(project.read("model.py::Net()")) == [("a.weight", (1, 3))]


def test_path_adds_a_search_root(project):
    library = project.write("far/away/parts.py", BLOCK.format(7))
    project.write("model.py", user("from parts import block"))

    assert project.read("model.py::Net()").gaps
    assert shapes(project.read("model.py::Net()", [library.parent])) == [("a.weight", (1, 7))]


def test_a_package_in_the_active_environment_is_read(project, monkeypatch):
    project.write("env/lib/python3.12/site-packages/zoo/__init__.py", BLOCK.format(7))
    project.write("work/model.py", user("from zoo import block"))
    monkeypatch.setenv("VIRTUAL_ENV", str(project.folder / "env"))

    assert shapes(project.read("work/model.py::Net()")) == [("a.weight", (1, 7))]


@pytest.fixture
def git(project, monkeypatch):
    monkeypatch.chdir(project.folder)

    def run(*arguments):
        identity = "-c", "user.name=Test", "-c", "user.email=test@example.com"
        subprocess.run(["git", *identity, *arguments], check=True, capture_output=True)

    run("init")
    return run


def test_a_revision_is_read_with_its_own_imports(project, git, monkeypatch):
    project.write("my pkg/model.py", user("from .parts import block"))
    for width, action in ((1, ["commit", "-m", "first"]), (2, ["status"])):
        project.write("my pkg/parts.py", BLOCK.format(width))
        git("add", ".")
        git(*action)
    project.write("my pkg/parts.py", BLOCK.format(3))
    monkeypatch.chdir("my pkg")

    specs = "HEAD:model.py", "HEAD:my pkg/model.py", ":model.py", "model.py"
    found = [ast_extract.extract(f"{each}::Net()")[0].tensors["a.weight"].shape for each in specs]

    assert found == [(1, 1), (1, 1), (1, 2), (1, 3)]


@pytest.mark.parametrize("spec", ["nowhere:model.py", "HEAD:other.py", "--output=x:model.py"])
def test_a_bad_revision_is_one_clear_error(project, git, spec):
    project.write("model.py", constructor("pass"))
    git("add", ".")
    git("commit", "-m", "first")

    with pytest.raises(BadInput):
        ast_extract.extract(spec)
    assert not (project.folder / "x").exists()


CLEAN = HEADER + constructor(
    '"""A (docstring\nclass Fake:\n"""',
    "self.größe = nn.Linear(  # (\n    2, \\\n 3)",
    above="# é\n",
)
SAVED = {
    "BOM": CLEAN.encode("utf-8-sig"),
    "CRLF": CLEAN.replace("\n", "\r\n").encode(),
    "CR": CLEAN.replace("\n", "\r").encode(),
    "tabs": CLEAN.replace("    ", "\t").encode(),
    "a coding line": ("# -*- coding: latin-1 -*-\n" + CLEAN).encode("latin-1"),
    "no last newline": CLEAN.rstrip().encode(),
    "a form feed": CLEAN.replace("class Net", "\fclass Net").encode(),
    "newer syntax": (CLEAN + "type Pair[T] = tuple[T, T]\n").encode(),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_script_reads_the_same_however_it_was_saved(project, name):
    (project.folder / "a model.py").write_bytes(SAVED[name])

    assert shapes(project.read("a model.py::Net()")) == [
        ("größe.weight", (3, 2)),
        ("größe.bias", (3,)),
    ]


def test_a_syntax_error_in_an_imported_file_names_its_line(project):
    project.write("parts.py", "def block():\n    return nn.Linear(1 1)\n")
    project.write("model.py", user("from parts import block"))

    with pytest.raises(BadInput, match=r"parts\.py:5:"):
        project.read("model.py::Net()")


def test_a_registry_is_filled_behind_a_star_import(project):
    project.write("registry.py", "KINDS = {}\ndef register(cls):\n    KINDS[cls.__name__] = cls")
    project.write("parts/__init__.py", "from .wide import *")
    project.write(
        "parts/wide.py", "from registry import register\n@register\nclass Wide(nn.Linear): pass"
    )
    imports = "from parts import Wide\nfrom registry import KINDS"

    model = project.model(user(imports, "KINDS['Wide'](2, 3, False)"))

    assert shapes(model) == [("a.weight", (3, 2))]
