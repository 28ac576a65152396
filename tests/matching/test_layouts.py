import pytest
import torch

from ckptfix.recipes import Take
from tests.matching.edits import model

ROWS, TOKENS, IMAGE = (3, 4), (2, 3, 8), (2, 4, 4, 4)
HEADS = """
def heads(t, n=2):
    return t.unflatten(-1, (n, -1)).transpose(1, 2)
def attend(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, enable_gqa=True).transpose(1, 2).flatten(2)
def angles(t):
    return torch.arange(t.size(2))[:, None] * torch.tensor([1.0, 0.3])
def by_halves(t):
    a = torch.cat([angles(t)] * 2, -1)
    return t * a.cos() + torch.cat([-t[..., 2:], t[..., :2]], -1) * a.sin()
def by_pairs(t):
    a, even, odd = angles(t), t[..., ::2], t[..., 1::2]
    turned = [even * a.cos() - odd * a.sin(), odd * a.cos() + even * a.sin()]
    return torch.stack(turned, -1).flatten(-2)
"""


def attention(layers, qkv):
    return model(
        f"{layers}, o=L(8, 8)", f"B, N, C = x.shape; {qkv}; s.o(attend(q, k, v))", above=HEADS
    )


APART = "q=L(8, 8), k=L(8, 8), v=L(8, 8)"
SEPARATE = attention(APART, "q, k, v = map(heads, (s.q(x), s.k(x), s.v(x)))")
FUSED = {
    "chunked": "q, k, v = map(heads, s.qkv(x).chunk(3, -1))",
    "in another order": "v, q, k = map(heads, s.qkv(x).split(8, -1))",
    "sliced": "t = s.qkv(x); q, k, v = map(heads, (t[..., :C], t[..., C:-C], t[..., 2 * C :]))",
    "reshaped": "q, k, v = s.qkv(x).reshape(B, N, 3, 2, -1).permute(2, 0, 3, 1, 4)",
    "per head": "q, k, v = heads(s.qkv(x)).chunk(3, -1)",
    "per channel": "q, k, v = heads(s.qkv(x)).unflatten(-1, (-1, 3)).unbind(-1)",
    "by einops": "q, k, v = rearrange(s.qkv(x), 'b n (h t d) -> t b h n d', t=3, h=2)",
}
GATED = model("gate=L(), up=L(), down=L()", "s.down(F.silu(s.gate(x)) * s.up(x))")
CONV = "c=nn.Conv2d(4, 4, 3, padding=1)"
EXPERTS = "r=L(4, 3), e=nn.ModuleList(L(bias=False) for _ in range(3))"
ROUTED = """
def routed(s, x, expert):
    choice, out = s.r(x).argmax(-1), torch.zeros_like(x)
    for e in choice.unique():
        rows = torch.where(choice == e)[0]
        out.index_add_(0, rows, expert(e, x[rows]))
    return out
"""

