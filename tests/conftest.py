import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def postgres():
    from tests.support.postgres import MISSING, PG_CTL, running_postgres

    if PG_CTL is None:
        pytest.skip(MISSING)
    with running_postgres() as server:
        yield server
