"""Rows, gates and tokens that get other numbers or signs under the same keys."""

import pytest
import torch

from tests.matching.edits import build, model

TABLE, GRID = "e=nn.Embedding(25, 4)", "row=nn.Embedding(3, 4), col=nn.Embedding(3, 4)"
FILLED = "x + s.e(torch.zeros(9).long()), x * s.e(torch.ones(9).long())"
LAYERS = "a=L(), b=L(), c=L(), w=P(3)"
STATES = "p = s.a(x).tanh(); q = s.b(p).tanh(); r = s.c(q).tanh(); w = s.w.softmax(0);"
MIXED = STATES + "sum(k * h for k, h in zip(w, [{}]))"
GATED = "w = s.g(x).softmax(-1); p, q = s.a(x).relu(), s.b(x).tanh();"
WEIGHED = GATED + "w[..., :1] * p + w[..., 1:] * q"
TOKENS = "t=P(1, 3, 4), m=nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), a=L(4, 1), b=L()"
ENCODED = "h = s.m(torch.cat([s.t.expand(len(x), -1, -1), x], 1)); s.a(h[:, {}]), s.b(h[:, {}])"
ROLLED = "p, q = s.a(x).chunk(2, -1); s.b(torch.cat([p.roll({}, 1), q.roll({}, 1)], -1))"
SHIFTED = "h = s.a(x).view(2, -1, 4); y = torch.zeros_like(h); y[:, :-1, {0}] = h[:, 1:, {0}];"
SHIFTED += "y[:, 1:, {1}] = h[:, :-1, {1}]; s.b(y)"
BIASED = (
    "n = torch.arange(x.shape[1]); bias = s.e((n[None] - n[:, None]).clamp(-4, 4) + 4)[..., 0];"
)
WINDOWS = "h = s.e(i); s.o(torch.cat([h[:, {}], h[:, 1:8], h[:, {}]], -1))"
EXPERTS = "e = {}; (s.g(x).softmax(-1)[..., None] * e).sum(-2)"
DIFFERENCE = "p, q = s.a(x).relu(), s.b(x).tanh(); s.o(torch.cat([p, {}], -1))"
UPDATED = "z, q = s.z(x).sigmoid(), s.q(x).tanh(); {}"
HOPS = "m = (x @ x.mT).detach().cos(); {}"
STEPS = "h = torch.zeros_like(x[:, 0])\nfor y in x.unbind(1): h = s.a(torch.cat([{}], 1)).tanh()\nh"

