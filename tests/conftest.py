"""Makes every test repeatable."""

import matplotlib
import pytest
from hypothesis import HealthCheck, settings

from autoencodertoolkit import Random

matplotlib.use("Agg")

# Each new shape is a compilation, so the default is a few examples. `--hypothesis-profile=thorough` tries more.
_COMMON = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=8, derandomize=True, **_COMMON)
settings.register_profile("thorough", max_examples=100, **_COMMON)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _seeded():
    Random.seed_(0)