PAIRS = {
    **{name: (SEPARATE, attention("qkv=L(8, 24)", qkv), TOKENS) for name, qkv in FUSED.items()},
    "one fused layout for another": (
        attention("qkv=L(8, 24)", FUSED["per head"]),
        attention("qkv=L(8, 24)", FUSED["in another order"]),
        TOKENS,
    ),
    "grouped queries": (
        attention(
            "q=L(8, 8), k=L(8, 4), v=L(8, 4)",
            "q, k, v = heads(s.q(x), 4), heads(s.k(x)), heads(s.v(x))",
        ),
        attention(
            "qkv=L(8, 16)",
            """q, k, v = heads(s.qkv(x)).split([4, 2, 2], -1)
            q = heads(q.transpose(1, 2).flatten(2), 4)""",
        ),
        TOKENS,
    ),
    "heads that count fastest": (
        SEPARATE,
        attention(
            APART, "q, k, v = (f(x).view(B, N, 4, 2).permute(0, 3, 1, 2) for f in (s.q, s.k, s.v))"
        ),
        TOKENS,
    ),
    "rotation by halves or by pairs": (
        attention(
            APART, "q, k, v = by_halves(heads(s.q(x))), by_halves(heads(s.k(x))), heads(s.v(x))"
        ),
        attention(
            APART, "q, k, v = by_pairs(heads(s.q(x))), by_pairs(heads(s.k(x))), heads(s.v(x))"
        ),
        TOKENS,
    ),
    "the built-in attention": (
        SEPARATE,
        model("a=nn.MultiheadAttention(8, 2, batch_first=True)", "s.a(x, x, x)[0]"),
        TOKENS,
    ),
    "gate and up": (
        GATED,
        model("both=L(4, 8), down=L()", "u, g = s.both(x).chunk(2, -1); s.down(u * F.silu(g))"),
        ROWS,
    ),
    "halves in the other order": (
        model("f=L(4, 8)", "a, b = s.f(x).chunk(2, 1); a * b.sigmoid()"),
        model("f=L(4, 8)", "b, a = s.f(x).chunk(2, 1); a * b.sigmoid()"),
        ROWS,
    ),
    "one layer or two side by side": (
        model("f=L(4, 6), g=L(6, 2)", "s.g(s.f(x).relu())"),
        model("a=L(4, 2), b=L(4, 4), g=L(6, 2)", "s.g(torch.cat([s.a(x), s.b(x)], -1).relu())"),
        ROWS,
    ),
    "one layer on a concatenation, or a sum of two": (
        model("a=L(), f=L(8, 4)", "s.f(torch.cat([x, s.a(x).tanh()], 1))"),
        model("a=L(), u=L(), w=L(bias=False)", "s.u(s.a(x).tanh()) + s.w(x)"),
        ROWS,
    ),
    "a sum of two that trades names with another layer": (
        model(
            "g=L(), a=L(2, 4), b=L(2, 4, False)", "(s.a(x[:, :2]) + s.b(x[:, 2:])).tanh() * s.g(x)"
        ),
        model("g=L(), u=L()", "s.g(x).tanh() * s.u(x)"),
        ROWS,
    ),
    "a layer shared out over its input, and added to another": (
        model("u=L(), g=L(), w=L()", "s.u(s.g(x).tanh()) + s.w(x)"),
        model(
            "a=L(2, 4), b=L(2, 4, False), h=L(), v=L()",
            "t = s.h(x).tanh(); s.a(t[:, 2:]) + s.b(t[:, :2]) + s.v(x)",
        ),
        ROWS,
    ),
    "a layer shared out over the result of a fused one": (
        GATED,
        model(
            "both=L(4, 8), a=L(2, 4), b=L(2, 4, False)",
            "u, g = s.both(x).chunk(2, -1); l, r = (u * F.silu(g)).chunk(2, -1); s.a(l) + s.b(r)",
        ),
        ROWS,
    ),
    "a sum of products, or einsum, with its halves in the other order": (
        model(
            "p=L(4, 8)",
            """b, c = s.p(x).chunk(2, 1); h = (x[:, :, None] * b[:, None]).tanh()
            (h * c[:, None]).sum(-1)""",
        ),
        model(
            "p=L(4, 8)",
            """c, b = s.p(x).chunk(2, 1); h = torch.einsum('bd,bn->bdn', x, b).tanh()
            torch.einsum('bdn,bn->bd', h, c)""",
        ),
        ROWS,
    ),
    "a gate that is spelt out": (
        GATED,
        model("a=L(), b=L(), c=L()", "g = s.b(x); s.c(s.a(x) * g * g.sigmoid())"),
        ROWS,
    ),
    "patches merged by slices, or by a reshape in another order": (
        model(
            "f=L(16, 2)", "s.f(torch.cat([x[:, i::2, j::2] for j in (0, 1) for i in (0, 1)], -1))"
        ),
        model("f=L(16, 2)", "s.f(rearrange(x, 'b (h p) (w q) c -> b h w (p q c)', p=2, q=2))"),
        IMAGE,
    ),
    "the ends of a sequence in the other order, along another axis": (
        model(
            "r=nn.LSTM(8, 2, bidirectional=True), f=L(8, 2)",
            "o = s.r(x.transpose(0, 1))[0]; s.f(torch.cat([o[0], o[-1]], 1))",
        ),
        model(
            "r=nn.LSTM(8, 2, bidirectional=True, batch_first=True), f=L(8, 2)",
            "o = s.r(x)[0]; s.f(torch.cat([o[:, -1], o[:, 0]], 1))",
        ),
        TOKENS,
    ),
    "twins whose matrices are stored each its own way": (
        model("a=P(4, 4), b=P(4, 4)", "F.linear(x.tanh(), s.a) + x.tanh() @ s.b"),
        model("p=L(bias=False), q=L(bias=False)", "s.p(x.tanh()) + s.q(x.tanh())"),
        ROWS,
    ),
    "a list of heads, or all at once": (
        SEPARATE,
        model(
            "h=nn.ModuleList(nn.ModuleList(L(8, 4) for _ in 'kqv') for _ in range(2)), o=L(8, 8)",
            """one = F.scaled_dot_product_attention
            s.o(torch.cat([one(q(x), k(x), v(x)) for k, q, v in s.h], -1))""",
        ),
        TOKENS,
    ),
    "halves exchanged on the way": (
        model("a=L(), f=L()", "s.f(s.a(x).relu())"),
        model("a=L(), f=L()", "h = s.a(x).relu(); s.f(torch.cat([h[:, 1:], h[:, :1]], 1))"),
        ROWS,
    ),
    "a square matrix stored transposed": (
        model("w=P(4, 4)", "x @ s.w"),
        model("w=P(4, 4)", "F.linear(x, s.w)"),
        ROWS,
    ),
    "a masked matrix stored transposed": (
        model("w=P(4, 4), m=P(4, 4)", "x + x @ (s.w * s.m.sigmoid())"),
        model("w=P(4, 4), m=P(4, 4)", "x + F.linear(x, s.w * s.m.sigmoid())"),
        ROWS,
    ),
    "unit axes": (
        model(f"{CONV}, g=P(4)", "s.c(x) * s.g[:, None, None]"),
        model(f"{CONV}, g=P(1, 4, 1, 1)", "s.c(x) * s.g"),
        IMAGE,
    ),
    "a 1x1 convolution or a Linear": (
        model("c=nn.Conv2d(4, 6, 1)", "s.c(x)"),
        model("f=L(4, 6)", "s.f(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)"),
        IMAGE,
    ),
    "a concatenation in another order, through a norm": (
        model(
            "a=L(), n=nn.BatchNorm1d(8), f=L(8, 2)", "s.f(s.n(torch.cat([x, s.a(x)], 1)).relu())"
        ),
        model(
            "a=L(), n=nn.BatchNorm1d(8), f=L(8, 2)", "s.f(s.n(torch.cat([s.a(x), x], 1)).relu())"
        ),
        ROWS,
    ),
    "a concatenation in another order, with a residual": (
        model("a=L(), r=L(8, 8), f=L(8, 2)", "h = torch.cat([x, s.a(x)], -1); s.f(h + s.r(h))"),
        model("a=L(), r=L(8, 8), f=L(8, 2)", "h = torch.cat([s.a(x), x], -1); s.f(h + s.r(h))"),
        ROWS,
    ),
    "two poolings of one map in another order": (
        model(
            f"{CONV}, f=L(8, 2)", "h = s.c(x); s.f(torch.cat([h.mean((2, 3)), h.amax((2, 3))], 1))"
        ),
        model(
            f"{CONV}, f=L(8, 2)", "h = s.c(x); s.f(torch.cat([h.amax((2, 3)), h.mean((2, 3))], 1))"
        ),
        IMAGE,
    ),
    "a concatenation spelt as assignments": (
        model("a=L(), b=L(), f=L(8, 2)", "s.f(torch.cat([s.a(x).tanh(), s.b(x)], 1))"),
        model(
            "a=L(), b=L(), f=L(8, 2)",
            "h = torch.zeros(len(x), 8); h[:, 4:] = s.a(x).tanh(); h[:, :4] = s.b(x); s.f(h)",
        ),
        ROWS,
    ),
    "flattened with channels last": (
        model(f"{CONV}, f=L(64, 2)", "s.f(s.c(x).flatten(1))"),
        model(f"{CONV}, f=L(64, 2)", "s.f(s.c(x).permute(0, 2, 3, 1).reshape(len(x), -1))"),
        IMAGE,
    ),
    "patches in another order": (
        model("f=L(16, 2)", "s.f(rearrange(x, 'b c (h p) (w q) -> b h w (p q c)', p=2, q=2))"),
        model("f=L(16, 2)", "s.f(F.pixel_unshuffle(x, 2).permute(0, 2, 3, 1))"),
        IMAGE,
    ),
    "depth to space in another order, at the output": (
        model("c=nn.Conv2d(4, 8, 1)", "F.pixel_shuffle(s.c(x), 2)"),
        model(
            "c=nn.Conv2d(4, 8, 1)",
            "rearrange(s.c(x), 'b (p q c) h w -> b c (h p) (w q)', p=2, q=2)",
        ),
        IMAGE,
    ),
    "a shuffle of channels": (
        model("a=L(4, 6), f=L(6, 2)", "s.f(s.a(x).relu())"),
        model(
            "a=L(4, 6), f=L(6, 2)", "s.f(s.a(x).relu().view(-1, 2, 3).transpose(1, 2).flatten(1))"
        ),
        ROWS,
    ),
    "experts run all at once": (
        model(EXPERTS, "(s.r(x)[..., None] * torch.stack([e(x) for e in s.e], 1)).sum(1)"),
        model(
            "r=L(4, 3), w=P(3, 4, 4)",
            "(s.r(x)[..., None] * torch.einsum('bi,eio->beo', x, s.w)).sum(1)",
        ),
        ROWS,
    ),
    "experts chosen by a router": (
        model(EXPERTS, "routed(s, x, lambda e, t: s.e[e](t))", above=ROUTED),
        model("r=L(4, 3), w=P(3, 4, 4)", "routed(s, x, lambda e, t: t @ s.w[e])", above=ROUTED),
        (16, 4),
    ),
    **{
        f"weight norm over {dim}": (
            model(CONV, "s.c(x)"),
            model(f"d=nn.utils.parametrizations.weight_norm({CONV[2:]}, dim={dim})", "s.d(x)"),
            IMAGE,
        )
        for dim in (0, 1, -1, -2, None)
    },
}


