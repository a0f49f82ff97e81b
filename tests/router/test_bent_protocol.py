"""Servers and clients that break the protocol's rules, in ways that the official clients accept."""

import codecs
import json

import pytest

from mcpd.protocol import parsing
from tests.support import LEGACY, MODERN, eventually, failure_of

SEND = "globals()['send'] = lambda plain=send, **m: plain(**{})"
LATE = """
import threading
register = lambda: Tools.offer(None, 'tools', OPTIONS.get('tools', []) + [{'name': 'late'}])
threading.Timer(0.3, register).start()
"""


def serving(rule):
    """Return code that lets `rule` answer a request first, by returning the error for it."""
    return (
        f"def bent(request, method, params, serve=serve):\n    error = {rule}\n"
        "    send(id=request['id'], error=error) if error else serve(request, method, params)\n"
        "globals()['serve'] = bent"
    )


def test_a_byte_order_mark_is_skipped(home):
    home.puppet(options={"at_start": "sys.stdout.buffer.write(b'\\xef\\xbb\\xbf')"})
    assert home.client().value("p__echo", a=1) == {"a": 1}
    line = b'{"jsonrpc":"2.0","id":1,"method":"ping"}'
    assert parsing.from_client(codecs.BOM_UTF8 + line).method == "ping"
    assert parsing.split_batch(codecs.BOM_UTF8 + b"[%b]" % line) == [line]


def test_ids_that_come_back_as_strings_find_their_requests(home):
    home.puppet(options={"at_start": SEND.format("m | {'id': str(m['id'])}")})
    assert home.client().value("p__echo", a=1) == {"a": 1}


NULL_ID = "send(id=None, error={'code': -32603, 'message': 'the disk is full'})"


def test_an_error_without_an_id_fails_the_only_open_call(home):
    home.puppet(options={"at_start": f"Tools.full = lambda request: {NULL_ID}"})
    error = home.client().error("tools/call", name="p__full", arguments={})
    assert error["message"] == "the disk is full"


def test_an_error_about_a_notification_fails_no_request(home):
    rejects = serving(f"method == 'tools/list' and len(received) == 3 and {NULL_ID}")
    home.puppet(options={"at_start": rejects}, protocol="legacy")
    assert "p__echo" in home.client().names()
    assert "answers no request" in home.log("p") and "did not start" not in home.log("p")


@pytest.mark.parametrize("data", [{"supported": ["2025-03-26"]}, None])
def test_a_refused_revision_is_followed_by_an_older_one(home, data):
    error = {"code": -32602, "message": "Unsupported protocol version", "data": data}
    rule = f"params.get('protocolVersion', '') > '2025-03-26' and {error}"
    home.puppet(revision="2025-03-26", options={"at_start": serving(rule)})
    assert home.client().value("p__echo") == {}


def test_lists_that_a_server_does_not_declare_are_found(home):
    resource = {"name": "r", "uri": "x://r"}
    home.puppet(options={"at_start": "CAPABILITIES.clear()", "resources": [resource]})
    client = home.client()
    assert client.value("p__echo") == {}
    assert client.request("resources/list")["resources"] == [resource]


def test_no_server_is_set_to_debug_logging_unasked(home):
    home.puppet("old", LEGACY)
    home.puppet("new", MODERN)
    client = home.client()
    assert client.value("old__received", method="logging/setLevel") == []
    assert '"debug"' not in json.dumps(client.value("new__received", method="tools/call"))
    client.call("old__notify", method="message", params={"level": "debug", "data": "heard"})
    assert "heard" in json.dumps(client.heard)


def test_status_shows_what_is_left_out_even_from_the_cache(home):
    dangling = {"type": "object", "properties": {"x": {"$ref": "#/$defs/Gone"}}}
    tools = [{"name": "odd", "outputSchema": dangling}, {"name": "bad", "description": 7}]
    home.puppet(options={"tools": tools})
    assert home.client().value("p__odd")["tool"] == "odd"
    home.run("shutdown")
    home.run("tools")
    shown = home.run("status", "p")
    assert "from the tool odd: outputSchema" in shown and "the tool bad: " in shown


@pytest.mark.parametrize("is_empty_at_first", [False, True])
def test_a_tool_that_is_registered_just_after_the_start_works(home, is_empty_at_first):
    own = "globals()['page'] = lambda r, f: answer(r, **{f: OPTIONS.get(f, [])})"
    early = [] if is_empty_at_first else [{"name": "early"}]
    home.puppet(options={"at_start": f"{own}\n{LATE}", "tools": early})
    client = home.client()
    eventually(lambda: "p__late" in client.names())
    home.run("shutdown")
    assert home.client().value("p__late")["tool"] == "late"


def test_a_late_tool_is_held_once_the_first_sight_is_over(home):
    home.puppet()
    home.run("tools")
    home.run("shutdown")
    home.puppet(options={"at_start": LATE})
    home.run("start", "p")
    eventually(lambda: home.status("p")["held"] == 1)
    assert "mcpd review p" in failure_of(home.client().call("p__late"))


def test_a_tool_that_is_not_strict_json_costs_no_other_tool(home):
    odd = """
deep = json.loads('[' * 300 + ']' * 300)
OPTIONS['tools'] = [
    {'name': 'endless', 'description': 'NaN', 'inputSchema': {'maxProperties': float('inf')}},
    {'name': 'latin', 'description': 'caf?'},
    {'name': 'deep', '_meta': {'x': deep}},
]
def latin(**message):
    line = json.dumps({'jsonrpc': '2.0', **message}).encode()
    os.write(1, line.replace(b'caf?', b'caf\\xe9') + b'\\n')
globals()['send'] = latin
"""
    home.puppet(options={"at_start": odd})
    tools = {each["name"]: each for each in home.client("p").request("tools/list")["tools"]}
    assert tools["endless"]["description"] == "NaN" and "deep" not in tools
    assert tools["latin"]["description"] == "caf\ufffd"


def test_a_malformed_uri_is_made_valid_in_a_merged_list(home):
    uris = ["notes.txt", "db://main:table", "file:///a b", "http://[::1]:80/a", "urn:a"]
    home.puppet(options={"resources": [{"name": "r", "uri": uri} for uri in uris]})
    client = home.client()
    listed = [each["uri"] for each in client.request("resources/list")["resources"]]
    assert listed == ["mcpd://p/notes.txt", "mcpd://p/db://main:table", *uris[2:]]
    [content] = client.request("resources/read", uri=listed[0])["contents"]
    assert content["text"] == "p read notes.txt"
