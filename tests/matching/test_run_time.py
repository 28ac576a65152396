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
