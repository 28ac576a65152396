"""Settings that every test shares."""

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
