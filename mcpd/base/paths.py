"""Where mcpd keeps its files."""

import contextlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from mcpd.base import address, files

PROXY_VARIABLES = ("https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY")
CA_VARIABLES = ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
# What the user's shell says and a host may strip.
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


@dataclass(frozen=True)
class Paths:
    home: str | None
    user: Path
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

    def pins(self, unit: str) -> Path:
        return self.state / "pins" / f"{unit}.json"

    def first_sight(self, unit: str) -> Path:
        """An empty file which says that the unit has had pins, and which outlasts their loss."""
        return self.state / "first-sights" / unit

    def catalogues(self, unit: str) -> Path:
        return self.cache / "catalogues" / unit

    def log(self, unit: str) -> Path:
        return self.logs / f"{unit}.log"

    @property
    def _beside_socket(self) -> Path:
        return self.state if self.home else self.run

    def remember_shell(self) -> None:
        """Note this shell's folders, proxy and desktop for a daemon that a host starts later."""
        noted = self._noted_shell()
        seen = {name: os.environ[name] for name in SHELL_VARIABLES if name in os.environ}
        if noted and not any(map(os.isatty, range(3))):  # a script, as under cron, only adds
            folders = f"{seen.get('PATH', '')}:{noted.get('PATH', '')}".split(":")
            seen = noted | seen | {"PATH": ":".join(dict.fromkeys(filter(None, folders)))}
        if seen != noted:
            with contextlib.suppress(OSError):  # a convenience must not fail the command
                files.replace(self._beside_socket / "shell.json", json.dumps(seen).encode())

    def recall_shell(self) -> Self:
        """Put what `remember_shell` noted into the environment, and find the places anew."""
        if (noted := self._noted_shell()) is not None:
            for name in SHELL_VARIABLES:
                os.environ.pop(name, None)
            os.environ.update(noted)
        return self.find(self.home)

    def _noted_shell(self) -> dict[str, str] | None:
        with contextlib.suppress(OSError, ValueError, AttributeError):
            noted = json.loads((self._beside_socket / "shell.json").read_bytes())
            return {name: str(value) for name, value in noted.items()}
        return None
