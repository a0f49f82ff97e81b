"""A router with no daemon, no socket and no process. Its servers and clients are fakes."""

import itertools
import json

import tomlkit
import trio

from mcpd.base.paths import Paths
from mcpd.loader.snapshot import read_files
from mcpd.protocol import parsing
from mcpd.protocol.messages import encode
from mcpd.router import dispatch
from mcpd.router.caller import Caller, ClientView
from mcpd.router.router import Router
from mcpd.router.session import Session
from mcpd_sandbox.cgroups import Cgroups
from tests.support import LEGACY, envelope

TOOLS = ["echo", "hang", "ask"]
FORM = {"message": "Who?", "requestedSchema": {"type": "object", "properties": {}}}
YES = {"action": "accept", "content": {"allow": "yes"}}


def line_of(**fields):
    return json.dumps({"jsonrpc": "2.0", **fields}).encode()


class FakeServer:
    """A legacy server. It answers `echo`, never answers `hang`, and asks the user during `ask`."""

    backlog = 0

    def __init__(self, instance, world):
        self._world = world
        self.instance = instance
        self.calls = []
        self.cancelled = []
        self.granted = []  # It has the answer to each need.
        self._inbox, self._lines = trio.open_memory_channel(1000)

    def send(self, data):
        self._inbox.send_nowait(json.loads(data))

    def say(self, **fields):
        self.instance.receive([line_of(**fields)])

    async def run(self):
        async for message in self._lines:
            params = message.get("params", {})
            match message.get("method"):
                case "initialize":
                    result = {"protocolVersion": LEGACY, "capabilities": {"tools": {}}}
                    self.say(id=message["id"], result=result)
                case "tools/list":
                    tools = [{"name": name, "description": "A tool."} for name in TOOLS]
                    self.say(id=message["id"], result={"tools": tools})
                case "ping":
                    self.say(id=message["id"], result={})
                case "notifications/cancelled":
                    self.cancelled.append(params["requestId"])
                case "tools/call":
                    if self._world.need:
                        self.granted.append(await self.instance.ask_for_grant(self._world.need))
                    self._on_call(message["id"], params)

    def _on_call(self, ident, params):
        self.calls.append(params | {"id": ident})
        if params["name"] == "echo":
            self.answer(ident, json.dumps(params["arguments"]))
        elif params["name"] == "ask":
            self.say(id="question", method="elicitation/create", params=FORM)

    def answer(self, ident, text, **more):
        self.say(id=ident, result={"content": [{"type": "text", "text": text}], **more})


class FakeTransport:
    def __init__(self, name, world):
        self._name = name
        self._world = world

    async def __call__(self, instance):
        server = FakeServer(instance, self._world)
        self._world.servers[self._name] = server
        self._world.starts += 1
        instance.outbox = server
        instance.connected.set()
        for need in self._world.needs_at_start:
            server.granted.append(await instance.ask_for_grant(need))
        async with trio.open_nursery() as nursery:
            nursery.start_soon(server.run)
            await instance.closed.wait()
            nursery.cancel_scope.cancel()

    def allow(self, reach):
        pass

    async def settled(self):
        pass


class FakeClient:
    """A modern client. It is its own channel."""

    def __init__(self, router, capabilities):
        self.capabilities = capabilities
        self.responses = {}
        self._router = router
        self._ids = itertools.count(1)
        self._session = Session(Caller(ClientView()), self)
        router.admit(self._session.caller)

    def send(self, message):
        response = json.loads(encode(message))
        assert response["id"] not in self.responses
        self.responses[response["id"]] = response

    def leave(self):
        self._session.close()
        self._router.dismiss(self._session.caller)

    def abandon(self):
        pass

    def write(self, **fields):
        dispatch.receive(self._router, self._session, self, parsing.from_client(line_of(**fields)))

    def begin(self, method, **params):
        ident = next(self._ids)
        self.write(id=ident, method=method, params=params | {"_meta": envelope(self.capabilities)})
        return ident

    async def response(self, ident):
        with trio.fail_after(3600):
            while ident not in self.responses:
                await trio.sleep(0.5)
        return self.responses[ident]

    async def call(self, name, **params):
        ident = self.begin("tools/call", name=name, **{"arguments": {}} | params)
        return (await self.response(ident))["result"]

    async def list_tools(self):
        return (await self.response(self.begin("tools/list")))["result"]

    async def retry(self, name, asked, answer):
        answers = dict.fromkeys(asked["inputRequests"], answer)
        return await self.call(name, requestState=asked["requestState"], inputResponses=answers)


class World:
    def __init__(self, folder, nursery):
        self.paths = Paths.find(str(folder))
        self.paths.units.mkdir()
        self.router = None
        self.servers = {}  # It has the latest server of each unit.
        self.starts = 0
        self.needs_at_start = []
        self.need = None  # Each call asks for this first.
        self._nursery = nursery

    def declare(self, name, **keys):
        keys = {"command": ["/usr/bin/true"], "protocol": "legacy"} | keys
        (self.paths.units / f"{name}.toml").write_text(tomlkit.dumps(keys))
        if self.router:
            self.router.registry.apply(read_files(self.paths, None))

    def client(self, *, can_elicit=True):
        self.router = self.router or Router(
            read_files(self.paths, None),
            Cgroups(None),
            self._nursery,
            lambda name, *_: FakeTransport(name, self),
        )
        return FakeClient(self.router, {"elicitation": {}} if can_elicit else {})

    async def restart(self):
        await self.router.registry.stop_all()
        self.router = None
