"""The files that `mcpd install` writes, as systemd's own parser reads them."""

import os
import re
import subprocess

import pytest

from mcpd.base.paths import Paths
from mcpd.systemd import unit_files
from mcpd.systemd.manager import SystemdError


def test_systemd_reads_awkward_paths_as_text(tmp_path_factory):
    folder = tmp_path_factory.mktemp("u")
    paths = Paths.find(f"""{folder}/a "b" %h $HOME \\n 'é'""")
    python = folder / "100%h ${venv} {x}" / "python"
    python.parent.mkdir()
    python.symlink_to("/usr/bin/true")
    for name, text in unit_files.render(paths, str(python)).items():
        (folder / name).write_text(text)
        assert unit_files.socket_of(text) == paths.socket

    dump = subprocess.run(
        ["systemd-analyze", "--user", "verify", *(folder / name for name in unit_files.NAMES)],
        env={"PATH": os.defpath, "XDG_RUNTIME_DIR": folder, "SYSTEMD_LOG_LEVEL": "debug"},
        capture_output=True,
        text=True,
        check=True,  # which also means that it found the program
    )
    escaped = re.search("ListenStream: (.*)", dump.stdout)[1]
    assert escaped.encode().decode("unicode_escape").encode("latin-1") == bytes(paths.socket)
    assert f"Environment: MCPD_HOME={paths.home}\n" in dump.stdout
    assert "ignoring" not in "".join(line for line in dump.stderr.split("\n") if "/mcpd.s" in line)


@pytest.mark.parametrize(
    ("home", "python", "complaint"),
    [
        ("/a\nExecStartPre=/bin/true", "/usr/bin/python3", "cannot hold"),
        (os.fsdecode(b"/\xff"), "/usr/bin/python3", "cannot hold"),
        ("/" + "é" * 50, "/usr/bin/python3", "over 107 bytes"),
        ("/a", "/o'neil/python3", "quote or backslash"),
    ],
)
def test_a_path_that_systemd_cannot_take_is_refused(home, python, complaint):
    with pytest.raises(SystemdError, match=f"{complaint}.*; fix: "):
        unit_files.render(Paths.find(home), python)
