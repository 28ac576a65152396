import textwrap

import pytest
import torch

import ckptfix
from ckptfix.errors import BadInput, Refusal
from ckptfix.recipes import Take
from tests.matching.edits import build, model

X = (2, 4)
THREE = "a=L(), b=L(), c=L()"
CHAIN = model(THREE, "s.c(s.b(s.a(x).tanh()).relu())")
ATTENTION = "w = (s.q(x) @ s.k(x).transpose(1, 2)).softmax(-1); w @ s.v(x)"

REFACTORS = {
    "swapped names": (CHAIN, model(THREE, "s.c(s.a(s.b(x).tanh()).relu())")),
    "rotated names": (CHAIN, model(THREE, "s.a(s.c(s.b(x).tanh()).relu())")),
    "gathered in a Sequential": (
        CHAIN,
        model("all=nn.Sequential(L(), nn.Tanh(), nn.Dropout(), L(), nn.ReLU(), L())", "s.all(x)"),
    ),
    "gate and value, told apart by their activations": (
        model("a=L(), b=L()", "s.a(x).sigmoid() * s.b(x)"),
        model("p=L(), q=L()", "s.p(x) * torch.sigmoid(s.q(x))"),
    ),
    "twin heads, told apart by the outputs": (
        model(THREE, "h = s.a(x); s.b(h), s.c(h)"),
        model("p=L(), q=L(), r=L()", "h = s.r(x); s.q(h), s.p(h)"),
    ),
    "terms of a sum, told apart by their factors": (
        model("a=L(), b=L()", "0.5 * s.a(x) + 2 * s.b(x)"),
        model("a=L(), b=L()", "2 * s.a(x) + 0.5 * s.b(x)"),
    ),
    "interchangeable twins in blocks that trade places": (
        model(
            f"{THREE}, d=L()", "h = s.a(x).tanh() + s.b(x).tanh(); s.c(h).tanh() + s.d(h).tanh()"
        ),
        model(
            f"{THREE}, d=L()", "h = s.c(x).tanh() + s.d(x).tanh(); s.a(h).tanh() + s.b(h).tanh()"
        ),
    ),
    "layers that only decide a condition": (
        model(f"{THREE}, d=L()", "(s.a(x) > 0) * s.c(x) + (s.b(x) > 0) * s.d(x).tanh()"),
        model(f"{THREE}, d=L()", "(s.b(x) > 0) * s.c(x) + (s.a(x) > 0) * s.d(x).tanh()"),
    ),
    "sums over the last axis and the one before": (
        model("a=L(), b=L()", "s.a(x).cumsum(-1) + s.b(x).cumsum(-2)"),
        model("a=L(), b=L()", "s.b(x).cumsum(-1) + s.a(x).cumsum(-2)"),
    ),
    "a difference spelt as a sum": (
        model("a=L(), b=L()", "s.a(x) - s.b(x) / 2"),
        model("p=L(), q=L()", "-(0.5 * s.p(x)) + s.q(x)"),
    ),
    "one shared layer becomes two": (
        model("a=L()", "s.a(s.a(x).tanh())"),
        model("p=L(), q=L()", "s.q(s.p(x).tanh())"),
    ),
    "a hand-written norm becomes the built-in one": (
        model(
            "b=P(4), g=P(4), f=L()",
            """c = x - x.mean(-1, keepdim=True)
            s.f(s.g * c / (c.pow(2).mean(-1, keepdim=True) + 1e-5).sqrt() + s.b)""",
        ),
        model("n=nn.LayerNorm(4), f=L()", "s.f(s.n(x))"),
    ),
    "a hand-written RMS norm becomes the built-in one": (
        model("g=P(4), f=L()", "s.f(s.g * (x * (x.pow(2).mean(-1, True) + 1e-6).rsqrt()))"),
        model("n=nn.RMSNorm(4, 1e-6), f=L()", "s.f(s.n(x))"),
    ),
}


@pytest.mark.parametrize("name", REFACTORS)
def test_weights_keep_their_jobs(edit, name):
    edit.carry(*REFACTORS[name], X)


def test_queries_and_keys_are_told_apart_by_the_softmax_and_not_by_the_order_of_operands(edit):
    old = model("q=L(), k=L(), v=L()", ATTENTION)
    transposed = "w = (s.k(x) @ s.q(x).transpose(1, 2)).softmax(1); w.transpose(1, 2) @ s.v(x)"

    assert not edit.carry(old, model("q=L(), k=L(), v=L()", transposed), (2, 3, 4)).changed


