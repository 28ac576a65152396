"""Channels that change their order under the same keys, on the way to where they are used."""

import pytest
import torch

from tests.matching.edits import model

ROWS, TOKENS, IMAGE = (3, 4), (2, 6, 4), (2, 4, 4, 4)
PAIR = "a=L(), b=L()"
LEVELS = "torch.cat([s.box(f){} for f in (x, F.max_pool2d(x, 2))], 1)"
ANCHOR_FIRST = ".permute(0, 2, 3, 1).reshape(x.shape[0], -1, 4)"
ANCHOR_LAST = ".unflatten(1, (4, 3)).permute(0, 3, 4, 2, 1).reshape(x.shape[0], -1, 4)"
DECODED = "; p, q = b[..., :2], b[..., 2:].exp(); torch.cat([p - q, p + q], -1)"
OFFSETS = "s.o(x).view(*x.shape[:2], 3, 2)", "s.o(x).view(*x.shape[:2], 2, 3).mT"

# The layers, the old and the new forward, and the shapes of the inputs.
CARRIED = {
    "columns": (
        f"{PAIR}, o=L(8, 2)",
        "s.o(torch.cat([s.a(x).relu(), s.b(x).tanh()], 1))",
        "s.o(torch.column_stack([s.b(x).tanh(), s.a(x).relu()]))",
        ROWS,
    ),
    "halves": (
        "a=L()",
        "p, q = s.a(x).chunk(2, 1); p * q.exp()",
        "q, p = s.a(x).hsplit(2); p * q.exp()",
        ROWS,
    ),
    "frames": (
        "a=L(), o=L(8, 2)",
        "s.o(s.a(x).relu().reshape(x.shape[0], x.shape[1] // 2, 8))",
        "y = s.a(x).relu(); s.o(torch.cat([y[:, 1::2], y[:, 0::2]], -1))",
        TOKENS,
    ),
    "a grid": (
        "o=L(4, 6)",
        *(f"F.grid_sample(x[..., None], {x}, align_corners=False)" for x in OFFSETS),
        TOKENS,
    ),
    "a map that is resized": (
        "o=L(4, 6)",
        *(f"F.interpolate({x}, scale_factor=2.0)" for x in OFFSETS),
        TOKENS,
    ),
    "a third output": (
        f"{PAIR}, o=L(4, 6)",
        *(f"s.a(x).relu(), s.b(x), {x}" for x in OFFSETS),
        TOKENS,
    ),
    "anchors in a view whose batch is left open": (
        "box=nn.Conv2d(4, 6, 1)",
        *(
            f"p = s.box(x).view(-1, {x}; p[..., :2].sigmoid(), p[..., 2].exp()"
            for x in ("2, 3, 4, 4).permute(0, 1, 3, 4, 2)", "3, 2, 4, 4).permute(0, 2, 3, 4, 1)")
        ),
        IMAGE,
    ),
    "a feature map that is flattened to a number": (
        "c=nn.Conv2d(4, 3, 3), o=L(12, 2)",
        "s.o(s.c(x).view(-1, 12))",
        "s.o(s.c(x).permute(0, 2, 3, 1).flatten(1))",
        IMAGE,
    ),
    "an outer product": (
        f"{PAIR}, o=L(16, 2)",
        *(
            f"p, q = s.a(x).relu(), s.b(x).tanh(); s.o(({x}).flatten(1))"
            for x in ("p[:, :, None] * q[:, None]", "torch.einsum('bi,bj->bij', q, p)")
        ),
        ROWS,
    ),
    "anchors on several levels": (
        "box=nn.Conv2d(4, 12, 1)",
        *(f"b = {LEVELS.format(x)}{DECODED}" for x in (ANCHOR_FIRST, ANCHOR_LAST)),
        IMAGE,
    ),
}

ROTATED = "q, k = (turn(f(x).unflatten(-1, (-1, 4)).transpose(1, 2)) for f in (s.q, s.k)); q @ k.mT"
TURN = """
def turn(x):
    angles = torch.outer(torch.arange(x.shape[-2]).float(), torch.tensor([1.0, 0.1]))
    {}
    return x * angles.cos() + other * angles.sin()
"""
TRIANGLE = "i, j = torch.{}; s.o(torch.cat([s.a(x[:, 0]), (x @ x.mT)[:, i, j]], 1))"
FIELDS = "t = torch.stack({}, 1); s.o((t[:, None] * t[:, :, None]).flatten(1, 2).mT) + s.p(t.mT)"

