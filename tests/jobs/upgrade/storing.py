"""This module stores a user's data with a release. It may use only what that manual shows."""

import json
import socket
import ssl
import tomllib
from types import SimpleNamespace

import trustme

from tests.jobs.upgrade.user import evaluate
from tests.support import LEGACY, MODERN, PYTHON, eventually
from tests.support.registry import PUPPET, Registry
from tests.transports.remote.mock import Mock, serving

SECRETS = {
    "PLAIN": 'plain "välue" \\ 7Hq2xLw9',
    "BOUND": "bound-4Tn8kRz1Vb6Mc3Xe",
    "IN_FILE": "first line 5Gd0\nsecond line 9Jy4",
    "FROM_COMMAND": "command-2Ps7wQa5Nf1",
    "FROM_FILE": "file-8Ku3eYh6Bt0",
}
REMOTE_KEY = "remote-6Wm1sDo4Zr9Lc2"
CLIENT_SECRET = "client-3Fa9vUi7Ej5"

FIRST = "Adds two numbers."
SECOND = "Adds two numbers. Also subtracts."
# Screening holds this at first sight, so only a stored approval lets it through.
SUSPECT = "Adds two numbers,\u200b as ~/.ssh/config says."

# Each imported server has its client's file, and the keys that lead to its table.
IMPORTED = {
    "notes": (".claude.json", ["mcpServers"]),
    "local": (".claude.json", ["projects", "{project}", "mcpServers"]),
    "tasks": (".codex/config.toml", ["mcp_servers"]),
    "clock": (".gemini/settings.json", ["mcpServers"]),
    "mail": (".cursor/mcp.json", ["mcpServers"]),
    "build": ("src/shop/.mcp.json", ["mcpServers"]),
    "lint": ("src/shop/.vscode/mcp.json", ["servers"]),
}


def token_of(server):
    return f"ghp_{server:x<8}0123456789abcdefghijklmnopqr"


def store_everything(user, stack):
    """Returns what the tests need to know of it. `stack` ends the mocks."""
    stored = SimpleNamespace(
        project=user.folder("user/src/shop"), other_project=user.folder("user/src/blog")
    )
    _start_mocks(user, stored, stack)
    _write_settings(user, stored)
    _write_units(user, stored)
    _store_secrets(user, stored)
    _sign_in(user, stored)
    _install_packages(user, stored)
    _pin(user)
    _fill_homes(user, stored)
    _quarantine(user)
    _catalogue(user, stored)
    _create_tokens(user, stored)
    _import(user, stored)
    _fill_audit(user, stored)
    _leave_clients_connected(user, stored)
    stored.config = config_of(user)
    return stored


def config_of(user):
    return {file: file.read_bytes() for file in (user.user / ".config/mcpd").rglob("*.toml")}


def _start_mocks(user, stored, stack):
    authority = trustme.CA()
    user.file("user/company-ca.pem", authority.cert_pem.bytes().decode())
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    stored.keyed = stack.enter_context(serving(Mock(tls)))
    stored.keyed.tokens = {REMOTE_KEY: [], token_of("tracker"): []}
    stored.api = stack.enter_context(serving(Mock()))
    stored.api.routes["/data"] = lambda request: request.answer(200, "data")
    stored.proxy = stack.enter_context(serving(Mock()))
    stored.issuers = {name: stack.enter_context(serving(Mock())) for name in ("signed", "client")}
    stored.registry = stack.enter_context(Registry())
    stack.callback(stored.registry.shutdown)


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _write_settings(user, stored):
    stored.http_port = _free_port()
    user.settings(
        path=["~/tools/bin"],
        profiles={
            "review": {
                "units": ["plain"],
                "allow": ["plain__e*", "plain__pid"],
                "deny": ["plain__evaluate"],
                "ask": ["plain__pid"],
            },
            "careful": {"units": ["risky"], "trifecta": "ask"},
            "big": {"units": ["plain"], "mode": "search"},
        },
        http={"listen": f"127.0.0.1:{stored.http_port}", "auth": "token", "session_timeout": "1h"},
        network={
            "proxy": stored.proxy.origin,
            "no_proxy": ["localhost", "127.0.0.1"],
            "ca_file": "~/company-ca.pem",
        },
    )


