import pytest

from tests.analysis.scripts import Project


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