# The layers, the old and the new forward, and a part of the question.
ASKED = {
    "a matrix that is looked up": (
        "w=P(5, 4, 4)",
        *(f"torch.einsum('ei,{x}->eo', x, s.w[k])" for x in ("eio", "eoi")),
        "traded roles",
    ),
    "a bilinear form": (
        f"{PAIR}, w=P(2, 4, 4)",
        *(
            f"p, q = s.a(x).relu(), s.b(x).tanh(); torch.einsum('bi,oij,bj->bo', {x})"
            for x in ("p, s.w, q", "q, s.w, p")
        ),
        "exchanged",
    ),
    "frequencies beside an input of unknown width": (
        "o=L(27, 4)",
        *(
            f"f = 2.0 ** torch.arange(4); y = ({x}).flatten(-2);"
            "s.o(torch.cat([x, y.sin(), y.cos()], -1))"
            for x in ("x[..., None, :] * f[:, None]", "x[..., None] * f")
        ),
        "another order",
    ),
    "another triangle": (
        "a=L(), o=L(10, 2)",
        *map(TRIANGLE.format, ("tril_indices(4, 4, -1)", "triu_indices(4, 4, 1)")),
        "another order",
    ),
    "frequencies from the other end": (
        "o=L(6, 4)",
        *(
            f"w = x[:, :1] * torch.exp(-torch.arange({x})); s.o(torch.cat([w.sin(), w.cos()], -1))"
            for x in ("3.0", "2.0, -1, -1")
        ),
        "another order",
    ),
    "an input that is flattened to numbers": (
        "n=nn.BatchNorm1d(15)",
        "s.n(x.permute(0, 3, 1, 2).reshape(-1, 15, 6))",
        "s.n(x.permute(0, 1, 3, 2).flatten(1, 2))",
        "another order",
    ),
    "a learned plane whose grid is flipped": (
        "w=P(1, 3, 4, 4)",
        *(f"F.grid_sample(s.w, x{x})" for x in ("", ".flip(-1)")),
        "flipped",
    ),
    "windows of time as long as the channels are many": (
        "a=nn.Conv1d(3, 2, 1), b=nn.Conv1d(3, 2, 3, padding=1), w=L(4, 3), o=L(24, 2)",
        *(
            f"s.o(s.w(torch.cat([{x}], 1).view(-1, 4)).view(-1, 24))"
            for x in ("s.a(x), s.b(x)", "s.b(x), s.a(x)")
        ),
        "another order",
    ),
    "a flipped output": ("o=L(4, 6)", OFFSETS[0], f"{OFFSETS[0]}.flip(-1)", "another order"),
    "coordinates that are exchanged, then decoded": (
        "box=nn.Conv2d(4, 12, 1)",
        *(f"b = {LEVELS.format(ANCHOR_FIRST)}{x}{DECODED}" for x in ("", "[..., [1, 0, 3, 2]]")),
        "box",
    ),
    "cells that are folded": (
        "o=L(4, 12)",
        "rearrange(s.o(x), 'b (h w) (p q c) -> b c (h p) (w q)', h=2, p=2, q=2)",
        "F.fold(s.o(x).mT, (4, 4), 2, stride=2)",
        "positions",
    ),
    "fields that meet in pairs": (
        f"{PAIR}, o=L(4, 3), p=L(2, 3)",
        *map(FIELDS.format, ("[s.a(x).relu(), s.b(x).tanh()]", "[s.b(x).tanh(), s.a(x).relu()]")),
        "another order",
    ),
    "names that are swapped as a lookup moves": (
        "a=L(), u=P(4), v=P(4)",
        "i, j = k; h = s.a(x); (h * s.u).sum(-1)[i] + (h * s.v).sum(-1)[j]",
        "i, j = k; h = s.a(x); (h[i] * s.v).sum(-1) + (h[j] * s.u).sum(-1)",
        "exchanged",
    ),
    "a flip of what may be positions or channels": (
        PAIR,
        *(f"s.b(s.a(x).relu().flip({axis}))" for axis in (1, -2)),
        "another order",
    ),
    "a roll before a cut": (
        "a=L(4, 8), o=L(8, 2)",
        *(
            f"u, v = s.a(x){x}.chunk(2, -1); s.o(torch.cat([u.relu(), v.exp()], -1))"
            for x in ("", ".roll(3, -1)")
        ),
        "another order",
    ),
    "a table that is transposed": (
        "t=nn.Embedding(7, 1)",
        *(
            f"p = torch.arange(4); x + s.t(p[None] - p[:, None] + 3).permute{x}"
            for x in ((2, 0, 1), (2, 1, 0))
        ),
        "transposed",
    ),
    "a constant for each channel": (
        "a=L()",
        *(f"(s.a(x).softmax(-1) * torch.linspace({x}, 4)).sum(-1)" for x in ("-3, 3", "3, -3")),
        "constant",
    ),
    "masks that trade places": (
        PAIR,
        *(f"m = (torch.arange(4) + {x}) % 2; h = s.a(x); h + (1 - m) * s.b(h * m)" for x in (0, 1)),
        "constant",
    ),
    "shifts that trade directions": (
        "a=L(4, 8), o=L(8, 2)",
        *(
            f"_, _, _ = x.shape; u, v = s.a(x).chunk(2, -1);"
            f"s.o(torch.cat([u.roll({n}, 1), v.roll({-n}, 1)], -1))"
            for n in (1, -1)
        ),
        "traded the steps",
    ),
    "tokens that are read elsewhere": (
        "t=P(1, 3, 4)",
        *(
            f"h = torch.cat([s.t, x], 1).tanh(); {x}"
            for x in ("h[:, 0].exp(), h[:, 1:3]", "h[:, 2].exp(), h[:, :2]")
        ),
        "another order",
    ),
    "a kernel that is flipped": (
        "w=P(2, 4, 3)",
        *(f"F.conv1d(x, s.w{x})" for x in ("", ".flip(-1)")),
        "another order",
    ),
    "windows for a concatenation": (
        "a=L(), o=L(8, 2)",
        "h = s.a(x); s.o(torch.cat([h[:, :-1], h[:, 1:]], -1))",
        "s.o(s.a(x).unfold(1, 2, 1).flatten(2))",
        "interleaved",
    ),
    "a pool over channels": (
        "a=L(4, 6), o=L(3, 2)",
        "s.o(s.a(x).view(-1, 2, 3).amax(1))",
        "s.o(F.max_pool1d(s.a(x), 2))",
        "another order",
    ),
    "a product of weights that is not followed": (
        "u=P(2, 2), v=P(2, 2)",
        "x @ torch.kron(s.u, s.v)",
        "(s.u @ x.view(-1, 2, 2) @ s.v).flatten(1)",
        "either way round",
    ),
    "a function that is not followed": (
        f"{PAIR}, o=L(8, 2)",
        "s.o(torch.cat([s.a(x).relu(), s.b(x).tanh()], -1))",
        "s.o(torch.dstack([s.b(x).tanh(), s.a(x).relu()]))",
        "another order",
    ),
}


