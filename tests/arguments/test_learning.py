"""Arguments are learned from a checkpoint. The real PyTorch judges the expression that results."""

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from ckptfix.errors import Refusal
from tests.arguments.scripts import Script, learned

TRANSFORMER = """
    class Block(nn.Module):
        def __init__(self, dim, heads, ratio, bias, scale):
            super().__init__()
            assert dim % heads == 0
            self.qkv = nn.Linear(dim, 3 * dim, bias=bias)
            wide = int(dim * ratio)
            self.mlp = nn.Sequential(nn.Linear(dim, wide), nn.Linear(wide, dim))
            self.gamma = nn.Parameter(torch.ones(dim)) if scale is not None else None

    class Net(nn.Module):
        def __init__(self, image=224, patch=16, dim=768, depth=12, heads=12, ratio=4, bias=True,
                     scale=None, classes=1000):
            super().__init__()
            self.embed = nn.Conv2d(3, dim, patch, patch)
            self.position = nn.Parameter(torch.zeros(1, (image // patch) ** 2 + 1, dim))
            self.blocks = nn.ModuleList(Block(dim, heads, ratio, bias, scale) for _ in range(depth))
            self.head = nn.Linear(dim, classes) if classes else nn.Identity()
"""
STAGES = """
    class Plain(nn.Module):
        expansion = 1
        def __init__(self, inputs, width):
            super().__init__()
            self.conv = nn.Conv2d(inputs, width, 3)

    class Wide(nn.Module):
        expansion = 2
        def __init__(self, inputs, width):
            super().__init__()
            self.first, self.second = nn.Conv2d(inputs, width, 1), nn.Conv2d(width, 2 * width, 3)

    class Net(nn.Module):
        def __init__(self, block, depths, widths=(64, 128, 256, 512), norm=nn.BatchNorm2d):
            super().__init__()
            assert len(depths) == len(widths)
            inputs, self.stages = 3, nn.Sequential()
            for depth, width in zip(depths, widths):
                self.stages.append(nn.Sequential())
                for _ in range(depth):
                    self.stages[-1].append(block(inputs, width))
                    inputs = width * block.expansion
            self.norm = norm(inputs)

    def small(**kwargs):
        return Net(Wide, **{"depths": [1, 2], "widths": (8, 16), **kwargs})
"""
STACK = """
    {before}
    class Net(nn.Module):
        def __init__(self, {parameters}):
            super().__init__()
            self.layers = nn.ModuleList(nn.Linear({dim}, {dim}) for _ in range({depth}))
            self.head = nn.Linear({dim}, 2, bias={bias})
"""


def stack(parameters, read="config.{}", before="", **fields):
    fields = {name: read.format(name) for name in ("dim", "depth", "bias")} | fields
    return STACK.format(parameters=parameters, before=before.replace("\n", "\n    "), **fields)


DATACLASS = """from dataclasses import dataclass, field
@dataclass
class Config:
    dim: int = 64
    depth: int = 6
    bias: bool = True
"""
KEYWORDS = """class Config:
    def __init__(self, dim=64, depth=6, **kwargs):
        self.dim, self.depth = dim, depth
        vars(self).update(kwargs)
"""
NESTED = f"""{DATACLASS}
@dataclass
class Whole:
    model: Config = field(default_factory=lambda: Config(depth=2))
"""
BY_DICT = """class Whole:
    def __init__(self, model=None):
        self.model = Config(**(model or {}))
"""
ATTRIBUTES = "class Config:\n    dim, depth, bias = 64, 6, True\n"
SMALL = "dim=6, depth=3, bias=False"