@pytest.mark.parametrize("backwards", [False, True], ids=["there", "back"])
@pytest.mark.parametrize("name", PAIRS)
def test_tensors_are_rearranged_so_that_the_outputs_stay(edit, name, backwards):
    old, new, shape = PAIRS[name]
    edit.carry(*((new, old) if backwards else (old, new)), shape)


@pytest.mark.parametrize(
    ("layer", "norm", "shape"),
    [
        ("nn.Conv2d(4, 4, 3, bias={})", "nn.BatchNorm2d(4, eps=0.1)", IMAGE),
        ("nn.Conv2d(4, 4, 3, groups=4, bias={})", "nn.BatchNorm2d(4, affine=False)", IMAGE),
        ("nn.Conv2d(4, 4, 1, bias={})", "nn.BatchNorm2d(4)", IMAGE),
        ("nn.ConvTranspose2d(4, 4, 2, bias={})", "nn.BatchNorm2d(4)", IMAGE),
        ("L(4, 4, {})", "nn.BatchNorm1d(4)", ROWS),
    ],
)
@pytest.mark.parametrize("bias", [False, True])
def test_a_batch_norm_is_folded_into_its_layer(edit, layer, norm, shape, bias):
    old = model(f"a={layer.format(bias)}, n={norm}", "s.n(s.a(x)).relu()")
    edit.carry(old, model(f"b={layer.format(True)}", "s.b(x).relu()"), shape)


