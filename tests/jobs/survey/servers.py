"""Reads servers.toml, which describes its own keys."""

import re
import shlex
from pathlib import Path

import msgspec


class Step(msgspec.Struct, forbid_unknown_fields=True):
    tool: str = ""
    arguments: dict = {}
    expect: str = ""
    check: str = ""


class Server(msgspec.Struct, forbid_unknown_fields=True):
    command: str
    steps: list[Step]
    env: dict[str, str] = {}
    in_project: bool = False
    network: str = "none"
    needs: list[str] = []
    npmrc: str = ""
    install: str = ""
    files: dict[str, str] = {}
    setup: str = ""

    def entry(self, values):
        """Return the server's entry in a client's file."""
        program, *arguments = filled(shlex.split(self.command), values)
        entry = {"command": program, "args": arguments}
        if self.env:
            entry["env"] = self.env
        return entry


SERVERS = msgspec.toml.decode(
    Path(__file__).with_name("servers.toml").read_bytes(), type=dict[str, Server]
)


def filled(data, values):
    """Replace each {name} that is in `values`, at any depth. Other braces stay."""
    if isinstance(data, str):
        return re.sub(r"\{(\w+)\}", lambda found: values.get(found[1], found[0]), data)
    if isinstance(data, list):
        return [filled(each, values) for each in data]
    if isinstance(data, dict):
        return {key: filled(each, values) for key, each in data.items()}
    return data
