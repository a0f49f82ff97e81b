"""The official filesystem server keeps its own list of folders, which mcpd renews through roots."""

import json
import shutil

import pytest

from tests.support import text_of
from tests.support.client_files import SERVERS
from tests.support.questions import ASKABLE, YES


@pytest.fixture
def file(home):
    """The unit is granted one folder, and this file is in another."""
    notes = home.folder("user/notes")
    command = [shutil.which("node"), SERVERS / "server-filesystem/dist/index.js", notes]
    home.unit("files", command=command, share="all", files={"write": [notes]})
    return home.file("user/Documents/letter", "hello")


def test_a_folder_is_usable_as_soon_as_the_user_agrees(home, file):
    client = home.client("files", capabilities=ASKABLE)
    assert client.converse("list_directory", YES, path=str(home.user / "notes"))[0] == []
    [question], result = client.converse("read_text_file", YES, path=str(file))
    assert "to read " in question["params"]["message"] and text_of(result) == "hello"
    assert "change" not in question["params"]["message"]


def test_a_folder_is_usable_after_mcpd_allow(home, file):
    home.run("allow", "files", "--read", file.parent)
    assert "hello" in home.run("call", "files__read_text_file", json.dumps({"path": str(file)}))