def test_a_loop_over_an_unknown_length_is_followed(edit):
    step = """
    def run(first, second, x):
        h = torch.zeros(x.size(0), 4)
        for t in range(x.size(1)):
            h = torch.tanh(first(x[:, t]) + second(h))
        return h
    """
    old = model("a=L(), b=L()", "run(s.a, s.b, x)", above=step)
    edit.carry(old, model("a=L(), b=L()", "run(s.b, s.a, x)", above=step), (2, 3, 4))


@pytest.mark.parametrize(
    "forward",
    [
        "s.c(s.b(s.a(x).sigmoid()).relu())",
        "h = s.a(x).tanh(); s.c(h + s.b(h).relu())",
        "x + s.c(s.b(s.a(x).tanh()).relu()) * 0.5",
        "s.c(s.b(mystery(s.a(x))).relu())",
        "h = s.a(x).tanh(); s.c(h) * s.b(h)",
    ],
)
def test_equal_keys_stay_with_a_note_when_the_computation_changes(edit, forward):
    plan = edit.stays(CHAIN, model(THREE, forward))

    assert "computation" in plan.notes[0].message


def test_equal_keys_stay_when_norms_move_after_the_residual(edit):
    layers = "m=nn.LayerNorm(4), n=nn.LayerNorm(4), a=L(), b=nn.Sequential(L(4, 8), L(8, 4))"
    old = model(layers, "x = x + s.a(s.m(x)); x + s.b(s.n(x))")
    edit.stays(old, model(layers, "x = s.m(x + s.a(x)); s.n(x + s.b(x))"))


def test_swapped_names_are_found_beside_another_activation(edit):
    plan = edit.plan(CHAIN, model(THREE, "s.c(s.a(s.b(x).sigmoid()).relu())"))

    assert plan.rules["a.weight"].recipe == Take("b.weight")
    assert not plan.questions


def test_swapped_names_beside_an_added_residual_are_a_question(edit):
    new = model(THREE, "h = s.b(x).tanh(); s.c(h + s.a(h).relu())")
    (question,) = edit.asks(CHAIN, new)

    for choice, source in zip(question.choices, ("b.weight", "a.weight"), strict=True):
        plan = edit.plan(CHAIN, new, map=dict(choice.map))
        assert not plan.questions
        assert plan.rules["a.weight"].recipe == Take(source)


def test_names_hold_inside_a_module_that_moved_while_its_computation_changed(edit):
    block = """
    class Block(nn.Module):
        def __init__(s):
            super().__init__()
            s.a, s.b, s.c, s.d, s.e = (L() for _ in range(5))
        def forward(s, x):
            h = s.c(s.b(s.a(x).tanh()).tanh()).tanh()
            return s.e({})
    """
    old = model("core=Block()", "s.core(x)", above=block.format("s.d(h)"))
    new = model("inner=Block()", "s.inner(x)", above=block.format("h + s.d(h)"))
    plan = edit.plan(old, new)

    assert not plan.questions
    assert plan.rules["inner.d.weight"].recipe == Take("core.d.weight")


UNANSWERABLE = {
    "a layer deleted and its twin added elsewhere": (
        CHAIN,
        model("b=L(), c=L(), d=L()", "s.d(s.c(s.b(x).relu()).sigmoid())"),
    ),
    "renamed layers, parallel before and serial now": (
        model("a=L(), b=L()", "x + s.a(x) + s.b(x).tanh()"),
        model("p=L(), q=L()", "x = x + s.p(x); x + s.q(x).tanh()"),
    ),
    "arithmetic on the weight itself": (
        model("g=P(4)", "x * s.g"),
        model("g=P(4)", "x * (1 + s.g)"),
    ),
    "arithmetic on the weight in one of two uses": (
        model("g=P(4), a=L()", "s.a(x * s.g) * s.g"),
        model("g=P(4), a=L()", "s.a(x * s.g) * s.g.exp()"),
    ),
    "a factor becomes a divisor": (model("g=P(4)", "x * s.g"), model("g=P(4)", "x / s.g")),
    "renamed terms whose factors cannot be followed": (
        model("a=L(), b=L()", "s.a(x) * lost.first + s.b(x) * lost.second"),
        model("p=L(), q=L()", "s.p(x) * lost.second + s.q(x) * lost.first"),
    ),
    "an activation that changes sides as a product becomes a sum": (
        model(THREE, "s.c(s.a(x).sigmoid() * s.b(x))"),
        model(THREE, "s.c(s.b(x).sigmoid() + s.a(x))"),
    ),
    "unused twins renamed": (
        model("a=L(), u=L(4, 2), v=L(4, 2)", "s.a(x)"),
        model("a=L(), p=L(4, 2), q=L(4, 2)", "s.a(x)"),
    ),
}


