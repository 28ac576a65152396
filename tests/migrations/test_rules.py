"""Rules learned from a few sizes, and their file."""

import json

import pytest

from ckptfix.errors import BadInput
from ckptfix.migrations import files
from ckptfix.migrations.learning.fitting import Unlearnable
from ckptfix.migrations.learning.rules import gives, learn
from ckptfix.migrations.migration import Entry, Migration
from ckptfix.migrations.rules.layout import Misfit
from ckptfix.plan import Plan, Rule, Side
from ckptfix.recipes import Slice, Stack, Take, shape_of, sources


def plan_of(recipes, width=4):
    recipes = {key: Take(x) if isinstance(x, str) else x for key, x in recipes.items()}
    keys = sorted({key for recipe in recipes.values() for key in sources(recipe)}, key=_natural)
    old = dict.fromkeys(keys, (6 * width, width))
    new = {key: shape_of(recipes[key], old) for key in sorted(recipes, key=_natural)}
    sides = (Side("", "torch", each, parameters=tuple(each)) for each in (old, new))
    return Plan(*sides, {key: Rule(recipe, "why") for key, recipe in recipes.items()})


def _natural(key):
    return [part.zfill(9) if part.isdigit() else part for part in key.split(".")]


def learned(make):
    """The rewrite for depths 3, 4 and 6, after a trip through its file."""
    sizes = [(3, 4), (4, 4), (6, 4), (3, 8), (3, 12)]
    plans = [plan_of(make(*size), size[1]) for size in sizes]
    rewrite = learn(plans, [{"depth": n, "width": w} for n, w in sizes])
    text = files.dumps(Migration("0001_a", "abc", (Entry("m", "m", "m", rewrite),)))
    (entry,) = files.loads("0001_a", text.encode(), "file").entries
    assert entry.rewrite == rewrite
    return entry.rewrite, json.loads(text)


def split(n, w):
    cuts = {"q": range(4 * w), "kv": range(4 * w, 6 * w)}
    return {f"a.{i}.{x}": Slice(Take(f"a.{i}.w"), 0, (cuts[x],)) for i in range(n) for x in cuts}


CHANGES = {
    "a.{i+1}": lambda n, _: {f"a.{i + 1}.w": f"a.{i}.w" for i in range(n)},
    "a.{3*i}": lambda n, _: {f"a.{3 * i}.w": f"a.{i}.w" for i in range(n)},
    "a.{n_i-i-1}": lambda n, _: {f"a.{n - 1 - i}.w": f"a.{i}.w" for i in range(n)},
    "a.{(i-1)/2}": lambda n, _: {f"a.{i}.w": f"a.{2 * i + 1}.w" for i in range(n)},
    "a.{n_i}": lambda n, _: {f"a.{i}.w": f"a.{i}.w" if i < n else "z.w" for i in range(n + 1)},
    "a.{i=-1:}": lambda n, _: {f"a.{i}.w" if i < n else "z.w": f"a.{i}.w" for i in range(n + 1)},
    "a.{j}.{i}": lambda n, _: {f"a.{j}.{i}.w": f"a.{i}.{j}.w" for i in range(n) for j in range(n)},
    "{{x}}": lambda n, _: {f"{{x}}.{i}.w": f"{{y}}.{i}.w" for i in range(n)},
    "a.{e}.w": lambda n, _: {"w": Stack(tuple(Take(f"a.{i}.w") for i in range(n)), 0)},
    "4*width": split,
}


@pytest.mark.parametrize("spelled", CHANGES)
def test_rules_give_the_plan_for_a_size_that_they_have_not_seen(spelled):
    rewrite, data = learned(CHANGES[spelled])

    rules = data["models"][0]["rules"]
    assert spelled in json.dumps(rules) and len(rules) <= 2
    assert gives(rewrite, plan_of(CHANGES[spelled](13, 10), 10), {})


def test_what_follows_no_rule_is_not_learned():
    with pytest.raises(Unlearnable):
        learned(lambda n, _: {f"a.{i * i}.w": f"a.{i}.w" for i in range(n)})


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"a.1.w": (30, 4)}, r"not one like \[6\*width, width\]"),
        ({"a.1.w": (24, 4, 1)}, "has 3 axes"),
        ({"a.1.extra": (4,)}, "none of the recorded keys"),
        ({"a.1.w": None}, "lacks 'a.1.w'"),
        ({"a.2.w": None}, "the shortest tried"),
        ({"a.999999999.w": (24, 4)}, "far larger"),
    ],
)
def test_rules_never_apply_to_what_they_were_not_shown(changes, reason):
    rewrite, _ = learned(split)
    shapes = {**plan_of(split(3, 4)).old.shapes, **changes}

    with pytest.raises(Misfit, match=reason):
        rewrite.plan({key: shape for key, shape in shapes.items() if shape}, {})


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"ckptfix_migration": 1', '"ckptfix_migration": 2', "only migrations of version 1"),
        ('"parent"', '<<<<<<< "parent"', "not valid JSON"),
        ('"parent"', '"typo": 1, "parent"', "'typo' does not belong"),
        ("4*width", "__import__('os')", "not whole numbers and names"),
        ("4*width", "9**9**9", "not whole numbers and names"),
        ("6*width", "width*width", "not a multiple of one name"),
        ('"Slice"', '"Eval"', "expected an old key, or a step"),
        ('"for": "a.{i}.w"', '"for": "b.{i}.w"', "not among the keys"),
        ('"a.{i}.w": [', '"a.{i.w": [', "stray brace"),
        ('"axis": 0', '"axis": [[]]', "whole number"),
    ],
)
def test_a_spoilt_file_is_refused_with_its_cause(old, new, cause):
    text = json.dumps(learned(split)[1])
    assert old in text

    with pytest.raises(BadInput, match=cause):
        files.loads("0001_a", text.replace(old, new).encode(), "file")


def sparse(presences, new_key):
    """Plans for lists in which only some members have an `x`."""
    return [
        plan_of(
            {f"a.{i}.w": f"a.{i}.w" for i in range(len(row))}
            | {new_key(i, row): f"a.{i}.x" for i, mark in enumerate(row) if mark == "x"}
        )
        for row in presences
    ]


@pytest.mark.parametrize(
    ("presences", "new_key"),
    [
        (["x..", "xx..", "xxx..."], lambda i, _: f"a.{i}.y"),  # Counting would look the same.
        (["x.x", "x.x.", "x.x.x..", "x.."], lambda i, row: f"b.{row[:i].count('x')}.y"),
    ],
)
def test_a_key_of_only_some_members_must_be_seen_to_keep_its_index(presences, new_key):
    with pytest.raises(Unlearnable, match="which members have"):
        learn(sparse(presences, new_key), [{}] * len(presences))


def test_two_layers_of_only_some_members_must_be_seen_together():
    def plans(*rows):
        keys = ([f"a.{i}.{x}" for i, own in enumerate(row.split()) for x in own] for row in rows)
        return [plan_of(dict(zip(each, each))) for each in keys]

    apart = ["wx wy w", "wy w wx wx", "w wx wy wy w wx"]
    with pytest.raises(Unlearnable, match=r"order of .* was not seen"):
        learn(plans(*apart), [{}] * 3)
    assert gives(learn(plans(*apart, "w wxy w"), [{}] * 4), *plans("wxy w w wy wx w wxy"), {})
