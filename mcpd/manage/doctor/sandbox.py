"""Launches sandboxes as the daemon does. Only a real launch shows what the kernel allows."""

import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import trio

from mcpd.base.text import one_line
from mcpd.config.unit import NetworkAccess, Unit
from mcpd.confine.system import SystemPaths
from mcpd.launcher.launch import LaunchContext, LaunchError
from mcpd.launcher.unit_sandbox import UnitSandbox
from mcpd.manage.doctor.verdict import Verdict
from mcpd_sandbox.cgroups import Cgroups

_RUN_TIMEOUT = 60  # seconds
_PYTHON = os.path.realpath(sys.executable)
_GREETING = "hello"
_CONNECT_SCRIPT = (
    "import socket; print(socket.create_connection(('localhost', {})).recv(64).decode())"
)
_NETWORK_FIX = (
    "units without [network] still run; look for a denial with `sudo dmesg | grep -i denied`,"
    " or let your container use setns"
)


async def check_sandbox(system: SystemPaths) -> Verdict:
    try:
        await _expect_greeting(system, NetworkAccess(), "/bin/sh", "-c", f"echo {_GREETING}")
    except LaunchError as error:
        return Verdict.failure(error.cause, error.fix)
    return Verdict("ok", "a program ran in a sandbox")


async def check_network(system: SystemPaths) -> Verdict:
    """Connect from a sandbox to a port on loopback. Nothing leaves the machine."""
    [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
    port = listener.socket.getsockname()[1]
    command = _PYTHON, "-IS", "-c", _CONNECT_SCRIPT.format(port)

    async def greet() -> None:
        async with await listener.accept() as stream:
            await stream.send_all(_GREETING.encode())

    verdict = Verdict("ok", "a program in a sandbox reached the port that it was allowed")
    async with listener, trio.open_nursery() as nursery:
        nursery.start_soon(greet)
        try:
            await _expect_greeting(system, NetworkAccess((f"localhost:{port}",)), *command)
        except LaunchError as error:
            verdict = Verdict.failure(error.cause, _NETWORK_FIX)
        nursery.cancel_scope.cancel()
    return verdict


async def _expect_greeting(system: SystemPaths, network: NetworkAccess, *command: str) -> None:
    """Raise LaunchError unless the command runs and prints the greeting."""
    unit = Unit(tuple(word.replace("${", "$${") for word in command), network=network)
    with tempfile.TemporaryDirectory() as state, tempfile.TemporaryFile() as output:
        # The sandbox's home goes into a temporary state folder.
        scratch = replace(system, paths=replace(system.paths, state=Path(state)))
        launch_context = LaunchContext(lambda: scratch, Cgroups(None))
        unit_sandbox = UnitSandbox(
            "doctor", unit, unit.reach(), None, launch_context, _ignore, _ignore, _ignore
        )
        async with unit_sandbox.running((output.fileno(),) * 3) as sandbox:
            with trio.move_on_after(_RUN_TIMEOUT):
                await sandbox.wait()
        output.seek(0)
        last_line = output.read().decode(errors="replace").strip().rpartition("\n")[2]
    if last_line != _GREETING:
        raise LaunchError(
            f"{command[0]} failed in the sandbox: {one_line(last_line) or 'no output'}"
        )


def _ignore(_: object) -> None:
    pass
