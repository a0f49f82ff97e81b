"""The puppet is an MCP server that does what its caller says. Its argument is JSON options."""

import errno
import itertools
import json
import os
import sys

MODERN = "2026-07-28"
PREFIX = "io.modelcontextprotocol/"
OPTIONS = json.loads(sys.argv[1]) if sys.argv[1:] else {}
REVISIONS = OPTIONS.get("revisions", ["2025-11-25"])
CAPABILITIES = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "completions": {},
    "logging": {},
} | OPTIONS.get("capabilities", {})
LISTS = {
    "tools/list": "tools",
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
}

received, held, asked, streams, subscribed = [], [], {}, {}, set()
serials = itertools.count(1)


def send(**message):
    sys.stdout.write(json.dumps({"jsonrpc": "2.0", **message}) + "\n")
    sys.stdout.flush()


def meta_of(request):
    return request.get("params", {}).get("_meta", {})


def answer(request, **result):
    if PREFIX + "protocolVersion" in meta_of(request):
        hints = {"ttlMs": OPTIONS.get("ttl", 0), "cacheScope": "public"}
        is_cacheable = request["method"] in (*LISTS, "server/discover", "resources/read")
        result = {"resultType": "complete"} | (hints if is_cacheable else {}) | result
    send(id=request["id"], result=result)


def tell(request, value):
    answer(request, content=[{"type": "text", "text": json.dumps(value)}])


class Tools:
    """A tool that returns None answers later, or has done so itself."""

    def echo(request, **arguments):
        return arguments

    def pid(request):
        return os.readlink("/proc/self/ns/pid")  # Every sandbox has the same pids.

    def reply(request, result):
        answer(request, **result)

    def fail(request, error):
        send(id=request["id"], error=error)

    def received(request, method):
        return [message for message in received if message.get("method") == method]

    def hold(request, **arguments):
        held.append(request)

    def release(request):
        while held:
            tell(waiting := held.pop(), waiting["params"]["arguments"])
        return True

    def progress(request, steps):
        for step in range(steps):
            params = {"progressToken": meta_of(request)["progressToken"], "progress": step + 1}
            send(method="notifications/progress", params=params)
        return steps

    def notify(request, method, params):
        send(method=f"notifications/{method}", params=params)
        return True

    def offer(request, kind, items):
        OPTIONS[kind] = items
        announce(f"{kind}/list_changed", {}, lambda wanted: wanted.get(f"{kind}ListChanged"))
        return True

    def touch(request, uri):
        if streams or uri in subscribed:
            announce("resources/updated", {"uri": uri}, lambda wanted: uri in uris_of(wanted))
        return sorted(subscribed.union(*map(uris_of, streams.values())))

    def ask(request, method, params, rounds=1):
        if PREFIX + "protocolVersion" not in meta_of(request):
            asked[ident := next(serials)] = request
            send(id=ident, method=method, params=params)
        elif (done := int(request["params"].get("requestState", 0))) < rounds:
            questions = {"q": {"method": method, "params": params}}
            answer(
                request,
                resultType="input_required",
                inputRequests=questions,
                requestState=str(done + 1),
            )
        else:
            tell(request, {"result": request["params"]["inputResponses"]["q"]})

    def evaluate(request, code):
        """Return the value of the code's last line, or the name of the errno that it fails with."""
        *statements, last = code.strip().split("\n")
        scope = globals() | {"request": request}
        try:
            exec("\n".join(statements), scope)
            return {"value": eval(last, scope)}
        except OSError as error:
            return {"errno": errno.errorcode.get(error.errno, repr(error))}

    def crash(request):
        print("last words", file=sys.stderr, flush=True)
        os._exit(3)

    def begin_task(request):
        task = task_state(f"task-{next(serials)}", "working", request)
        if PREFIX + "protocolVersion" in meta_of(request):
            answer(request, resultType="task", **task)
        else:
            answer(request, task=task)


def uris_of(wanted):
    return wanted.get("resourceSubscriptions", [])


def announce(method, params, is_wanted):
    if not streams:
        send(method=f"notifications/{method}", params=params)
    for ident, wanted in streams.items():
        if is_wanted(wanted):
            meta = {PREFIX + "subscriptionId": ident}
            send(method=f"notifications/{method}", params=params | {"_meta": meta})


