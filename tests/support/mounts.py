"""A sandbox needs these mounts to run the programs of this system."""

import os
from pathlib import Path

from mcpd_sandbox.mounts import Bind, Link

SYSTEM = [
    Link(path, os.readlink(path)) if path.is_symlink() else Bind(path, path)
    for path in map(Path, ("/usr", "/bin", "/lib", "/lib64"))
    if path.exists()
]
