"""Edits that reach a model from another file, by ways that no mention at its top shows."""

import re

import pytest

EDIT = re.compile(r"<<(.*?)\|(.*?)>>", re.DOTALL)  # The old text and the new.


def net(layer, above="", inside="pass"):
    return f"""{above}
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        {inside}
        self.fc = {layer}

    def forward(self, x):
        return self.fc(x)
"""


def block(name, width, decorator=""):
    return net(f"nn.Linear(2, {width})", decorator).replace("Net", name)


REGISTRY = """
KINDS = {}

def register(name):
    def add(maker):
        KINDS[name] = maker
        return maker
    return add
"""
VERSIONS = {"parts/first.py": block("Block", 3), "parts/second.py": block("Block", 4)}
USES_BLOCK = net("Block()", "from parts import Block")
LOOKS_UP = net("KINDS.get('main', nn.Identity)()", "import parts\nfrom registry import KINDS")
REGISTERS = "from registry import KINDS, register\n"
PATCHED = {"layers.py": "WIDTH = 3\n" + block("Block", "WIDTH")}

BREAKS = {
    "a nested setting": {
        "config.py": "from types import SimpleNamespace as Node\n_all = Node(net=Node())\n"
        "config = _all\n_all.net.width = <<3|4>>",
        "model.py": net("nn.Linear(2, config.net.width)", "from config import config"),
    },
    "a call that fills a table": {
        "sizes.py": "SIZES = {}\ndef add(key, n):\n    SIZES[key] = n\nadd('a', <<3|4>>)",
        "model.py": net("nn.Linear(2, SIZES['a'])", "from sizes import SIZES"),
    },
    "an import inside a constructor": {
        "sizes.py": "WIDTH = <<3|4>>",
        "model.py": net("nn.Linear(2, width)", inside="from sizes import WIDTH as width"),
    },
    "a module's name through its package": {
        "parts/__init__.py": "from . import sizes",
        "parts/sizes.py": "WIDTH = <<3|4>>",
        "model.py": net("nn.Linear(2, parts.sizes.WIDTH)", "import parts"),
    },
    "another star import": {
        "parts/__init__.py": "from .<<first|second>> import *",
        "model.py": USES_BLOCK,
        **VERSIONS,
    },
    "a longer __all__": {
        "parts/__init__.py": "from .first import *\nfrom .second import *",
        "model.py": USES_BLOCK,
        **VERSIONS,
        "parts/second.py": "__all__ = [<<|'Block'>>]" + block("Block", 4),
    },
    "a package's __getattr__": {
        "parts/__init__.py": "def __getattr__(name):\n    if name != 'Block':\n"
        "        raise AttributeError(name)\n    from .<<first|second>> import Block\n"
        "    return Block",
        "model.py": USES_BLOCK,
        **VERSIONS,
    },
    "a factory in a file without classes": {
        "parts.py": block("Block", "width").replace("(self)", "(self, width)"),
        "model.py": "from parts import Block\ndef _make(n):\n    made = Block(n)\n    return made\n"
        "def Net():\n    return _make(<<3|4>>)",
    },
    "registered names trade places": {
        "registry.py": REGISTRY,
        "parts.py": REGISTERS
        + block("A", 3, "@register('<<main|other>>')")
        + block("B", 4, "@register('<<other|main>>')"),
        "model.py": LOOKS_UP,
    },
    "a registered function": {
        "registry.py": REGISTRY,
        "parts.py": REGISTERS + "@register('main')\ndef make():\n    return nn.Linear(2, <<3|4>>)",
        "model.py": LOOKS_UP,
    },
    "an entry from another file": {
        "registry.py": REGISTRY,
        "parts.py": REGISTERS + "KINDS['main'] = lambda: nn.Linear(2, <<3|4>>)",
        "model.py": LOOKS_UP,
    },
    "a patch in a third file": {
        "patches.py": "import layers\nlayers.WIDTH = <<4|5>>",
        "model.py": net("Block()", "import patches\nfrom layers import Block"),
        **PATCHED,
    },
    "a patch is imported": {
        "patches.py": "import layers\nlayers.WIDTH = 4",
        "model.py": net("Block()", "<<|import patches>>\nfrom layers import Block"),
        **PATCHED,
    },
}
HARMLESS = {
    "a star import of other names": {
        "parts/__init__.py": "from .first import *\n<<|from .second import *>>",
        "model.py": USES_BLOCK,
        **VERSIONS,
        "parts/second.py": block("Other", 4),
    },
    "a class is looked up instead of named": {
        "registry.py": REGISTRY,
        "parts.py": REGISTERS + block("A", 3, "@register('main')"),
        "model.py": LOOKS_UP.replace("KINDS.get(", "<<parts.A|KINDS.get(").replace("y)", "y)>>"),
    },
    "a setting that no model reads": {
        "config.py": "CONFIG = {'net': {'width': 3}}\nCONFIG['net']['rate'] = <<0.1|0.2>>",
        "model.py": net("nn.Linear(2, CONFIG['net']['width'])", "from config import CONFIG"),
    },
}


def _write(repository, files, version):
    for name, text in files.items():
        repository.write(name, EDIT.sub(rf"\{version}", text) + "\n")
    return repository.shapes()


@pytest.mark.parametrize("name", [*BREAKS, *HARMLESS])
def test_the_verdict_is_torchs(repository, name):
    files = (BREAKS | HARMLESS)[name]
    old = _write(repository, files, 1)
    repository.commit()

    assert (_write(repository, files, 2) != old) == (name in BREAKS)
    assert repository.run("check").code == (name in BREAKS)


@pytest.mark.parametrize("name", BREAKS)
def test_a_recorded_break_passes(repository, name):
    _write(repository, BREAKS[name], 1)
    repository.commit()
    _write(repository, BREAKS[name], 2)

    assert repository.run("record", "--break", "other sizes").code == 0
    assert list((repository.top / "weight_migrations").iterdir())
    assert repository.run("check", "--format", "json").code == 0
