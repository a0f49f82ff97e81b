"""These helpers install mcpd as users do: outside the checkout, where any user may run it."""

import contextlib
import os
import subprocess
import tempfile
from pathlib import Path

from tests.support import PYTHON

NOBODY = 65534
# Under root the tests become somebody else. Anybody else is an ordinary user already.
ORDINARY_UID = NOBODY if os.getuid() == 0 else None


@contextlib.contextmanager
def public_folder():
    with tempfile.TemporaryDirectory(prefix="mcpd-test-") as name:
        os.chmod(name, 0o755)
        yield Path(name)


def install(requirement, venv):
    subprocess.run([PYTHON, "-m", "venv", venv], check=True, umask=0o022)
    pip = [venv / "bin/pip", "install", "--quiet", "--disable-pip-version-check", requirement]
    subprocess.run(pip, check=True, umask=0o022)
    return venv / "bin/mcpd"
