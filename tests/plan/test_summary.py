from dataclasses import replace

import pytest

from ckptfix.errors import Position
from ckptfix.plans.folding import fold
from ckptfix.plans.summary import count_tensors, summarise
from ckptfix.recipes import Concat, Permute, Reshape, Stack, Take
from tests.plan.plans import plan_of, rows

LEAVES = ("weight", "bias")


def renames(moves, **extras):
    """A plan that moves layers, each with a weight and a bias."""
    recipes = {f"{new}.{leaf}": f"{old}.{leaf}" for old, new in moves.items() for leaf in LEAVES}
    return plan_of(dict.fromkeys(recipes.values(), (2,)), recipes, **extras)


def told(plan):
    return [
        (section.new_class, *section.modules, f"{change.kind} {change}")
        for section in summarise(plan)
        for change in section.changes
    ]


def lines(plan):
    return [line for *_, line in told(plan)]


@pytest.mark.parametrize(
    ("moves", "expected"),
    [
        ({"a": "a", "b": "b"}, []),
        ({"a": "x", "b": "b"}, ["a -> x"]),
        ({"fc1": "fc2", "fc2": "fc1"}, ["fc1 -> fc2", "fc2 -> fc1"]),
        ({"m.a": "n.a", "m.b": "n.b"}, ["m -> n"]),
        ({"m.0.a": "n.0.a"}, ["m -> n"]),
        ({"m.a": "n.m.a", "m.b": "n.m.b"}, ["m -> n.m"]),
        ({"conv": "stem.0", "bn": "stem.1"}, ["conv -> stem.0", "bn -> stem.1"]),
        ({f"l{i + 1}.a": f"ls.{i}.a" for i in range(4)}, ["l{1..4} -> ls.{0..3}"]),
        ({f"s.{2 * i}": f"s.{3 * i}" for i in range(5)}, ["s.{2..8..2} -> s.{3..12..3}"]),
        (
            {"a.x": "a.x", "a.y": "a.y", "a.z": "b.z", "b.x": "b.x", "b.y": "b.y"},
            ["a.z -> b.z"],
        ),
    ],
)
def test_a_module_that_moves_whole_is_one_line(moves, expected):
    assert lines(renames(moves)) == [f"rename {line}" for line in expected]


def test_a_change_inside_a_class_is_told_once_for_all_its_instances():
    moves = {
        f"blocks.{i}.{old}": f"layers.{i}.{new}"
        for i in range(32)
        for old, new in {"ln": "norm", "mlp": "mlp"}.items()
    }
    classes = {"": "Net", "layers": "ModuleList"} | {f"layers.{i}": "Block" for i in range(32)}

    assert told(renames(moves, new_side={"classes": classes})) == [
        ("Net", "", "rename blocks -> layers"),
        ("Block", "layers.{0..31}", "rename ln -> norm"),
    ]


def test_a_weight_and_a_bias_share_a_line_only_if_they_fare_alike():
    old = {"qkv.weight": (4, 2), "qkv.bias": (4,), "fc.weight": (2, 3), "fc.bias": (3,)}
    recipes = {f"q.{leaf}": rows(f"qkv.{leaf}", 0, 2) for leaf in LEAVES}
    recipes |= {f"k.{leaf}": rows(f"qkv.{leaf}", 2, 4) for leaf in LEAVES}
    recipes |= {"out.weight": Permute(Take("fc.weight"), (1, 0)), "out.bias": "fc.bias"}
    plan = plan_of(old, recipes)

    assert lines(plan) == [
        "split qkv[0:2] -> q",
        "split qkv[2:4] -> k",
        "transpose fc.weight.T -> out.weight",
        "rename fc.bias -> out.bias",
    ]
    assert lines(plan.reverse())[0] == "fuse cat(q, k) -> qkv"
    assert count_tensors(plan) == {"split": 4, "transpose": 1, "rename": 1}


def test_many_experts_are_one_line_each_way():
    old = {f"e.{i}.w": (2,) for i in range(64)}
    plan = plan_of(old, {"w": Stack(tuple(map(Take, old)), 0)})

    assert lines(plan) == ["fuse stack(e.0.w, ..., e.63.w) -> w"]
    assert lines(plan.reverse()) == ["split w[{0..63}:{1..64}].reshape(2) -> e.{0..63}.w"]


def test_a_layout_that_changes_under_its_own_key_is_told():
    plan = plan_of(
        {"a.w": (4,), "b.w": (4,)},
        {
            "a.w": Concat((rows("a.w", 2, 4), rows("a.w", 0, 2)), 0),
            "b.w": Reshape(Take("b.w"), (4, 1)),
        },
    )

    assert lines(plan) == [
        "shuffle a.w[2:4|0:2] -> a.w",
        "reshape b.w.reshape(4, 1) -> b.w",
    ]


def test_dropped_and_fresh_keys_are_folded():
    masks = {f"h.{i}.mask": (2,) for i in range(12)}
    head = {"head.weight": (2,), "head.bias": (2,)}
    plan = plan_of(masks, {}, dropped=dict.fromkeys(masks, "rebuilt"), fresh=head)

    assert lines(plan) == ["drop h.{0..11}.mask", "fresh head"]


def in_order(plan, old, new):
    before, after = (tuple(f"{m}.{leaf}" for m in side for leaf in LEAVES) for side in (old, new))
    return replace(
        plan, old=replace(plan.old, parameters=before), new=replace(plan.new, parameters=after)
    )


def test_a_changed_order_of_parameters_is_told_at_the_declaration():
    plan = in_order(renames({"a": "a", "b": "b", "c": "c"}), "abc", "cab")

    ((change,),) = (s.changes for s in summarise(plan, {"c": Position("new.py", 7, 9)}.get))

    assert (change.kind, str(change)) == ("order", "c now comes before a")
    assert change.position == Position("new.py", 7, 9)


def test_a_swap_of_names_is_not_told_again_as_a_change_of_order():
    plan = in_order(renames({"a": "b", "b": "a"}), "ab", "ab")

    assert lines(plan) == ["rename a -> b", "rename b -> a"]


@pytest.mark.parametrize(
    ("numbers", "folded"),
    [([3], "3"), ([0, 5], "{0,5}"), ([2, 1, 0], "{2..0}"), ([0, 1, 3, 4, 9], "{0,1,...,9}")],
)
def test_numbers_fold_as_in_a_shell(numbers, folded):
    assert fold([f"h.{n}.fc2" for n in numbers]) == f"h.{folded}.fc2"
