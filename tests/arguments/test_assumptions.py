"""A default is not evidence: a plan that depends on an assumed argument asks for it."""

import pytest
import torch

import ckptfix
from ckptfix.errors import Refusal

ATTENTION = """
    class Net(nn.Module):
        def __init__(self, {parameters}):
            super().__init__()
            self.heads, inner = heads, {inner}
            {layers}

        def forward(self, x):
            batch, length, _ = x.shape
            q, k, v = {parts}
            return ((q @ k.transpose(-1, -2)).softmax(-1) @ v).transpose(1, 2).flatten(2)
"""
FUSED = "self.qkv = nn.Linear(dim, 3 * inner)"
HEADS = ".view(batch, length, self.heads, -1).transpose(1, 2)"
LAYOUTS = {
    "thirds": (FUSED, f"(each{HEADS} for each in self.qkv(x).chunk(3, -1))"),
    "by head": (FUSED, f"self.qkv(x){HEADS}.chunk(3, -1)"),
    "apart": (
        "self.q, self.k, self.v = (nn.Linear(dim, inner) for _ in range(3))",
        f"(each(x){HEADS} for each in (self.q, self.k, self.v))",
    ),
}
SEQUENCE = """
    class Net(nn.Module):
        def __init__(self, dim{more}):
            super().__init__()
            self.net = nn.Sequential(nn.Linear(dim, dim), nn.Tanh(), {middle} nn.Linear(dim, 2))

        def forward(self, x):
            return self.net(x)
"""


def attention(layout, parameters="dim, heads=4", inner="dim"):
    layers, parts = LAYOUTS[layout]
    return ATTENTION.format(parameters=parameters, inner=inner, layers=layers, parts=parts)


@pytest.fixture
def migrate(script, tmp_path):
    """Fix a checkpoint knowing only the files, and require the same outputs from the result."""

    def migrate(old_code, new_code, expression, stored=None, typed="", **options):
        old, new = script(old_code), script(new_code)
        before, after = old.build(expression), new.build(expression)
        src, dst = tmp_path / "old.pt", tmp_path / "new.pt"
        torch.save({"model": before.state_dict(), "config": stored}, src)
        ckptfix.fix(f"{old}{typed}", str(new), src, dst, **options)
        after.load_state_dict(torch.load(dst)["model"])
        x = torch.randn(2, 5, 24)
        torch.testing.assert_close(after(x), before(x), atol=1e-4, rtol=1e-4)

    return migrate


@pytest.mark.parametrize("new_layout", ["apart", "thirds"])
@pytest.mark.parametrize(
    "parameters", ["dim, heads=4", "dim, heads=1", "dim, heads=24", "dim, heads=5", "dim, heads"]
)
def test_a_head_count_that_orders_rows_is_asked_for(migrate, parameters, new_layout):
    codes = attention("by head", parameters), attention(new_layout, parameters)

    with pytest.raises(Refusal, match=r"argument 'heads'.*::Net\(dim=24, heads=\.\.\.\)"):
        migrate(*codes, "Net(24, heads=3)")


@pytest.mark.parametrize(
    "parameters", ["dim, heads=4, width=6", "dim, heads=1, width=8", "dim, heads, width"]
)
def test_a_product_settles_neither_factor(migrate, parameters):
    codes = (attention(each, parameters, "heads * width") for each in ("by head", "thirds"))

    with pytest.raises(Refusal, match=r"argument '(heads|width)'"):
        migrate(*codes, "Net(24, heads=2, width=12)")


@pytest.mark.parametrize(
    "told", [{"typed": "::Net(24, 3)"}, {"config": {"heads": 3}}, {"stored": {"heads": 3}}]
)
def test_a_head_count_may_be_typed_or_configured(migrate, told):
    migrate(attention("by head"), attention("apart"), "Net(24, heads=3)", **told)


def test_a_config_of_another_model_settles_nothing(migrate):
    with pytest.raises(Refusal, match="argument 'heads'"):
        migrate(attention("by head"), attention("apart"), "Net(24, 3)", {"dim": 48, "heads": 2})


def test_a_renamed_head_count_is_not_taken_from_its_default(migrate):
    new = attention("by head").replace("heads=4", "groups=4").replace("= heads", "= groups")

    with pytest.raises(Refusal):
        migrate(attention("thirds"), new, "Net(24, 3)", typed="::Net(24, 3)")


@pytest.mark.parametrize("parameters", ["dim, heads=4", "dim, heads=5", "dim, heads"])
def test_contiguous_thirds_need_no_head_count(migrate, parameters):
    migrate(attention("thirds", parameters), attention("apart", parameters), "Net(24, heads=3)")


@pytest.mark.parametrize(
    ("more", "middle"),
    [
        (", extra=0.0", "*([nn.Dropout(extra)] if extra > 0 else []),"),
        (", extra=False", "*([nn.Dropout()] if extra else []),"),
        (", extra=None", "*([nn.Dropout(0.1)] if extra is not None else []),"),
    ],
)
def test_an_argument_that_shifts_new_indices_is_asked_for(migrate, more, middle):
    old, new = SEQUENCE.format(more="", middle=""), SEQUENCE.format(more=more, middle=middle)

    with pytest.raises(
        Refusal, match=r"argument 'extra'.*script1\.py::Net\(dim=24, extra=\.\.\.\)"
    ):
        migrate(old, new, "Net(24)")


@pytest.mark.parametrize(
    ("more", "middle"),
    [
        (", rate=0.0", "nn.Dropout(rate),"),
        (", norm=False", "*([nn.LayerNorm(dim)] if norm else []),"),
        (", clip=False", "*([nn.Sigmoid()] if clip else []),"),
    ],
    ids=["shifts nothing", "would need other tensors", "would compute something else"],
)
def test_an_argument_that_the_old_model_settles_is_not(migrate, more, middle):
    migrate(
        SEQUENCE.format(more="", middle=""), SEQUENCE.format(more=more, middle=middle), "Net(24)"
    )


def test_weights_that_only_a_default_ties_are_never_lost(migrate):
    code = """
        class Net(nn.Module):
            def __init__(self, dim, tie=True):
                super().__init__()
                self.first, self.second = nn.Linear(dim, dim), nn.Linear(dim, dim)
                if tie:
                    self.second.weight = self.first.weight

            def forward(self, x):
                return self.second(self.first(x).tanh())
    """

    with pytest.raises(Refusal, match=r"first\.weight.*second\.weight"):
        migrate(code, code.replace("second", "last"), "Net(24, tie=False)")
