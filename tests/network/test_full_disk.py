"""A full disk. It is here because these tests may mount a filesystem of their own."""

import contextlib
import subprocess

import pytest

from tests.support import failure_of


@pytest.fixture
def fill(home):
    state = home.folder("mcpd/state")
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1M", "small", state], check=True)

    def fill():
        with contextlib.suppress(OSError):
            (state / "ballast").write_bytes(bytes(2 << 20))

    yield fill
    home.close()
    subprocess.run(["umount", "--lazy", state], check=True)


def test_it_loses_no_secret_and_lifts_no_quarantine(home, fill):
    home.puppet(secrets={"TOKEN": {}}, restart={"burst": 0})
    home.puppet("neighbour")
    home.run("secret", "set", "p", "TOKEN", stdin="first")
    host = home.host()
    fill()

    assert "No space left" in home.run("secret", "set", "p", "TOKEN", stdin="second", status=1)
    assert host.value("p__evaluate", code="os.environ['TOKEN']") == {"value": "first"}
    host.call("p__crash")
    home.run("shutdown")
    assert "quarantined" in failure_of(host.call("p__echo"))
    assert host.value("neighbour__echo") == {}