# The layers, the old forward, one that renumbers something, and one that only respells it.
CASES = {
    "another sum for a row": (TABLE, "s.e(i * 5 + j)", "s.e(j * 5 + i)", "s.e(j + 5 * i)"),
    "another offset": (TABLE, "s.e(i + 1)", "s.e(i)", "F.embedding(1 + i, s.e.weight)"),
    "a table as a grid": (TABLE, "s.e(i * 5 + j)", "s.e.weight.view(5, 5, 4)[j, i]", None),
    "rows that are taken directly": (
        "e=nn.Embedding(2, 4)",
        FILLED,
        "x + s.e.weight[1], x * s.e.weight[0]",
        "x + s.e.weight[0], x * s.e.weight[1]",
    ),
    "a grid by broadcasting": (
        GRID,
        "n = torch.arange(9); x + s.row(n // 3) + s.col(n % 3)",
        "x + (s.row.weight[None] + s.col.weight[:, None]).flatten(0, 1)",
        None,
    ),
    "a list beside its weights": (LAYERS, MIXED.format("p, q, r"), MIXED.format("r, q, p"), None),
    "a stack beside its weights": (
        LAYERS,
        MIXED.format("p, q, r"),
        *(f"{STATES}(torch.stack([{x}], -1) * w).sum(-1)" for x in ("r, q, p", "p, q, r")),
    ),
    "an interpolation": (
        "a=L(), b=L(), g=L(4, 2)",
        WEIGHED,
        *(f"{GATED}torch.lerp(p, q, w[..., {x}])" for x in (":1", "1:")),
    ),
    "tokens past an encoder": (
        TOKENS,
        *(ENCODED.format(*x) for x in (("0", "1:3"), ("2", ":2"))),
        ENCODED.format("0, :", "1:3"),
    ),
    "halves that are rolled": ("a=L(), b=L()", ROLLED.format(1, -1), ROLLED.format(-1, 1), None),
    "halves that are shifted": (
        "a=L(), b=L()",
        *(SHIFTED.format(*x) for x in ((":2", "2:"), ("2:", ":2"))),
        None,
    ),
    "a head that is gathered": (
        "o=L(4, 12)",
        "s.o(x[:, 0]).view(-1, 3, 4)[torch.arange(2), i[:, 0] % 3]",
        "s.o(x[:, 0]).gather(1, i[:, :1] % 3 + 3 * torch.arange(4))",
        None,
    ),
    "scores that are transposed beside their bias": (
        "q=L(), k=L(), e=nn.Embedding(9, 1)",
        f"{BIASED}(s.q(x) @ s.k(x).mT + bias).softmax(-1) @ x",
        f"{BIASED}(s.k(x) @ s.q(x).mT + bias).softmax(-2).mT @ x",
        f"{BIASED}(bias + s.q(x) @ s.k(x).mT).softmax(2) @ x",
    ),
    "a window that is flipped": (
        f"{TABLE}, o=L(12, 4)",
        WINDOWS.format("0:7", "2:9"),
        *(f"s.o(s.e(i.unfold(1, 3, 1){x}).flatten(2))" for x in (".flip(-1)", "")),
    ),
    "lags as a slice": (
        "o=L(3, 4)",
        "s.o(torch.stack([x[:, -k, 0] for k in (1, 2, 3)], -1))",
        "s.o(x[:, -3:, 0])",
        "s.o(torch.stack([x[:, -1, 0], x[:, -2, 0], x[:, -3, 0]], 1))",
    ),
    "the class that is left out": (
        "o=L()",
        *(f"s.o(x).softmax(-1)[..., {x}]" for x in ("1:", ":-1", "-3:")),
    ),
    "rows that are added to a stack": (
        "a=L(), b=L(), c=L(), w=P(3, 4)",
        "torch.stack([s.a(x) + s.w[2], s.b(x).relu() + s.w[0], s.c(x).tanh() + s.w[1]], 2)",
        "torch.stack([s.a(x), s.b(x).relu(), s.c(x).tanh()], 2) + s.w",
        None,
    ),
    "a basis from a call": (
        "o=L(4, 3)",
        "t = torch.arange(5.0); s.o(x) @ torch.stack([t**n for n in range(3)])",
        "s.o(x) @ torch.vander(torch.arange(5.0), 3).T",
        None,
    ),
    "a difference": (
        "a=L(), b=L(), o=L(8, 2)",
        *map(DIFFERENCE.format, ("p - q", "q - p", "-q + p")),
    ),
    "a gate's two sides": (
        "z=L(), q=L()",
        *map(UPDATED.format, ("(1 - z) * x + z * q", "(1 - z) * q + z * x", "x.lerp(q, z)")),
    ),
    "a polynomial by Horner's rule": (
        "a=L(bias=False), b=L(bias=False), c=L(bias=False)",
        HOPS.format("s.a(x) + s.b(m @ x) + s.c(m @ (m @ x))"),
        HOPS.format("m @ (m @ s.a(x) + s.b(x)) + s.c(x)"),
        None,
    ),
    "a state that starts as zeros": ("a=L(8, 4)", *map(STEPS.format, ("h, y", "y, h")), None),
    "a blank that is returned apart": (
        "o=L()",
        *(
            f"p = s.o(x).log_softmax(-1); p[..., {a}], p[..., {b}]"
            for a, b in ((0, "1:"), (-1, ":-1"))
        ),
        "p = s.o(x).log_softmax(-1); p.select(-1, 0), p.narrow(-1, 1, 3)",
    ),
    "a basis that meets a digit": (
        "o=L(4, 15)",
        *(
            f"d = x[:, 1]; one = torch.ones_like(d[:, :1]); y = torch.cat([{x}], -1);"
            "(s.o(x[:, 0]).view(-1, 3, 5) * y[:, None]).sum(-1)"
            for x in ("one, d", "d, one")
        ),
        None,
    ),
    "pairs as halves": (
        "o=L(4, 6), m=L(2, 2)",
        "s.m(s.o(x).unflatten(-1, (3, 2)) + x[..., :2].unsqueeze(-2))",
        "s.m(torch.stack(s.o(x).chunk(2, -1), -1) + x[..., :2].unsqueeze(-2))",
        "y = s.o(x); s.m(torch.stack([y[..., ::2], y[..., 1::2]], -1) + x[..., :2].unsqueeze(-2))",
    ),
    "frames that are flattened backwards": (
        "c=nn.Conv1d(9, 2, 1), o=L(8, 2)",
        *(f"s.o(s.c(x){x}.flatten(1))" for x in (".relu()", ".flip(2).relu()", ".relu().clone()")),
    ),
    "frames that are flattened by unknown calls": (
        "c=nn.Conv1d(9, 2, 1), o=L(8, 2)",
        "s.o(s.c(x).relu().flatten(1))",
        "s.o(torch.cat(s.c(x).relu().unbind(2), 1))",
        None,
    ),
    "a gate that is multiplied out": (
        "z=L(), q=L()",
        *map(UPDATED.format, ("z * q + (1 - z) * x", "z * x + q - z * q", "z * q + x - z * x")),
    ),
    "a window that was backwards": (
        f"{TABLE}, o=L(12, 4)",
        WINDOWS.format("2:9", "0:7"),
        "s.o(s.e(i.unfold(1, 3, 1)).flatten(2))",
        None,
    ),
}


