from tests.rewriting.conftest import _in_a_scratch_folder, fixed  # noqa: F401
