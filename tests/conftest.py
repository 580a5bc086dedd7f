import dask
import pytest
from distributed import Client
from hypothesis import HealthCheck, settings

import dquant as dq

settings.register_profile(
    "ci",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("ci")


@pytest.fixture(scope="session")
def cluster():
    with dq.local_cluster(2) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        yield client


@pytest.fixture
def no_dask():
    """Fails the test if anything is computed through Dask."""

    def refuse(*args, **kwargs):
        raise AssertionError("Dask computed something.")

    with dask.config.set(scheduler=refuse):
        yield
