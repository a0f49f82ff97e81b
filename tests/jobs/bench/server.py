"""This server does what the yardstick's cannot. Like most servers, it writes unescaped UTF-8."""

import json
import sys
import zlib

REVISION = sys.argv[1]
IS_MODERN = REVISION == "2026-07-28"
INFO = {"name": "bench", "version": "1"}
CAPABILITIES = {"tools": {}, "resources": {}}
SIZES = 1000, 8_000_000


def send(**message):
    line = json.dumps({"jsonrpc": "2.0", **message}, ensure_ascii=False) + "\n"
    sys.stdout.buffer.write(line.encode())
    sys.stdout.buffer.flush()


def progress(meta, steps):
    for step in range(steps):
        params = {"progressToken": meta["progressToken"], "progress": step + 1, "total": steps}
        send(method="notifications/progress", params=params)
    return "done"


TOOLS = {
    "echo": lambda _, text: text,
    "blob": lambda _, bytes: "x" * bytes,
    "repeat": lambda _, text, times: text * times,
    "checksum": lambda _, text, rows=(): f"{zlib.crc32(text.encode())} {len(rows)}",
    "progress": progress,
}


def answer(method, params):
    match method:
        case "tools/call":
            text = TOOLS[params["name"]](params.get("_meta"), **params["arguments"])
            return {"content": [{"type": "text", "text": text}]}
        case "initialize" if not IS_MODERN:
            return {"protocolVersion": REVISION, "capabilities": CAPABILITIES, "serverInfo": INFO}
        case "server/discover" if IS_MODERN:
            meta = {"io.modelcontextprotocol/serverInfo": INFO}
            return {"supportedVersions": [REVISION], "capabilities": CAPABILITIES, "_meta": meta}
        case "tools/list":
            return {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in TOOLS]}
        case "resources/list":
            return {"resources": [{"name": str(size), "uri": f"bench:{size}"} for size in SIZES]}
        case "resources/read":
            size = int(params["uri"].removeprefix("bench:"))
            return {"contents": [{"uri": params["uri"], "text": "x" * size}]}
    return None


for line in sys.stdin.buffer:
    if "id" not in (request := json.loads(line)):
        continue
    if (result := answer(request["method"], request.get("params", {}))) is None:
        send(id=request["id"], error={"code": -32601, "message": "Method not found"})
        continue
    if IS_MODERN:
        hints = {"ttlMs": 0, "cacheScope": "private"} if request["method"] != "tools/call" else {}
        result |= {"resultType": "complete"} | hints
    send(id=request["id"], result=result)
