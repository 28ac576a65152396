"""Models whose sizes differ in more than widths and depths, judged by torch at an unseen size."""

import pytest
import torch

import ckptfix

RENAME = ("self.stem", "self.entry")


@pytest.fixture
def upgraded(repository):
    """Record an edit, check that a model of another size survives it, and return what was said."""

    def run(source, edit, size, shape=(2, 4), flags=()):
        repository.write("model.py", source)
        repository.commit()
        old = repository.build(size)
        repository.edit(*edit)
        said = repository.record(*flags).out
        assert repository.run("check").code == 0
        new, x = repository.build(size), torch.randn(shape, dtype=torch.float64)
        state = ckptfix.upgrade_state_dict(old.state_dict(), "weight_migrations")
        new.load_state_dict(state)
        torch.testing.assert_close(new(x), old(x))
        # Optimizer state goes by this order.
        assert list(state) == list(new.state_dict())
        return " ".join(said.split())

    return run


def refusal(state):
    with pytest.raises(ckptfix.Refusal) as refused:
        ckptfix.upgrade_state_dict(state, "weight_migrations")
    return refused.value.cause


def old_state(repository, size):
    repository.git("checkout", "model.py")
    return repository.build(size).state_dict()


SPATIAL = """
class Net(nn.Module):
    def __init__(self, dims=2, width=6):
        super().__init__()
        conv = {1: nn.Conv1d, 2: nn.Conv2d, 3: nn.Conv3d}[dims]
        self.stem = conv(4, width, 3)
        self.head = conv(width, 2, 1)

    def forward(self, x):
        return self.head(self.stem(x).relu())
"""


def test_an_argument_may_set_the_number_of_axes(upgraded, repository):
    assert "but for" not in upgraded(SPATIAL, RENAME, "Net(3, 7)", (2, 4, 5, 5, 5))

    state = old_state(repository, "Net(3)")
    state["stem.weight"] = state["stem.weight"][None]
    assert refusal(state)


STAGES = """
class Stage(nn.Module):
    def __init__(self, before, width, kind):
        super().__init__()
        self.mix = nn.Linear(before, width)
        self.skip = nn.Linear(before, width) if before != width else nn.Identity()
        self.gate = nn.Linear(width, width) if kind == "gated" else None

    def forward(self, x):
        x = self.mix(x).relu() + self.skip(x)
        return x * self.gate(x).sigmoid() if self.gate is not None else x


class Net(nn.Module):
    def __init__(self, widths=(6, 6), kinds=("plain", "gated")):
        super().__init__()
        assert len(widths) == len(kinds)
        self.stem = nn.Linear(4, widths[0])
        befores = (widths[0], *widths)
        self.stages = nn.ModuleList(Stage(*each) for each in zip(befores, widths, kinds))

    def forward(self, x):
        x = self.stem(x)
        for stage in self.stages:
            x = stage(x)
        return x
"""
IRREGULAR = "Net((5, 5, 5, 7, 7, 9, 9), 'gated plain plain plain gated gated plain'.split())"


def test_any_members_of_a_list_may_have_a_layer(upgraded, repository):
    edit = ("self.gate", "self.valve", "self.skip", "self.shortcut")
    assert "but for" not in upgraded(STAGES, edit, IRREGULAR)

    state = old_state(repository, IRREGULAR)
    del state["stages.4.gate.bias"]
    assert "lacks 'stages.4.gate.bias'" in refusal(state)


MASKED = """
class Block(nn.Module):
    def __init__(self, width, is_masked):
        super().__init__()
        self.mix = nn.Linear(width, width)
        self.register_buffer("mask", torch.arange(width) > 1 if is_masked else None)

    def forward(self, x):
        return self.mix(x if self.mask is None else x * self.mask).tanh()


class Net(nn.Module):
    def __init__(self, depths=(2, 2, 2), widths=(6, 6, 6), side=16):
        super().__init__()
        self.stem = nn.Linear(4, widths[0])
        self.stages = nn.Sequential()
        for i, depth in enumerate(depths):
            blocks = [Block(widths[i], j % 2 and side >> i > 4) for j in range(depth)]
            self.stages.append(nn.Sequential(*blocks))

    def forward(self, x):
        return self.stages(self.stem(x))
"""