CASES = {
    "sizes, depth and flags": (TRANSFORMER, "Net(dim=20, heads=5, depth=3, bias=False, classes=7)"),
    "a size that shows as a square": (TRANSFORMER, "Net(image=35, patch=7, dim=24, depth=1)"),
    "a fractional ratio": (TRANSFORMER, "Net(dim=24, depth=2, ratio=2.5)"),
    "parts that None and 0 turn off": (TRANSFORMER, "Net(dim=12, depth=2, scale=0.1, classes=0)"),
    "lists that share a length": (STAGES, "Net(Plain, [2, 1, 3], (5, 9, 11))"),
    "longer lists": (STAGES, "Net(Plain, [1, 1, 2, 1, 2], (5, 6, 7, 8, 9))"),
    "classes": (STAGES, "Net(Wide, [1, 2], (4, 6), norm=nn.LayerNorm)"),
    "a factory's keywords": (STAGES, "small(depths=[3, 2], widths=(8, 10))"),
    "a dataclass": (stack("config: Config", before=DATACLASS), f"Net(Config({SMALL}))"),
    "a dataclass with no annotation": (stack("config", before=DATACLASS), f"Net(Config({SMALL}))"),
    "a default config": (stack("config=Config()", before=DATACLASS), f"Net(Config({SMALL}))"),
    "a config that takes any keyword": (
        stack("config: Config", before=KEYWORDS, bias="getattr(config, 'bias', True)"),
        f"Net(Config({SMALL}))",
    ),
    "a config in a config": (
        stack("config: Whole", "config.model.{}", NESTED),
        f"Net(Whole(Config({SMALL})))",
    ),
    "a config of class attributes": (
        stack("config: Config", before=ATTRIBUTES),
        f"Net(type('Other', (Config,), dict({SMALL})))",
    ),
    "a namespace": (stack("config"), f"Net(type('Args', (), dict({SMALL})))"),
    "a namespace that defaults to None": (
        stack("config=None", before="import argparse"),
        f"Net(argparse.Namespace({SMALL}))",
    ),
    "a sub-config that must be a dict": (
        stack("config: Whole", "config.model.{}", DATACLASS + BY_DICT),
        f"Net(Whole(dict({SMALL})))",
    ),
    "defaults of None that may not stay": (
        """
        class Net(nn.Module):
            def __init__(self, rate=None, words=None, dim=None):
                super().__init__()
                if words is None:
                    raise ValueError("words cannot be None")
                self.table = nn.Embedding(words, dim)
        """,
        "Net(words=9, dim=6)",
    ),
    "a dict": (
        stack("config", "config['{}']", bias="config.get('bias', True)"),
        f"Net(dict({SMALL}))",
    ),
    "a dict in a dict": (
        stack("config", "config['model']['{}']"),
        f"Net(dict(model=dict({SMALL})))",
    ),
    "keywords for a base class": (
        stack("dim, depth=1, bias=True", "{}").replace("Net", "Base")
        + """
    class Net(Base):
        def __init__(self, extra=False, **kwargs):
            super().__init__(**kwargs)
            self.extra = nn.PReLU() if extra else None
        """,
        f"Net(True, {SMALL})",
    ),
    "a list that is empty by default": (
        """
        import math
        class Net(nn.Sequential):
            def __init__(self, shape, hidden=()):
                sizes = [math.prod(shape), *hidden, 2]
                super().__init__(*map(nn.Linear, sizes, sizes[1:]))
        """,
        "Net((3, 5), (9, 6))",
    ),
    "names in keys": (
        """
        class Net(nn.Module):
            def __init__(self, dim, tasks):
                super().__init__()
                self.heads = nn.ModuleDict({task: nn.Linear(dim, 1) for task in tasks})
        """,
        "Net(5, ['pose', 'depth'])",
    ),
    "sizes by name": (
        """
        class Net(nn.Module):
            def __init__(self, dim, tasks):
                super().__init__()
                self.heads = nn.ModuleDict({k: nn.Linear(dim, n) for k, n in tasks.items()})
        """,
        "Net(5, {'pose': 7, 'depth': 2})",
    ),
    "a string that chooses a layer": (
        """
        NORMS = {"batch": nn.BatchNorm1d, "layer": nn.LayerNorm, "rms": nn.RMSNorm}
        class Net(nn.Module):
            def __init__(self, dim, norm, cell="lstm"):
                super().__init__()
                self.norm = NORMS[norm](dim)
                self.cell = nn.GRU(dim, dim) if cell == "gru" else nn.LSTM(dim, dim)
        """,
        "Net(6, 'rms', 'gru')",
    ),
    "modules": (
        """
        class Reader(nn.Module):
            def __init__(self, dim):
                super().__init__()
                self.table = nn.Embedding(9, dim)
        class Writer(nn.Module):
            def __init__(self, dim, words):
                super().__init__()
                self.out = nn.Linear(dim, words)
        class Net(nn.Module):
            def __init__(self, first, second):
                super().__init__()
                self.first = first
                self.second = second
            def forward(self, x):
                return self.second(self.first(x))
        """,
        "Net(Reader(6), Writer(6, 11))",
    ),
    "a width that must divide into fixed groups": (
        """
        class Net(nn.Module):
            def __init__(self, width, layers):
                super().__init__()
                if width % 24:
                    raise ValueError("the width must divide into 24 groups")
                self.cell = nn.LSTM(width, width // 3, layers)
        """,
        "Net(48, 3)",
    ),
}


