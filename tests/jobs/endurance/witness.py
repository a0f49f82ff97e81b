"""An MCP server that writes down every call that it runs, and answers some late and out of order.

Its arguments are its unit's name, the file to write to, and the revisions that it speaks.
"""

import itertools
import json
import os
import select
import sys
import time

MODERN = "2026-07-28"
UNIT, RECORD, *REVISIONS = sys.argv[1:]
INSTANCE = os.urandom(8).hex()
TOOLS = [
    {"name": name, "inputSchema": {"type": "object"}}
    for name in ("echo", "later", "progress", "ask")
]
CACHING = {"ttlMs": 0, "cacheScope": "public"}
QUESTION_TIME = 1  # A client may leave without answering a question.

record = os.open(RECORD, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
held, asked, unsent = {}, {}, []
serials = itertools.count(1)


def send(**message):
    unsent.append(json.dumps({"jsonrpc": "2.0", **message}) + "\n")


def is_modern(request):
    return "io.modelcontextprotocol/protocolVersion" in request.get("params", {}).get("_meta", {})


def answer(request, **result):
    kind = {"resultType": "complete"} if is_modern(request) else {}
    send(id=request["id"], result=kind | result)


def finish(request, reply=None):
    facts = {"unit": UNIT, "instance": INSTANCE, "reply": reply}
    text = json.dumps(request["params"]["arguments"] | facts)
    answer(request, content=[{"type": "text", "text": text}])


def call(request, params):
    tool, arguments = params["name"], params["arguments"]
    label = f"{arguments['owner']} {arguments['mark']}"
    form = {"message": label, "requestedSchema": {"type": "object", "properties": {}}}
    question = {"method": "elicitation/create", "params": form}
    if tool == "ask" and is_modern(request) and "inputResponses" not in params:
        answer(request, resultType="input_required", inputRequests={"q": question})
        return
    os.write(record, b"%d\n" % arguments["mark"])
    if tool == "later":
        held[request["id"]] = request
    elif tool == "ask" and not is_modern(request):
        asked[ident := next(serials)] = request, time.monotonic() + QUESTION_TIME
        send(id=ident, **question)
    else:
        for step in range(3 * (tool == "progress")):
            news = {"progressToken": params["_meta"]["progressToken"], "progress": step}
            send(method="notifications/progress", params=news | {"message": label})
        finish(request, params.get("inputResponses", {}).get("q"))


def serve(request, method, params):
    about = {"capabilities": {"tools": {}}}
    if method == "tools/call":
        call(request, params)
    elif method == "initialize" and REVISIONS[0] != MODERN:
        info = {"name": UNIT, "version": "1"}
        answer(request, protocolVersion=REVISIONS[0], serverInfo=info, **about)
    elif method == "server/discover" and MODERN in REVISIONS:
        answer(request, supportedVersions=[MODERN], **about, **CACHING)
    elif method == "tools/list":
        answer(request, tools=TOOLS, **CACHING)
    else:
        send(id=request["id"], error={"code": -32601, "message": "Method not found"})


def receive(message):
    method, params = message.get("method"), message.get("params", {})
    if method is None and message["id"] in asked:
        finish(asked.pop(message["id"])[0], message.get("result"))
    elif method and "id" in message:
        serve(message, method, params)
    # The others are answered late.
    elif method == "notifications/cancelled" and params["requestId"] % 2:
        held.pop(params["requestId"], None)


def release():
    while held:
        finish(held.popitem()[1])
    for ident in [ident for ident, (_, end) in asked.items() if end < time.monotonic()]:
        send(method="notifications/cancelled", params={"requestId": ident})
        finish(asked.pop(ident)[0])


def main():
    rest = b""
    while True:
        is_readable = select.select([0], [], [], 0.005 if held or asked else None)[0]
        if is_readable:
            if not (chunk := os.read(0, 1 << 16)):
                return
            *lines, rest = (rest + chunk).split(b"\n")
            for line in lines:
                receive(json.loads(line))
        if not is_readable or len(held) > 8 or asked:
            release()
        sys.stdout.write("".join(unsent))
        sys.stdout.flush()
        unsent.clear()


main()
