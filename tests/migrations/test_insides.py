"""Edits that change nothing but the insides of unchanged parts, which the hook leaves unbuilt."""

import pytest

PARTS = """
SETTINGS = {"bias": True}
BIASED = True
KINDS = {"norm": nn.Identity}

def register(cls):
    KINDS["norm"] = cls
    return cls

def set_biased(biased):
    global BIASED
    BIASED = biased

def widen(table):
    table["bias"] = False

def wanted(net):
    return net.wanted

class Finder:
    def __init__(self, module):
        self.found = list(linears(module))

def linears(module):
    for child in module.children():
        yield from [child] if isinstance(child, nn.Linear) else linears(child)

class Block(nn.Module):
    has_bias = True

    def __init__(self, width, options=None):
        super().__init__()
        bias = self.has_bias and SETTINGS["bias"] and BIASED and (options or {}).pop("bias", True)
        self.fc = nn.Linear(width, width, bias)
        self.norm = KINDS["norm"](width)
        # SLOW

    def forward(self, x):
        return self.fc(x).tanh()

class Stage(nn.Module):
    def __init__(self, width, options=None):
        super().__init__()
        self.block = Block(width, options)

    def forward(self, x):
        return self.block(x)
"""
MODEL = """
from functools import partial
import parts
from parts import SETTINGS, Block, Finder, Stage, linears, register, set_biased, widen

CHOSEN = "none"

def strip(module, name=""):
    if isinstance(module, nn.Linear):
        module.bias = None

def keep(module, name=""):
    pass

class Base(nn.Module):
    def __init__(self, width, chosen):
        super().__init__()
        self.first = Stage(width)
        # IN THE BASE
        self.select(chosen)

    def select(self, chosen):
        for name, each in self.named_modules() if chosen else ():
            if name.startswith(("late.block", chosen, CHOSEN)):
                strip(each)

class Net(Base):
    def __init__(self, width=4, chosen=""):
        super().__init__(width, chosen)
        self.late = Stage(width)
        # BEFORE
        options = {"bias": False}
        self.left = Stage(width, dict(options))
        self.right = Stage(width, options)
        self.last = Stage(width)
        self.wanted, kinds = False, ["norm"]
        self.stripped, action, target = False, keep, self.left
        self.finish(partial(action, name="x"))
        for each in linears(target):
            strip(each)
        # AFTER

    def finish(self, action):
        self.apply(action)
        self.last.apply(self.prepare)

    def prepare(self, module):
        if isinstance(module, nn.Linear) and self.stripped:
            strip(module)

    def forward(self, x):
        return self.last(self.right(self.left(self.late(self.first(x)))))
"""
BREAKS = {
    "a callback reads another attribute": ("= False, keep", "= True, keep"),
    "another callback is passed on": ("False, keep", "False, strip"),
    "a callback changes": ("    pass", "    strip(module)"),
    "a generator walks another part": ("keep, self.left", "keep, self.last"),
    "a walk starts from super()": ("# AFTER", "super().apply(strip)"),
    "a layer is fetched by its path": ("# AFTER", "strip(self.get_submodule('last.block.fc'))"),
    "a class attribute is set": ("# BEFORE", "kind = Block; kind.has_bias = False"),
    "a table of the file is changed": ("# BEFORE", "SETTINGS.update(bias=False)"),
    "a name of another file is set": ("# BEFORE", "parts.BIASED = False"),
    "a function sets a global": ("# BEFORE", "set_biased(False)"),
    "the file sets a global": ("CHOSEN =", "set_biased(False)\nCHOSEN ="),
    "the file sets a class attribute": ("CHOSEN =", "Block.has_bias = False\nCHOSEN ="),
    "a helper changes a table": ("# BEFORE", "widen(SETTINGS)"),
    "a table changes under another name": ("# BEFORE", "table = SETTINGS; table |= {'bias': 0}"),
    "a new class registers itself": (
        *("CHOSEN =", "@register\nclass Norm(nn.LayerNorm):\n    pass\n\nCHOSEN ="),
        *("# BEFORE", "self.drop = nn.Dropout()"),
    ),
    "a part empties a shared dict": ("dict(options)", "options"),
}

# What replaces `# AFTER` in both versions, and an edit.
BREAKS_AFTER = {
    "what a walk found is kept, and used later": (
        "finder = Finder(self.last)\nfor each in finder.found:\n    keep(each)",
        *("keep(each)", "strip(each)"),
    ),
    "a list is emptied after the walk": (
        "[strip(x) for name, x in self.named_modules() if name[-2:] in kinds]\nkinds.clear()",
        *('["norm"]\n', '["fc"]\n'),
    ),
    "another file reads an attribute": (
        "[strip(x) for x in self.modules() if parts.wanted(self)]\nself.wanted = None",
        *("kinds = False", "kinds = True"),
    ),
    "a walk selects by the mode": (
        "self.last.train(True)\n[strip(x) for x in self.modules() if not x.training]",
        *("train(True)", "train(False)"),
    ),
}

# With these, the base class walks too.
BREAKS_IN_THE_BASE = {
    "a walk selects by another default": ('"nothing"', '"first"'),
    "a walk selects by another constant": ('"none"', '"first"'),
    "a part is made before a walk": (
        *("        self.late = Stage(width)\n", ""),
        *("# IN THE BASE", "self.late = Stage(width)"),
    ),
}


def _is_found(repository, model, edit):
    repository.write("parts.py", PARTS)
    repository.write("model.py", model)
    repository.commit()
    old = repository.shapes()
    repository.edit(*edit)

    assert repository.shapes() != old
    return repository.run("check").code == 1


@pytest.mark.parametrize("name", BREAKS)
def test_other_keys_inside_a_part_are_found(repository, name):
    assert _is_found(repository, MODEL, BREAKS[name])


@pytest.mark.parametrize("name", BREAKS_AFTER)
def test_what_a_walk_reads_and_keeps_counts(repository, name):
    after, *edit = BREAKS_AFTER[name]

    assert _is_found(
        repository, MODEL.replace("# AFTER", after.replace("\n", "\n" + 8 * " ")), edit
    )


@pytest.mark.parametrize("name", BREAKS_IN_THE_BASE)
def test_a_walk_in_a_base_class_counts(repository, name):
    model = MODEL.replace('chosen=""', 'chosen="nothing"')

    assert _is_found(repository, model, BREAKS_IN_THE_BASE[name])


@pytest.mark.parametrize(
    "added", ["self.drop = nn.Dropout()", "self.features = [width * n for n in range(3)]"]
)
def test_parts_that_are_walked_alike_are_not_built(repository, added):
    """Whoever builds a block here runs into the limit on a range, and leaves a note."""
    repository.write("parts.py", PARTS.replace("# SLOW", "range(10**7 * (options is None))"))
    repository.write("model.py", MODEL)
    repository.commit()
    repository.edit("# BEFORE", added)

    assert repository.run("check") == (0, "", "")
    assert "not checked" in repository.run("check", "--format", "json").out
