"""Settings that every test shares."""

import contextlib
import sys

import numpy as np
from hypothesis import HealthCheck, settings

# Seeded and without deadlines, so that a busy machine cannot change a result.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("long", settings.get_profile("seeded"), max_examples=5000)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Beside numpy 2, MindSpore's first operation can fail, once."""
    if ms := sys.modules.get("mindspore"):
        with contextlib.suppress(SystemError):
            ms.ops.reshape(ms.Tensor(np.ones(2)), (1, 2))
