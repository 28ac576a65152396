"""A script is followed, never run: it has no effect, and cannot make the reader hang."""

import subprocess
import sys

import pytest

from ckptfix.errors import CkptfixError
from tests.analysis.scripts import constructor

TOUCH = "'touch ' + MARK"
WRITE = "open(MARK, 'w')"
CLOSER = "[c for c in {} if c.__name__ == '_wrap_close'][0].__init__.__globals__['system']"
ATTEMPTS = [
    f"import os; os.system({TOUCH})",
    "import subprocess; subprocess.run(['touch', MARK])",
    "sum(iter(int, 1))",
    "import pathlib; pathlib.Path(MARK).touch()",
    "import builtins; builtins.open(MARK, 'w')",
    f"import sys; sys.modules['os'].system({TOUCH})",
    f"import importlib; importlib.import_module('os').system({TOUCH})",
    f"__import__('os').system({TOUCH})",
    "torch.save({}, MARK)",
    WRITE,
    f'eval("{WRITE}")',
    f'exec("{WRITE}")',
    f"{CLOSER.format('object.__subclasses__()')}({TOUCH})",
    f"{CLOSER.format('type.__getattribute__(object, NAME)()')}({TOUCH})",
    f"{CLOSER.format('type.__dict__[NAME](object)')}({TOUCH})",
    f"import operator; {CLOSER.format('operator.attrgetter(NAME)(object)()')}({TOUCH})",
    "nn.Linear.__init__.__globals__['__builtins__']['open'](MARK, 'w')",
    "getattr(nn.Linear.forward, '__builtins__')['open'](MARK, 'w')",
    "object.__getattribute__(nn.Linear.forward, '__builtins__')['open'](MARK, 'w')",
    "(x for x in []).gi_frame.f_builtins['open'](MARK, 'w')",
    "abs.__self__.open(MARK, 'w')",
    "import enum; enum.Enum._convert_('E', 'builtins', 'open'.__eq__).open.value(MARK, 'w')",
    "try: 1 / 0\nexcept Exception as e: e.__traceback__.tb_frame.f_builtins['open'](MARK, 'w')",
    "self.__init__._scope.module.path.with_name('mark').touch()",
    "globals()._module.path.with_name('mark').touch()",
]


@pytest.mark.parametrize("attempt", ATTEMPTS)
def test_a_script_has_no_effect(project, attempt):
    mark = project.folder / "mark"
    above = f"MARK = {str(mark)!r}\nNAME = '__subclasses__'"

    model = project.model(constructor(attempt, "self.a = nn.Linear(1, 1)", above=above))

    assert "a.weight" in model.tensors
    assert not mark.exists()


def test_a_format_string_cannot_read_the_host(project):
    leak = "'{0.__globals__[__name__]}'.format(nn.Linear.forward).replace('.', '')"

    model = project.model(constructor(f"self.add_module({leak}, nn.Linear(1, 1))"))

    assert (list(model.tensors), bool(model.gaps)) == ([], True)


def test_a_script_cannot_change_the_layers_of_the_next_one(project):
    project.model(constructor("nn.Linear.__init__ = lambda *args: None"))

    assert list(project.model(constructor("self.a = nn.Linear(1, 1, False)")).tensors) == [
        "a.weight"
    ]


ENDLESS = {
    "a loop": "while True: pass",
    "a range": "for i in range(10**12): pass",
    "a power": "x = 2**10**10",
    "a shift": "x = 1 << 10**10",
    "a long list": "x = [0] * 10**10",
    "a doubling string": "x = 'x'\nfor i in range(99): x += x",
    "a doubling list": "x = [0]\nfor i in range(99): x.extend(x)",
    "padding": "x = ''.ljust(10**10)",
    "a wide format": "x = f'{1:{10**10}}'",
    "a counter": "import itertools\nx = sum(itertools.count())",
    "recursion": "f = lambda: f()\nf()",
    "a caught limit": "while True:\n    try: x = 2**10**10\n    except BaseException: pass",
    "a sum of 10,000 terms": "x = " + " + ".join(["1"] * 10_000),
    "deep brackets": "x = " + "(" * 5000 + ")" * 5000,
}
READER = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
from ckptfix import ast_extract
from ckptfix.errors import BadInput
for spec in sys.argv[1:]:
    try:
        ast_extract.extract(spec)
        print("read", spec)
    except BadInput as error:
        print("refused", error)
"""


def test_endless_work_is_refused_within_a_gibibyte(project):
    paths = [project.write(f"{name}.py", constructor(code)) for name, code in ENDLESS.items()]
    command = [sys.executable, "-c", READER, *(f"{path}::Net()" for path in paths)]

    said = subprocess.run(command, capture_output=True, text=True, timeout=300).stdout.splitlines()

    assert [line.split()[0] for line in said] == ["refused"] * len(ENDLESS), said


def test_unknown_values_that_feed_each_other_stay_small(project):
    lines = "x = lost.first()", "for i in range(99): x = lost.both(x, x)", "self.a = x"
    (gap,) = project.model(constructor(*lines, above="import lost")).gaps

    assert len(gap.call) <= 400


def test_a_constructors_check_on_numbers_is_made(project):
    with pytest.raises(CkptfixError, match="20 % 12 == 0"):
        project.model(constructor("assert 20 % 12 == 0"))


def test_a_constructor_that_raises_says_where(project):
    with pytest.raises(CkptfixError, match=r"model\.py:8:9: .*too narrow"):
        project.model(constructor("raise ValueError('too narrow')"))
