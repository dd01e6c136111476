import math

import pytest

from kernel._providers import Providers
from kernel.door import Model, ModelCall
from tests.support.server import Server


@pytest.fixture(autouse=True)
def dummy_keys(monkeypatch):
    for vendor in "ANTHROPIC", "OPENAI":
        monkeypatch.setenv(f"{vendor}_API_KEY", "sk-dummy-key")
        monkeypatch.delenv(f"{vendor}_BASE_URL", raising=False)


@pytest.fixture(params=["anthropic", "openai"])
def provider(request):
    return request.param


@pytest.fixture
def server():
    with Server() as server:
        yield server


@pytest.fixture
async def providers():
    async with Providers(max_in_flight=3) as providers:
        yield providers


@pytest.fixture
def ask(providers, provider, server):
    """Make one call. It has no deadline, which a virtual clock would jump to."""

    async def ask(*turn, settings=(), **fields):
        usual = {"model": "claude-sonnet-5-6", "endpoint": server.url, "timeout": math.inf}
        model = Model(provider, **(usual | dict(settings)))
        return await providers.call(ModelCall(model, None, turn or ("hello",), **fields))

    return ask
