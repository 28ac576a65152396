import shlex
import subprocess
from dataclasses import replace

import pytest

from ckptfix.cli.output import Finding, Output
from ckptfix.cli.plan_view import PlanView
from ckptfix.cli.questions import flags, quoted
from ckptfix.errors import Position
from ckptfix.plan import Answers, Note, Question, Rule
from ckptfix.recipes import Take
from tests.plan.plans import plan_of


@pytest.fixture
def printed(capsys):
    def show(plan, format="text"):
        view = PlanView(plan)
        findings = view.findings("new.py", "warning")
        Output(format).result(text=view.text(), data=view.data, findings=findings)
        return capsys.readouterr().out

    return show


def renamed(reason):
    plan = plan_of({"a": (2,), "b": (2,), "c": (2,)}, {"x": "a", "long": "b", "c": "c"})
    rules = {
        "x": Rule(Take("a"), reason, Position("new.py", 7, 9)),
        "long": Rule(Take("b"), reason, Position("new.py", 12, 9)),
    }
    return replace(plan, rules={**plan.rules, **rules})


def test_text_gives_each_change_with_its_position_and_reason(printed):
    plan = replace(
        renamed("same job"),
        notes=tuple(Note(f"block {n} computes more", Position("new.py", 20, 5)) for n in range(3)),
        questions=(
            Question("who is d?", None, (Answers(map=(("d", "e"),)), Answers(drop=("d*",)))),
        ),
    )

    assert printed(plan).splitlines() == [
        "New()",
        "  rename  a -> x     new.py:7:9   same job",
        "  rename  b -> long  new.py:12:9  same job",
        "",
        "note: new.py:20:5: block 0 computes more (and 2 more like it)",
        "question: who is d?",
        "  add  --map d=e",
        "  or   --drop 'd*'",
        "Old() -> New(): 3 tensors placed so far",
    ]


def test_a_reason_that_does_not_fit_goes_under_the_rows_that_share_it(printed):
    reason = "very " * 15 + "long"

    assert printed(renamed(reason)).splitlines()[1:] == [
        "  rename  a -> x     new.py:7:9",
        "  rename  b -> long  new.py:12:9",
        "            " + reason,
        "",
        "Old() -> New(): 3 tensors (2 renamed, 1 unchanged)",
    ]


def test_line_format_has_a_position_on_every_line(printed):
    plan = replace(
        renamed("same job"), questions=(Question("why?", None, (Answers(fresh=("z",)),)),)
    )

    assert printed(plan, "line").splitlines() == [
        "new.py:7:9: warning: New(): rename a -> x (same job)",
        "new.py:12:9: warning: New(): rename b -> long (same job)",
        "new.py:1:1: error: why? (add --fresh z)",
    ]


@pytest.mark.parametrize("format", ["text", "json", "line", "github"])
def test_no_format_lets_a_key_control_the_terminal_or_start_a_line(printed, format):
    key = "[bold]\x1b[2J\x9b\u202e\r\n::error::forged"

    out = printed(plan_of({key: (2,)}, {"x": key}), format)

    assert "[bold]" in out
    assert all(line.isprintable() and not line.startswith("::error") for line in out.split("\n"))


def test_github_annotations_are_escaped(capsys):
    findings = [
        Finding("info", Position("a,b:c%.py", 3, 4), "100%\r\nsure: a,b"),
        Finding("error", "model.pt", "broken"),
    ]

    Output("github").result(text=[], data=dict, findings=findings)

    assert capsys.readouterr().out.splitlines() == [
        "::notice file=a%2Cb%3Ac%25.py,line=3,col=4::100%25%0D%0Asure: a,b",
        "::error file=model.pt::broken",
    ]


@pytest.mark.parametrize("key", ["a.*", "it's $(x) `y`", "größe", "-x", "two\nlines\x1b'\\é"])
def test_flags_to_paste_reach_the_program_as_they_are(key):
    answers = Answers(map=((key, "new"),), drop=(key,))

    echoed = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {quoted(answers)}"], text=True)

    assert echoed.split("\0")[:-1] == flags(answers)
    assert quoted(answers).isprintable()


def test_a_value_that_looks_like_an_option_is_joined_to_its_flag():
    assert shlex.split(quoted(Answers(drop=("-x",)))) == ["--drop=-x"]
