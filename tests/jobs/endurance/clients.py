"""These clients, of either era, use `mcpd connect` or HTTP and check all that they receive."""

import collections
import contextlib
import itertools
import json
import math
import subprocess

import httptools
import trio

from tests.jobs.endurance.records import CHECK_TIMEOUTS, Violation, require
from tests.support import MODERN, envelope

CAPABILITIES = {"elicitation": {"form": {}}}


class Disconnected(Exception):
    """An HTTP request's connection or session went before its answer came."""


class Client:
    """mcpd must take this client for `owner`. Ids start at 1, so all clients' ids collide."""

    def __init__(self, owner, revision, unit, tally):
        self.owner = owner
        self.revision = revision
        self.unit = unit  # This is None for the merged view.
        self._tally = tally
        self._serials = itertools.count(1)

    async def initialize(self):
        if self.revision != MODERN:
            hello = {"protocolVersion": self.revision, "capabilities": CAPABILITIES}
            hello["clientInfo"] = {"name": self.owner, "version": "1"}
            while "result" not in await self.request("initialize", hello):
                await trio.sleep(0.05)  # The daemon died meanwhile.
            await self.post({"method": "notifications/initialized"})

    async def call(self, unit, tool, arguments):
        params = {"name": tool if self.unit else f"{unit}__{tool}", "arguments": arguments}
        if tool == "progress":
            params["_meta"] = {"progressToken": arguments["mark"]}
        response = await self.request("tools/call", params)
        while (result := response.get("result", {})).get("resultType") == "input_required":
            retry = {key: result[key] for key in result.keys() & {"requestState"}}
            replies = {key: self._reply(each) for key, each in result["inputRequests"].items()}
            response = await self.request(
                "tools/call", params | retry | {"inputResponses": replies}
            )
        return response

    async def request(self, method, params):
        serial = next(self._serials)
        if self.revision == MODERN:
            params = params | {"_meta": envelope(CAPABILITIES) | params.get("_meta", {})}
        # 7 and "7" are different ids.
        ident = serial // 2 if serial % 2 else str(serial // 2)
        with trio.move_on_after(CHECK_TIMEOUTS["unanswered"]):
            return await self.exchange({"id": ident, "method": method, "params": params})
        raise Violation(f"unanswered: {self.owner} waits for {ident!r}, {str(params)[:600]}")

    async def hear(self, message):
        """Take a request or a notification."""
        if "id" in message:
            await self.post({"id": message["id"], "result": self._reply(message)})
        elif message["method"] == "notifications/progress":
            news = message["params"]
            label = f"{self.owner} {news['progressToken']}"
            require(news["message"] == label, "crossed progress", f"{self.owner} got {news}")
            self._tally["progress reports"] += 1

    def _reply(self, question):
        *_, owner, mark = question["params"]["message"].split()
        require(owner == self.owner, "crossed question", f"{self.owner} got {question}")
        self._tally["questions"] += 1
        return {"action": "accept", "content": {"mark": int(mark)}}


def _encoded(message):
    return json.dumps({"jsonrpc": "2.0"} | message).encode()


def _cancellation(request):
    return {"method": "notifications/cancelled", "params": {"requestId": request["id"]}}


