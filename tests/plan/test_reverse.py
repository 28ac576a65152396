import pytest
from hypothesis import given, settings

from ckptfix.errors import Refusal
from ckptfix.plan import Question
from ckptfix.plans.soundness import faults
from ckptfix.recipes import Concat, Counter, Fold, Length, Permute, Reshape, Stack, Take
from tests.plan.plans import as_lists, histories, numbered, plan_of, recipes_of, rows, run


@settings(max_examples=300)
@given(histories(1))
def test_a_reversed_rearrangement_gives_back_every_element(history):
    (plan,) = history
    tensors = numbered(plan.old.shapes)

    back = plan.reverse()

    assert as_lists(run(back, run(plan, tensors))) == as_lists(tensors)
    assert as_lists(run(back.reverse(), tensors)) == as_lists(run(plan, tensors))
    assert list(faults(back)) == []


def test_a_split_becomes_a_fusion_and_back():
    split = {"v": rows("qkv", 4, 6), "q": rows("qkv", 0, 2), "k": rows("qkv", 2, 4)}

    back = plan_of({"qkv": (6, 2)}, split).reverse()

    assert recipes_of(back) == {"qkv": Concat((Take("q"), Take("k"), Take("v")), 0)}
    assert recipes_of(back.reverse()) == split


def test_unstacking_becomes_stacking():
    plan = plan_of({"w": (2, 3)}, {f"w{i}": Reshape(rows("w", i, i + 1), (3,)) for i in (0, 1)})

    assert recipes_of(plan.reverse()) == {"w": Stack((Take("w0"), Take("w1")), 0)}


def test_tied_keys_come_back_tied_with_nothing_to_compare():
    plan = plan_of(
        {"a": (2,), "b": (2,)},
        {"x": "a", "y": "a"},
        old_side={"ties": {"b": "a"}},
        new_side={"ties": {"y": "x"}},
    )

    back = plan.reverse()

    assert recipes_of(back) == {"a": Take("x"), "b": Take("x")}
    assert back.merged == ()


def test_copies_become_one_again_only_if_they_stayed_equal():
    assert plan_of({"a": (2,)}, {"x": "a", "y": "a"}).reverse().merged == (("x", "y"),)


def test_merged_tensors_are_each_restored():
    plan = plan_of({"a": (2,), "b": (2,)}, {"x": "a"}, merged=(("a", "b"),))

    assert recipes_of(plan.reverse()) == {"a": Take("x"), "b": Take("x")}


def test_fresh_keys_and_counters_are_dropped_on_the_way_back():
    plan = plan_of({"a": (2,)}, {"a": "a", "steps": Counter()}, fresh={"head": (3,)})

    assert list(plan.reverse().dropped) == ["head", "steps"]


def test_a_swap_and_its_reverse_have_different_identities():
    swap = plan_of({"a": (2,), "b": (2,)}, {"a": "b", "b": "a"})

    assert swap.reverse().identity() != swap.identity()
    assert swap.reverse().reverse().identity() == swap.identity()


TURNED = Permute(Take("w"), (1, 0))


@pytest.mark.parametrize(
    ("recipes", "extras", "why"),
    [
        ({}, {"dropped": {"w": "--drop"}}, "drops it"),
        ({"x": rows("w", 0, 3)}, {}, "exactly once"),
        ({"x": rows("w", 0, 3), "y": rows("w", 2, 4)}, {}, "exactly once"),
        ({"x": rows("w", 0, 2), "y": rows("w", 0, 2)}, {}, "exactly once"),
        ({"x": "w", "y": rows("w", 0, 2)}, {}, "exactly once"),
        ({"x": "w", "y": TURNED}, {}, "rearranged copies"),
        ({"v": "w", "g": Length(Take("w"), 0)}, {}, "computes new values"),
        ({"x": Fold(Take("w"), 0, Length(Take("w"), 0), 1e-5)}, {}, "computes new values"),
    ],
)
def test_what_cannot_be_undone_is_refused_by_name(recipes, extras, why):
    with pytest.raises(Refusal, match=why) as refusal:
        plan_of({"w": (4, 2)}, recipes, **extras).reverse()

    assert refusal.value.where == "w"


def test_a_plan_with_an_open_question_is_not_reversed():
    with pytest.raises(Refusal, match="which one"):
        plan_of({}, {}, questions=(Question("which one?"),)).reverse()


def test_a_slice_past_the_limit_is_refused_without_being_spelled_out():
    plan = plan_of({"w": (2**40,)}, {"a": rows("w", 0, 2**39), "b": rows("w", 2**39, 2**40)})

    with pytest.raises(Refusal, match="limit"):
        plan.reverse()