def test_a_buffer_that_only_the_first_few_stages_have_is_dropped_from_all(upgraded):
    edit = ("else None)", "else None, persistent=False)")
    size = "Net((2, 4, 2, 6, 2, 2, 3), (5,) * 7, side=128)"
    assert "other depths" not in upgraded(MASKED, edit, size, flags=("--drop", "*.mask"))


PAIRED = """
class Net(nn.Module):
    def __init__(self, gains=(1.0, 2.0), slopes=(0.1, 0.2)):
        super().__init__()
        self.slopes = [slopes[i] * gain for i, gain in enumerate(gains)]
        self.stem = nn.ModuleList(nn.Linear(4, 4) for _ in gains)

    def forward(self, x):
        for layer, slope in zip(self.stem, self.slopes):
            x = layer(x).tanh() * slope
        return x
"""


def test_a_list_that_grows_only_with_another_is_covered(upgraded):
    assert "but for" not in upgraded(PAIRED, RENAME, "Net((1.0,) * 9, (0.5,) * 9)")


TWO_CLASSES = """
class Block(nn.Module):
    def __init__(self, names, width):
        super().__init__()
        for name in names:
            self.add_module(name, nn.Linear(width, width))

    def forward(self, x):
        for layer in self.children():
            x = layer(x).tanh()
        return x


class Net(nn.Module):
    def __init__(self, width=6, depth=3):
        super().__init__()
        self.stem = nn.Linear(4, width)
        self.blocks = nn.Sequential(*(Block("ab" if i else "ba", width) for i in range(depth)))

    def forward(self, x):
        return self.blocks(self.stem(x))
"""


def test_members_may_save_the_same_names_in_another_order(upgraded):
    assert "but for" not in upgraded(TWO_CLASSES, RENAME, "Net(5, 9)")


CONSUMING = """
class Net(nn.Module):
    def __init__(self, layers=({"bias": True}, {"bias": True})):
        super().__init__()
        assert len(layers) > 1
        self.stem = nn.Sequential(*(nn.Linear(4, 4, each.pop("bias")) for each in layers))

    def forward(self, x):
        return self.stem(x)
"""


def test_a_constructor_may_use_up_the_members_of_a_list(upgraded, repository):
    settings = "[tool.ckptfix]\nmodels = [\"model.py::Net([{'bias': True}, {'bias': True}])\"]"
    repository.write("pyproject.toml", settings)
    assert "but for" not in upgraded(CONSUMING, RENAME, "Net([{'bias': True} for _ in range(9)])")


GROUPED = """
class Net(nn.Module):
    def __init__(self, heads=4, groups=2):
        super().__init__()
        self.heads, self.groups = heads, groups
        self.stem, self.v = nn.Linear(4, 3 * heads), nn.Linear(4, 3 * groups)
        self.out = nn.Linear(3 * heads, 2)

    def forward(self, x):
        b, n, _ = x.shape
        times = self.heads // self.groups
        q = self.stem(x).view(b, n, self.heads, 3).transpose(1, 2)
        v = self.v(x).view(b, n, self.groups, 3).transpose(1, 2)
        v = v[:, :, None].expand(b, self.groups, times, n, 3).reshape(b, self.groups * times, n, 3)
        return self.out(((q @ q.transpose(2, 3)).softmax(-1) @ v).transpose(1, 2).flatten(2))
"""


def test_a_size_at_which_forward_makes_empty_tensors_is_not_a_sample(upgraded, monkeypatch):
    from ckptfix.migrations.learning import generalising

    learn, samples = generalising.learn, []

    def watched(plans, arguments, **options):
        samples.extend(arguments)
        return learn(plans, arguments, **options)

    monkeypatch.setattr(generalising, "learn", watched)
    assert "but for" not in upgraded(GROUPED, RENAME, "Net(15, 5)", (2, 5, 4))
    assert all(each["groups"] <= each["heads"] for each in samples)


