"""Code whose way depends on what `forward` is given: flags, keys, records and unknown ranks."""

from types import SimpleNamespace

import pytest
import torch

from tests.matching.edits import build, model

ROWS, TOKENS = (3, 4), (2, 3, 4)
TWO = "a=L(), b=L()"
X, Y = torch.randn(2, 3, 4, generator=torch.Generator().manual_seed(0))

# A forward with two places for layers, and the values of `k` that lead to each.
CHOICES = {
    "a statement": ("if k: return {}(x)\n{}(x)", (True, False)),
    "an expression": ("({} if k == 'one' else {})(x)", ("one", "other")),
    "a list": ("[{}, {}][k](x)", (0, 1)),
    "a dict": ("dict(one={}, other={})[k](x)", ("one", "other")),
    "fields": ("{}(k.p) * {}(k.q)", [SimpleNamespace(p=X, q=Y)]),
    "items": ("[dict(p={}, q={})[name](each) for name, each in k.items()]", [{"p": X, "q": Y}]),
}


def assert_carried(edit, old, new, *calls):
    before, after = build(old), build(new)
    after.load_state_dict(edit.plan(old, new).convert(before.state_dict()))
    for inputs in calls:
        torch.testing.assert_close(after(*inputs), before(*inputs))


@pytest.mark.parametrize("names", ["ba", "cd"], ids=["swapped", "renamed"])
@pytest.mark.parametrize(("forward", "values"), CHOICES.values(), ids=CHOICES)
def test_layers_follow_what_chooses_them(edit, forward, values, names):
    old = model(TWO, forward.format("s.a", "s.b"), "x, k")
    layers = ", ".join(f"{name}=L()" for name in sorted(names))
    new = model(layers, forward.format(*(f"s.{name}" for name in names)), "x, k")

    assert_carried(edit, old, new, *((X, value) for value in values))


@pytest.mark.parametrize(
    ("before", "after"), [("k", "not k"), ("k == 1", "k != 1"), ("k == 1", "k == 0")]
)
def test_a_condition_that_is_turned_round_moves_nothing(edit, before, after):
    old = model(TWO, f"s.a(x) if {before} else s.b(x)", "x, k")
    edit.stays(old, model(TWO, f"s.b(x) if {after} else s.a(x)", "x, k"))


def test_an_input_is_unpacked_or_indexed(edit):
    old = model(TWO, "p, q = x; s.a(p) * s.b(q)")
    assert_carried(edit, old, model(TWO, "s.b(x[0]) * s.a(x[1])"), [(X, Y)])


@pytest.mark.parametrize(
    "between",
    [
        "s.p(x).mean(1)",
        "s.p(x)[:, -1]",
        "s.p(x).cumsum(0)",
        "torch.cat([s.p(each) for each in x.split(2, 1)], 1)",
    ],
)
def test_halves_are_followed_past_work_on_other_axes(edit, between):
    old, new = (
        model("p=L(4, 8)", f"{names} = {between}.chunk(2, -1); u + g.exp()")
        for names in ("u, g", "g, u")
    )
    edit.carry(old, new, TOKENS)


def test_halves_are_asked_about_where_the_rank_is_open(edit):
    forward = "{} = s.p(x).cumsum(1).chunk(2, -1); u + g.exp()"
    edit.asks(*(model("p=L(4, 8)", forward.format(each)) for each in ("u, g", "g, u")))


def test_fields_of_unknown_width_in_another_order_are_asked_about(edit):
    forward = "s.f(torch.cat([x.{}, x.{}], -1))"
    edit.asks(*(model("f=L(8, 4)", forward.format(*each)) for each in ("pq", "qp")))


def test_names_that_trade_places_in_code_that_is_not_followed(edit):
    forward = "torch.vmap(lambda v: s.{}(v) * s.{}(v).sigmoid())(x)"
    old, new = (model(TWO, forward.format(*each)) for each in ("ab", "ba"))

    (question,) = edit.asks(old, new)

    edit.carry(old, new, ROWS, map=dict(question.choices[0].map))
    edit.stays(old, old.replace("sigmoid", "tanh"))


@pytest.mark.parametrize("blend", ["torch.lerp({0}, {1}, z)", "{0} + z * ({1} - {0})"])
def test_a_blend_is_the_same_however_it_is_spelt(edit, blend):
    start = "z, p, q = s.c(x).sigmoid(), s.a(x), s.b(x)"
    old = model(f"{TWO}, c=L()", f"{start}; (1 - z) * p + z * q")
    edit.carry(old, model(f"{TWO}, c=L()", f"{start}; {blend.format('q', 'p')}"), ROWS)


def test_keywords_of_an_unknown_call_say_nothing_of_its_positions(edit):
    calls = ("flash(s.q(x), s.k(x), s.v(x))", "flash(q=s.q(x), k=s.k(x), v=s.v(x))")
    edit.stays(*(model("q=L(), k=L(), v=L()", each) for each in calls))


def test_an_unknown_call_gets_its_channels_as_they_were(edit):
    same = "def flash(x): return x.cumsum(1).cumsum(2)"
    old, new = (
        model("p=L(4, 12)", f"flash(rearrange(s.p(x), 'b ({order}) -> b t h e', t=3, h=2))")
        for order in ("h t e", "t h e")
    )
    before, after = build(f"{old}{same}"), build(f"{new}{same}")

    after.load_state_dict(edit.plan(old, new).convert(before.state_dict()))

    torch.testing.assert_close(after(X), before(X))


