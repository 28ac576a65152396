"""Breaks that show only at other arguments, or only in the code that uses the edited class."""

import textwrap

import pytest
import torch

SCRIPT = """
class Base(nn.Module):
    def prepare(self, width):
        self.grow(width)

class Net(Base):
    def __init__(self, width={}, gated=False, lite=True, kind="plain"):
        super().__init__()
        self.gated, self.fc = gated, nn.Linear(width, width)
{}

    def grow(self, width):
        self.grown = nn.Linear(width, 5)

    def forward(self, x):
        return self.fc(x)
"""
EXTRA = "self.extra = nn.Linear(width, 3)"
WIDER = ("width, 3", "width, 4")

# The end of the constructor, an edit, and arguments at which it breaks checkpoints.
CONDITIONS = {
    "an attribute beside a conditional expression": (
        "self.norm = nn.LayerNorm(width) if gated else nn.Identity()",
        ("self.norm", "self.ln"),
        "gated=True",
    ),
    "the head of a loop": (
        "for n in range(2):\n    if gated:\n        self.add_module(f'm{n}', nn.Linear(2, 2))",
        ("range(2)", "range(3)"),
        "gated=True",
    ),
    "after a return": (f"if kind != 'wide':\n    return\n{EXTRA}", WIDER, "kind='wide'"),
    "a flag that is derived": (f"full = not lite\nif full:\n    {EXTRA}", WIDER, "lite=False"),
    "two flags together": (f"if gated and not lite:\n    {EXTRA}", WIDER, "gated=True, lite=False"),
    "a flag as a value": (
        "self.out = nn.Linear(2, 2, gated)",
        ("2, gated", "2, False"),
        "gated=True",
    ),
    "an assertion that is caught": (
        f"try:\n    assert 4 + lite > 4\n    {EXTRA}\nexcept AssertionError:\n    pass",
        ("> 4", "> 3"),
        "lite=False",
    ),
    "a method that a base calls": (
        "if gated:\n    self.prepare(width)",
        ("width, 5", "width, 6"),
        "gated=True",
    ),
    "a local that a flagged layer reads": (
        "size = 3\nif gated:\n    self.extra = nn.Linear(width, size)",
        ("size = 3", "size = 4"),
        "gated=True",
    ),
}


def shapes(model):
    return {key: value.shape for key, value in model.state_dict().items()}


def script(lines, is_required=False):
    text = SCRIPT.format(4, textwrap.indent(lines, " " * 8))
    factory = "\ndef small():\n    return Net(4)\n"
    return text.replace("width=4", "width") + factory if is_required else text


@pytest.mark.parametrize("is_required", [False, True])
@pytest.mark.parametrize(("lines", "edit", "given"), CONDITIONS.values(), ids=CONDITIONS)
def test_a_break_at_other_arguments_is_found(repository, lines, edit, given, is_required):
    repository.write("model.py", script(lines, is_required))
    repository.commit()
    calls = "Net(4)", f"Net(4, {given})"
    before = [shapes(repository.build(each)) for each in calls]
    repository.edit(*edit)
    after = [shapes(repository.build(each)) for each in calls]
    assert before[0] == after[0] and before[1] != after[1]

    assert repository.run("check").code == 1


def test_such_a_break_is_recorded_with_the_flag_that_it_takes(repository, tmp_path):
    repository.write("model.py", script(f"full = not lite\nif full:\n    {EXTRA}"))
    repository.commit()
    old = repository.build("Net(lite=False)")
    torch.save(old.state_dict(), tmp_path / "old.pt")
    repository.edit("self.extra", "self.more")

    repository.record("--map", "extra=more")

    assert repository.run("check").code == 0
    assert repository.run("upgrade", tmp_path / "old.pt", "-o", tmp_path / "new").code == 0
    assert torch.equal(torch.load(tmp_path / "new" / "old.pt")["more.weight"], old.extra.weight)