def test_what_is_added_after_a_batch_norm_is_not_taken_for_its_shift(edit):
    norm, table = "n=nn.BatchNorm2d(4, affine=False)", "at=P(4, 1)"
    old = model(f"{CONV}, {norm}, {table}", "s.n(s.c(x)) + s.at")
    edit.carry(old, model(f"{CONV}, {table}", "s.c(x) + s.at"), IMAGE)


def test_only_the_batch_norms_that_are_gone_are_folded(edit):
    layers = "a=L(), m=nn.BatchNorm1d(4), b=L()"
    old = model(f"{layers}, n=nn.BatchNorm1d(4)", "s.n(s.b(s.m(s.a(x)).relu()))")
    plan = edit.carry(old, model(layers, "s.b(s.m(s.a(x)).relu())"), ROWS)

    assert plan.rules["a.weight"].recipe == Take("a.weight")


def test_the_same_patches_spelt_with_slices_move_nothing(edit):
    phases = "[h[:, :, i::2, j::2] for j in (0, 1) for i in (0, 1)]"
    old = model(
        f"{CONV}, f=L(16, 2)", f"h = s.c(x); s.f(torch.cat({phases}, 1).permute(0, 2, 3, 1))"
    )
    new = model(
        f"{CONV}, f=L(16, 2)",
        "s.f(rearrange(s.c(x), 'b c (h p) (w q) -> b h w (q p c)', p=2, q=2))",
    )

    assert not edit.carry(old, new, IMAGE).changed


