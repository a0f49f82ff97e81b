import pytest

from tests.transports.remote.mock import Mock, serving


@pytest.fixture
def mock():
    with serving(Mock()) as server:
        yield server


@pytest.fixture
def stranger():
    """This is another origin, which must receive nothing."""
    with serving(Mock()) as server:
        yield server
        assert server.seen == []