class ClientOverStdio(Client):
    @contextlib.asynccontextmanager
    async def connected(self, home):
        """If the block is cancelled, the shim is killed. Otherwise all its output is read."""
        self._waiting, self._cancelled, self._is_leaving = {}, set(), False
        self._outbox, unsent = trio.open_memory_channel(math.inf)
        self.process = await trio.lowlevel.open_process(
            [home.program, "connect", *filter(None, [self.unit])],
            env=home.environment,
            cwd=home.user,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        try:
            async with self.process.stdio, trio.open_nursery() as nursery:
                nursery.start_soon(self._write, unsent)
                nursery.start_soon(self._read)
                await self.initialize()
                yield
                self._is_leaving = True
                self._outbox.close()
        finally:
            self.process.kill()
            with trio.CancelScope(shield=True):
                await self.process.wait()

    async def _write(self, unsent):
        async for line in unsent:
            more = [unsent.receive_nowait() for _ in range(unsent.statistics().current_buffer_used)]
            await self.process.stdin.send_all(b"\n".join([line, *more, b""]))
        await self.process.stdin.aclose()

    async def _read(self):
        rest = b""
        async for chunk in self.process.stdout:
            *lines, rest = (rest + chunk).split(b"\n")
            for message in map(json.loads, lines):
                if "method" in message:
                    await self.hear(message)
                elif message["id"] in self._cancelled:  # The answer and the cancellation crossed.
                    self._cancelled.remove(message["id"])
                else:
                    require(message["id"] in self._waiting, "duplicated", message)
                    answers, arrived = self._waiting.pop(message["id"])
                    answers.append(message)
                    arrived.set()
        require(self._is_leaving, "disconnected", f"the shim of {self.owner} has ended")

    async def post(self, message):
        if not self._is_leaving:
            self._outbox.send_nowait(_encoded(message))

    async def exchange(self, request):
        answers, arrived = self._waiting[request["id"]] = [], trio.Event()
        await self.post(request)
        try:
            await arrived.wait()
        finally:
            if self._waiting.pop(request["id"], None):
                self._cancelled.add(request["id"])
                await self.post(_cancellation(request))
        return answers[0]


class _Response:
    """The `on_*` methods are the parser's callbacks."""

    def __init__(self):
        self.parser = httptools.HttpResponseParser(self)
        self.headers, self.body, self.is_whole = {}, b"", False

    def on_message_begin(self):
        require(not self.is_whole, "duplicated", f"a second HTTP response after {self.body}")

    def on_header(self, name, value):
        self.headers[name.decode().lower()] = value.decode()

    def on_body(self, piece):
        self.body += piece

    def on_message_complete(self):
        self.is_whole = True

    def take_messages(self):
        if self.headers.get("content-type") == "text/event-stream":
            *events, self.body = self.body.split(b"\n\n")
            return [json.loads(each.partition(b"data:")[2]) for each in events if b"data:" in each]
        return [json.loads(self.body)] if self.is_whole and self.body else []


class ClientOverHttp(Client):
    @contextlib.asynccontextmanager
    async def connected(self, daemon, token):
        """It speaks to this one daemon, whose port may be anybody's once it has gone."""
        self._daemon, self._idle = daemon, collections.deque()
        self._headers = {
            "host": f"127.0.0.1:{daemon.port}",
            "authorization": f"Bearer {token}",
            "content-type": "application/json",
            "mcp-protocol-version": self.revision,
        }
        try:
            # Otherwise there may be a session that it cannot end.
            with trio.CancelScope(shield=True):
                await self.initialize()
            yield
        finally:
            with trio.CancelScope(shield=True), contextlib.suppress(Disconnected):
                if "mcp-session-id" in self._headers:
                    await self._send("DELETE", b"", {})
            for stream in self._idle:
                stream.socket.close()

    async def post(self, message):
        await self._send("POST", _encoded(message), {})

    async def exchange(self, request):
        mirrored = {"mcp-method": request["method"], "mcp-name": request["params"].get("name")}
        try:
            answers = await self._send("POST", _encoded(request), mirrored)
        except trio.Cancelled:
            if self.revision != MODERN:  # A modern request is cancelled by closing its connection.
                with trio.CancelScope(shield=True), contextlib.suppress(Disconnected):
                    await self.post(_cancellation(request))
            raise
        require(answers, "unanswered", f"the response to {request} is empty")
        require(len(answers) == 1, "duplicated", answers)
        require(answers[0]["id"] == request["id"], "crossed answer", answers)
        return answers[0]

    async def _send(self, verb, body, mirrored):
        """Return the JSON-RPC responses in the HTTP response. Raises Disconnected."""
        headers = self._headers | mirrored | {"content-length": len(body)}
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items() if value)
        response, answers = _Response(), []
        async with self._connection() as stream:
            await stream.send_all(f"{verb} /mcp HTTP/1.1\r\n{head}\r\n".encode() + body)
            while not response.is_whole:
                if not (chunk := await stream.receive_some()):
                    raise Disconnected
                response.parser.feed_data(chunk)
                for message in response.take_messages():
                    if "method" in message:
                        await self.hear(message)
                    else:
                        answers.append(message)
        if session := response.headers.get("mcp-session-id"):
            self._headers["mcp-session-id"] = session
        return answers

    @contextlib.asynccontextmanager
    async def _connection(self):
        if self._daemon.is_doomed:
            raise Disconnected
        try:
            with contextlib.ExitStack() as undo:
                if self._idle:
                    stream = self._idle.popleft()
                else:
                    stream = await trio.open_tcp_stream("127.0.0.1", self._daemon.port)
                undo.enter_context(stream.socket)
                yield stream
                undo.pop_all()
                self._idle.append(stream)
        except (OSError, trio.BrokenResourceError):
            raise Disconnected from None