def test_rows_that_are_computed_in_two_goes_are_no_rotation(edit):
    rest = "k, v = by_halves(heads(s.k(x))), heads(s.v(x))"
    whole = attention(APART, f"q = by_halves(heads(s.q(x))); {rest}")
    pieces = "torch.cat([F.linear(x, w) for w in s.q.weight.chunk(2)], -1) + s.q.bias"
    in_two = attention(APART, f"q = by_halves(heads({pieces})); {rest}")

    assert not edit.carry(in_two, whole, TOKENS).changed


def test_rows_of_position_embeddings_follow_the_class_token(edit):
    layers = "a=L(), token=P(1, 1, 4), at=P(1, 4, 4)"
    start = "t = s.token.expand(len(x), -1, -1)"
    old = model(layers, f"{start}; (torch.cat([t, s.a(x)], 1) + s.at).tanh().mean(1)")
    new = model(layers, f"{start}; (torch.cat([s.a(x), t], 1) + s.at).tanh().mean(1)")
    edit.carry(old, new, torch.randn(2, 3, 4))


UNCLEAR = {
    "lost in a call that cannot be followed": ("f=L(8, 2)", "s.f(mystery(torch.cat([{}], -1)))"),
    "convolved in groups": ("f=nn.Conv1d(8, 8, 1, groups=2)", "s.f(torch.cat([{}], 1)[..., None])"),
    "read by groups": ("f=nn.GroupNorm(4, 8)", "s.f(torch.cat([{}], 1))"),
}


@pytest.mark.parametrize("name", UNCLEAR)
def test_a_changed_order_that_cannot_be_made_good_is_asked(edit, name):
    layer, forward = UNCLEAR[name]
    old, new = (
        model(f"a=L(), {layer}", forward.format(order)) for order in ("x, s.a(x)", "s.a(x), x")
    )
    question = edit.asks(old, new)[0]

    assert not edit.plan(old, new, map=dict(question.choices[0].map)).questions


def test_two_raw_inputs_of_unknown_widths_that_trade_places_are_asked(edit):
    old, new = (model("f=L(8, 2)", f"s.f(torch.cat([{x}], -1))", "x, y") for x in ("x, y", "y, x"))
    edit.asks(old, new)


def test_an_answer_takes_a_tensor_whole_however_it_is_sliced(edit):
    old = model("f=L(4, 6)", "a, b = s.f(x).chunk(2, 1); a * b")
    new = model("f=L(4, 6)", "a, b, c = s.f(x).chunk(3, 1); a * b + c")
    plan = edit.plan(old, new, map=dict(edit.asks(old, new)[0].choices[0].map))

    assert (plan.questions, plan.changed) == ((), False)


@pytest.mark.parametrize(
    ("apart", "whole"),
    [
        ("F.linear(x, s.a) + x.tanh() @ s.b", "F.linear(torch.cat([x, x.tanh()], 1), s.w.T)"),
        ("torch.cat([x @ s.a, torch.einsum('bi,oi->bo', x, s.b)], 1)", "F.linear(x, s.w)"),
    ],
)
def test_layers_stored_each_its_own_way_are_not_joined_as_they_lie(edit, apart, whole):
    edit.asks(model("a=P(4, 4), b=P(4, 4)", apart), model("w=P(8, 4)", whole))


def test_one_layers_two_results_trade_places_in_a_concatenation(edit):
    old, new = (
        model("e=L(), o=L(12, 2)", f"u, v = s.e(x), s.e(y); s.o(torch.cat([{each}], 1))", "x, y")
        for each in ("u, v, u * v", "v, u, v * u")
    )
    edit.carry(old, new, ROWS, ROWS)


def test_a_condition_keeps_its_own_rank_beside_tokens(edit):
    embed = "c = t[:, None] * torch.arange(x.shape[-1]); {} = s.a(c).chunk(2, dim=1)"
    forward = f"{embed}; s.f(x * (1 + scale.unsqueeze(1)) + shift.unsqueeze(1))"
    old, new = (
        model("a=L(8, 16), f=L(8, 8)", forward.format(each), "x, t")
        for each in ("shift, scale", "scale, shift")
    )
    edit.carry(old, new, TOKENS, (2,))


