import pytest
from support.provider import MockProvider


@pytest.fixture
def provider():
    """Starts mock providers on loopback."""
    servers = []

    def start(*args):
        servers.append(MockProvider(*args))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


@pytest.fixture
def hosted(provider, monkeypatch):
    """Starts a mock in the place of the provider's own address, so that the model keeps its list price."""

    def start(rules, *script):
        server, name = provider(rules, *script), rules.model.partition("/")[0].upper()
        monkeypatch.setenv(f"{name}_API_BASE", server.url)
        monkeypatch.setenv(f"{name}_API_KEY", "made-up")
        return server

    return start