DERIVED = """
class Config:
    def __init__(self, widths=(6, 6, 6, 6, 6), **more):
        self.widths = widths
        vars(self).update(more)
        self.count = len(widths)


class Net(nn.Module):
    def __init__(self, config: Config):
        super().__init__()
        widths = (4, *config.widths)
        self.stem = nn.Sequential(*(nn.Linear(*widths[i : i + 2]) for i in range(config.count)))

    def forward(self, x):
        return self.stem(x)
"""


def test_a_number_that_a_config_works_out_for_itself_is_no_condition(upgraded, repository):
    repository.write("pyproject.toml", '[tool.ckptfix]\nmodels = ["model.py::Net(Config((6, 6)))"]')
    lines = "vars(self).update(more)", "self.count = len(widths)"
    edit = (*RENAME, *lines, *lines[::-1], "widths[i : i + 2]", "(widths[i], widths[i + 1])")
    assert "but for" not in upgraded(DERIVED, edit, "Net(Config((3, 5, 7, 5, 3, 5, 9)))")


LARGE = """
class Net(nn.Module):
    def __init__(self, width=6, depth=2):
        super().__init__()
        self.stem = nn.Linear(4, width)
        self.blocks = nn.Sequential(*(nn.Linear(width, width) for _ in range(depth)))
        self.norm = nn.LayerNorm(width) if width * depth > 60 else nn.Identity()

    def forward(self, x):
        return self.norm(self.blocks(self.stem(x)))
"""


def test_what_only_the_first_test_shows_is_learned_and_tested_again(upgraded):
    assert "any size" in upgraded(LARGE, (*RENAME, "self.norm", "self.last"), "Net(11, 7)")


def test_a_typed_argument_is_followed_to_its_new_name(upgraded, repository):
    repository.write("pyproject.toml", '[tool.ckptfix]\nmodels = ["model.py::Net(6, 2)"]')
    edit = (*RENAME, "width", "dim", "depth", "layers")
    assert "but for" not in upgraded(LARGE, edit, "Net(5, 9)")


NESTED = """
class InnerConfig:
    def __init__(self, width=8, heads=2):
        self.width, self.heads = width, heads


class Config:
    def __init__(self, inner: InnerConfig = None):
        self.inner = InnerConfig(**inner or {})


class Net(nn.Module):
    def __init__(self, config: Config):
        super().__init__()
        self.heads = config.inner.heads
        self.stem = nn.Linear(4, 2 * config.inner.width)

    def forward(self, x):
        a, b = self.stem(x).chunk(2, -1)
        a, b = (t.unflatten(-1, (self.heads, -1)) for t in (a, b))
        return (a.softmax(-1) * b).flatten(-2)
"""


def test_a_sub_config_that_is_passed_as_a_dict_is_varied(upgraded, repository):
    model = "model.py::Net(Config({'width': 8, 'heads': 2}))"
    repository.write("pyproject.toml", f'[tool.ckptfix]\nmodels = ["{model}"]')
    assert "any size" in upgraded(NESTED, RENAME, "Net(Config({'width': 15, 'heads': 5}))")


def test_heads_in_a_sub_config_that_is_passed_as_a_dict_are_not_assumed(repository):
    model = "model.py::Net(Config({'width': 8, 'heads': 2}))"
    repository.write("pyproject.toml", f'[tool.ckptfix]\nmodels = ["{model}"]')
    repository.write("model.py", NESTED)
    repository.commit()
    state = repository.build("Net(Config({'width': 8, 'heads': 4}))").state_dict()
    per_head = "self.stem(x).unflatten(-1, (self.heads, 2, -1)).transpose(-2, -3).flatten(-2)"
    repository.edit("self.stem(x).chunk(2, -1)", f"{per_head}.unbind(-2)")
    repository.record()

    with pytest.raises(ckptfix.Refusal, match="inner"):
        ckptfix.upgrade_state_dict(state, "weight_migrations", since=0)