def test_an_arm_for_another_rank_does_not_hide_the_channels(edit):
    start = "t = t[None] if t.dim() == 0 else t; a = t[:, None] * torch.arange(2)"
    flipped = "e = torch.cat([a.sin(), a.cos()], -1); s.f(torch.cat([e[:, 2:], e[:, :2]], -1))"
    old = model("f=L()", f"{start}; s.f(torch.cat([a.cos(), a.sin()], -1))", "t")

    assert not edit.carry(old, model("f=L()", f"{start}; {flipped}", "t"), (3,)).changed


@pytest.mark.parametrize("order", ["c p q", "p q c", "q c p"])
@pytest.mark.parametrize("start", ["x", "s.c(x).relu()"])
@pytest.mark.parametrize("backwards", [False, True], ids=["there", "back"])
def test_a_convolution_on_patches_is_a_linear_layer(edit, order, start, backwards):
    around = "c=nn.Conv2d(2, 2, 3, padding=1), " * (start != "x") + "o=L()"
    patches = f"rearrange({start}, 'b c (h p) (w q) -> b (h w) ({order})', p=2, q=2)"
    models = (
        model(f"{around}, f=nn.Conv2d(2, 4, 2, 2)", f"s.o(s.f({start}).flatten(2).mT)"),
        model(f"{around}, g=L(8, 4)", f"s.o(s.g({patches}))"),
    )
    edit.carry(*models[:: -1 if backwards else 1], (2, 2, 4, 6))


def test_patches_of_an_input_whose_channels_come_last(edit):
    old = model("f=nn.Conv2d(2, 4, 2, 2)", "s.f(x.permute(0, 3, 1, 2)).flatten(2).mT")
    new = model("g=L(8, 4)", "s.g(rearrange(x, 'b (h p) (w q) c -> b (h w) (p q c)', p=2, q=2))")
    edit.carry(old, new, (2, 4, 6, 2))


LEVELS = "a=nn.ModuleList([L(), L()]), b=nn.ModuleList([L(), L()])"
TWO_INPUTS = {
    "a layer on both, or one on each": (
        ("f=L(8, 4)", "s.f(torch.cat([x, y], 1))"),
        ("u=L(), w=L(bias=False)", "s.u(y) + s.w(x)"),
    ),
    "twins run apart or as one batch, and compared in another order": (
        ("e=L(), f=L(8, 2)", "u, v = s.e(x), s.e(y); s.f(torch.cat([(u - v).abs(), u * v], 1))"),
        (
            "e=L(), f=L(8, 2)",
            "u, v = s.e(torch.cat([x, y])).chunk(2); s.f(torch.cat([u * v, (u - v).abs()], 1))",
        ),
    ),
    "halves or pairs, in a shape that the other input gives": (
        ("f=L(4, 8)", "g, b = s.f(y).chunk(2, 1); g * x + b"),
        ("f=L(4, 8)", "p = s.f(y).view(x.size(0), x.size(1), 2); p[:, :, 0] * x + p[:, :, 1]"),
    ),
}
OVER_A_LIST = {
    "zipped": "[a(b(f).relu()) for f, a, b in zip(x, s.a, s.b)]",
    "enumerated": "[s.a[n](s.b[n](f).relu()) for n, f in enumerate(x)]",
    "backwards": "[b(a(f).relu()) for f, a, b in zip(reversed(x), s.a, s.b)][::-1]",
    "counted down": "[s.a[n](s.b[n](x[n]).relu()) for n in reversed(range(len(x)))][::-1]",
}


@pytest.mark.parametrize("name", TWO_INPUTS)
def test_inputs_of_unknown_width_are_followed(edit, name):
    edit.carry(*(model(*each, "x, y") for each in TWO_INPUTS[name]), ROWS, ROWS)


@pytest.mark.parametrize("name", OVER_A_LIST)
def test_layers_are_seen_in_a_loop_over_a_list_of_inputs(edit, name):
    old = model(LEVELS, "[s.b[n](s.a[n](x[n]).relu()) for n in range(2)]")

    assert edit.carry(old, model(LEVELS, OVER_A_LIST[name]), (2, 3, 4)).changed