@pytest.mark.parametrize(("code", "expression"), CASES.values(), ids=CASES)
def test_the_learned_expression_builds_the_saved_model(script, code, expression):
    file = script(code)
    saved = file.shapes(expression)

    model = learned(f"{file}::{expression.partition('(')[0]}", saved)

    assert file.shapes(model.name) == saved
    assert learned(f"{file}::{model.name}", saved).tensors.keys() == saved.keys()


@settings(max_examples=25, phases=[Phase.generate])
@given(
    patch=st.integers(1, 8),
    grid=st.integers(1, 6),
    dim=st.integers(1, 10).map(lambda each: 4 * each),
    depth=st.integers(1, 4),
    ratio=st.sampled_from([1, 1.5, 2, 4]),
    bias=st.booleans(),
    classes=st.integers(0, 16),
)
def test_sizes_that_coincide_do_not_mislead(tmp_path_factory, patch, grid, **rest):
    file = Script(tmp_path_factory.mktemp("sizes") / "net.py", TRANSFORMER)
    saved = file.shapes(f"Net({patch * grid}, {patch}, heads=2, **{rest})")

    assert file.shapes(learned(file, saved).name) == saved


def test_only_what_differs_from_the_defaults_is_named(script):
    file = script(TRANSFORMER)

    model = learned(file, file.shapes("Net(dim=24, depth=2)"))

    assert (model.name, model.arguments) == ("Net(dim=24, depth=2)", {"dim": 24, "depth": 2})


def test_a_config_supplies_what_no_shape_shows(script):
    file = script(TRANSFORMER)
    config = {"model": {"dim": 24, "heads": 3}, "training": {"rate": 0.1}}

    model = learned(file, file.shapes("Net(dim=24, depth=2)"), configs=[config])

    assert model.name == "Net(dim=24, depth=2, heads=3)"


def test_a_config_may_hold_its_numbers_as_text_or_floats(script):
    file, config = script(TRANSFORMER), {"dim": 24.0, "depth": "2", "heads": "3"}

    assert learned(f"{file}::Net", configs=[config]).name == "Net(dim=24, depth=2, heads=3)"


@pytest.mark.parametrize("config", [{"dim": 48, "depth": 5}, {"dim": -1}])
def test_the_checkpoint_overrules_a_config(script, config):
    file = script(TRANSFORMER)

    model = learned(file, file.shapes("Net(dim=24, depth=2)"), configs=[config])

    assert model.name == "Net(dim=24, depth=2)"


def test_missing_keys_do_not_overrule_a_config(script):
    file = script(TRANSFORMER)
    saved = file.shapes("Net(dim=24, depth=2)")

    with pytest.raises(Refusal, match=r"lacks 'blocks\.0\.gamma'.*--partial"):
        learned(file, saved, configs=[{"dim": 24, "scale": 0.1}])


def test_a_config_fills_a_namespace(script):
    file = script(stack("config", before="from argparse import Namespace"))
    saved = file.shapes(f"Net(Namespace({SMALL}))")

    model = learned(file, saved, configs=[{"dim": 6, "depth": 3, "bias": False, "epochs": 9}])

    assert model.arguments == {"config.dim": 6, "config.depth": 3, "config.bias": False}


def test_an_argument_that_cannot_be_guessed_is_named(script):
    file = script("""
        class Net(nn.Module):
            def __init__(self, recipe):
                super().__init__()
                self.layer = nn.Linear(*{7919: (2, 3)}.get(recipe) or self.fail())
            def fail(self):
                raise ValueError("no such recipe")
    """)

    with pytest.raises(Refusal, match=r"no values were found for recipe.*::Net\(recipe=\.\.\.\)"):
        learned(file, file.shapes("Net(7919)"))


def test_an_object_with_methods_is_left_unknown(script):
    file = script("""
        class Net(nn.Module):
            def __init__(self, vocabulary, dim):
                super().__init__()
                self.table = nn.Embedding(vocabulary.size(), dim)
    """)

    assert learned(file, {"table.weight": (9, 6)}).name == "Net(vocabulary=..., dim=6)"