def test_a_default_that_the_factory_overrides(repository):
    text = script("self.out = nn.Linear(width, len(kind))", is_required=True)
    repository.write(
        "model.py",
        text.replace("Net(4)", "Net(4, kind='wide', **more)").replace("small()", "small(**more)"),
    )
    repository.commit()
    repository.edit('"plain"', '"narrow"')

    assert repository.run("check").code == 1


LONG = (
    """
class Block(nn.Module):
    def __init__(self, width=16):
        super().__init__()
        self.a, self.b = nn.Linear(4, width), nn.Linear(4, width)
        self.outputs = 2 * width

    def both(self, x):
        return torch.cat([self.a(x).relu(), self.b(x).tanh()], -1)

    def grow(self):
        self.extra = nn.Linear(4, 3)

    def forward(self, x):
        return self.a(x) * self.b(x).sigmoid()

class Base(nn.Module):
    def forward(self, x):
        return self.head(self.block.both(x))

class Net(Base):
    def __init__(self):
        super().__init__()
        self.block = Block(12)
        self.head = nn.Linear(self.block.outputs, 2)

def grown():
    net = Net()
    net.block.grow()
    return net
"""
    + "#\n" * 500
)


@pytest.mark.parametrize(
    "edit",
    [
        ("self.a(x).relu(), self.b(x).tanh()", "self.b(x).tanh(), self.a(x).relu()"),
        (
            "        self.a, self.b =",
            "        width = -(-width // 8) * 8\n        self.a, self.b =",
        ),
        ("4, 3", "4, 5"),
    ],
)
def test_in_a_long_file_a_block_is_also_judged_as_others_use_it(repository, edit):
    repository.write("model.py", LONG)
    repository.commit()
    old, alone, x = (
        repository.build("grown()"),
        repository.build("Block()"),
        torch.randn(3, 4).double(),
    )
    repository.edit(*edit)
    new = repository.build("grown()")
    assert shapes(repository.build("Block()")) == shapes(alone)
    if shapes(old) == shapes(new):
        new.load_state_dict(old.state_dict())
        assert not torch.allclose(old(x), new(x))

    assert repository.run("check").code == 1


CONFIGURED = """
class Net(nn.Module):
    def __init__(self, cfg):
        super().__init__()
        self.stages = nn.Sequential(*(nn.Linear(*x["sizes"]) for x in cfg["stages"].values()))

    def forward(self, x):
        return self.stages(x)

class Features(Net):
    def __init__(self, cfg):
        super().__init__(cfg)
        self.out = nn.Linear(cfg["stages"]["last"]["sizes"][1], 2)

def small(**more):
    return Net({"stages": {"first": {"sizes": [4, 6]}, "last": {"sizes": [6, 8]}}}, **more)
"""


def test_a_subclass_gets_the_dict_that_a_factory_gives_its_base(repository):
    repository.write("model.py", CONFIGURED)
    repository.commit()
    repository.edit("self.stages(x)", "self.stages(x).relu()", "self.out", "self.head")

    done = repository.run("check")

    assert done.code == 1 and 'Features(cfg={"stages": {"first"' in done.out


JOINER = """
class Joiner:
    def __call__(self, a, b):
        return self.both(a, b)

    def both(self, a, b):
        return torch.cat([a, b], -1)

join = Joiner()
"""


@pytest.mark.parametrize("text", ["def join(a, b):\n    return torch.cat([a, b], -1)\n", JOINER])
def test_a_function_counts_though_the_model_does_not_name_it(repository, text):
    repository.write("low.py", text)
    repository.write("high.py", "from low import join\n\ndef merge(*x):\n    return join(*x)\n")
    repository.write(
        "model.py",
        """
        from high import merge

        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.a, self.b, self.out = nn.Linear(4, 3), nn.Linear(4, 5), nn.Linear(8, 2)

            def forward(self, x):
                return self.out(merge(self.a(x), self.b(x)))
        """,
    )
    repository.commit()
    repository.edit("[a, b]", "[b, a]", name="low.py")

    assert repository.run("check").code == 1