def test_experts_add_to_their_rows_in_either_spelling(edit):
    layers = "r=L(4, 2), e=nn.ModuleList([L(), L()])"
    start = "y = torch.zeros_like(x); t = [torch.where(s.r(x).argmax(1) == n)[0] for n in (0, 1)]"
    old = model(layers, f"{start}; y[t[0]] += s.e[0](x[t[0]]); y[t[1]] += s.e[1](x[t[1]]); y")
    added = (f"y.index_add_(0, t[{n}], s.e[{1 - n}](x[t[{n}]]))" for n in (0, 1))

    assert edit.carry(old, model(layers, f"{start}; {'; '.join(added)}; y"), (9, 4)).changed


DILATED = "b=nn.ModuleList(nn.Conv2d(4, 4, 3, padding=r, dilation=r) for r in {})"
DISTANCES = "n = torch.arange(4); x + s.t({} + 3)[..., 0]"
MIXED = "a=L(), p=P(2)", "w = s.p.softmax(0); w[{}] * s.a(x) + w[{}] * x"
WAVES = "f(x * k) for k in (1, 2) for f in (torch.sin, torch.cos)"
SUSPECT = {
    "branches whose dilations are reversed": [
        model(DILATED.format(rates), "sum(b(x) for b in s.b)") for rates in ((1, 2, 3), (3, 2, 1))
    ],
    "slices that trade their names on the way into unknown code": [
        model("f=L(4, 8)", each)
        for each in (
            "k, v = s.f(x).chunk(2, 1); k.softmax(1) * v",
            "v, k = s.f(x).chunk(2, 1); unknown(k, v)",
        )
    ],
    "halves regrouped by an unknown width": [
        model("f=L(4, 8)", f"{each}; y * scale + shift", "x, y")
        for each in (
            "shift, scale = s.f(x).chunk(2, 1)",
            "scale, shift = s.f(x).view(-1, 2, y.shape[-1]).unbind(1)",
        )
    ],
    "operands that both changed": [
        model("a=L(), f=L(8, 4)", f"h = s.a(x); s.f(torch.cat([{each}], 1))")
        for each in ("h.relu(), h.tanh()", "2 * (2 * h).sigmoid() - 1, h.clamp(min=0)")
    ],
    "distances counted the other way": [
        model("t=nn.Embedding(7, 1)", DISTANCES.format(each))
        for each in ("n[:, None] - n[None]", "n[None] - n[:, None]")
    ],
    "mixing weights taken in another order": [
        model(MIXED[0], MIXED[1].format(*order)) for order in ((0, 1), (1, 0))
    ],
    "transitions read the other way": [
        model("t=P(4, 4), a=L()", f"(s.a(x).unsqueeze({n}) + s.t).logsumexp({3 - n})")
        for n in (1, 2)
    ],
    "height and width exchanged": [
        model(CONV, f"s.c(x{each})") for each in ("", ".transpose(2, 3)")
    ],
    "an input flipped": [model(CONV, f"s.c(x{each})") for each in ("", ".flip(3)")],
    "a kernel's width that becomes its channels": [
        model("c=nn.Conv2d(1, 3, (4, 4))", "s.c(x[:, None])[..., 0]"),
        model("c=nn.Conv1d(4, 3, 4)", "s.c(x.transpose(1, 2))"),
    ],
    "features concatenated from other pieces": [
        model("f=L(8, 2)", f"s.f(torch.cat([{WAVES}], -1))"),
        model("f=L(8, 2)", "h = torch.cat([x, 2 * x], -1); s.f(torch.cat([h.sin(), h.cos()], -1))"),
    ],
    "a transposed matrix of unknown size": [
        model("w=P(lost.n, 4)", "x @ s.w.T"),
        model("w=P(4, lost.n)", "x @ s.w"),
    ],
}


@pytest.mark.parametrize("name", SUSPECT)
def test_equal_keys_that_are_read_differently_never_pass_as_they_are(edit, name):
    plan = edit.plan(*SUSPECT[name])

    assert plan.questions or plan.changed


def test_reading_the_other_half_is_asked(edit):
    old, new = (model("a=L(4, 8), f=L()", f"s.f(s.a(x)[:, {x}])") for x in (":4", "4:"))
    edit.asks(old, new)
