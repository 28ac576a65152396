import pytest
from hypothesis import given

from ckptfix.recipes import (
    Concat,
    Fold,
    Length,
    Permute,
    Reshape,
    Stack,
    Take,
    WeightNorm,
    shape_of,
    sources,
    substitute,
)
from tests.plan.plans import histories, numbered, rows, run

SHAPES = {"w": (4, 2), "v": (4,), "g": (4, 1)}
W, V, G = map(Take, SHAPES)


@given(histories(1))
def test_predicted_shapes_are_those_of_numpy(history):
    (plan,) = history

    made = run(plan, numbered(plan.old.shapes))

    assert {key: tensor.shape for key, tensor in made.items()} == plan.new.shapes


@pytest.mark.parametrize(
    ("recipe", "shape"),
    [
        (Length(W, 1), (2,)),
        (Length(W, None), ()),
        (WeightNorm(G, W, 0), (4, 2)),
        (Fold(W, 0, V, 1e-5, scale=V), (4, 2)),
        (Fold(None, 0, V, 1e-5, mean=V), (4,)),
    ],
)
def test_shapes_of_computed_tensors(recipe, shape):
    assert shape_of(recipe, SHAPES) == shape


@pytest.mark.parametrize(
    "recipe",
    [
        Reshape(W, (3, 3)),
        Permute(W, (0, 0)),
        rows("w", 2, 5),
        Concat((W, G), 0),
        Concat((W, V), 1),
        Stack((W, G), 0),
        Length(W, 2),
        WeightNorm(G, W, 1),
        Fold(W, 1, V, 1e-5),
    ],
)
def test_a_step_that_does_not_fit_is_an_error(recipe):
    with pytest.raises(ValueError, match="does not fit"):
        shape_of(recipe, SHAPES)


def test_sources_come_in_order_and_once():
    assert sources(Concat((rows("w", 0, 1), G, rows("w", 1, 2)), 0)) == ("w", "g")


def test_substitution_is_simultaneous():
    swapped = substitute(Fold(W, 0, V, 0.1, shift=G), {"w": V, "v": W})

    assert swapped == Fold(V, 0, W, 0.1, shift=G)
