"""Generated models and edits. `python -m benchmarks.generated` is the long run."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.generated.blocks import BLOCKS, SPACES
from tests.generated.cases import EDITS, Recipe, draw, make, shrink
from tests.generated.changes import BREAKS, CHANGES
from tests.generated.judge import assess, judge
from tests.generated.refactors import REFACTORS


def choices(names, least, most):
    one = st.tuples(st.sampled_from(list(names)), st.integers(0, 10**6))
    return st.lists(one, min_size=least, max_size=most).map(tuple)


def recipes(refactors, last):
    blocks, history = choices(BLOCKS, 1, 3), choices(REFACTORS, 0, 2)
    return st.builds(
        Recipe, st.sampled_from(SPACES), blocks, history, refactors, st.booleans(), last
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("generated")


@settings(max_examples=50)
@given(recipe=recipes(choices(REFACTORS, 1, 5), choices(CHANGES, 0, 1)))
def test_no_refactor_gives_a_wrong_checkpoint(folder, recipe):
    verdict = judge(make(recipe), folder)
    assert verdict.kind in ("right", "asked"), verdict.detail


@settings(max_examples=30)
@given(recipe=recipes(choices(["swap"], 1, 2), choices(CHANGES, 1, 1)))
def test_a_change_of_behaviour_does_not_hide_swapped_names(folder, recipe):
    verdict = judge(make(recipe), folder)
    assert verdict.kind in ("right", "asked"), verdict.detail


@settings(max_examples=30)
@given(recipe=recipes(choices(REFACTORS, 0, 2), choices(BREAKS, 1, 1)))
def test_an_edit_without_an_answer_is_refused(folder, recipe):
    verdict = judge(case := make(recipe), folder)
    assert verdict.kind == "right" or not case.last, verdict.detail


@pytest.mark.parametrize(
    "seed",
    [
        10651,
        10871,
        10948,
        11550,
        12049,
        13894,
        14320,
        28067,
        28128,
        29036,
        34126,
        45993,
        46178,
        52566,
    ],
)
def test_misleading_cases_are_fixed_or_asked_about(folder, seed):
    verdict = judge(make(draw(seed)), folder)
    assert verdict.kind in ("right", "asked"), verdict.detail


def test_nearly_all_pure_refactors_are_fixed_without_a_question(folder):
    cases = [make(recipe) for recipe in map(draw, range(60)) if not recipe.last]
    kinds = [judge(case, folder).kind for case in cases]
    assert set(kinds) <= {"right", "asked"} and kinds.count("right") >= 0.9 * len(kinds)


@pytest.mark.parametrize("name", EDITS)
def test_the_judge_accepts_each_edits_known_answer_unless_it_has_none(name):
    def case(seed):
        blocks = tuple(
            (block, seed) for block in ("attention", "convolution", "branches", "affine")
        )
        part = "refactors" if name in REFACTORS else "last"
        history = (("fuse", seed),) * (name == "relayout")
        return make(Recipe("sequence", blocks, history, **{part: ((name, seed),)}))

    edited = next(each for each in map(case, range(50)) if each.old.source != each.new.source)
    assert assess(edited, edited.new.state).kind == ("wrong" if name in BREAKS else "right")


def test_the_judge_sees_names_that_were_swapped_and_left():
    case = make(Recipe("vector", (("highway", 0),), refactors=(("swap", 0),)))
    assert case.old.state.keys() == case.new.state.keys()
    assert assess(case, case.old.state).kind == "wrong"


def test_shrinking_keeps_only_what_matters():
    recipe = Recipe("vector", (("mlp", 1), ("glu", 2)), refactors=(("rename", 3), ("fuse", 4)))
    small = shrink(recipe, lambda each: "fuse" in make(each).refactors)
    assert [name for name, _ in small.blocks + small.refactors] == ["glu", "fuse"]
