"""PSS in MiB of all processes, for 4 hosts with 5 real servers. One of those is never shared."""

import contextlib
import os
import subprocess
import sys
import time
import tomllib
from pathlib import Path

from mcpd.drafting.ready import ready_units
from tests.bench import installing, links, probes, tables
from tests.bench.rounds import afresh

ROUNDS = 1
HOSTS = 4
OWN, BUSY, IDLE = "each host's own, by npx and uvx", "mcpd, all in use", "mcpd, none in use"
PSS = "PSS"
STORE = installing.PEERS / "servers"
# Each with a tool, its arguments, and something that it must answer.
CALLS = {
    "everything": ("echo", {"message": "hello"}, "hello"),
    "filesystem": ("list_allowed_directories", {}, "project"),
    "memory": ("read_graph", {}, "entities"),
    "time": ("get_current_time", {"timezone": "UTC"}, "UTC"),
    "git": ("git_status", {"repo_path": "{project}"}, "No commits yet"),
}


@contextlib.contextmanager
def workplace(is_offline=True):
    """A home with a project, this user's registry settings, and the packages from earlier runs."""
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


def use(link, unit, project):
    tool, arguments, expected = CALLS[unit]
    filled = {name: value.format(project=project) for name, value in arguments.items()}
    assert expected in link.call(tool, **filled)


def weigh(*pids):
    time.sleep(2)
    processes = probes.family(*pids)
    return {PSS: probes.pss(processes), "processes": len(processes)}


def own(hosts=HOSTS, is_offline=True):
    with workplace(is_offline) as (home, project), contextlib.ExitStack() as stack:
        pids = []
        for unit in [*CALLS] * hosts:
            command = tomllib.loads(ready_units()[unit].text)["command"]
            folders = [project] if unit == "filesystem" else []
            link = stack.enter_context(links.stdio(home, [*command, *folders]))
            use(link, unit, project)
            pids.append(link.pid)
        return weigh(*pids)


def mcpd(in_use, is_offline=True):
    with workplace(is_offline) as (home, project), contextlib.ExitStack() as stack:
        for unit in CALLS:
            grant = ["--read", project] if unit in ("filesystem", "git") else []
            home.run("add", unit, "--yes", *grant, timeout=600)
        home.run("shutdown")
        hosts = [stack.enter_context(links.connect(home)) for _ in range(HOSTS)]
        for link in hosts:
            assert {name.partition("__")[0] for name in link.names} == CALLS.keys()
            for unit in in_use:
                use(link, unit, project)
        return weigh(home.daemon().pid, *(link.pid for link in hosts))


def install():
    """Run each side once with the network, so that both can then be measured without it."""

    def fill(folder, _):
        (folder / "packages").mkdir(0o700, parents=True)
        with links.patience(600):
            own(1, is_offline=False)
            mcpd([], is_offline=False)

    installing.once(STORE, fill, CALLS)


def run(bench):
    figures = bench.medians({OWN: afresh(own), BUSY: afresh(mcpd, CALLS), IDLE: afresh(mcpd, [])})
    tables.show(figures)
    tables.verdicts(
        tables.against(figures, BUSY, PSS, [OWN], 4), tables.against(figures, IDLE, PSS, [OWN], 20)
    )
