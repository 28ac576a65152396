import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ckptfix.errors import BadInput, Position, Refusal
from ckptfix.plan import Note, Plan, Question, Rule
from ckptfix.plans import files
from ckptfix.recipes import Counter, Fold, Length, Permute, Reshape, Slice, Stack, Take, WeightNorm
from tests.plan.plans import histories, plan_of, rows

W, V = Take("w"), Take("v")
EVERYTHING = plan_of(
    {"w": (4, 2), "alias": (4, 2), "v": (4,), "twin": (4,), "kept": (), "gone": (1,)},
    {
        "kept": "kept",
        "größe": Stack((Permute(rows("w", 0, 2), (1, 0)), Reshape(V, (2, 2))), 1),
        "backwards": Slice(V, 0, (range(3, -1, -1),)),
        "normed": WeightNorm(Length(W, None), W, None),
        "folded": Fold(None, 0, V, 1e-5, mean=V),
        "steps": Counter(),
    },
    old_side={"ties": {"alias": "w"}, "parameters": ("w", "v"), "frozen": frozenset("v")},
    new_side={"classes": {"": "New"}, "paths": {"kept": "cell.kept"}, "digest": "ab"},
    fresh={"head": (3,)},
    dropped={"gone": "--drop"},
    merged=(("v", "twin"),),
    notes=(Note("the computation changed", Position("C:\\a:1.py", 3, 9), ("kept",)),),
)
SPLIT = plan_of({"w": (4, 2), "b": (2,)}, {"x": rows("w", 0, 1), "y": rows("w", 1, 4), "b": "b"})


def test_every_part_of_a_plan_survives_a_file(tmp_path):
    EVERYTHING.save(tmp_path / "plan.json")

    assert Plan.load(tmp_path / "plan.json") == EVERYTHING


@given(histories(1))
def test_any_rearrangement_survives_json_in_order(history):
    loaded = files.decode(json.loads(json.dumps(files.encode(history[0]))))

    assert list(loaded.rules.items()) == list(history[0].rules.items())
    assert loaded.identity() == history[0].identity()


