import pytest

from tests.manage.drafting.mocks import McpRegistry


@pytest.fixture
def registry(home):
    """No command of this home can reach the official one."""
    with McpRegistry() as made:
        home.environment["MCPD_REGISTRY"] = made.url
        yield made
        made.shutdown()