def inputs():
    torch.manual_seed(1)
    return torch.randn(2, 9, 4), torch.randint(5, (2, 9)), torch.randint(5, (2, 9))


@pytest.mark.parametrize("name", CASES)
def test_other_numbers_are_made_up_for_or_asked_about(edit, name):
    layers, *forwards, _ = CASES[name]
    old, new = (model(layers, each, "x, i, j") for each in forwards)
    before, after = build(old), build(new)
    after.load_state_dict(before.state_dict())
    with pytest.raises(AssertionError, match="not close"):
        torch.testing.assert_close(after(*inputs()), before(*inputs()))

    if not edit.plan(old, new).questions:
        edit.carry(old, new, *inputs())
    edit.stays(old, old)
    edit.stays(new, new)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case[-1]])
def test_the_same_numbers_in_other_words_pass(edit, name):
    layers, old, _, new = CASES[name]

    edit.carry(model(layers, old, "x, i, j"), model(layers, new, "x, i, j"), *inputs())


@pytest.mark.parametrize("count", [3, 4])
def test_stacked_layers_become_runs_of_rows_and_no_other_rows(edit, count):
    layers = f"g=L(4, {count}), m=nn.ModuleList(L() for _ in range({count}))"
    old = model(layers, EXPERTS.format("torch.stack([m(x).relu() for m in s.m], -2)"), "x, i, j")
    runs, others = (
        model(
            f"g=L(4, {count}), m=L(4, {4 * count})", EXPERTS.format(f"s.m(x).relu().{x}"), "x, i, j"
        )
        for x in (f"unflatten(-1, ({count}, 4))", f"unflatten(-1, (4, {count})).mT")
    )

    for pair in ((old, runs), (runs, old)):
        edit.carry(*pair, *inputs())
    for pair in ((old, others), (others, old)):
        if not edit.plan(*pair).questions:
            edit.carry(*pair, *inputs())


def test_halves_that_meet_a_square_layer_s_both_axes_are_fused(edit):
    forward = "g = s.g(x).sigmoid(); g * {}.tanh() + (1 - g) * x"
    old = model("g=L(), a=L(4, 2), b=L(4, 2)", forward.format("torch.cat([s.a(x), s.b(x)], -1)"))

    edit.carry(old, model("g=L(), f=L()", forward.format("s.f(x)")), (3, 4))