def test_a_file_has_one_line_for_each_changed_key(tmp_path):
    SPLIT.save(tmp_path / "plan.json")

    step = '{"op": "Slice", "source": "w", "axis": 0, "runs": '
    assert (tmp_path / "plan.json").read_text().splitlines()[:6] == [
        "{",
        '  "ckptfix_plan": 1,',
        '  "rules": {',
        '    "x": {"from": ' + step + '[[0, 1]]}, "reason": "same job"},',
        '    "y": {"from": ' + step + '[[1, 4]]}, "reason": "same job"}',
        "  },",
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_plan_that_an_editor_saved_again_is_the_same(tmp_path, encoding):
    path = tmp_path / "plan.json"
    SPLIT.save(path)
    path.write_text(path.read_text(), encoding=encoding, newline="\r\n")

    assert Plan.load(path) == SPLIT


def test_saving_replaces_a_plan_but_no_other_file(tmp_path):
    SPLIT.save(tmp_path / "plan.json")
    EVERYTHING.save(tmp_path / "plan.json")
    (tmp_path / "model.pt").write_bytes(b"months of training")

    with pytest.raises(BadInput, match="not a plan"):
        SPLIT.save(tmp_path / "model.pt")

    assert Plan.load(tmp_path / "plan.json") == EVERYTHING
    assert (tmp_path / "model.pt").read_bytes() == b"months of training"
    assert len(list(tmp_path.iterdir())) == 2


def test_a_plan_with_an_open_question_is_not_saved(tmp_path):
    with pytest.raises(Refusal, match="which one"):
        replace(SPLIT, questions=(Question("which one?"),)).save(tmp_path / "plan.json")

    assert list(tmp_path.iterdir()) == []


def test_identity_follows_the_effect_and_not_the_wording():
    reworded = {
        key: Rule(r.recipe, "other", Position("a.py", 1, 1)) for key, r in SPLIT.rules.items()
    }
    others = [
        plan_of(SPLIT.old.shapes, {"x": rows("w", 3, 4), "y": rows("w", 0, 3), "b": "b"}),
        replace(SPLIT, new=replace(SPLIT.new, parameters=("y", "x"))),
        replace(SPLIT, old=replace(SPLIT.old, digest="other code")),
    ]

    assert replace(SPLIT, rules=reworded).identity() == SPLIT.identity()
    assert len({plan.identity() for plan in [SPLIT, *others]}) == 4


def nested(depth):
    return {"op": "Reshape", "source": nested(depth - 1), "shape": [1, 2]} if depth else "b"


def repeated(source, size):
    return {"op": "Slice", "source": source, "axis": 0, "runs": [[0, size]] * 100}


def edited(path, value):
    data = target = files.encode(SPLIT)
    *parents, last = path
    for name in parents:
        target = target[name]
    target[last] = value
    return data


@pytest.mark.parametrize(
    ("path", "value", "complaint"),
    [
        ("ckptfix_plan", 2, "only version 1"),
        ("ckptfix_plan", True, "whole number"),
        ("rule", {}, "'rule' does not belong"),
        ("old/framework", "jax", "framework is none of"),
        ("old/shapes/w", [4, -2], "old: shapes: w: expected a whole number"),
        ("old/shapes/extra", [1], "'extra' is neither used nor dropped"),
        ("old/ties", {"b": "w"}, "cannot be tied"),
        ("old/parameters", ["w", "w"], "twice"),
        ("new/parameters", ["z"], "'z' is no key of the new model"),
        ("new/shapes/z", [1], "no tensor 'z'"),
        ("new/shapes/x", [2, 2], r"makes \[1, 2\], but the new model has \[2, 2\]"),
        ("new/name", "\ud800", "surrogates"),
        ("fresh", ["x"], "either have a rule or be fresh"),
        ("dropped", {"z": ""}, "'z' is no key of the old model"),
        ("rules/x", {"from": "w"}, "'reason' is missing"),
        ("rules/x/position", "somewhere", "path:line:column"),
        ("rules/x/from/op", "Take", "an 'op' among"),
        ("rules/x/from/axis", 2, "Slice step does not fit"),
        ("rules/x/from/runs", [[4, 5]], "Slice step does not fit"),
        ("rules/x/from/runs", [[0, 1, 0]], r"\[start, stop\]"),
        ("rules/x/from", {"op": "Concat", "parts": [], "axis": 0}, "does not fit nothing"),
        ("rules/x/from", nested(100), "nested more than 64"),
        ("rules/x/from/source", repeated(repeated("w", 4), 400), "1024 times"),
    ],
)
def test_an_invalid_plan_is_rejected_with_the_place_of_its_fault(tmp_path, path, value, complaint):
    (tmp_path / "plan.json").write_text(json.dumps(edited(path.split("/"), value)))

    with pytest.raises(BadInput, match=complaint):
        Plan.load(tmp_path / "plan.json")


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b'{"ckptfix_plan": 1,\n "rules": {', "plan.json:2:12: not a plan"),
        (b"\x80\x02}q", "not text"),
        (b"[" * 100_000, "nested too deeply"),
        (b'{"hidden_size": 8}', "'ckptfix_plan' is missing"),
        (b'{"a": 1, "a": 2}', "given twice"),
    ],
    ids=["truncated", "binary", "deep", "foreign", "repeated"],
)
def test_a_file_that_is_no_plan_is_rejected(tmp_path, content, complaint):
    (tmp_path / "plan.json").write_bytes(content)

    with pytest.raises(BadInput, match=complaint):
        Plan.load(tmp_path / "plan.json")


def places(data):
    members = data.items() if isinstance(data, dict) else enumerate(data)
    for name, value in members:
        yield data, name
        if isinstance(value, dict | list):
            yield from places(value)


@settings(max_examples=500)
@given(st.integers(0), st.sampled_from([None, True, -1, 0, 3, 2**70, 0.5, "w", [], [[]], {}]))
def test_a_damaged_plan_is_either_rejected_or_usable(place, value):
    data = files.encode(EVERYTHING)
    everywhere = list(places(data))
    holder, name = everywhere[place % len(everywhere)]
    holder[name] = value

    try:
        plan = files.decode(data)
    except ValueError:
        return
    assert files.decode(files.encode(plan)).identity() == plan.identity()
