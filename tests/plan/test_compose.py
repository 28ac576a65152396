from functools import reduce

import pytest
from hypothesis import given, settings

from ckptfix.errors import Refusal
from ckptfix.plan import Plan
from ckptfix.plans.soundness import faults
from ckptfix.recipes import Concat, Permute, Reshape, Slice, Stack, Take
from tests.plan.plans import as_lists, histories, numbered, plan_of, recipes_of, rows, run


@settings(max_examples=200)
@given(histories(3))
def test_a_composed_plan_does_what_its_steps_do_in_turn_and_reverses(history):
    tensors = numbered(history[0].old.shapes)
    step_by_step = reduce(lambda state, plan: run(plan, state), history, tensors)

    whole = reduce(Plan.then, history)

    assert as_lists(run(whole, tensors)) == as_lists(step_by_step)
    assert as_lists(run(whole.reverse(), step_by_step)) == as_lists(tensors)
    assert list(faults(whole)) == []


HEADS = Reshape(Take("a"), (2, 2, 2))


@pytest.mark.parametrize(
    "recipes",
    [
        {"a": "b", "b": "a"},
        {"x": rows("a", 0, 1), "y": rows("a", 1, 4), "b": "b"},
        {"x": Concat((Take("b"), Take("a")), 1)},
        {"x": Stack((Take("b"), Take("a")), 2)},
        {"a": Permute(Take("a"), (1, 0)), "b": Slice(Take("b"), 0, (range(2, 4), range(2)))},
        {"b": "b"}
        | {f"h{i}": Reshape(Slice(HEADS, 1, (range(i, i + 1),)), (2, 2)) for i in (0, 1)},
    ],
)
def test_a_change_and_its_reverse_cancel_out(recipes):
    plan = plan_of({"a": (4, 2), "b": (4, 2)}, recipes)

    assert not plan.then(plan.reverse()).changed


def test_a_fusion_that_is_then_cut_across_its_seam_reverses():
    first = plan_of({"a": (3,), "b": (3,)}, {"ab": Concat((Take("a"), Take("b")), 0)})
    across = Slice(Take("ab"), 0, (range(1, 2), range(3, 6), range(2, 3)))
    whole = first.then(plan_of(first.new.shapes, {"x": across, "y": rows("ab", 0, 1)}))
    tensors = numbered(first.old.shapes)

    assert as_lists(run(whole.reverse(), run(whole, tensors))) == as_lists(tensors)


def test_a_tensor_that_is_renamed_and_then_dropped_is_dropped_under_its_first_name():
    first = plan_of({"a": (2,), "b": (2,)}, {"x": "a", "y": "b"})
    second = plan_of(first.new.shapes, {"x": "x"}, dropped={"y": "no longer saved"})

    assert first.then(second).dropped == {"b": "no longer saved"}


def test_a_fresh_tensor_stays_fresh_under_its_last_name():
    first = plan_of({"a": (2,)}, {"a": "a"}, fresh={"head": (2,)})
    second = plan_of(first.new.shapes, {"a": "a", "classifier": "head"})

    whole = first.then(second)

    assert (recipes_of(whole), whole.fresh) == ({"a": Take("a")}, ("classifier",))


def test_fusing_a_trained_tensor_with_a_fresh_one_is_refused():
    first = plan_of({"a": (2,)}, {"a": "a"}, fresh={"b": (2,)})
    second = plan_of(first.new.shapes, {"ab": Concat((Take("a"), Take("b")), 0)})

    with pytest.raises(Refusal, match="partly from 'b'"):
        first.then(second)


def test_a_later_tie_is_checked_on_the_first_checkpoint():
    first = plan_of({"a": (2,), "b": (2,)}, {"x": "a", "y": "b"})
    second = plan_of(first.new.shapes, {"z": "x"}, merged=(("x", "y"),))

    whole = first.then(second)

    assert (whole.merged, whole.dropped) == ((("a", "b"),), {})


@pytest.mark.parametrize("start", [{"y": (2,)}, {"x": (3,)}, {"x": (2,), "y": (2,)}])
def test_plans_that_do_not_meet_are_refused(start):
    with pytest.raises(Refusal, match="does not end with this tensor"):
        plan_of({"a": (2,)}, {"x": "a"}).then(plan_of(start, {key: key for key in start}))