def task_state(ident, status, request):
    ttl = "ttlMs" if PREFIX + "protocolVersion" in meta_of(request) else "ttl"
    times = dict.fromkeys(("createdAt", "lastUpdatedAt"), "2026-01-01T00:00:00Z")
    return {"taskId": ident, "status": status, ttl: 60000, **times}


def page(request, field):
    items = OPTIONS.get(field, [])
    if field == "tools":
        own = [{"name": name} for name in vars(Tools) if not name.startswith("_")]
        items = [{"inputSchema": {"type": "object"}} | tool for tool in items + own]
    start = int(request.get("params", {}).get("cursor") or 0)
    end = start + OPTIONS.get("page_size", len(items))
    more = {"nextCursor": str(end)} if end < len(items) else {}
    answer(request, **{field: items[start:end]}, **more)


def serve(request, method, params):
    name = OPTIONS.get("name", "puppet")
    info = {"name": name, "version": "1"} | OPTIONS.get("info", {})
    about = {"capabilities": CAPABILITIES} | {
        k: OPTIONS[k] for k in OPTIONS.keys() & {"instructions"}
    }
    if method == "initialize" and (legacy := [each for each in REVISIONS if each != MODERN]):
        answer(request, protocolVersion=legacy[0], serverInfo=info, **about)
    elif method == "server/discover" and MODERN in REVISIONS:
        answer(request, supportedVersions=[MODERN], _meta={PREFIX + "serverInfo": info}, **about)
    elif method in LISTS:
        page(request, LISTS[method])
    elif method == "tools/call" and params["name"] not in vars(Tools):
        tell(request, {"server": name, "tool": params["name"]})
    elif method == "tools/call":
        value = getattr(Tools, params["name"])(request, **params.get("arguments", {}))
        if value is not None:
            tell(request, value)
    elif method == "prompts/get":
        content = params.get("arguments", {}).get("block")
        content = json.loads(content) if content else {"type": "text", "text": name}
        answer(request, messages=[{"role": "user", "content": content}])
    elif method == "resources/read" and "missing" in params["uri"]:
        code = -32602 if meta_of(request).get(PREFIX + "protocolVersion") else -32002
        send(id=request["id"], error={"code": code, "message": "not found"})
    elif method == "resources/read":
        part = {"uri": params["uri"], "text": f"{name} read {params['uri']}"}
        answer(request, contents=[part | OPTIONS.get("contents", {})])
    elif method == "completion/complete":
        reference = params["ref"].get("name") or params["ref"]["uri"]
        answer(request, completion={"values": [name, reference]})
    elif method in ("resources/subscribe", "resources/unsubscribe"):
        (subscribed.discard if "un" in method else subscribed.add)(params["uri"])
        answer(request)
    elif method == "subscriptions/listen":
        streams[request["id"]] = params["notifications"]
        granted = params | {"_meta": {PREFIX + "subscriptionId": request["id"]}}
        send(method="notifications/subscriptions/acknowledged", params=granted)
    elif method in ("tasks/get", "tasks/cancel", "tasks/update"):
        status = "cancelled" if method == "tasks/cancel" else OPTIONS.get("status", "completed")
        answer(request, **task_state(params["taskId"], status, request), statusMessage=name)
    elif method == "tasks/result":
        tell(request, {"server": name, "task": params["taskId"]})
    elif method in ("ping", "logging/setLevel") and REVISIONS != [MODERN]:
        answer(request)
    else:
        send(id=request["id"], error={"code": -32601, "message": "Method not found"})


def main():
    exec(OPTIONS.get("at_start", ""))
    for line in sys.stdin.buffer:
        received.append(message := json.loads(line))
        if "method" not in message:
            if request := asked.pop(message["id"], None):
                tell(request, {k: message[k] for k in ("result", "error") if k in message})
        elif "id" in message:
            serve(message, message["method"], message.get("params", {}))
        elif message["method"] == "notifications/cancelled":
            streams.pop(message["params"]["requestId"], None)
    exec(OPTIONS.get("at_end", ""))


main()
