"""Notices when the source of a server that is being written changes."""

import contextlib
import os
from pathlib import Path

from mcpd.config.references import expand
from mcpd.config.unit import Unit
from mcpd.confine import known

# Not data or logs, which the server itself may write.
_SOURCE = (
    *(".py", ".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx", ".rb", ".php", ".sh"),
    *("package.json", "package-lock.json", "pyproject.toml", "uv.lock"),
)


def source_stamp(unit: Unit, user: Path, workspace: Path | None) -> dict[str, int]:
    """When each source file under the unit's `watch` last changed."""
    stamps = {}
    for root in (expand(template, user, workspace) for template in unit.watch):
        files = [root] if os.path.isfile(root) else []
        for folder, inner, names in os.walk(root):
            inner[:] = (n for n in inner if n[0] != "." and n not in known.DEPENDENCY_FOLDERS)
            files += (f"{folder}/{name}" for name in names if name.endswith(_SOURCE))
        for file in files:
            with contextlib.suppress(OSError):
                stamps[ascii(file)] = os.stat(file).st_ctime_ns
    return stamps
