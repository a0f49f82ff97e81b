"""Every path that mcpd owns. No other module spells one.

1. A new file or folder gets a property or a method of `Paths`.
2. If it is named after a unit, it also goes into `derived_files` or `data_files`. These two lists
   are all that `mcpd remove` knows, so a path that is in neither outlasts a purge.
3. The names are a stored format: users have files at these paths.
"""

import contextlib
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from mcpd.base import address, files

PROXY_VARIABLES = ("https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY")
CA_VARIABLES = ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
# The user's shell sets these, and a client may remove them before it starts mcpd.
SHELL_VARIABLES = (
    *("PATH", *address.XDG_VARIABLES, *PROXY_VARIABLES, "no_proxy", "NO_PROXY", *CA_VARIABLES),
    *("DBUS_SESSION_BUS_ADDRESS", "DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY"),
    *("NPM_CONFIG_REGISTRY", "npm_config_registry", "PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL"),
    *("UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL"),
    *("NPM_CONFIG_USERCONFIG", "npm_config_userconfig", "NPM_CONFIG_PREFIX", "npm_config_prefix"),
    *("NPM_CONFIG_GLOBALCONFIG", "npm_config_globalconfig", "UV_CONFIG_FILE", "PIP_CONFIG_FILE"),
    *("UV_FIND_LINKS", "PIP_FIND_LINKS", "PIP_NO_INDEX", "UV_INDEX_STRATEGY", "UV_EXCLUDE_NEWER"),
    *("UV_PRERELEASE", "UV_RESOLUTION"),
)


def shell_variables() -> dict[str, str]:
    """Return those of SHELL_VARIABLES that are set, and npm's registry for each scope."""
    return {
        name: value
        for name, value in os.environ.items()
        if name in SHELL_VARIABLES or re.fullmatch(r"npm_config_@.+:registry", name, re.IGNORECASE)
    }


@dataclass(frozen=True)
class Paths:
    home: str | None  # The value of --home, which puts everything into one folder.
    user: Path  # The user's home folder.
    config: Path
    state: Path
    cache: Path
    run: Path

    @classmethod
    def find(cls, home: str | None) -> Self:
        user, run = Path(address.user_home()), Path(address.socket_folder(home))
        if home:
            return cls(home, user, run, run / "state", run / "cache", run)

        def xdg(variable: str, default: str) -> Path:
            value = os.environ.get(variable, "")
            return (Path(value) if os.path.isabs(value) else user / default) / "mcpd"

        return cls(
            home,
            user,
            xdg("XDG_CONFIG_HOME", ".config"),
            xdg("XDG_STATE_HOME", ".local/state"),
            xdg("XDG_CACHE_HOME", ".cache"),
            run,
        )

    @property
    def units(self) -> Path:
        return self.config / "units"

    @property
    def settings(self) -> Path:
        return self.config / "mcpd.toml"

    @property
    def socket(self) -> Path:
        return self.run / address.SOCKET

    @property
    def lock(self) -> Path:
        return self._beside_socket / "daemon.lock"

    @property
    def histories(self) -> Path:
        return self._beside_socket / "histories.json"

    @property
    def tokens(self) -> Path:
        return self.state / "tokens.json"

    @property
    def secrets(self) -> Path:
        return self.state / "secrets.json"

    @property
    def write_grants(self) -> Path:
        return self.state / "write-grants.json"

    @property
    def daemon_log(self) -> Path:
        return self.state / "daemon.log"

    @property
    def logs(self) -> Path:
        return self.state / "logs"

    @property
    def audit(self) -> Path:
        return self.state / "audit"

    @property
    def homes(self) -> Path:
        return self.state / "homes"

    @property
    def instance_homes(self) -> Path:
        """This folder holds the private homes that are deleted when their server ends."""
        return self.cache / "instance-homes"

    @property
    def empty_folder(self) -> Path:
        """A secret's command runs here, where nobody can have left a file for it."""
        return self.cache / "empty"

    @property
    def packages(self) -> Path:
        return self.state / "packages"

    @property
    def imports(self) -> Path:
        return self.state / "imports.json"

    @property
    def import_backups(self) -> Path:
        """Release 0.1.0 kept copies of the clients' files here."""
        return self.state / "backups"

    def unit_file(self, unit: str) -> Path:
        return self.units / f"{unit}.toml"

    def unit_homes(self, unit: str) -> Path:
        """This folder holds the unit's private home, or one for each workspace."""
        return self.homes / unit

    def unit_audit(self, unit: str) -> Path:
        return self.audit / unit

    def pins(self, unit: str) -> Path:
        return self.state / "pins" / f"{unit}.json"

    def first_sight(self, unit: str) -> Path:
        """This empty file says that the unit has had pins, even after they are lost."""
        return self.state / "first-sights" / unit

    def catalogues(self, unit: str) -> Path:
        return self.cache / "catalogues" / unit

    def quarantine(self, unit: str) -> Path:
        return self.state / "quarantines" / f"{unit}.json"

    def sign_in_lock(self, unit: str) -> Path:
        return self.state / f".{unit}.sign-in.lock"

    def log(self, unit: str) -> Path:
        return self.logs / f"{unit}.log"

    def derived_files(self, unit: str) -> list[Path]:
        """List what is true only of the present unit file, and so is deleted with it."""
        quarantine = self.quarantine(unit)
        return [self.catalogues(unit), quarantine, files.lock_of(quarantine)]

    def inherited_files(self, unit: str) -> list[Path]:
        """List what changes how a later unit of this name behaves."""
        return [self.unit_homes(unit), self.pins(unit), self.first_sight(unit)]

    def data_files(self, unit: str) -> list[Path]:
        """List what stays after `mcpd remove`, until `mcpd remove --purge`.

        The audit log is not listed, because it outlasts a purge. A unit's secrets and its package
        are kept with those of other units, so their stores delete them.
        """
        return [
            *self.inherited_files(unit),
            files.lock_of(self.pins(unit)),
            self.sign_in_lock(unit),
            self.log(unit),
            previous_log(self.log(unit)),
        ]

    @property
    def _shell_variables(self) -> Path:
        return self._beside_socket / "shell.json"

    @property
    def _beside_socket(self) -> Path:
        return self.state if self.home else self.run

    def remember_shell(self) -> None:
        """Note this shell's folders, proxy and desktop for a daemon that a client starts later."""
        noted = self._noted_shell()
        seen = shell_variables()
        if noted and not any(map(os.isatty, range(3))):  # A script, as under cron, only adds.
            folders = f"{seen.get('PATH', '')}:{noted.get('PATH', '')}".split(":")
            seen = noted | seen | {"PATH": ":".join(dict.fromkeys(filter(None, folders)))}
        if seen != noted:
            with contextlib.suppress(OSError):  # A convenience must not fail the command.
                files.replace(self._shell_variables, json.dumps(seen).encode())

    def recall_shell(self) -> Self:
        """Put what `remember_shell` noted into the environment, and find the paths again."""
        noted = self._noted_shell()
        if noted is not None:
            for name in shell_variables():
                del os.environ[name]
            os.environ.update(noted)
        return self.find(self.home)

    def _noted_shell(self) -> dict[str, str] | None:
        with contextlib.suppress(OSError, ValueError, AttributeError):
            noted = json.loads(self._shell_variables.read_bytes())
            return {name: str(value) for name, value in noted.items()}
        return None


def previous_log(log: Path) -> Path:
    """A log is renamed to this when it is full."""
    return log.with_name(log.name + ".1")
