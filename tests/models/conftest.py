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
