"""These helpers write and read clients' configuration files."""

import json

from mcpd.config.editing.config_file import ConfigFile
from tests.support import CACHE, PYTHON

TOKEN = "ghp_0123456789abcdefghijklmnopqrstuvwxyz"
TIME = {"command": str((CACHE / "python-servers/bin/mcp-server-time").resolve())}
SERVERS = (CACHE / "node/node_modules/@modelcontextprotocol").resolve()


def node(server, *arguments, **keys):
    script = f"{SERVERS}/server-{server}/dist/index.js"
    return {"command": "node", "args": [script, *map(str, arguments)], **keys}


def puppet(home, name="p", **keys):
    return {"command": PYTHON, "args": [home.script, json.dumps({"name": name})], **keys}


def client_file(home, name, **servers):
    return home.file(name, json.dumps({"mcpServers": servers}, indent=2))


def servers_in(file):
    data = ConfigFile(file).data
    return data.get("mcpServers") or data.get("mcp_servers")


def write(user, name, content):
    (file := user / name).parent.mkdir(parents=True, exist_ok=True)
    file.write_text(content if isinstance(content, str) else json.dumps(content))
    return file
