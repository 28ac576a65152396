import subprocess
import sys
from pathlib import Path

import pytest

import ckptfix
from tests.cli.scripts import TWO_LAYERS, agrees, renamed, script, train


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script("old.py")
    renamed("new.py")
    return train("old.py", "old.pt")


def test_fix_takes_paths(model):
    report = ckptfix.fix(*map(Path, ["old.py", "new.py", "old.pt", "new.pt"]))

    assert report.tensors == 4
    assert agrees(model, "new.py", "new.pt")


def test_a_plan_is_saved_loaded_applied_and_used_in_memory(model):
    ckptfix.diff("old.py", "new.py").save("plan.json")
    plan = ckptfix.Plan.load("plan.json")

    plan.apply("old.pt", "new.pt")

    assert agrees(model, "new.py", "new.pt")
    assert agrees(model, "new.py", plan.convert(model.state_dict()))


def test_a_question_stops_fix_until_a_keyword_answers_it(model):
    script("new.py", TWO_LAYERS + "; self.c = nn.Linear(4, 2)", "self.c(self.b(self.a(x).relu()))")

    with pytest.raises(ckptfix.Refusal):
        ckptfix.fix("old.py", "new.py", "old.pt", "new.pt")
    ckptfix.fix("old.py", "new.py", "old.pt", "new.pt", fresh="c.*")

    assert agrees(model, "old.py", "new.pt")


@pytest.mark.parametrize(
    "imports",
    [
        "import ckptfix; fix = ckptfix.fix",
        "import ckptfix.fix; fix = ckptfix.fix",
        "import ckptfix.fix as fix",
        "from ckptfix import fix",
        "from ckptfix.fix import survey; from ckptfix import fix",
    ],
)
def test_fix_is_both_callable_and_a_module_whatever_came_first(imports):
    check = "import sys; assert callable(fix) and fix is sys.modules['ckptfix.fix'] and fix.survey"

    subprocess.run([sys.executable, "-c", f"{imports}; {check}"], check=True)


@pytest.mark.parametrize(
    "call",
    [
        "plan.convert('old.pt')",
        "plan.convert(model)",
        "plan.convert({'model': model.state_dict()})",
        "plan.then('plan.json')",
        "plan.save(None)",
        "plan.apply(model.state_dict(), 'new.pt')",
        "plan.apply('old.pt', 'new.pt', forse=True)",
        "ckptfix.diff(type(model), type(model))",
        "ckptfix.diff('old.pt', 'old.pt')",
        "ckptfix.diff('old.py', 'new.py', map=['a=b'])",
        "ckptfix.diff('old.py', 'new.py', drop=[1])",
        "ckptfix.fix('old.py', 'new.py', 'old.pt', 'new.pt', jobs='2')",
        "ckptfix.fix('old.py', 'new.py', 'old.pt', 'new.pt', force='no')",
        "ckptfix.fix('old.py', 'new.py', 'old.pt', 'new.pt', maps={})",
    ],
)
def test_a_wrong_argument_is_bad_input(model, call):
    names = {"ckptfix": ckptfix, "model": model, "plan": ckptfix.diff("old.py", "new.py")}

    with pytest.raises(ckptfix.BadInput):
        eval(call, names)
