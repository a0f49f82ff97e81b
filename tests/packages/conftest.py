import pytest

from tests.support.registry import Registry


@pytest.fixture
def registry(home):
    with Registry() as made:
        home.file("user/.npmrc", f"registry={made.url}\n")
        yield made
        made.shutdown()
