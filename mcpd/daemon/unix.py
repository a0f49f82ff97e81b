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

from mcpd.approvals.history import History
from mcpd.base import processes
from mcpd.base.address import peer_pid, peer_uid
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
from mcpd.router.caller import Caller, ClientView
from mcpd.router.conversation import Conversation
from mcpd.router.session import Session
from mcpd.router.units.subscriptions import LISTS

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
        self._session = Session(Caller(ClientView()), self)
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
            self._admit(self._session.caller)
            self._on_message(message)

    def _admit(self, caller: Caller) -> Conversation:
        self._session = Session(caller, self)
        self._on_message = functools.partial(dispatch.receive, self._router, self._session, self)
        return self._router.admit(caller)

    def _attach(self, request: Message) -> None:
        params = request.params or {}
        resumed = get(params, "resume", list[str])
        try:
            caller = self._identify(params, is_resumed=resumed is not None)
        except RpcError as error:
            self.send(Message(request.id, error=error.fields()))
            self._peer.shut(socket.SHUT_RD)
            return
        conversation = self._admit(caller)
        self.send(Message(request.id, result={}))
        if resumed is not None:
            self._resume(resumed)
            self._router.background.spawn(self._announce_lists, conversation)

    def _identify(self, params: Fields, *, is_resumed: bool) -> Caller:
        """Raises RpcError. A resumed client stays, even if its unit or its workspace has gone."""
        view = ClientView(get(params, "unit", str), get(params, "profile", str))
        if not is_resumed:
            self._router.check(view)
        history = self._history(view, is_resumed=is_resumed)
        writers = self._router.registry.snapshot.system.writers
        for key in "workspace", "project", "pwd":
            self._router.registry.workspace_links.note(get(params, key, str), writers)
        chosen = get(params, "workspace", str)
        if chosen is not None:
            try:
                return Caller(view, workspace.chosen(chosen, writers), history=history)
            except ValueError as error:
                if not is_resumed:
                    raise RpcError(INVALID_PARAMS, str(error)) from None
                return Caller(view, history=history)
        project = workspace.offered(get(params, "project", str), writers)
        folder = project or workspace.guessed(get(params, "cwd", str), writers.user)
        return Caller(view, folder, may_ask_roots=project is None, history=history)

    def _history(self, view: ClientView, *, is_resumed: bool) -> History:
        histories = self._router.histories
        pid = peer_pid(self._peer.connection)
        try:
            shim = processes.name_of(pid)
            if not view.merged:
                # A client with an entry for each unit shows all their answers to one model.
                client = processes.name_of(processes.parent_of(pid))
                return histories.join(f"children:{client}", shim, is_resumed=is_resumed)
        except OSError:  # It is in another pid namespace.
            return History(is_unknown=is_resumed)
        if is_resumed:
            return histories.join(shim, shim, is_resumed=True)
        return histories.begin(shim, shim)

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

    async def _announce_lists(self, conversation: Conversation) -> None:
        # Otherwise the client would get one more notification for each cached catalogue.
        with trio.move_on_after(_CACHE_TIMEOUT):
            for backend in conversation.index.listings:
                await backend.cache_loaded.wait()
        conversation.note_cached(LISTS.values())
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
