"""The unix socket: MCP as on stdio, one message a line.

A connection's first line may instead be `mcpd/attach`, which chooses a view and a workspace, or
a control request. Later lines cannot, so nothing that a host relays can control the daemon.
"""

import functools
import os
import select
import socket
from collections.abc import Callable

import msgspec
import trio

from mcpd.base.address import peer_uid
from mcpd.confine import workspace
from mcpd.daemon.control import Control
from mcpd.daemon.peer import Peer
from mcpd.protocol import parsing
from mcpd.protocol.framing import MAX_CLIENT_MESSAGE, TOO_LARGE, LineSplitter, Oversized, guess_id
from mcpd.protocol.messages import (
    INVALID_PARAMS,
    INVALID_REQUEST,
    Fields,
    Message,
    RpcError,
    encode_lines,
    get,
    pack,
)
from mcpd.router import dispatch
from mcpd.router.background import as_rpc_error
from mcpd.router.caller import Caller, View
from mcpd.router.session import Session
from mcpd.router.subscriptions import LISTS

_CACHE_TIMEOUT = 1


async def serve_connection(control: Control, connection: socket.socket) -> None:
    if peer_uid(connection) == os.getuid():
        await control.reloader.refresh()
        await _Connection(control, connection).run()


class _Connection:
    def __init__(self, control: Control, connection: socket.socket) -> None:
        self._control = control
        self._router = control.router
        self._peer = Peer(connection, self._on_chunk)
        self._write = self._peer.wire.send
        self._lines = LineSplitter(MAX_CLIENT_MESSAGE)
        self._session = Session(Caller(View()), self)
        self._on_message: Callable[[Message], None] = self._on_first_message
        self._command: Message | None = None

    def send(self, message: Message) -> None:
        self._write(encode_lines((message,)))

    def abandon(self) -> None:
        pass

    async def run(self) -> None:
        try:
            with self._peer.running():
                await self._peer.wire.ended()
                self._on_chunk(b"\n")  # the last line may lack one
                # A sender that gave up has told its user that the command failed.
                if self._command and not self._has_hung_up():
                    await self._obey(self._command)
                await self._finish_open_requests()
        finally:
            self._session.close()
            self._router.dismiss(self._session.caller)

    async def _obey(self, command: Message) -> None:
        try:
            result = await self._control.perform(command.method or "", command.params or {})
            self.send(Message(command.id, result=pack(**result)))
        except Exception as error:
            self.send(Message(command.id, error=as_rpc_error(error).fields()))

    async def _finish_open_requests(self) -> None:
        """A peer that has closed only its own half, as in a shell pipeline, wants its answers."""
        self._session.give_up_asking()
        while not self._has_hung_up() and (self._peer.wire.queue or self._has_work()):
            await trio.sleep(0.02)

    def _has_hung_up(self) -> bool:
        hangup = select.poll()
        hangup.register(self._peer.connection, select.POLLHUP)
        return bool(hangup.poll(0))

    def _has_work(self) -> bool:
        return any(each.method != "subscriptions/listen" for each in self._session.open.values())

    def _on_chunk(self, chunk: bytes) -> None:
        for line in self._lines.feed(chunk):
            if not line or line.isspace():
                continue
            try:
                message = parsing.from_client(line)
            except RpcError as error:
                self._on_other_line(line, error)
            else:
                self._on_message(message)

    def _on_other_line(self, line: bytes, error: RpcError) -> None:
        try:
            if isinstance(line, Oversized):
                raise RpcError(INVALID_REQUEST, TOO_LARGE, ident=guess_id(line))
            if (batch := parsing.split_batch(line)) is not None:
                dispatch.receive_batch(self._router, self._session, batch, self, self._on_batch)
            else:
                raise error
        except RpcError as refusal:
            self._session.on_unreadable(refusal)
            self.send(refusal.response())

    def _on_batch(self, responses: list[Message]) -> None:
        if responses:
            self._write(encode_lines((responses,)))

    def _on_first_message(self, message: Message) -> None:
        self._on_message = lambda message: None  # unless the caller is admitted
        if message.method == "mcpd/attach":
            self._attach(message)
        elif (message.method or "").startswith("mcpd/"):
            self._command = message
            self._peer.shut(socket.SHUT_RD)
        else:
            self._admit()
            self._on_message(message)

    def _admit(self) -> None:
        self._router.admit(self._session.caller)
        self._on_message = functools.partial(dispatch.receive, self._router, self._session, self)

    def _attach(self, hello: Message) -> None:
        params, caller = hello.params or {}, self._session.caller
        caller.view = View(get(params, "unit", str), get(params, "profile", str))
        resumed = get(params, "resume", list[str])
        try:
            if resumed is None:  # a host that is connected already stays, even if its unit has gone
                self._router.check(caller.view)
            self._choose_workspace(params, caller, strict=resumed is None)
        except RpcError as error:
            self.send(Message(hello.id, error=error.fields()))
            self._peer.shut(socket.SHUT_RD)
            return
        self._admit()
        self.send(Message(hello.id, result={}))
        if resumed is not None:
            caller.has_past = True
            self._resume(resumed)

    def _choose_workspace(self, params: Fields, caller: Caller, *, strict: bool) -> None:
        user = self._router.user_home
        if (chosen := get(params, "workspace", str)) is not None:
            try:
                writers = self._router.registry.snapshot.system.writers
                caller.workspace = workspace.chosen(chosen, writers)
            except ValueError as error:
                if strict:
                    raise RpcError(INVALID_PARAMS, str(error)) from None
            return
        caller.workspace = workspace.offered(
            get(params, "project", str), self._router.registry.snapshot.system.writers
        )
        if caller.workspace is None:
            caller.workspace = workspace.guessed(get(params, "cwd", str), user)
            caller.may_ask_roots = True

    def _resume(self, lines: list[str]) -> None:
        """Restore what the host had set up with the daemon before this one."""
        for number, line in enumerate(lines):
            try:
                message = parsing.from_client(line.encode())
            except RpcError:
                continue
            if message.method != "subscriptions/listen":  # its old id may be in use again by now
                message = msgspec.structs.replace(message, id=f"mcpd-resumed-{number}")
            dispatch.receive(self._router, self._session, _Replay(self), message)
        self._router.background.spawn(self._announce_lists)

    async def _announce_lists(self) -> None:
        caller = self._session.caller
        # Otherwise the client would get one more notification for each cached catalogue.
        with trio.move_on_after(_CACHE_TIMEOUT):
            for backend in list(self._router.index(caller).listings):
                await backend.cache_loaded.wait()
        caller.listed.update(LISTS.values())
        if self._session.client:  # the units may have changed while there was no daemon
            for name in LISTS.values():
                self._session.notify(f"notifications/{name}/list_changed", {})


class _Replay:
    """The channel of a request that the host has had its answer to."""

    def __init__(self, connection: _Connection) -> None:
        self._connection = connection

    def send(self, message: Message) -> None:
        if message.method == "notifications/subscriptions/acknowledged":
            granted = get(message.params, "notifications", Fields) or {}
            meta = pack(_meta=(message.params or {}).get("_meta"))
            for name in (name for key, name in LISTS.items() if key in granted):
                self._connection.send(
                    Message(method=f"notifications/{name}/list_changed", params=meta)
                )
        elif message.method:
            self._connection.send(message)

    def abandon(self) -> None:
        pass
