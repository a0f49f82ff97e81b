"""Serves one connection to the unix socket. It carries MCP as stdio does, one message a line.

1. The first line may instead be `mcpd/attach`, which chooses a view and a workspace, or a control
   request. Later lines may not, so nothing that a client relays can control the daemon.
2. Every edit that was saved before the connection is applied before its first line is read.
3. The connection owns its session and its caller, and ends both when it ends.
4. A peer that closes only its own half, as in a shell pipeline, still gets its answers.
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

_CACHE_TIMEOUT = 1  # A resumed client waits this long for the cached catalogues.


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
                self._on_chunk(b"\n")  # The last line may lack its newline.
                # A sender that gave up has told its user that the command failed.
                if self._command and not self._has_hung_up():
                    await self._answer_command(self._command)
                await self._finish_open_requests()
        finally:
            self._session.close()
            self._router.dismiss(self._session.caller)

    async def _answer_command(self, command: Message) -> None:
        try:
            result = await self._control.perform(command.method or "", command.params or {})
            self.send(Message(command.id, result=pack(**result)))
        except Exception as error:
            self.send(Message(command.id, error=as_rpc_error(error).fields()))

    async def _finish_open_requests(self) -> None:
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
                self._on_unusual_line(line, error)
            else:
                self._on_message(message)

    def _on_unusual_line(self, line: bytes, error: RpcError) -> None:
        """The line is not a single message. It may be too long, a batch, or invalid."""
        try:
            if isinstance(line, Oversized):
                raise RpcError(INVALID_REQUEST, TOO_LARGE, ident=guess_id(line))
            batch = parsing.split_batch(line)
            if batch is None:
                raise error
            dispatch.receive_batch(self._router, self._session, batch, self, self._on_batch)
        except RpcError as refusal:
            self._session.on_unreadable(refusal)
            self.send(refusal.response())

    def _on_batch(self, responses: list[Message]) -> None:
        if responses:
            self._write(encode_lines((responses,)))

    def _on_first_message(self, message: Message) -> None:
        self._on_message = lambda message: None  # `_admit` replaces this.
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

    def _attach(self, request: Message) -> None:
        params = request.params or {}
        caller = self._session.caller
        caller.view = View(get(params, "unit", str), get(params, "profile", str))
        resumed = get(params, "resume", list[str])
        try:
            if resumed is None:  # A resumed client stays, even if its unit has gone.
                self._router.check(caller.view)
            self._choose_workspace(params, caller, strict=resumed is None)
        except RpcError as error:
            self.send(Message(request.id, error=error.fields()))
            self._peer.shut(socket.SHUT_RD)
            return
        self._admit()
        self.send(Message(request.id, result={}))
        if resumed is not None:
            caller.has_past = True
            self._resume(resumed)

    def _choose_workspace(self, params: Fields, caller: Caller, *, strict: bool) -> None:
        writers = self._router.registry.snapshot.system.writers
        chosen = get(params, "workspace", str)
        if chosen is not None:
            try:
                caller.workspace = workspace.chosen(chosen, writers)
            except ValueError as error:
                if strict:
                    raise RpcError(INVALID_PARAMS, str(error)) from None
            return
        caller.workspace = workspace.offered(get(params, "project", str), writers)
        if caller.workspace is None:
            caller.workspace = workspace.guessed(get(params, "cwd", str), writers.user)
            caller.may_ask_roots = True

    def _resume(self, lines: list[str]) -> None:
        """Restore what the client had set up with the previous daemon."""
        for number, line in enumerate(lines):
            try:
                message = parsing.from_client(line.encode())
            except RpcError:
                continue
            if message.method != "subscriptions/listen":  # Its old id may be in use again by now.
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
        if self._session.client:  # The units may have changed while there was no daemon.
            for name in LISTS.values():
                self._session.notify(f"notifications/{name}/list_changed", {})


class _Replay:
    """This is the channel of a resumed request. The client has had its answer already."""

    def __init__(self, connection: _Connection) -> None:
        self._connection = connection

    def send(self, message: Message) -> None:
        if message.method == "notifications/subscriptions/acknowledged":
            granted = get(message.params, "notifications", Fields) or {}
            meta = pack(_meta=(message.params or {}).get("_meta"))
            for key, name in LISTS.items():
                if key in granted:
                    method = f"notifications/{name}/list_changed"
                    self._connection.send(Message(method=method, params=meta))
        elif message.method:
            self._connection.send(message)

    def abandon(self) -> None:
        pass
