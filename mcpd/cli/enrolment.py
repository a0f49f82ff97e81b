"""Puts a drafted unit in place and proves that it starts, or takes a unit away."""

import contextlib
import os
import shlex
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import click
import trio

from mcpd.base import files
from mcpd.base.errors import Code, McpdError
from mcpd.base.json_store import StoreError
from mcpd.base.paths import Paths
from mcpd.base.text import one_line
from mcpd.cli.output import reviews, terminal
from mcpd.cli.output.printing import say, tell
from mcpd.config import amend
from mcpd.config.document import ConfigError
from mcpd.config.load import load_unit, unit_files
from mcpd.config.references import project_of
from mcpd.config.unit import Unit
from mcpd.confine.exposure import exposure
from mcpd.confine.runtime import invocation_of
from mcpd.confine.system import ConfinementError
from mcpd.confine.workspace import guessed
from mcpd.launcher.homes import workspace_label
from mcpd.launcher.installer import Installer
from mcpd.loader.snapshot import load_snapshot
from mcpd.manage import daemon_control
from mcpd.manage.daemon_client import control_if_running, mcp_request
from mcpd.manage.drafting.draft import Draft, Questions
from mcpd.packages.archived import archived_server
from mcpd.packages.launchers import Package
from mcpd.packages.registries import InstallError
from mcpd.packages.store import PackageStore
from mcpd.secrets.store import SecretError, SecretStore


class SignIn(NamedTuple):
    """A remote server lists nothing before one. Its unit is kept, since `mcpd login` needs it."""

    advice: str


class Prompts(Questions):
    """Asks the user. Where the input has ended, the answer is the default."""

    def __init__(self, server: str = "") -> None:
        self._lead = one_line(server) + ": " if server else ""

    def about(self, server: str) -> Questions:
        return Prompts(server)

    def confirm(self, question: str) -> bool:
        return self._ask(f"{question} [y/N]").lower() in ("y", "yes")

    def text(self, question: str, default: str = "") -> str:
        return self._ask(f"{question} [{default}]" if default else question) or default

    def secret(self, question: str) -> str:
        return self._ask(question, hidden=True)

    def _ask(self, question: str, *, hidden: bool = False) -> str:
        text = self._lead + one_line(question)
        if not sys.stdin.isatty():
            say(text, err=True)
            return sys.stdin.readline().strip()
        return str(click.prompt(text, "", hide_input=hidden, show_default=False)).strip()


def say_fact(label: str, value: str) -> None:
    """Never cut short: the user may be about to agree to it."""
    terminal.show(
        terminal.folded(f"{label:>9}: {one_line(value, len(value) * 6)}", indent=" " * 11)
    )


def show_reach(paths: Paths, name: str, draft: Draft) -> None:
    """What the unit would run and be given, in the words of `mcpd explain`. Raises McpdError."""
    try:
        unit = amend.unit_of(name, draft.text.encode())
    except ConfigError as invalid:
        raise McpdError(f"{invalid.problems[0].cause}; fix: {invalid.problems[0].fix}") from invalid
    if unit.command:
        say_fact("Runs", shlex.join(unit.command))
    for variable, value in unit.env.items():
        say_fact("Variable", f"{variable}={value}")
    for header, value in unit.headers.items():
        say_fact("Header", f"{header}: {value}")
    for fact in exposure(unit, load_snapshot(paths).system):
        say_fact(fact.topic, fact.text + (f". Risky: {fact.risk}" if fact.risk else ""))
    for note in draft.notes:
        say_fact("Note", note)
    server = archived_server(unit.command)
    if server:
        say_fact("Warning", server.warning)
        say_fact("To move", server.move(name))


@contextlib.contextmanager
def installer(paths: Paths, unit: Unit, package: Package) -> Iterator[Installer]:
    """One that shows its progress. Raises McpdError."""

    def progress(line: str) -> None:
        if sys.stderr.isatty():
            width = shutil.get_terminal_size().columns - 1
            click.echo(f"\r\x1b[K{one_line(f'  {line}', width)}", nl=False, err=True)

    made = Installer(unit, package, load_snapshot(paths).system, progress)
    try:
        yield made
    except InstallError as error:
        raise McpdError(str(error)) from error
    finally:
        if sys.stderr.isatty():
            click.echo("\r\x1b[K", nl=False, err=True)
    if made.warning:
        tell(one_line(f"Warning: {made.warning}"), err=True)