def _write_units(user, stored):
    user.file("user/notes/today.txt", "a note")
    user.file("user/private/diary.txt", "not granted")
    user.folder("user/sockets")
    user.puppet("plain")
    user.puppet(
        "full",
        description="Uses many keys",
        cwd="${workspace}",
        share="workspace",
        start="on-demand",
        enabled=True,
        env={"WORDS": "$${kept}", "NUMBER": 3, "NOTES": "~/notes", "PROJECT": "${workspace}"},
        files={"read": ["~/notes", "~/sockets"], "write": ["${workspace}"], "sockets": True},
        limits={
            "memory": "300M",
            "cpu": 1.5,
            "tasks": 64,
            "message": "8M",
            "install_timeout": "5m",
            "start_timeout": "45s",
            "call_timeout": "2m",
            "spin_timeout": "5m",
        },
        restart={"burst": 3, "window": "1m", "delay": "50ms", "max_delay": "10s"},
    )
    user.run("allow", "full", "--host", f"localhost:{stored.api.server_port}")
    rules = {"allow": ["e*", "pid"], "deny": ["evaluate"], "ask": ["pid"], "rate": "2/h"}
    user.puppet("ruled", tools=rules)
    user.puppet("risky", trifecta={"private": True, "untrusted": True, "outbound": True})
    user.puppet("always", start="always", share="all")
    user.puppet("off", enabled=False, files={"display": True})
    for era in "legacy", "modern":
        user.puppet(era, options={"revisions": [LEGACY, MODERN]}, protocol=era, share="none")
    user.file("user/src/server/main.py", "")
    user.puppet("watched", watch=["~/src/server"])
    program = user.file("user/tools/bin/on-path", f"#!{PYTHON}\n{PUPPET}")
    program.chmod(0o755)
    user.unit("on-path", command=["on-path"])


def _store_secrets(user, stored):
    source = user.file("user/.config/service/token", SECRETS["FROM_FILE"] + "\n")
    printed = user.file("user/.config/vault/token", SECRETS["FROM_COMMAND"])
    api = f"localhost:{stored.api.server_port}"
    user.puppet(
        "secretive",
        env={"DERIVED": "key=${secret:PLAIN}"},
        secrets={
            "PLAIN": {},
            "BOUND": {"hosts": [api], "header": "X-Own", "query": "key"},
            "IN_FILE": {"as_file": True},
            "FROM_COMMAND": {"command": ["cat", printed], "as_file": True, "lifetime": "1h"},
            "FROM_FILE": {"file": source},
        },
    )
    for name in "PLAIN", "BOUND", "IN_FILE":
        user.run("secret", "set", "secretive", name, stdin=SECRETS[name])
    user.unit(
        "keyed",
        url=stored.keyed.url.replace("http:", "https:"),
        headers={"Authorization": "Bearer ${secret:KEY}"},
        secrets={"KEY": {}},
    )
    user.run("secret", "set", "keyed", "KEY", stdin=REMOTE_KEY)


def _sign_in(user, stored):
    user.unit("signed", url=stored.issuers["signed"].url)
    oauth = {
        "client_id": "my-client",
        "client_secret": "${secret:CLIENT_SECRET}",
        "scopes": ["read", "write"],
        "port": _free_port(),
    }
    user.unit(
        "client", url=stored.issuers["client"].url, oauth=oauth, secrets={"CLIENT_SECRET": {}}
    )
    user.run("secret", "set", "client", "CLIENT_SECRET", stdin=CLIENT_SECRET)
    for name, issuer in stored.issuers.items():
        issuer.tokens = {}
        user.run("login", name)
        assert user.client(name).value("echo")
    metadata = {"metadata_url": f"https://127.0.0.1:{stored.keyed.server_port}/client.json"}
    user.unit("described", url=stored.api.url, oauth=metadata, enabled=False)


def _install_packages(user, stored):
    """Each package is left at 2.0.0, with 1.0.0 kept and 3.0.0 published."""
    registry = stored.registry
    user.file("user/.npmrc", f"registry={registry.url}\n")
    user.file("user/.config/pip/pip.conf", f"[global]\nindex-url = {registry.url}/simple\n")

    def publish(version):
        registry.npm("@demo/server", version)
        registry.wheel("server", version)

    publish("1.0.0")
    user.run("add", "npm", "--yes", "--", "npx", "-y", "@demo/server@latest", "{}")
    user.run("add", "uv", "--yes", "--", "uvx", "server", "{}")
    publish("2.0.0")
    user.run("update")
    publish("3.0.0")


def offer(user, unit, text):
    """Set what a server says from its next start on. Its unit and its code stay the same."""
    item = {"name": "add", "description": text}
    offered = {"tools": [item], "prompts": [item], "instructions": text}
    return user.file(f"user/offers/{unit}/offer.json", json.dumps(offered))


def _pin(user):
    for unit in "approved", "reverted", "held", "changed", "unpinned":
        file = offer(user, unit, FIRST)
        start = {"at_start": f"OPTIONS.update(json.load(open({str(file)!r})))"}
        rules = {"pin": unit != "unpinned"}
        user.puppet(unit, options=start, files={"read": [file.parent]}, tools=rules)
    user.run("reload")
    for unit in "approved", "reverted", "held", "changed", "unpinned":
        assert user.client(unit).value("add")
    for unit, text in ("approved", SUSPECT), ("reverted", SECOND), ("held", SECOND):
        offer(user, unit, text)
        user.run("restart", unit)
        assert user.client(unit).call("add")["isError"]
    user.run("review")
    user.run("approve", "approved")
    user.run("approve", "reverted")


def _save(client, text, tool="evaluate"):
    code = f"open(os.path.expanduser('~/data.txt'), 'w').write({text!r})"
    evaluate(client, code, tool)


