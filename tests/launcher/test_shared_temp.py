"""A server that reaches a program of this machine can hand it the path of a temporary file."""

import stat
from pathlib import Path

import pytest

from tests.support import eventually
from tests.support.attempts import attempt
from tests.support.questions import ASKABLE, YES

LOCAL_PORT = {"network": {"allow": ["localhost:9876"]}}
TEMPORARY = "import tempfile\ntempfile.gettempdir()"


@pytest.mark.parametrize("keys", [LOCAL_PORT, {"files": {"sockets": True}}])
def test_the_folder_is_private_the_same_outside_and_removed(home, keys):
    home.puppet(**keys)
    client = home.client()
    folder = Path(attempt(client, TEMPORARY))
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    (folder / "picture").write_text("from outside")
    assert attempt(client, f"open('{folder}/picture').read()") == "from outside"
    home.run("stop", "p")
    eventually(lambda: not folder.exists())


def test_any_other_unit_keeps_its_temporary_files_in_memory(home):
    home.puppet(network={"allow": ["example.org"]})
    assert attempt(home.client(), TEMPORARY) == "/tmp"


def test_the_folder_counts_against_the_disk_limit(home):
    home.puppet(**LOCAL_PORT, limits={"disk": "8M"})
    client = home.client()
    folder = Path(attempt(client, TEMPORARY))
    fill = f"import time\nopen('{folder}/big', 'wb').write(bytes(8 << 20))\n"
    fill += f"open('{folder}/more', 'wb').write(bytes(4 << 20))\ntime.sleep(20)"
    assert "with its TMPDIR" in str(client.call("p__evaluate", code=fill))


@pytest.mark.parametrize("name", ["picture.png", "link/README"])
def test_a_path_in_the_folder_causes_no_question(home, name):
    diary = home.folder("user/diary/.git").parent
    (diary / "README").touch()
    home.puppet(**LOCAL_PORT)
    client = home.client(capabilities=ASKABLE)
    folder = Path(attempt(client, TEMPORARY))
    (folder / "picture.png").touch()
    (folder / "link").symlink_to(diary)
    assert client.converse("p__echo", YES, path=str(folder / name))[0] == []
