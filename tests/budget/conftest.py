from tests.providers.conftest import dummy_keys, provider, server

__all__ = ["dummy_keys", "provider", "server"]
