"""Writes a drafted unit, and keeps it only if its server starts. Add and import share this.

1. Secrets and data are stored before the unit file, because the daemon may start the server as
   soon as that file exists.
2. Each step registers how to undo it. If the test start fails, or the user interrupts it, the
   steps are undone in reverse order.
3. Undoing deletes only what this run created. The data of an earlier unit of the same name stays.
   So does the log, which says why the start failed.
4. If the user grants what the test start lacked, all is undone and done again. So no pin and no
   private data stays from a server that ran without its real data.
"""

import contextlib
import os
import shlex
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

import trio

from mcpd.approvals.grants import is_covered, own_grants
from mcpd.base import files
from mcpd.base.address import NoDaemonError
from mcpd.base.errors import Code, McpdError
from mcpd.base.paths import Paths
from mcpd.base.text import one_line
from mcpd.config.load import load_unit
from mcpd.config.references import project_of
from mcpd.config.unit import Unit
from mcpd.confine.runtime import invocation_of
from mcpd.confine.workspace import guessed
from mcpd.launcher.homes import workspace_label
from mcpd.manage import daemon_client, daemon_control, first_review
from mcpd.manage.daemon_client import Json
from mcpd.manage.drafting.draft import Draft
from mcpd.manage.interaction import Questions, Reporter
from mcpd.manage.start_questions import StartQuestions, describe
from mcpd.manage.unit_packages import PackagedUnit, open_installer
from mcpd.manage.unit_state import delete_all, notify_daemon
from mcpd.packages.store import PackageStore
from mcpd.policy.needs import Need
from mcpd.secrets.store import SecretStore

_POLL_INTERVAL = 0.1  # seconds


class NeedsSignIn(NamedTuple):
    """The remote server lists no tools before a sign-in. Its unit is kept for `mcpd login`."""

    advice: str


class _TestStart(NamedTuple):
    outcome: list[Json] | NeedsSignIn | McpdError
    needs: list[Need]  # The server looked for these paths, and lacked them.
    project: Path | None  # None if it started in a scratch folder.

    @property
    def tools(self) -> list[Json] | None:
        if isinstance(self.outcome, McpdError):
            return None
        return [] if isinstance(self.outcome, NeedsSignIn) else self.outcome


def create_unit(
    paths: Paths,
    name: str,
    draft: Draft,
    workspace: Path | None,
    questions: Questions,
    reporter: Reporter,
    *,
    is_untrusted: bool = False,
) -> list[str] | NeedsSignIn:
    """Write the unit, start it, and return the names of its tools. Raises McpdError."""
    # The file of an earlier unit of this name may have been deleted by hand.
    delete_all(paths.derived_files(name))
    offers = StartQuestions(draft, paths.user, questions, is_untrusted=is_untrusted)
    offers.before_start(workspace)
    while True:
        with contextlib.ExitStack() as undo:
            _write(paths, name, draft, undo)
            start = _test_start(paths, name, workspace, reporter)
            if offers.after_start(start.project, start.needs, start.tools):
                continue
            tools = _conclude(name, start, reporter)
            undo.pop_all()
            break
    for login in offers.unanswered_logins():
        allow = shlex.join(["mcpd", "allow", name, "--read", login.subject])
        reporter.say(f"The variables of {name} point to a login. To grant that, run: {allow}")
    unit, _ = load_unit(paths.unit_file(name))
    is_unstable = False
    if unit.command and unit.is_pinned:
        restart = partial(try_start, paths, name, workspace, reporter, is_repeated=True)
        is_unstable = first_review.changes_at_each_start(paths, name, restart, reporter)
    first_review.offer_review(paths, name, questions, reporter, is_unstable=is_unstable)
    return tools


def _write(paths: Paths, name: str, draft: Draft, undo: contextlib.ExitStack) -> None:
    _store_secrets(SecretStore(paths), name, draft.secrets, undo)
    created = [path for path in paths.inherited_files(name) if not os.path.lexists(path)]
    undo.callback(delete_all, created + paths.derived_files(name))
    _copy_data(paths, name, draft.data)
    _create_missing(draft, undo)
    files.replace(paths.unit_file(name), draft.text.encode())
    undo.callback(notify_daemon, paths, "reload")
    undo.callback(paths.unit_file(name).unlink)


def _store_secrets(
    store: SecretStore, unit: str, secrets: dict[str, str], undo: contextlib.ExitStack
) -> None:
    earlier = store.all().get(unit, {})
    for name, value in secrets.items():
        if name in earlier:
            undo.callback(store.set, unit, name, store.get(unit, name))
            store.set(unit, name, value)
        else:
            store.set(unit, name, value)
            undo.callback(store.remove, unit, name)


def _copy_data(paths: Paths, unit: str, data: dict[str, Path]) -> None:
    home = paths.unit_homes(unit) / workspace_label(None)
    for name, source in data.items():
        if not os.path.lexists(home / name):
            files.replace(home / name, source.read_bytes())


