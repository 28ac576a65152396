import os
import subprocess
import sys
import textwrap
from typing import NamedTuple

import pytest

from ckptfix.cli import main

HEADER = "import torch\nfrom torch import nn\n\n"


class Run(NamedTuple):
    code: int
    out: str
    err: str


class Repository:
    """A real git repository, which is also the working directory."""

    def __init__(self, top, capsys):
        self.top, self._capsys = top, capsys
        self.git("init", "-qb", "main")

    def git(self, *words, check=True):
        return subprocess.run(["git", *words], capture_output=True, text=True, check=check)

    def write(self, name, text, header=HEADER):
        path = self.top / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(header * name.endswith(".py") + textwrap.dedent(text))

    def edit(self, *replacements, name="model.py"):
        """Pairs of an old and a new text, all replaced at once."""
        text = (self.top / name).read_text()
        for number, old in enumerate(replacements[::2]):
            assert old in text
            text = text.replace(old, f"\0{number}\0")
        for number, new in enumerate(replacements[1::2]):
            text = text.replace(f"\0{number}\0", new)
        (self.top / name).write_text(text)

    def commit(self):
        self.git("add", "-A")
        self.git("commit", "-qm", "change")

    def run(self, *words):
        code = main([str(word) for word in words])
        return Run(code, *self._capsys.readouterr())

    def record(self, *words):
        done = self.run("record", *words)
        assert done.code == 0, done
        # Without the receipt, `check` has to work out that the migration covers the change.
        (self.top / ".git" / "ckptfix-recorded").unlink(missing_ok=True)
        return done

    @property
    def migrations(self):
        return sorted(each.stem for each in self.top.glob("weight_migrations/*"))

    def build(self, expression="Net()", name="model.py"):
        """The real model, with every tensor random."""
        import torch

        names = {}
        exec((self.top / name).read_text(), names)
        model = eval(expression, names).double().eval()
        with torch.no_grad():
            for tensor in model.state_dict().values():
                if tensor.is_floating_point():
                    tensor.copy_(torch.rand_like(tensor) / 2 + 0.05)
                    tensor -= 0.3 * (tensor.ndim > 1)
        return model

    def shapes(self):
        """Those of the real model, in order. The files that it imports are read anew."""
        with pytest.MonkeyPatch.context() as patch:
            patch.syspath_prepend(self.top)
            patch.setattr(sys, "dont_write_bytecode", True)
            own = {each.stem for each in self.top.iterdir()}
            try:
                return [(key, x.shape) for key, x in self.build().state_dict().items()]
            finally:
                for name in [each for each in sys.modules if each.partition(".")[0] in own]:
                    del sys.modules[name]


@pytest.fixture
def repository(tmp_path, monkeypatch, capsys):
    for name in [each for each in os.environ if each.startswith(("GIT_", "PRE_COMMIT"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "test")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@example.invalid")
    top = tmp_path.resolve() / "project"
    top.mkdir()
    monkeypatch.chdir(top)
    return Repository(top, capsys)


MODEL = """
class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.up = nn.Linear(width, width)
        self.down = nn.Linear(width, width)

    def forward(self, x):
        h = self.norm(x)
        q, k, v = self.qkv(h).chunk(3, dim=-1)
        q, k, v = (t.unflatten(-1, (self.heads, -1)).transpose(1, 2) for t in (q, k, v))
        x = x + ((q @ k.transpose(-1, -2)).softmax(-1) @ v).transpose(1, 2).flatten(2)
        return x + self.down(torch.relu(self.up(x)))


class Net(nn.Module):
    def __init__(self, width=8, depth=2, heads=2):
        super().__init__()
        self.embed = nn.Linear(4, width)
        self.blocks = nn.ModuleList(Block(width, heads) for _ in range(depth))
        self.head = nn.Linear(width, 3)

    def forward(self, x):
        x = self.embed(x)
        for block in self.blocks:
            x = block(x)
        return self.head(x)
"""


@pytest.fixture
def project(repository):
    """A repository whose one commit holds a small transformer."""
    repository.write("model.py", MODEL)
    repository.commit()
    return repository


@pytest.fixture
def refactors():
    """Successive edits of that transformer."""
    return {
        "rename": ("self.head =", "self.classifier =", "self.head(", "self.classifier("),
        "swap": ("self.up", "self.down", "self.down", "self.up"),
        "split": (
            "self.qkv = nn.Linear(width, 3 * width)",
            "self.q, self.k, self.v = (nn.Linear(width, width) for _ in range(3))",
            "self.qkv(h).chunk(3, dim=-1)",
            "self.q(h), self.k(h), self.v(h)",
        ),
        "renumber": (
            "nn.ModuleList(Block(width, heads) for _ in range(depth))",
            "nn.ModuleList(m for _ in range(depth) for m in (nn.Dropout(), Block(width, heads)))",
        ),
        "reorder": (
            "        self.embed = nn.Linear(4, width)\n",
            "",
            "nn.Linear(width, 3)\n",
            "nn.Linear(width, 3)\n        self.embed = nn.Linear(4, width)\n",
        ),
    }
