import os
import socket

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def _no_real_provider():
    """Whatever the shell has set, a test starts with dummy keys and a port that refuses it."""
    with socket.socket() as refusing, pytest.MonkeyPatch.context() as patch:
        refusing.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{refusing.getsockname()[1]}"
        for name in list(os.environ):
            if name.startswith(("ANTHROPIC_", "OPENAI_", "PLUMB_")) and name != "PLUMB_RELEASE":
                patch.delenv(name)
        for vendor, path in ("ANTHROPIC", ""), ("OPENAI", "/v1"):
            patch.setenv(f"{vendor}_API_KEY", "dummy")
            patch.setenv(f"{vendor}_BASE_URL", url + path)
        yield


@pytest.fixture(scope="session")
def postgres():
    from tests.support.postgres import MISSING, PG_CTL, running_postgres

    if PG_CTL is None:
        pytest.skip(MISSING)
    with running_postgres() as server:
        yield server
