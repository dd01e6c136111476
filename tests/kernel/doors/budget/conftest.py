from tests.kernel.providers.conftest import dummy_keys, provider, server

__all__ = ["dummy_keys", "provider", "server"]
