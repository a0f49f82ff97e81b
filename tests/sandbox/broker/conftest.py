import tempfile
from pathlib import Path

import pytest

from tests.support.attempts import attempt
from tests.support.home import Home


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """A home whose unit can write to ~/project and ~/app.db, and read ~/notes."""
    made = Home(tmp_path_factory.mktemp("broker"))
    files = {
        "write": [made.folder("user/project"), made.file("user/app.db")],
        "read": [made.folder("user/notes")],
    }
    made.puppet(files=files)
    yield made
    made.close()


@pytest.fixture(scope="module")
def client(shared):
    return shared.client()


@pytest.fixture
def folder(shared, client):
    """A new folder under the write grant, in which the server is working."""
    made = Path(tempfile.mkdtemp(dir=shared.user / "project"))
    attempt(client, f"os.chdir('{made}')")
    return made
