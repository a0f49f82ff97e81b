"""Tries one server, first directly and then through mcpd. It runs inside `isolation.run`."""

import base64
import json
import secrets
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import msgspec

from tests.jobs.survey import mocks, services, user
from tests.jobs.survey.cache import LAUNCHER_CACHES
from tests.jobs.survey.client import Client
from tests.jobs.survey.isolation import ENVIRONMENT, HOME, PLACES, PROJECT
from tests.jobs.survey.results import Attempt, Result
from tests.jobs.survey.servers import SERVERS, filled

_OFFLINE = {**LAUNCHER_CACHES, "npm_config_offline": "true", "UV_OFFLINE": "1"}
_UNITS = HOME / ".config/mcpd/units"


def _set_up(server):
    authority = base64.b64encode(mocks.start()).decode()
    services.start(server.needs)
    files = {
        "README.md": "A small bakery.\n",
        "~/.profile": f"export PATH={shlex.quote(ENVIRONMENT['PATH'])}\n",  # For login shells.
        **server.files,
    }
    for name, text in files.items():
        path = PROJECT / Path(name).expanduser()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(filled(text, {**PLACES, "authority": authority}))
    script = f"git init --quiet --initial-branch main\n{server.setup}"
    subprocess.run(["bash", "-ec", script], stdout=sys.stderr, check=True)


def _directly(server):
    attempt = Attempt()
    Client(attempt, {**PLACES, "tag": "direct"}).run(server.entry(PLACES), server.steps, _OFFLINE)
    return attempt


def _through_mcpd(name, server, import_options):
    attempt = Attempt()
    original = server.entry(PLACES)
    file = PROJECT / ".mcp.json" if server.in_project else HOME / ".claude.json"
    file.write_text(json.dumps({"mcpServers": {name: original}}, indent=2))

    arguments = ["import", f"--network={name}={server.network}", *import_options]
    imported = user.run_mcpd(*arguments)
    attempt.import_questions = imported.questions
    attempt.transcript.append(f"$ mcpd {shlex.join(arguments)}\n{imported.screen}")

    entries = json.loads(file.read_text())["mcpServers"]
    written = [entry for entry in entries.values() if entry != original]
    if not written:
        last_line = imported.screen.rpartition("\n")[2]
        attempt.failures.append(f"import did not replace the entry: {last_line}")
        attempt.evidence["log"] = _log_of(name)
        return attempt

    [entry] = written
    [unit] = (each.stem for each in _UNITS.glob("*.toml"))
    # An entry of another name is for several units, and puts the unit's name before each tool's.
    tool_prefix = "" if entries.get(name) is entry else f"{unit}__"
    values = {**PLACES, "tag": f"t{secrets.token_hex(3)}"}
    Client(attempt, values, unit, tool_prefix).run(entry, server.steps, {})
    if attempt.failures:
        attempt.evidence["unit"] = (_UNITS / f"{unit}.toml").read_text()
        attempt.evidence["log"] = _log_of(unit)
    user.run_mcpd("shutdown")
    return attempt


def _log_of(unit):
    return user.run_mcpd("logs", unit, "--lines=60").screen


def main(name, mode):
    """Print the result. The mode is attended, unattended, or direct, which leaves mcpd out."""
    assert [each for _, each in socket.if_nameindex()] == ["lo"], "the network is not isolated"
    server = SERVERS[name]
    _set_up(server)
    result = Result(_directly(server), Attempt(["not tried"]))
    if mode != "direct":
        result.through_mcpd = _through_mcpd(name, server, ["--yes"] if mode == "unattended" else [])
    sys.stdout.buffer.write(msgspec.json.encode(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
