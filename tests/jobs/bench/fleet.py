"""This measures PSS in MiB for 4 clients with 5 real servers, one of which is never shared."""

import contextlib
import itertools
import os
import subprocess
import sys
import time
import tomllib
from pathlib import Path

from mcpd.manage.drafting.presets import all_presets
from tests.jobs.bench import installing, links, probes, tables
from tests.jobs.bench.rounds import afresh

ROUNDS = 1
CLIENTS = 4
OWN = "each client's own, by npx and uvx"
BUSY, IDLE = "all in use", "none in use"
STORE = installing.PEERS / "servers"
# Each server has a tool, its arguments, and something that it must answer.
CALLS = {
    "everything": ("echo", {"message": "hello"}, "hello"),
    "filesystem": ("list_allowed_directories", {}, "project"),
    "memory": ("read_graph", {}, "entities"),
    "time": ("get_current_time", {"timezone": "UTC"}, "UTC"),
    "git": ("git_status", {"repo_path": "{project}"}, "No commits yet"),
}


@contextlib.contextmanager
def workplace(is_offline=True):
    """Make a home with a project, this user's registry settings, and earlier runs' packages."""
    with links.scratch() as home:
        inherited = {name: value for name, value in os.environ.items() if "XDG_" not in name}
        home.environment = inherited | home.environment
        home.environment |= {
            "PATH": f"{installing.PATH}:{Path(sys.executable).parent}",
            "npm_config_cache": str(STORE / "npm"),
            "npm_config_update_notifier": "false",
            "UV_CACHE_DIR": str(STORE / "uv"),
        }
        if is_offline:
            home.environment |= {"npm_config_offline": "true", "UV_OFFLINE": "1"}
        for name in ".npmrc", ".config/pip/pip.conf", ".config/uv/uv.toml":
            if (Path.home() / name).exists():
                home.file(f"user/{name}", (Path.home() / name).read_text())
        (home.folder("mcpd/state") / "packages").symlink_to(STORE / "packages")
        subprocess.run(["git", "init", "--quiet", project := home.user / "project"], check=True)
        yield home, str(project)


def weigh(pairs, project, *other_pids):
    """Measure before and after one call for each (unit, link)."""

    def total():
        time.sleep(2)
        return probes.pss(probes.family(*other_pids, *(link.pid for _, link in pairs)))

    before = total()
    for unit, link in pairs:
        tool, arguments, expected = CALLS[unit]
        filled = {name: value.format(project=project) for name, value in arguments.items()}
        assert expected in link.call(tool, **filled)
    return {IDLE: before, BUSY: total()}


def own(clients=CLIENTS, is_offline=True):
    with workplace(is_offline) as (home, project), contextlib.ExitStack() as stack:
        servers = []
        for unit in [*CALLS] * clients:
            command = tomllib.loads(all_presets()[unit].text)["command"]
            folders = [project] if unit == "filesystem" else []
            servers.append((unit, stack.enter_context(links.stdio(home, [*command, *folders]))))
        return weigh(servers, project)


def mcpd(is_offline=True):
    with workplace(is_offline) as (home, project), contextlib.ExitStack() as stack:
        for unit in CALLS:
            grant = ["--read", project] if unit in ("filesystem", "git") else []
            home.run("add", unit, "--yes", *grant, timeout=600)
        home.run("shutdown")
        clients = [stack.enter_context(links.connect(home)) for _ in range(CLIENTS)]
        return weigh(list(itertools.product(CALLS, clients)), project, home.daemon().pid)


def install():
    """Run each side once with the network, so that both can then be measured without it."""

    def fill(folder, _):
        (folder / "packages").mkdir(0o700, parents=True)
        with links.reply_timeout(600):
            own(1, is_offline=False)
            mcpd(is_offline=False)

    installing.once(STORE, fill, CALLS)


def run(bench):
    figures = bench.medians({OWN: afresh(own), "mcpd": afresh(mcpd)})
    tables.show(figures)
    tables.verdicts(
        tables.against(figures, "mcpd", BUSY, [OWN], 4),
        tables.against(figures, "mcpd", IDLE, [OWN], 20),
    )
