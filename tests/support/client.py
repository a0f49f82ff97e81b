"""This client speaks raw JSON-RPC, and checks all that it receives against the official types."""

import contextlib
import itertools
import json
import queue
import threading

from mcp_types import methods

from tests.support import LEGACY, MODERN, WAIT_TIMEOUT, envelope, value_of


class Client:
    def __init__(self, process, revision=LEGACY, capabilities=None):
        self.process = process
        self.revision = revision
        self.capabilities = capabilities or {}
        self.heard = []  # This has each message, with the method that it has or answers.
        self.backlog = []  # These messages have been received, and not yet taken.
        self._ids = itertools.count(1)
        self._methods = {}
        self._lines = queue.Queue()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        for line in self.process.stdout:
            self._lines.put(line)
        self._lines.put(None)

    def close(self):
        self.process.kill()
        self.process.wait()
        self._reader.join()
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.close()
        self.process.stdout.close()

    def initialize(self):
        if self.revision == MODERN:
            self.handshake = self.request("server/discover")
            return self
        self.handshake = self.request(
            "initialize",
            protocolVersion=self.revision,
            capabilities=self.capabilities,
            clientInfo={"name": "test-client", "version": "1"},
        )
        self.notify("initialized")
        return self

    def write(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def post(self, **message):
        self.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def notify(self, method, **params):
        self.post(method=f"notifications/{method}", params=params)

    def send(self, method, /, ident=None, **params):
        """Send a request without waiting. Returns its id."""
        ident = next(self._ids) if ident is None else ident
        if self.revision == MODERN:
            params["_meta"] = envelope(self.capabilities) | params.get("_meta", {})
        self._methods[ident] = method, params
        self.post(id=ident, method=method, params=params)
        return ident

    def begin(self, tool, /, **arguments):
        return self.send("tools/call", name=tool, arguments=arguments)

    def take(self, matches):
        """Return the first message that `matches`, and wait for one if there is none."""
        while True:
            for position, message in enumerate(self.backlog):
                if matches(message):
                    return self.backlog.pop(position)
            try:
                line = self._lines.get(timeout=WAIT_TIMEOUT)
            except queue.Empty:
                raise AssertionError(f"no such message; the others: {self.backlog}") from None
            assert line is not None, "mcpd connect has ended"
            self._hear(json.loads(line))

    def _hear(self, message):
        self.backlog.append(message)
        if isinstance(message, list):
            return
        method, params = self._methods.get(message.get("id"), (None, {}))
        method = message.get("method", method)
        self.heard.append((method, message))
        key, result = (method, self.revision), message.get("result")
        if "method" in message and "id" in message:
            methods.parse_server_request(*key, message.get("params"))
        elif "method" in message and "tasks" not in method:  # The SDK has no types for tasks.
            methods.parse_server_notification(*key, message.get("params"))
        elif result and key in methods.SERVER_RESULTS and not result.keys() & {"task", "taskId"}:
            methods.validate_server_result(*key, result)
        assert message["jsonrpc"] == "2.0", params

    def response(self, ident):
        return self.take(lambda m: isinstance(m, dict) and "method" not in m and m["id"] == ident)

    def result(self, ident):
        response = self.response(ident)
        assert "result" in response, response
        return response["result"]

    def expect(self, method):
        return self.take(lambda message: message.get("method", "").endswith(method))

    def request(self, method, /, **params):
        return self.result(self.send(method, **params))

    def error(self, method, /, **params):
        response = self.response(self.send(method, **params))
        assert "error" in response, response
        return response["error"]

    def call(self, tool, /, **arguments):
        return self.result(self.begin(tool, **arguments))

    def value(self, tool, /, **arguments):
        return value_of(self.call(tool, **arguments))

    def names(self, kind="tools"):
        return [item["name"] for item in self.request(f"{kind}/list")[kind]]

    def unprompted(self):
        """Return all that has come and not been taken. One round trip flushes it, in order."""
        self.request("server/discover" if self.revision == MODERN else "ping")
        return self.backlog

    def converse(self, tool, answer, /, **arguments):
        """Call a tool, giving `answer` to every question. Returns the questions and the result."""
        questions, ident = [], self.begin(tool, **arguments)
        while True:
            message = self.take(lambda each: "id" in each)
            if "method" in message:
                questions.append({key: message.get(key) for key in ("method", "params")})
                self.post(id=message["id"], result=answer)
                continue
            assert message["id"] == ident and "result" in message, message
            if (result := message["result"]).get("resultType") != "input_required":
                return questions, result
            questions += result["inputRequests"].values()
            ident = self.send(
                "tools/call",
                name=tool,
                arguments=arguments,
                requestState=result["requestState"],
                inputResponses=dict.fromkeys(result["inputRequests"], answer),
            )
