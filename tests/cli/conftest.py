from typing import NamedTuple

import pytest

from ckptfix.cli import main


class Run(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def ckptfix(tmp_path, monkeypatch, capsys):
    """Runs the command line in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        code = main([str(word) for word in words])
        return Run(code, *capsys.readouterr())

    return run