@pytest.mark.parametrize("name", UNANSWERABLE)
def test_what_the_code_does_not_settle_is_asked(edit, name):
    edit.asks(*UNANSWERABLE[name])


def test_parameters_that_trade_places_in_the_signature_move_no_weight(edit):
    old = model("a=L(), b=L()", "s.a(x) + s.b(y)", inputs="x, y")
    edit.stays(old, model("a=L(), b=L()", "s.a(x) + s.b(y)", inputs="y, x"))
    edit.stays(old, model("a=L(), b=L()", "s.a(y) + s.b(x)", inputs="y, x"))


def test_an_unused_layer_follows_its_module_when_modules_swap_names(edit):
    pair = """
    class Pair(nn.Module):
        def __init__(s):
            super().__init__()
            s.used, s.spare = L(), L()
        def forward(s, x):
            return s.used(x).tanh()
    """
    old = model("a=Pair(), b=Pair()", "s.b(s.a(x))", above=pair)
    plan = edit.carry(old, model("a=Pair(), b=Pair()", "s.a(s.b(x))", above=pair), X)

    assert plan.rules["a.spare.weight"].recipe == Take("b.spare.weight")


def test_layers_that_became_one_must_hold_equal_values(edit):
    old = model("a=L(bias=False), b=L(bias=False)", "s.b(s.a(x).tanh())")
    new = model("a=(shared := L(bias=False)), b=shared", "s.b(s.a(x).tanh())")

    assert edit.plan(old, new).merged == (("a.weight", "b.weight"),)


@pytest.mark.parametrize(
    ("made", "rebuilt"),
    [
        ("torch.arange(4)", True),
        ("torch.ones(4, 4).tril()[1]", True),
        ("torch.randn(4)", False),
        ("torch.zeros(4)", False),
    ],
)
def test_only_an_index_or_a_mask_may_stop_being_saved(edit, made, rebuilt):
    old, new = (
        model(f"a=L(), kept=nn.Buffer({made}, persistent={saved})", "s.a(x * s.kept)")
        for saved in (True, False)
    )
    plan = edit.plan(old, new)

    assert (list(plan.dropped), bool(plan.questions)) == (["kept"] * rebuilt, not rebuilt)


def test_every_choice_that_a_question_offers_settles_it(edit):
    old, new = model("a=L(), u=L(4, 2)", "s.u(s.a(x))"), model("a=L(), u=L(4, 3)", "s.u(s.a(x))")
    (question,) = edit.asks(old, new)
    (choice,) = question.choices
    plan = edit.plan(old, new, drop=choice.drop, fresh=choice.fresh)

    assert (plan.questions, plan.fresh) == ((), ("u.weight", "u.bias"))


def test_an_answer_wins_over_the_dataflow(edit):
    plan = edit.plan(CHAIN, CHAIN, map={"a": "b", "b": "a"})

    assert plan.rules["b.bias"].recipe == Take("a.bias")
    assert not plan.questions


@pytest.mark.parametrize("answer", [{"drop": "z.*"}, {"fresh": "a"}, {"map": {"a": "z"}}])
def test_an_answer_that_matches_no_key_is_bad_usage(edit, answer):
    with pytest.raises(BadInput):
        edit.plan(CHAIN, CHAIN, **answer)