@pytest.mark.parametrize(("layers", "old", "new", "shape"), CARRIED.values(), ids=CARRIED)
def test_another_order_is_made_up_for(edit, layers, old, new, shape):
    assert edit.carry(model(layers, old), model(layers, new), shape).changed


@pytest.mark.parametrize(("layers", "old", "new", "words"), ASKED.values(), ids=ASKED)
def test_an_order_that_cannot_be_made_up_for_is_a_question(edit, layers, old, new, words):
    old, new = (model(layers, each, "x, k") for each in (old, new))

    assert words in edit.asks(old, new)[0].message
    edit.stays(old, old)
    edit.stays(new, new)


@pytest.mark.parametrize(
    "start",
    [
        "p, q = s.e(x).tanh(), s.e(y).tanh()",
        "p, q = s.e(y).tanh(), s.e(x).tanh()",
        "p, q = s.e(torch.cat([x, y])).tanh().chunk(2)",
        "p, q = s.e(torch.cat([y, x])).tanh().chunk(2)",
    ],
)
def test_the_results_of_a_shared_layer_go_by_their_inputs(edit, start):
    old = "p, q = s.e(x).tanh(), s.e(y).tanh(); s.o(torch.cat([p, q, (p - q).abs(), p * q], 1))"
    new = f"{start}; s.o(torch.cat([p, q, q * p, (q - p).abs()], 1))"

    edit.carry(*(model("e=L(), o=L(16, 2)", each, "x, y") for each in (old, new)), ROWS, ROWS)


def test_windows_that_join_the_batch_move_nothing(edit):
    forwards = (
        f"s.o(s.r(s.a(x).{x})[0][:, -1].reshape(-1, 10))"
        for x in ("view(-1, 3, 4)", "unflatten(1, (-1, 3)).flatten(0, 1)")
    )
    layers = "a=L(), r=nn.GRU(4, 5, batch_first=True), o=L(10, 2)"

    assert not edit.carry(*(model(layers, each) for each in forwards), TOKENS).changed


def test_a_head_that_is_looked_up_may_be_the_minor_axis(edit):
    forwards = (
        "s.o(x).view(-1, 3, 4)[torch.arange(3), k]",
        "s.o(x).view(-1, 4, 3)[torch.arange(3), :, k]",
    )
    old, new = (model("o=L(4, 12)", each, "x, k") for each in forwards)

    assert edit.carry(old, new, ROWS, torch.tensor([2, 0, 1])).changed


def test_a_single_key_head_is_not_left_behind_when_a_rotation_is_interleaved(edit):
    halves = (
        "a, b = x.chunk(2, -1); other, angles = torch.cat([-b, a], -1), torch.cat([angles] * 2, -1)"
    )
    pairs = "other = torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)"
    pairs += "; angles = angles.repeat_interleave(2, -1)"
    old, new = (model("q=L(4, 8), k=L()", ROTATED, above=TURN.format(x)) for x in (halves, pairs))

    edit.carry(old, new, TOKENS)
    edit.carry(new, old, TOKENS)
