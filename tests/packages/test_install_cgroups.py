"""An install starts in the same place as a server, so it gets a cgroup where a server does."""

from pathlib import Path

import psutil
import pytest

from mcpd_sandbox.cgroups import own_group
from tests.support import WAIT_TIMEOUT, eventually

SCRIPT = "touch started; until [ -e finish ]; do sleep 0.05; done"


def cgroup_of(pid):
    lines = Path(f"/proc/{pid}/cgroup").read_text().splitlines()
    return Path(next(line[3:] for line in lines if line.startswith("0::")))


@pytest.mark.skipif(own_group() is None, reason="no cgroup can be made here")
@pytest.mark.parametrize("command", ["start", "update"])
def test_an_install_has_a_cgroup_of_its_own_and_leaves_none(home, registry, command):
    registry.npm("server", "1.0.0", scripts={"postinstall": SCRIPT})
    home.unit("p", command=["npx", "server", "{}"])
    daemon = home.daemon()
    process = home.spawn(command, "p")
    installer = daemon if command == "start" else psutil.Process(process.pid)

    [started] = eventually(lambda: list(home.mcpd.glob("state/packages/*/*/*/server/started")))
    [cgroup] = {
        cgroup_of(child.pid)
        for child in installer.children()
        if child.name() == "bwrap"  # The whole sandbox inherits this process's cgroup.
    }
    folder = own_group() / cgroup.parent.name / cgroup.name
    assert cgroup.name.startswith("install-") and folder.is_dir()

    started.with_name("finish").touch()
    process.communicate(timeout=WAIT_TIMEOUT)
    assert process.returncode == 0
    assert not folder.exists()