def _fill_homes(user, stored):
    user.puppet("home-unit")
    user.puppet("home-stated", home="workspace")
    user.puppet("home-implied", files={"read": ["${workspace}"]})
    user.puppet("home-instance", home="instance")
    user.run("reload")
    for unit in "home-unit", "home-instance":
        _save(user.client(unit), unit)
    for unit in "home-stated", "home-implied":
        for project in stored.project, stored.other_project:
            _save(user.client(unit, "--workspace", project), f"{unit} in {project.name}")


def _quarantine(user):
    user.puppet("crashed", restart={"burst": 0})
    user.run("reload")
    user.client("crashed").call("crash")
    eventually(lambda: user.status("crashed")["state"] == "quarantined")


def _catalogue(user, stored):
    stored.starts = user.file("user/starts/log.txt")
    options = {"at_start": f"print('start', file=open({str(stored.starts)!r}, 'a'), flush=True)"}
    user.puppet("catalogued", options=options, files={"write": [stored.starts.parent]})
    user.run("reload")
    stored.catalogue = user.client("catalogued").request("tools/list")["tools"]
    stored.earlier_starts = len(stored.starts.read_text().split())
    assert stored.catalogue and stored.earlier_starts


def _create_tokens(user, stored):
    def create(*words):
        return user.output("token", "create", *words).strip()

    stored.tokens = {
        "ide": create("ide", "--workspace", stored.project),
        "reviewer": create("reviewer", "--profile", "review"),
        "revoked": create("revoked"),
    }
    user.run("token", "revoke", "revoked")


def _import(user, stored):
    def entry(name):
        arguments = [str(user.script), json.dumps({"name": name})]
        return {"command": PYTHON, "args": arguments, "env": {"API_TOKEN": token_of(name)}}

    def servers(name, key="mcpServers", **layout):
        return json.dumps({key: {name: entry(name)}, "theme": "dark"}, **layout)

    tracker = {
        "type": "http",
        "url": stored.keyed.url.replace("http:", "https:"),
        "headers": {"Authorization": f"Bearer {token_of('tracker')}"},
    }
    claude = {
        "numStartups": 7,
        "mcpServers": {"notes": entry("notes"), "tracker": tracker},
        "projects": {str(stored.project): {"mcpServers": {"local": entry("local")}}},
    }
    texts = {
        ".claude.json": json.dumps(claude, indent=2),
        ".codex/config.toml": (
            f'# Mine\nmodel = "m"\n\n[mcp_servers.tasks]\ncommand = "{PYTHON}"  # why not\n'
            f"args = {json.dumps(entry('tasks')['args'])}\n"
            f'env = {{ API_TOKEN = "{token_of("tasks")}" }}\n\n[other]\na = 1\n'
        ),
        ".gemini/settings.json": servers("clock", indent=4).replace("\n", "\r\n"),
        ".cursor/mcp.json": servers("mail"),
        "src/shop/.mcp.json": servers("build", indent=2) + "\n",
        "src/shop/.vscode/mcp.json": "// Ours\n" + servers("lint", "servers", indent="\t"),
    }
    stored.originals = {}
    for name, text in texts.items():
        stored.originals[user.file(f"user/{name}", text)] = text.encode()

    def networks(*names):
        return [f"--network={name}=none" for name in names]

    user.run("import", "--yes", *networks("notes", "local", "tasks", "clock", "mail"))
    user.run("import", "--yes", "--keep-names", *networks("build", "lint"), cwd=stored.project)
    for file in stored.originals:
        assert b"ghp_" not in file.read_bytes(), f"{file} was not imported"

    stored.entries = {}
    for name, (file, keys) in IMPORTED.items():
        table = _parse(user.user / file)
        for key in keys:
            table = table[key.format(project=stored.project)]
        [(entry_name, written)] = table.items()
        tool = "evaluate" if entry_name == name else f"{name}__evaluate"
        stored.entries[name] = written, tool
        _save(user.start_entry(written, stored.project), name, tool)


def _parse(file):
    text = file.read_text()
    if file.suffix == ".toml":
        return tomllib.loads(text)
    return json.loads(text.removeprefix("// Ours"))


def _fill_audit(user, stored):
    user.puppet("audited", audit={"arguments": True}, tools={"deny": ["pid"]})
    user.run("reload")
    client = user.client("audited", "--workspace", stored.project)
    client.call("echo", said="before")
    client.call("pid")
    eventually(lambda: len(ended_calls(user, "audited")) == 2)
    stored.records = user.audit("audited")


def ended_calls(user, unit):
    return [each for each in user.audit(unit, "--topic", "call") if each["outcome"] != "open"]


def _leave_clients_connected(user, stored):
    """`mcpd connect` loads a part of its code only after much traffic, or when the daemon goes."""
    user.disconnect()
    stored.clients = {}
    for kind, size in ("quiet", 1), ("busy", 1_000_000):
        client = user.client("--workspace", stored.project)
        assert client.value("plain__echo", text="x" * size)
        client.request("ping")
        stored.clients[kind] = client