def _create_missing(draft: Draft, undo: contextlib.ExitStack) -> None:
    parents = [file.parent for file in draft.new_files]
    try:
        for folder in (*draft.new_folders, *parents):
            for each in (*reversed(folder.parents), folder):
                if not each.exists():
                    each.mkdir()
                    undo.callback(_remove_if_empty, each)
        for file in draft.new_files:
            if not file.exists():
                file.touch(0o600, exist_ok=False)
                undo.callback(_remove_if_empty, file)
    except OSError as error:
        raise McpdError(f"cannot create {error.filename}: {error.strerror}") from error


def _remove_if_empty(path: Path) -> None:
    with contextlib.suppress(OSError):
        if path.is_dir():
            path.rmdir()
        elif path.stat().st_size == 0:
            path.unlink()


def try_start(
    paths: Paths,
    name: str,
    workspace: Path | None,
    reporter: Reporter,
    *,
    is_repeated: bool = False,
) -> list[str] | NeedsSignIn:
    """Install the unit's package, and have the daemon list its tools. Raises McpdError."""
    start = _test_start(paths, name, workspace, reporter)
    if is_repeated:  # The user has heard what it lacks.
        start = start._replace(needs=[])
    return _conclude(name, start, reporter)


def _test_start(paths: Paths, name: str, wanted: Path | None, reporter: Reporter) -> _TestStart:
    unit, _ = load_unit(paths.unit_file(name))
    _install_package(paths, unit, reporter)
    outcome: list[Json] | NeedsSignIn | McpdError
    with tempfile.TemporaryDirectory(prefix="mcpd-test-start-") as folder:
        scratch = Path(folder).resolve()
        workspace = _choose_workspace(paths, unit, wanted, scratch)
        try:
            outcome = _list_tools(paths, name, workspace)
        except NoDaemonError:
            raise
        except McpdError as error:
            outcome = error
    # The queue may still hold a request from an earlier start, which lacked what is now granted.
    granted = [*own_grants(unit, paths.user, workspace), Need("write", str(scratch))]
    needs = [need for need in _lacking_paths(paths, name) if not is_covered(need, granted)]
    return _TestStart(outcome, needs, None if workspace == scratch else workspace)


def _lacking_paths(paths: Paths, name: str) -> list[Need]:
    needs = []
    for request in daemon_control.waiting_requests(paths, name):
        if request.kind in ("read", "write"):
            kind: Literal["read", "write"] = "write" if request.kind == "write" else "read"
            needs.append(Need(kind, request.subject, "always" in request.answers, request.risk))
    return list(dict.fromkeys(needs))


def _conclude(name: str, start: _TestStart, reporter: Reporter) -> list[str] | NeedsSignIn:
    """Say what the server lacked, and return its tools' names. Raises McpdError."""
    outcome = start.outcome
    if isinstance(outcome, McpdError) and start.needs:
        lacking = one_line(", ".join(need.subject for need in start.needs))
        fix = "if you trust it, declare it with `mcpd add` in a terminal, which offers that"
        raise McpdError(f"it looked for {lacking}, which is not granted; {outcome.cause}", fix)
    if isinstance(outcome, McpdError):
        raise outcome
    for line in describe(name, start.needs):
        reporter.say(line)
    return outcome if isinstance(outcome, NeedsSignIn) else [tool["name"] for tool in outcome]


def _install_package(paths: Paths, unit: Unit, reporter: Reporter) -> None:
    invocation = invocation_of(unit.command)
    if invocation is None or PackageStore(paths, invocation.package).read():
        return
    reporter.warn(f"Installing {invocation.package.name}...")
    with open_installer(paths, PackagedUnit(unit, invocation.package), reporter) as installer:
        trio.run(installer.ensure)


def _choose_workspace(paths: Paths, unit: Unit, wanted: Path | None, scratch: Path) -> Path:
    """Choose a folder in which the unit can start, wherever the user ran the command."""
    workspace = wanted or guessed(os.getcwd(), paths.user.resolve())
    needs_repository = "${workspace}/.git" in (*unit.files.read, *unit.files.write)
    if workspace is None or (needs_repository and not (workspace / ".git").exists()):
        _make_empty_repository(scratch)
        workspace = scratch
    project = project_of(unit, paths.user)
    if project and not workspace.is_relative_to(project):
        return project
    return workspace


def _make_empty_repository(folder: Path) -> None:
    """Create the fewest files that git accepts as a repository."""
    for part in "objects", "refs":
        (folder / ".git" / part).mkdir(parents=True)
    (folder / ".git/HEAD").write_text("ref: refs/heads/main\n")


def _list_tools(paths: Paths, name: str, workspace: Path) -> list[Json] | NeedsSignIn:
    while True:
        result = daemon_client.mcp_request(paths, {"unit": name}, str(workspace), "tools/list")
        meta = result.get("_meta", {})
        reason = meta.get("mcpd/unlisted", {}).get(name)
        if reason is None:
            return list(result["tools"])
        code = meta.get("mcpd/unlistedCodes", {}).get(name)
        if code == Code.NEEDS_SIGN_IN:
            return NeedsSignIn(reason)
        if code != Code.STILL_STARTING:
            raise McpdError(reason)
        time.sleep(_POLL_INTERVAL)
