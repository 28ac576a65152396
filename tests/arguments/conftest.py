import itertools

import pytest

from tests.arguments.scripts import Script


@pytest.fixture
def script(tmp_path):
    numbers = itertools.count()
    return lambda code: Script(tmp_path / f"script{next(numbers)}.py", code)
