"""These tests go from real scripts through the command line to the real frameworks."""

import pytest

from tests.cli.conftest import ckptfix  # noqa: F401
from tests.rewriting.conftest import _in_a_scratch_folder  # noqa: F401


@pytest.fixture
def fix(ckptfix):  # noqa: F811
    """Runs the command line, which must succeed, with modules standing for their scripts."""

    def run(*words):
        result = ckptfix(*(getattr(word, "__file__", word) for word in words))
        assert result.code == 0, result.out + result.err
        return result.out

    return run
