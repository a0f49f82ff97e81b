"""What to launch. Planning a sandbox needs only this, and so need not load trio."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from mcpd_sandbox.broker.rules import Rules
from mcpd_sandbox.mounts import Mount


@dataclass(frozen=True)
class Spec:
    """A program and everything that it can see. `mounts` must provide /bin/sh."""

    command: Sequence[str]
    environment: Mapping[str, str]
    cwd: Path
    mounts: Sequence[Mount]
    unix_sockets: bool = False  # whether it may use every unix socket that it can see
    file_rules: Rules | None = None  # if there are none, its mounts alone decide
