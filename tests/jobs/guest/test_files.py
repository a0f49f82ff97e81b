"""The file broker on the guest's older kernel and bubblewrap, for an ordinary user."""

import json

import pytest

from tests.jobs.guest.machine import HOME, MCPD
from tests.support import PYTHON, SERVERS
from tests.support.attempts import attempt

pytestmark = pytest.mark.usefixtures("installed")

PROJECT = HOME / "project"


@pytest.fixture
def granted(guest):
    """Make the unit `files`, which may write to a project and read the test scripts."""
    for name in "random_files.py", "racing_files.py":
        guest.write(HOME / "scripts" / name, (SERVERS / name).read_bytes())
    guest.run("mkdir", PROJECT)
    guest.puppet("files", files={"write": ["~/project"], "read": ["~/scripts"]})
    yield
    guest.run("rm", ".config/mcpd/units/files.toml")
    guest.run("sh", "-c", "chmod -R u+rwX project*; rm -rf project*")


def in_sandbox(guest, *words):
    process = guest.spawn(
        "sh", "-c", '"$@" 2>/dev/null', "sh", MCPD, "shell", "files", "--", *words
    )
    return process.communicate()[0].decode()


def test_random_operations_agree_with_a_plain_folder(guest, granted):
    script, plain = [PYTHON, "-IS", HOME / "scripts/random_files.py"], HOME / "project2"
    guest.run("mkdir", plain)
    for folder in PROJECT, plain:
        guest.run(*script, "prepare", folder)
    inside = in_sandbox(guest, *script, "run", PROJECT, 3, 600).splitlines()
    refused = [line.split()[0] for line in inside if line.endswith("'refused'")]
    assert refused
    assert inside == guest.run(*script, "run", plain, 3, 600, *refused).splitlines()


def test_no_race_wins(guest, granted):
    script = [PYTHON, "-IS", HOME / "scripts/racing_files.py"]
    guest.run(*script, "prepare", PROJECT)
    bind = "import socket, sys; socket.socket(socket.AF_UNIX).bind(sys.argv[1])"
    guest.run(PYTHON, "-c", bind, PROJECT / "outside")
    results = json.loads(in_sandbox(guest, *script, "run", PROJECT, 10))
    assert results and [race for race, counts in results.items() if counts["won"]] == []


def test_names_are_checked_in_a_folder_that_replaces_the_grant(guest, granted):
    client = guest.client()
    assert attempt(client, f"open('{PROJECT}/old', 'w').write('x')", "files") == 1
    guest.run("mv", PROJECT, "project.bak")
    guest.write(PROJECT / "inner/.env", b"TOKEN=1")

    assert attempt(client, f"os.chdir('{PROJECT}/inner')\nos.listdir()", "files") == [".env"]
    assert attempt(client, "open('.env')", "files") == "EACCES"
    assert attempt(client, "os.mkdir('.vscode')", "files") == "EROFS"
    assert attempt(client, "open('new', 'w').write('x')", "files") == 1
    assert guest.exists(PROJECT / "inner/new")
