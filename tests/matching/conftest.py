import pytest

pytest.register_assert_rewrite("tests.matching.edits")

from tests.matching.edits import Edit  # noqa: E402


@pytest.fixture
def edit(tmp_path):
    return Edit(tmp_path)
