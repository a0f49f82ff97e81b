import pytest

from tests.transports.remote.mock import Mock, serving


@pytest.fixture
def mock():
    with serving(Mock()) as server:
        yield server


@pytest.fixture
def stranger():
    """Another origin, which must hear nothing."""
    with serving(Mock()) as server:
        yield server
        assert server.seen == []
