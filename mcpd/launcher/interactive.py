"""Runs a unit's sandbox for a person at a terminal: a shell, or a server's own sign-in."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
import signal
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from pathlib import Path

import msgspec
import trio

from mcpd.config.references import literal, needs_workspace
from mcpd.config.unit import Unit
from mcpd.confine.known import OWN_PROGRAMS
from mcpd.confine.system import SystemPaths
from mcpd.launcher import hints
from mcpd.launcher.launch import LaunchContext, LaunchError, command_context
from mcpd.launcher.unit_sandbox import UnitSandbox
from mcpd.protocol.framing import LineSplitter
from mcpd.protocol.messages import Message, encode_lines, pack
from mcpd.protocol.revisions import LAST_LEGACY, MCPD, envelope
from mcpd.reactor import BufferedDescriptor
from mcpd_sandbox.egress.inbound import forward
from mcpd_sandbox.mounts import File
from mcpd_sandbox.spec import Spec

Say = Callable[[str], None]

_URL = re.compile(rb"""https?://[^\s"'<>\\]+""")
_OPENER = File(OWN_PROGRAMS / "xdg-open", b'#!/bin/sh\necho "$1" >/proc/2/fd/2\n', 0o755)


async def visit(
    system: SystemPaths,
    name: str,
    unit: Unit,
    workspace: Path | None,
    say: Say,
    work: Callable[[InteractiveSandbox], Awaitable[int]],
) -> int:
    """Run `work` and return its status. SIGHUP and SIGTERM end it cleanly. Raises LaunchError."""
    with (
        trio.open_signal_receiver(signal.SIGHUP, signal.SIGTERM) as signals,
        trio.CancelScope() as scope,
    ):

        async def cancel_on_signal() -> None:
            await anext(signals)
            scope.cancel()

        trio.lowlevel.spawn_system_task(cancel_on_signal)
        async with command_context(system) as launch_context:
            return await work(InteractiveSandbox(name, unit, workspace, launch_context, say))
    return 1


class InteractiveSandbox:
    def __init__(
        self, name: str, unit: Unit, workspace: Path | None, launch_context: LaunchContext, say: Say
    ) -> None:
        self._name = name
        self._unit = unit
        self._workspace = workspace
        self._context = launch_context
        self._say = say
        self._said: set[str] = set()

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._say(text)

    def _sandbox_for(self, unit: Unit) -> UnitSandbox:
        return UnitSandbox(
            self._name,
            unit,
            unit.reach(),
            self._workspace if needs_workspace(unit) else None,
            self._context,
            self._say,
            lambda refusal: self._say_once(f"mcpd: {hints.for_refusal(self._name, refusal)}"),
            lambda hint: self._say_once(f"mcpd: {hint}"),
            project=self._workspace,
        )

    async def shell(self, command: Sequence[str]) -> int:
        """Run `command` in place of the unit's, and return its exit status."""

        def with_command(spec: Spec) -> Spec:
            return dataclasses.replace(spec, command=command)

        async with self._sandbox_for(self._unit).running((0, 1, 2), with_command) as sandbox:
            # The sandbox has a session of its own, so the terminal's Ctrl-C arrives here.
            with trio.open_signal_receiver(signal.SIGINT) as interrupts:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(_forward_signals, interrupts, sandbox.pid)
                    status = await sandbox.wait()
                    nursery.cancel_scope.cancel()
            sandbox.request.network.look_for_refusals()
            sandbox.look_for_file_refusals()
        return status

    async def login(self, port: int, arguments: Sequence[str], tool: str | None) -> int:
        """Run the server with `port` forwarded to it, until it ends or the user interrupts."""
        command = (*self._unit.command, *map(literal, arguments))
        unit_sandbox = self._sandbox_for(msgspec.structs.replace(self._unit, command=command))
        try:
            listeners = await trio.open_tcp_listeners(port, host="localhost")
        except OSError as error:
            raise LaunchError(f"cannot listen on port {port}: {error.strerror}") from None
        stdin, their_stdin = socket.socketpair()
        stdin.sendall(_first_messages(self._unit, tool))
        output, their_output = os.pipe()
        os.set_blocking(output, False)
        lines = LineSplitter(1 << 20)
        status = 0

        def on_output(chunk: bytes) -> None:
            for line in lines.feed(chunk):
                self._show_output(unit_sandbox.redactor(line))

        streams = their_stdin.fileno(), their_output, their_output
        async with unit_sandbox.running(streams, _with_opener) as sandbox:
            self._say(
                f"Forwarding port {port} to {self._name}. Press Ctrl-C when you have signed in."
            )
            with (
                BufferedDescriptor(output, on_output) as reader,
                trio.open_signal_receiver(signal.SIGINT) as interrupts,
            ):
                async with trio.open_nursery() as nursery:

                    async def until_exit() -> None:
                        nonlocal status
                        status = await sandbox.wait()
                        reader.read()
                        await trio.sleep(0.1)  # Its last page is still on the way to the browser.
                        nursery.cancel_scope.cancel()

                    nursery.start_soon(forward, listeners, sandbox.request.network.namespace, port)
                    nursery.start_soon(until_exit)
                    await anext(interrupts)
                    nursery.cancel_scope.cancel()
        return status

    def _show_output(self, line: bytes) -> None:
        if b'"jsonrpc"' not in line:
            self._say(f"  | {line.decode(errors='replace')}")
        unescaped = line.replace(b"\\u0026", b"&").replace(b"\\/", b"/")
        for url in _URL.findall(unescaped):
            self._say_once(f"Open in your browser: {url.decode(errors='replace')}")


async def _forward_signals(signals: AsyncIterator[int], pid: int) -> None:
    async for number in signals:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(os.getpgid(pid), number)


def _with_opener(spec: Spec) -> Spec:
    """A browser cannot start in a sandbox, so add an xdg-open that prints the address."""
    path = f"{_OPENER.path.parent}:{spec.environment['PATH']}"
    environment = {**spec.environment, "PATH": path, "BROWSER": str(_OPENER.path)}
    return dataclasses.replace(spec, environment=environment, mounts=[*spec.mounts, _OPENER])


def _first_messages(unit: Unit, tool: str | None) -> bytes:
    """Return what a client would send first, since many servers start their sign-in only then."""
    call = pack(name=tool, arguments={}) if tool else {}
    method = "tools/call" if tool else "tools/list"
    if unit.protocol == "modern":
        return encode_lines([Message(1, method, call | pack(_meta=envelope({})))])
    hello = pack(protocolVersion=LAST_LEGACY, capabilities={}, clientInfo=MCPD)
    initialized = Message(method="notifications/initialized")
    return encode_lines([Message(1, "initialize", hello), initialized, Message(2, method, call)])