def enrol(paths: Paths, name: str, draft: Draft, workspace: Path | None) -> list[str] | SignIn:
    """Write the unit and try it. Raises McpdError, having taken back all that it wrote."""
    file, store = paths.units / f"{name}.toml", SecretStore(paths)
    with contextlib.ExitStack() as undo:
        try:
            kept = store.all().get(name, {})
            for secret, value in draft.secrets.items():
                if secret in kept:
                    undo.callback(store.set, name, secret, store.get(name, secret))
                store.set(name, secret, value)
                if secret not in kept:
                    undo.callback(store.remove, name, secret)
        except SecretError as error:
            raise McpdError(str(error)) from error
        homes = paths.state / "homes" / name
        if not homes.exists():
            undo.callback(files.remove_tree, homes)
        for inner, source in draft.data.items():
            if not os.path.lexists(copy := homes / workspace_label(None) / inner):
                files.replace(copy, source.read_bytes())
        shutil.rmtree(paths.catalogues(name), ignore_errors=True)
        files.replace(file, draft.text.encode())
        for record in paths.pins(name), paths.first_sight(name):
            if not record.exists():
                undo.callback(record.unlink, missing_ok=True)
        undo.callback(notify_daemon, paths)
        undo.callback(file.unlink)
        tools = trial(paths, name, workspace)
        undo.pop_all()
    [status] = daemon_control.status(paths, name).units
    if status.held or status.flagged or status.pins_problem:
        reviews.offer(*daemon_control.review(paths, name, "person"))
    return tools


def trial(paths: Paths, name: str, workspace: Path | None) -> list[str] | SignIn:
    """Install the unit's package, and have the daemon list its tools. Raises McpdError."""
    try:
        unit, _ = load_unit(paths.units / f"{name}.toml")
        invocation = invocation_of(unit.command)
        lock = invocation and PackageStore(paths, invocation.package).read()
    except (ConfigError, ConfinementError, StoreError) as error:
        raise McpdError(str(error)) from error
    if invocation and not lock:
        say(f"Installing {invocation.package.name}...", err=True)
        with installer(paths, unit, invocation.package) as installing:
            trio.run(installing.ensure)
    with tempfile.TemporaryDirectory(prefix="mcpd-trial-") as scratch:
        here = workspace or guessed(os.getcwd(), paths.user.resolve())
        if here is None or (_needs_repository(unit) and not (here / ".git").exists()):
            here = _empty_project(Path(scratch))
        project = project_of(unit, paths.user)
        if project and not here.is_relative_to(project):
            here = project
        while True:
            listed = mcp_request(paths, {"unit": name}, str(here), "tools/list")
            obstacle = listed.get("_meta", {}).get("mcpd/unlisted", {}).get(name)
            if obstacle is None:
                return [tool["name"] for tool in listed["tools"]]
            code = listed["_meta"].get("mcpd/unlistedCodes", {}).get(name)
            if code == Code.NEEDS_SIGN_IN:
                return SignIn(obstacle)
            if code != Code.STILL_STARTING:
                raise McpdError(obstacle)
            time.sleep(0.1)


def _needs_repository(unit: Unit) -> bool:
    return "${workspace}/.git" in (*unit.files.read, *unit.files.write)


def _empty_project(folder: Path) -> Path:
    """With the least that git takes for a repository."""
    for part in "objects", "refs":
        (folder / ".git" / part).mkdir(parents=True)
    (folder / ".git/HEAD").write_text("ref: refs/heads/main\n")
    return folder


def has_data(paths: Paths, name: str) -> bool:
    kept = paths.state / "homes" / name, paths.pins(name), paths.first_sight(name)
    return any(each.exists() for each in kept) or name in SecretStore(paths).all()


def dismiss(paths: Paths, name: str, *, purge: bool) -> None:
    """Raises McpdError."""
    packages = {unit: package for unit, (_, package) in packaged_units(paths).items()}
    notify_daemon(paths, "stop", unit=name)
    (paths.units / f"{name}.toml").unlink(missing_ok=True)
    notify_daemon(paths)
    shutil.rmtree(paths.catalogues(name), ignore_errors=True)
    if not purge:
        return
    files.remove_tree(paths.state / "homes" / name)
    paths.pins(name).unlink(missing_ok=True)
    paths.first_sight(name).unlink(missing_ok=True)
    for log in paths.logs.glob(f"{name}.log*"):
        log.unlink()
    if (package := packages.pop(name, None)) and package not in packages.values():
        files.remove_tree(PackageStore(paths, package).folder)
    try:
        for secret in SecretStore(paths).all().get(name, {}):
            SecretStore(paths).remove(name, secret)
    except SecretError as error:
        raise McpdError(str(error)) from error


def packaged_units(paths: Paths) -> dict[str, tuple[Unit, Package]]:
    """Also those that cannot start, which still have a claim on their package."""
    found = {}
    for name, file in unit_files(paths).items():
        with contextlib.suppress(ConfigError, ConfinementError):
            unit, _ = load_unit(file)
            if invocation := invocation_of(unit.command):
                found[name] = unit, invocation.package
    return found


def notify_daemon(paths: Paths, verb: str = "reload", **params: object) -> None:
    """If one is running. What it makes of the request changes nothing for the caller."""
    with contextlib.suppress(McpdError):
        control_if_running(paths, verb, **params)
