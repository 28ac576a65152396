"""What only a whole process shows: its imports, its terminal and how it ends."""

import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest

from ckptfix import fix
from ckptfix.cli import COMMANDS, progress
from tests.cli.scripts import TWO_LAYERS, agrees, renamed, script, train

PROGRAM = [sys.executable, "-m", "ckptfix"]
FIX = ["old.py", "new.py", "old.pt", "new.pt"]
NEVER = {"rich", "torch", "mindspore", "paddle", "safetensors"}


@pytest.fixture
def model(ckptfix):
    script("old.py")
    renamed("new.py")
    return train("old.py", "old.pt")


def on_a_terminal(words, typed="", **environment):
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": "", **environment}
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    with subprocess.Popen([*PROGRAM, *words], env=environment, **streams) as process:
        os.close(theirs)
        os.write(ours, typed.encode())
        screen = b""
        with suppress(OSError):  # How Linux says that the other end has closed.
            while chunk := os.read(ours, 4096):
                screen += chunk
    os.close(ours)
    return process.returncode, screen.decode()


@pytest.mark.parametrize(
    ("words", "unwanted"),
    [
        (["--help"], {"libcst", "numpy", "dataclasses", "json"}),
        (["fix", "--help"], {"libcst", "numpy", "dataclasses"}),
        (["show", "old.pt"], {"libcst", "numpy"}),
        (["apply", "plan.json", "old.pt", "new.pt"], {"libcst", "numpy"}),
        (FIX, set()),
    ],
)
def test_a_command_imports_only_what_it_needs(ckptfix, model, words, unwanted):
    ckptfix("diff", "old.py", "new.py", "-o", "plan.json")

    done = subprocess.run(
        [sys.executable, "-X", "importtime", *PROGRAM[1:], *words], capture_output=True, text=True
    )

    imported = {line.rpartition("|")[2].strip().split(".")[0] for line in done.stderr.splitlines()}
    assert (done.returncode, "ckptfix" in imported) == (0, True)
    assert imported & (unwanted | NEVER) == set()


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(ckptfix, command):
    result = ckptfix(command, "--help")

    assert (result.code, result.out.startswith(f"usage: ckptfix {command}")) == (0, True)


@pytest.mark.parametrize(("typed", "code"), [("7\n1\n", 0), ("q\n", 1), ("\x04", 1)])
def test_a_terminal_is_asked_until_it_answers_or_stops(model, typed, code):
    script("new.py", TWO_LAYERS + "; self.c = nn.Linear(4, 2)", "self.c(self.b(self.a(x).relu()))")

    exit_code, screen = on_a_terminal(FIX, typed, NO_COLOR="1")

    assert (exit_code, "1) --fresh 'c.*'" in screen) == (code, True)
    assert not os.path.exists("new.pt") if code else agrees(model, "old.py", "new.pt")


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_a_terminal_gets_colour_unless_it_says_no(model, no_color, coloured):
    _, screen = on_a_terminal(["show", "old.pt"], NO_COLOR=no_color)

    assert ("\x1b[" in screen) == coloured


def test_a_long_write_gets_a_progress_bar_whose_label_is_text(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(progress, "_PATIENCE", -1)
    monkeypatch.setenv("TERM", "xterm")

    with progress.progress_bar("[red]new.pt") as update:
        update(1_000_000, 4_000_000)

    assert "[red]new.pt" in capsys.readouterr().err


def test_a_reader_that_has_gone_ends_the_program_quietly(model):
    reader, writer = os.pipe()
    os.close(reader)

    done = subprocess.run([*PROGRAM, "show", "old.pt"], stdout=writer, stderr=subprocess.PIPE)

    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize(
    ("error", "code", "said"),
    [(KeyError, 3, "a bug in ckptfix"), (KeyboardInterrupt, 130, "interrupted")],
)
def test_bugs_and_interrupts_have_exit_codes_of_their_own(ckptfix, monkeypatch, error, code, said):
    def fail(_):
        raise error

    monkeypatch.setattr(fix, "describe", fail)

    result = ckptfix("show", "model.pt")

    assert (result.code, said in result.err) == (code, True)
