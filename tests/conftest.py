import socket

import hypothesis
import pytest

pytest.register_assert_rewrite("tests.support")

from tests.support.home import Home  # noqa: E402

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],  # The machine may be busy.
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture
def home(tmp_path):
    made = Home(tmp_path)
    yield made
    made.close()


@pytest.fixture
def listener():
    """Yield a TCP listener on loopback that never blocks in `accept`."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        yield server