def test_a_module_from_a_missing_package_moves_as_a_block(edit, tmp_path):
    above = "from elsewhere import Backbone"
    old = model("body=Backbone(4), a=L()", "s.a(s.body(x))", above=above)
    keys = {"body.stem.w": torch.ones(3), "a.weight": torch.ones(4, 4), "a.bias": torch.ones(4)}
    torch.save(keys, tmp_path / "old.pt")

    same = model("trunk=Backbone(4), b=L()", "s.b(s.trunk(x))", above=above)
    plan = edit.plan(old, same, checkpoint=tmp_path / "old.pt")
    assert plan.rules["trunk.stem.w"].recipe == Take("body.stem.w")
    assert not plan.questions

    other = model("body=Backbone(8), a=L()", "s.a(s.body(x))", above=above)
    assert "elsewhere" in edit.asks(old, other, checkpoint=tmp_path / "old.pt")[0].message


def test_the_checkpoint_gives_the_size_that_a_lazy_layer_took(edit, tmp_path):
    torch.save({"a.weight": torch.ones(2, 4), "a.bias": torch.ones(2)}, tmp_path / "old.pt")
    old, new = model("a=nn.LazyLinear(2)", "s.a(x)"), model("b=L(4, 2)", "s.b(x)")
    plan = edit.plan(old, new, checkpoint=tmp_path / "old.pt")

    assert (plan.questions, plan.rules["b.weight"].recipe) == ((), Take("a.weight"))


def test_parts_of_a_loaded_module_are_blocks_of_their_own(edit, tmp_path):
    above = "net = torch.hub.load('some/zoo', 'net')"
    old = model("a=net.stem, b=net.body, n=net.width", "s.b(s.a(x))", above=above)
    new = model("a=net.body, b=net.stem, m=net.width", "s.a(s.b(x))", above=above)
    torch.save({"a.w": torch.ones(3), "b.w": torch.ones(3)}, tmp_path / "old.pt")
    plan = edit.plan(old, new, checkpoint=tmp_path / "old.pt")

    assert {key: x.recipe.key for key, x in plan.rules.items()} == {"a.w": "b.w", "b.w": "a.w"}
    assert not plan.questions


@pytest.mark.parametrize(
    "made", ["lost.Wrapper(L(4, {}))", "(net := lost.Net(), setattr(net, 'fc', L(4, {})))[0]"]
)
def test_a_block_is_the_same_only_if_the_layers_put_into_it_are(edit, tmp_path, made):
    old, new = (model(f"a={made.format(n)}", "s.a(x)", above="import lost") for n in (2, 3))
    torch.save({"a.fc.weight": torch.ones(2, 4)}, tmp_path / "old.pt")

    assert not edit.plan(old, old, checkpoint=tmp_path / "old.pt").questions
    edit.asks(old, new, checkpoint=tmp_path / "old.pt")


def test_a_new_call_that_is_handed_the_model_can_be_vouched_for(edit):
    new = CHAIN.replace("super().__init__()", "super().__init__(); from far import watch; watch(s)")
    (question,) = edit.asks(CHAIN, new)

    assert not edit.plan(CHAIN, new, map=dict(question.choices[0].map)).questions


def test_a_new_call_that_may_add_layers_is_never_passed_over(edit):
    new = model("a=add_adapters(L())", "s.a(x)", above="from elsewhere import add_adapters")
    edit.asks(model("a=L()", "s.a(x)"), new)


def test_a_second_model_in_the_checkpoint_is_not_passed_over(edit, tmp_path):
    other = """
    class Critic(nn.Module):
        def __init__(s):
            super().__init__()
            s.{0} = L(4, 1)
        def forward(s, x):
            return s.{0}(x)
    """
    for name, layer in (("old.py", "score"), ("new.py", "value")):
        (tmp_path / name).write_text(CHAIN + textwrap.dedent(other).format(layer))
    critic = {"score.weight": torch.ones(1, 4), "score.bias": torch.ones(1)}
    torch.save({"G": build(CHAIN).state_dict(), "D": critic}, tmp_path / "a.pt")

    with pytest.raises(Refusal, match="Critic changed"):
        ckptfix.diff(tmp_path / "old.py", tmp_path / "new.py", tmp_path / "a.pt")


def test_a_layer_that_reads_another_operand_of_a_concatenation_is_not_passed_on(edit):
    forward = "h = torch.cat([{}], 1); s.b(h[:, :4]).tanh() * s.f(h)"
    orders = "x, s.a(x).relu()", "s.a(x).relu(), x"
    edit.asks(*(model("a=L(), b=L(), f=L(8, 4)", forward.format(each)) for each in orders))
