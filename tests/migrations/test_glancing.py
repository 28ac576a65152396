"""The hook leaves unchanged parts unbuilt, and must still say what PyTorch says."""

import json
from dataclasses import replace

import pytest
import torch

from ckptfix.migrations.checking import check
from tests.generated.cases import draw, make

SCRIPT = """
def convert(module, scaled=False):
    for child in module.children():
        if isinstance(child, nn.Linear) and scaled:
            nn.utils.weight_norm(child)
        convert(child, scaled)

class Pool(nn.Module):
    def forward(self, x):
        return x - x.mean(-1, keepdim=True)

class Cell(nn.Module):
    has_bias = True

    def __init__(self, width):
        super().__init__()
        self.fc = nn.Linear(width, width, self.has_bias)

    def forward(self, x):
        return self.fc(x).tanh()

class Block(nn.Module):
    def __init__(self, inputs, width, cell=None, act=torch.sigmoid, mirrored=False):
        super().__init__()
        self.width, self.act, self.mirrored = width, act, mirrored
        self.a, self.b = nn.Linear(inputs, width), nn.Linear(inputs, width)
        self.cell = cell(width) if cell else nn.Identity()

    def forward(self, x):
        first, second = (self.b, self.a) if self.mirrored else (self.a, self.b)
        return self.cell(first(x) * self.act(second(x)))

class Net(nn.Module):
    def __init__(self, width=4, normed=False):
        super().__init__()
        self.left = Block(3, width)
        self.right = Block(3, width)
        self.pool = Pool()
        self.blocks = nn.Sequential(Block(2 * width, width, Cell), Block(width, width))
        self.head = nn.Linear(width, width)
        self.gain = nn.Parameter(torch.ones(self.blocks[1].width))
        self.normed = normed
        self.apply(self.prepare)
        convert(self.blocks)
        convert(self.pool, True)

    def prepare(self, module):
        if isinstance(module, nn.Linear):
            nn.init.zeros_(module.weight)
            if self.normed:
                nn.utils.weight_norm(module)

    def forward(self, x):
        left, right = self.left(x), self.right(x)
        x = torch.cat([left.sigmoid(), right], -1)
        return self.gain * self.head(self.blocks(self.pool(x)))
"""
WALK = "[nn.utils.weight_norm(x) for x in self.modules() if isinstance(x, nn.Linear)]"
HOOK = "self.register_state_dict_post_hook(lambda _, x, *rest: x.__delitem__('right.a.bias'))"
BREAKS = {
    "a part is renamed": ("self.left", "self.first"),
    "a list is renamed": ("self.blocks", "self.stages"),
    "two parts are swapped": ("self.left(x), self.right(x)", "self.right(x), self.left(x)"),
    "channels arrive in another order": ("left.sigmoid(), right", "right, left.sigmoid()"),
    "an activation changes sides": ("left.sigmoid(), right", "left, right.sigmoid()"),
    "a part gets other sizes": ("Block(3, width)", "Block(3, 2 * width)", "(2 * w", "(4 * w"),
    "a flag swaps a part's layers": ("Block(width, width)", "Block(width, width, mirrored=True)"),
    "a class that is passed in changes": ("self.fc", "self.dense"),
    "a walk is added": ("convert(self.blocks)", f"convert(self.blocks); {WALK}"),
    "a walk gets another argument": ("convert(self.blocks)", "convert(self.blocks, True)"),
    "a walk reads another default": ("normed=False", "normed=True"),
    "a walk's callback changes": ("if self.normed", "if not self.normed"),
    "a walk gets another target": ("convert(self.pool, True)", "convert(self.right, True)"),
    "a class attribute that a part reads": ("self.left =", "Cell.has_bias = False; self.left ="),
    "a hook drops some keys": ("convert(self.blocks)", f"convert(self.blocks); {HOOK}"),
    "a walking function changes": ("and scaled", "and not scaled"),
}
HARMLESS = {
    "an activation is added": ("self.blocks(self.pool(x))", "self.blocks(self.pool(x)).tanh()"),
    "an option is added": (
        *("normed=False", "normed=False, frozen=False"),
        *("self.normed = normed", "self.normed = normed\n        self.is_frozen = frozen"),
    ),
    "a part without weights is renamed": ("self.pool", "self.centre"),
    "a part gets another activation": ("Block(width, width)", "Block(width, width, act=abs)"),
    "weights start otherwise": ("zeros_", "ones_"),
    "a part without weights is made first": (
        *("        self.pool = Pool()\n", ""),
        *("self.left =", "self.pool = Pool()\n        self.left ="),
    ),
    "a part without weights is made after a layer": (
        *("        self.pool = Pool()\n", ""),
        *("self.normed = normed", "self.normed = normed; self.pool = Pool()"),
    ),
}


@pytest.fixture
def net(repository):
    repository.write("model.py", SCRIPT)
    repository.commit()
    return repository


@pytest.mark.parametrize("name", BREAKS)
def test_a_break_is_found(net, name):
    old, x = net.build(), torch.randn(5, 3).double()
    net.edit(*BREAKS[name])
    new = net.build()
    shapes = [{k: v.shape for k, v in each.state_dict().items()} for each in (old, new)]
    if shapes[0] == shapes[1]:
        new.load_state_dict(old.state_dict())
        assert not torch.allclose(old(x), new(x), rtol=1e-9, atol=0)

    done = net.run("check")

    assert done.code == 1 and "**" not in done.out


@pytest.mark.parametrize("name", HARMLESS)
def test_harmless_work_passes(net, name):
    old = net.build()
    net.edit(*HARMLESS[name])

    net.build().load_state_dict(old.state_dict())
    assert net.run("check") == (0, "", "")


@pytest.mark.parametrize(
    ("edit", "code"),
    [(BREAKS["a list is renamed"], 1), *((x, 0) for x in list(HARMLESS.values())[:2])],
)
def test_unchanged_parts_are_not_built(repository, edit, code):
    """Whoever builds `left` or `right` here runs into the limit on a range, and leaves a note."""
    script = SCRIPT.replace("self.cell =", "range(10**7 * (inputs == 3))\n        self.cell =")
    repository.write("model.py", script)
    repository.commit()
    repository.edit(*edit)

    done = repository.run("check")

    assert done.code == code and "note" not in done.out
    assert json.loads(repository.run("check", "--format", "json").out)["notes"]


def test_only_parts_with_weights_are_said_to_be_renamed(net):
    net.edit("self.pool", "self.centre", "self.right", "self.second")

    shown = net.run("check").out

    assert "right -> second" in shown and "centre" not in shown


def test_json_has_every_key(net):
    net.edit("self.left", "self.first")

    [found] = json.loads(net.run("check", "--format", "json").out)["breaks"]

    assert set(found["rules"]) == {k for k in net.build().state_dict() if k.startswith("first.")}


def test_generated_edits_get_the_verdict_of_the_whole_models(repository):
    verdicts = []
    recipes = [draw(seed) for seed in range(30)]
    for case in map(make, [*recipes, *(replace(x, refactors=()) for x in recipes if x.last)]):
        repository.write("model.py", case.old.source + f"# {len(verdicts)}\n", header="")
        repository.commit()
        repository.write("model.py", case.new.source, header="")
        verdicts.append([check(repository.top, None, None, whole=x).passed for x in (False, True)])

    assert {tuple(each) for each in verdicts} == {(True, True), (False, False)}