@pytest.mark.parametrize(
    ("layers", "forward", "before", "after"),
    [
        (
            f"{TWO}, n=nn.LayerNorm(8), o=L(8, 4)",
            "s.o(unknown(s.n(torch.cat([{}], 1))))",
            "s.a(x), s.b(x).relu()",
            "s.b(x).relu(), s.a(x)",
        ),
        (
            "a=nn.Conv1d(4, 4, 1), d=nn.Conv1d(8, 8, 3, groups=8), o=nn.Conv1d(8, 4, 1)",
            "s.o(unknown(s.d(torch.cat([{}], 1))))",
            "s.a(x), x",
            "x, s.a(x)",
        ),
        (
            "c=nn.Conv2d(4, 4, 3), o=L(16, 4)",
            "s.o(unknown(s.c(x){}.flatten(1)))",
            "",
            ".permute(0, 2, 3, 1)",
        ),
        (
            "p=L(4, 12)",
            "{}",
            "q, k, v = s.p(x).view(-1, 2, 3, 2).unbind(2); (q * k).softmax(1) * v",
            "unknown(s.p(x).view(-1, 3, 2, 2))",
        ),
    ],
    ids=["concatenated", "depthwise", "flattened", "no longer sliced"],
)
def test_another_order_on_the_way_into_an_unknown_call_is_asked_about(
    edit, layers, forward, before, after
):
    edit.asks(*(model(layers, forward.format(each)) for each in (before, after)))


def test_step_counters_raise_no_doubt_when_their_branches_trade_places(edit):
    branch = "lambda k: nn.Sequential(nn.Conv1d(3, 2, k, padding='same'), nn.BatchNorm1d(2))"
    layers, forward = (
        "a=B(1), b=B(3), o=nn.Conv1d(4, 2, 1)",
        "s.o(torch.cat([s.{}(x), s.{}(x)], 1))",
    )
    edit.carry(
        *(model(layers, forward.format(*x), above=f"B = {branch}") for x in ("ab", "ba")), TOKENS
    )


@pytest.mark.parametrize("inputs", ["x, k", "x, k: int", "x, k: str"])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("[s.a, s.b][k]", "[s.a, s.b][1 - k]"),
        ("[s.a, s.b][int(k)]", "[s.a, s.b][1 - int(k)]"),
        ("[s.a, s.b][(0, 1)[k]]", "[s.a, s.b][(1, 0)[k]]"),
        ("dict(a=s.a, b=s.b)[dict(p='a', q='b')[k]]", "dict(a=s.a, b=s.b)[dict(p='b', q='a')[k]]"),
    ],
)
def test_another_way_to_the_index_is_a_question(edit, inputs, before, after):
    old, new = (model(TWO, f"{layer}(x)", inputs) for layer in (before, after))

    assert "the index that chooses" in edit.asks(old, new)[0].message
    edit.stays(old, old)


def test_a_condition_becomes_an_index(edit):
    old = model(TWO, "s.a(x) if k == 0 else s.b(x)", "x, k")
    new = model("heads=nn.ModuleList([L(), L()])", "s.heads[k](x)", "x, k")

    assert_carried(edit, old, new, (X, 0), (X, 1))


def test_an_index_is_followed_through_variables(edit):
    old = model(TWO, "[s.a, s.b][k](x)", "x, k")

    edit.asks(old, model(TWO, "k = 1 - k; [s.a, s.b][k](x)", "x, k"))
    edit.stays(old, model(TWO, "task = int(k); [s.a, s.b][task](x)", "x, k"))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("s.o(torch.cat(xs, -1))", "s.o(torch.cat(xs[::-1], -1))"),
        ("p, q = xs; s.o(torch.cat([p, q], -1))", "q, p = xs; s.o(torch.cat([p, q], -1))"),
    ],
)
def test_starred_inputs_are_several(edit, before, after):
    old, new = (model("o=L(8, 4)", each, "*xs") for each in (before, after))

    assert "concatenation" in edit.asks(old, new)[0].message


def test_starred_inputs_tell_layers_apart(edit):
    old = model(TWO, "s.a(xs[0]) * s.b(xs[1])", "*xs")
    edit.carry(old, model(TWO, "s.b(xs[0]) * s.a(xs[1])", "*xs"), ROWS, ROWS)


def test_a_new_order_in_a_branch_for_other_types_is_a_question(edit):
    forward = (
        "if torch.is_tensor(x): return s.a(x); p, q = map(s, x); y = torch.cat({}, -1); s.o(y)"
    )
    old = model("a=L(), o=L(8, 4)", forward.format("[p, q]"))

    [question] = edit.asks(old, model("a=L(), o=L(8, 4)", forward.format("[q, p]")))
    assert question.new_keys == ("o.weight", "o.bias")
    edit.stays(old, model("a=L(), o=L(8, 4)", forward.format("(p, q)")))


@pytest.mark.parametrize("backwards", [False, True])
def test_an_unknown_call_may_want_a_square_weight_either_way_round(edit, backwards):
    def scripts(weight):
        forwards = ("x @ s.w", "kernels.linear(x, s.w)")[:: -1 if backwards else 1]
        return (model(f"w={weight}", each, above="import kernels") for each in forwards)

    assert "either way round" in edit.asks(*scripts("P(4, 4)"))[0].message
    assert not edit.plan(*scripts("P(4, 6)")).questions


def test_adding_up_a_weight_s_elements_is_no_arithmetic_on_it(edit):
    old = model("w=P(2, 4)", "x * s.w.sum(0)")
    edit.carry(old, model("v=P(2, 4)", "x * (s.v[0] + s.v[1])"), ROWS)
