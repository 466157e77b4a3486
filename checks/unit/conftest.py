import os

from hypothesis import HealthCheck, settings

# Tests fork this process, and thread pools do not survive that.
os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"))

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """A device that loads after autograd has started gets no backward pass, in a fork too."""
    items.sort(key=lambda item: item.path.parent.name != "runs" and not item.get_closest_marker("first"))
