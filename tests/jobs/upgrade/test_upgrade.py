"""All that a release stored works with the current code.

Both are driven by the command and the protocol alone, and no sentence of theirs is matched.
The tests share one home, so a test that changes a unit has that unit to itself.
"""

import base64
import contextlib
import http.client
import json
import socket
from pathlib import Path

import pytest

from tests.jobs.upgrade import storing
from tests.jobs.upgrade.storing import FIRST, SECOND, SECRETS, SUSPECT
from tests.jobs.upgrade.user import User, evaluate
from tests.support import MODERN, WAIT_TIMEOUT, envelope, eventually, value_of

LINES = Path(__file__).with_name("releases.txt").read_text().splitlines()
RELEASES = dict(line.split() for line in LINES if line and not line.startswith("#"))
VERSION_CODE = {
    "npm": "json.load(open(os.path.dirname(os.path.realpath(sys.argv[0])) + '/package.json'))",
    "uv": "__import__('importlib.metadata').metadata.metadata('server').json",
}


@pytest.fixture(scope="module", params=RELEASES, ids=RELEASES.get)
def upgraded(request, tmp_path_factory):
    """Upgrade as docs/install.md says: install, then `mcpd shutdown && mcpd status`."""
    user = User(tmp_path_factory.mktemp("upgrade"))
    user.install(request.param)
    with contextlib.ExitStack() as stack:
        stack.callback(user.close)
        stored = storing.store_everything(user, stack)
        old_daemon = user.daemon()

        user.install("current")
        user.run("shutdown")
        # This comes before the new daemon starts, so it cannot learn the old text from a server.
        for unit, text in ("changed", SECOND), ("unpinned", SECOND), ("reverted", FIRST):
            storing.offer(user, unit, text)
        stored.published, stored.registry.files = stored.registry.files, {}
        stored.registry.requests.clear()
        assert user.daemon() != old_daemon
        yield user, stored


@pytest.fixture
def stored(upgraded):
    return upgraded[1]


@pytest.fixture
def user(upgraded, stored):
    yield upgraded[0]
    upgraded[0].disconnect(keep=stored.clients.values())


def is_refused(client, tool):
    response = client.response(client.begin(tool))
    return "error" in response or response["result"].get("isError", False)


# Clients that stay connected


@pytest.mark.parametrize("kind", ["quiet", "busy"])
def test_an_old_connect_process_carries_on_with_the_new_daemon(stored, kind):
    client = stored.clients[kind]
    assert "plain__echo" in client.names()
    assert evaluate(client, "os.getcwd()", "full__evaluate") == str(stored.project)


# Units and settings


def test_units_and_settings_are_valid_as_they_were_written(user, stored):
    user.run("check")
    report = user.status()
    assert not report["daemon"]["problems"]
    states = {unit["name"]: unit["state"] for unit in report["units"]}
    assert states.keys() == {file.stem for file in stored.config if file.parent.name == "units"}
    assert "invalid" not in states.values() and states["off"] == "disabled"
    assert storing.config_of(user) == stored.config


def test_a_unit_keeps_its_variables_folder_and_limit(user, stored):
    client = user.client("full", "--workspace", stored.project)
    variables = evaluate(client, "[os.environ[n] for n in ('WORDS', 'NUMBER', 'NOTES', 'PROJECT')]")
    assert variables == ["${kept}", "3", f"{user.user}/notes", str(stored.project)]
    assert evaluate(client, "os.getcwd()") == str(stored.project)
    assert user.status("full")["memory_limit"] == 300 << 20


def test_a_unit_keeps_its_file_grants_and_gains_none(user, stored):
    client = user.client("full", "--workspace", stored.project)
    assert evaluate(client, "open(os.environ['NOTES'] + '/today.txt').read()") == "a note"
    evaluate(client, "open('made.txt', 'w').write('made')")
    assert (stored.project / "made.txt").read_text() == "made"
    assert "errno" in client.value("evaluate", code="open(os.environ['NOTES'] + '/new', 'w').name")
    diary = client.call("evaluate", code=f"open('{user.user}/private/diary.txt').read()")
    assert "errno" in diary["content"][0]["text"]


def test_a_unit_keeps_its_network_and_socket_grants(user, stored):
    client = user.client("full", "--workspace", stored.project)
    url = f"http://localhost:{stored.api.server_port}/data"
    assert evaluate(client, f"import urllib.request as r\njson.load(r.urlopen('{url}'))") == "data"
    path = str(user.user / "sockets/s")
    with socket.create_server(path, family=socket.AF_UNIX):
        code = f"import socket\nsocket.socket(socket.AF_UNIX).connect_ex({path!r})"
        assert evaluate(client, code) == 0


def test_units_are_shared_as_they_say(user, stored):
    def instance(unit, project):
        return user.client(unit, "--workspace", project).value("pid")

    projects = stored.project, stored.project, stored.other_project
    for unit, count in ("always", 1), ("full", 2), ("legacy", 3):
        assert len({instance(unit, project) for project in projects}) == count, unit


def test_a_unit_that_always_runs_starts_with_the_daemon(user):
    user.run("shutdown")
    eventually(lambda: user.pids("always"))


@pytest.mark.parametrize(("era", "handshakes"), [("legacy", 1), ("modern", 0)])
def test_a_server_is_opened_in_the_era_of_its_unit(user, era, handshakes):
    assert len(user.client(era).value("received", method="initialize")) == handshakes


def test_a_watched_folder_still_replaces_its_server(user):
    client = user.client("watched")
    evaluate(client, "OPTIONS.update(marked=True)")
    user.file("user/src/server/main.py", "edited = True")
    eventually(lambda: not evaluate(client, "'marked' in OPTIONS"))


def test_a_units_rules_and_rate_still_hold(user):
    client = user.client("ruled")
    assert set(client.names()) == {"echo", "pid"}
    assert is_refused(client, "pid")  # This client cannot ask its user.
    assert [is_refused(client, "echo") for _ in range(3)] == [False, False, True]


def test_profiles_keep_their_rules_and_modes(user):
    review = user.client("--profile", "review")
    assert set(review.names()) == {"plain__echo", "plain__pid"}
    assert is_refused(review, "plain__pid") and not is_refused(review, "plain__echo")
    careful = user.client("--profile", "careful")
    assert [is_refused(careful, "risky__echo") for _ in range(2)] == [False, True]
    big = user.client("--profile", "big")
    assert big.value("call_tool", name="plain__echo", arguments={"a": 1}) == {"a": 1}


def test_a_command_is_found_on_the_path_in_the_settings(user):
    assert user.client("on-path").value("echo", a=1) == {"a": 1}


# Secrets, sign-ins and tokens


def revealed(client, expression, tool="evaluate"):
    """A secret leaves the server backwards, since mcpd would redact it."""
    return evaluate(client, f"{expression}[::-1]", tool)[::-1]


def test_secrets_reach_their_server_as_variables(user):
    client = user.client("secretive")
    for name in "PLAIN", "FROM_FILE":
        assert revealed(client, f"os.environ['{name}']") == SECRETS[name]
    assert revealed(client, "os.environ['DERIVED']") == f"key={SECRETS['PLAIN']}"


def test_secrets_reach_their_server_as_files(user):
    client = user.client("secretive")
    for name in "IN_FILE", "FROM_COMMAND":
        assert revealed(client, f"open(os.environ['{name}']).read()") == SECRETS[name]


def test_a_bound_secret_reaches_its_host_and_not_its_server(user, stored):
    client = user.client("secretive")
    assert revealed(client, "os.environ['BOUND']") != SECRETS["BOUND"]
    code = f"""
import urllib.request as r
key = os.environ['BOUND']
url = 'http://localhost:{stored.api.server_port}/data?key=' + key
r.urlopen(r.Request(url, headers={{'Authorization': key, 'X-Own': key}})).status
"""
    assert evaluate(client, code) == 200
    seen = stored.api.seen[-1]
    sent = {seen.headers["authorization"], seen.headers["x-own"], seen.fields["key"]}
    assert sent == {SECRETS["BOUND"]}


def test_a_remote_server_gets_its_key_under_the_users_certificate_authority(user, stored):
    assert user.client("keyed").value("echo")
    sent = stored.keyed.asked("tools/call")[-1].headers["authorization"]
    assert sent == f"Bearer {storing.REMOTE_KEY}"


def client_of(request):
    """Return the id and secret in a request for tokens, by either of OAuth's methods."""
    if basic := request.headers.get("authorization"):
        return tuple(base64.b64decode(basic.removeprefix("Basic ")).decode().split(":"))
    return request.fields["client_id"], request.fields.get("client_secret")


@pytest.mark.parametrize(
    ("unit", "oauth_client"),
    [("signed", ("registered", None)), ("client", ("my-client", storing.CLIENT_SECRET))],
    ids=["registered", "configured"],
)
def test_a_sign_in_is_used_and_refreshed_with_no_new_login(user, stored, unit, oauth_client):
    issuer, client = stored.issuers[unit], user.client(unit)
    assert client.value("echo") and not issuer.asked("refresh_token")

    issuer.tokens.clear()
    assert client.value("echo")
    [refresh] = issuer.asked("refresh_token")
    assert client_of(refresh) == oauth_client
    assert len(issuer.asked("/authorize")) == 1


def call_over_http(stored, token, path, tool, **arguments):
    """Return the status and the body of the reply."""
    params = {"name": tool, "arguments": arguments, "_meta": envelope()}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    headers = {
        "authorization": f"Bearer {stored.tokens[token]}",
        "content-type": "application/json",
        "accept": "application/json, text/event-stream",
        "mcp-protocol-version": MODERN,
        "mcp-method": "tools/call",
        "mcp-name": tool,
    }
    connection = http.client.HTTPConnection("127.0.0.1", stored.http_port, timeout=WAIT_TIMEOUT)
    with contextlib.closing(connection):
        connection.request("POST", path, json.dumps(message), headers)
        reply = connection.getresponse()
        return reply.status, reply.read()


def test_an_http_token_keeps_its_workspace(stored):
    status, body = call_over_http(stored, "ide", "/mcp", "full__evaluate", code="os.getcwd()")
    assert status == 200
    assert value_of(json.loads(body)["result"]) == {"value": str(stored.project)}


def test_an_http_token_opens_its_own_view_only_and_a_revoked_one_none(stored):
    assert call_over_http(stored, "reviewer", "/mcp/profiles/review", "plain__echo")[0] == 200
    assert call_over_http(stored, "reviewer", "/mcp", "plain__echo")[0] in (401, 403)
    assert call_over_http(stored, "revoked", "/mcp", "plain__echo")[0] == 401


# Pins and catalogues


def texts_of(user, unit):
    """Return what a new client is told of the tool, the prompt and the running server."""
    user.client(unit).value("echo")
    client = user.client(unit)
    texts = [client.handshake.get("instructions")]
    for kind in "tools", "prompts":
        listed = client.request(f"{kind}/list")[kind]
        texts += [item["description"] for item in listed if item["name"] == "add"]
    return texts


@pytest.mark.parametrize(
    ("unit", "text"),
    [("approved", SUSPECT), ("reverted", FIRST), ("unpinned", SECOND)],
    ids=["latest", "earlier", "unpinned"],
)
def test_approved_text_is_not_held(user, unit, text):
    assert texts_of(user, unit) == [text] * 3
    assert not is_refused(user.client(unit), "add")
    assert not user.status(unit)["held"]


@pytest.mark.parametrize("unit", ["held", "changed"], ids=["before", "after"])
def test_a_change_from_before_or_after_the_upgrade_is_held_until_approved(user, unit):
    assert texts_of(user, unit) == [FIRST] * 3
    assert is_refused(user.client(unit), "add")
    assert user.status(unit)["held"]

    user.run("review", unit)
    user.run("approve", unit)
    assert texts_of(user, unit) == [SECOND] * 3
    assert not is_refused(user.client(unit), "add")


def test_a_catalogue_lists_the_same_tools_and_is_rebuilt_at_most_once(user, stored):
    """It is a cache, which a new format or a new key of units makes stale."""
    for _ in range(2):
        assert user.client("catalogued").request("tools/list")["tools"] == stored.catalogue
        user.run("shutdown")
    assert len(stored.starts.read_text().split()) <= stored.earlier_starts + 1


# Packages


@pytest.mark.parametrize("unit", VERSION_CODE)
def test_a_package_stays_locked_rolls_back_offline_and_updates_when_asked(user, stored, unit):
    def version():
        return evaluate(user.client(unit), VERSION_CODE[unit] + "['version']")

    registry = stored.registry
    assert version() == "2.0.0"
    user.run("update", "--rollback", unit)
    assert version() == "1.0.0"

    registry.files = stored.published
    user.run("restart", unit)
    assert version() == "1.0.0" and registry.requests == []
    try:
        user.run("update", unit)
    finally:
        registry.files = {}
        registry.requests.clear()
    assert version() == "3.0.0"


# Private homes


def saved_by(client, tool="evaluate"):
    """Return what the server stored, which both names of its home must lead to."""
    paths = "'/mcpd/home/data.txt', os.path.expanduser('~/data.txt')"
    first, second = evaluate(client, f"[open(path).read() for path in ({paths})]", tool)
    assert first == second
    return first


def test_a_unit_keeps_its_home(user):
    assert saved_by(user.client("home-unit")) == "home-unit"


@pytest.mark.parametrize("unit", ["home-stated", "home-implied"])
def test_each_workspace_keeps_its_own_home(user, stored, unit):
    for project in stored.project, stored.other_project:
        assert saved_by(user.client(unit, "--workspace", project)) == f"{unit} in {project.name}"


def test_an_instances_home_is_still_thrown_away(user):
    assert evaluate(user.client("home-instance"), "os.path.exists('/mcpd/home/data.txt')") is False


# The audit log and quarantines


def test_old_audit_records_are_listed_beside_new_ones(user, stored):
    user.client("audited").call("echo", said="after")
    eventually(lambda: len(storing.ended_calls(user, "audited")) == 3)

    before, refused, after = storing.ended_calls(user, "audited")
    assert [each["outcome"] for each in (before, refused, after)] == ["ok", "refused", "ok"]
    assert "before" in str(before["arguments"]) and "after" in str(after["arguments"])
    listed = user.audit("audited")
    for old in stored.records:  # A field may be added, but never changed.
        assert any(old.items() <= each.items() for each in listed), old


def test_a_quarantine_lasts_with_its_evidence_until_it_is_released(user):
    status = user.status("crashed")
    assert (status["state"], status["stderr"]) == ("quarantined", ["last words"])
    assert is_refused(user.client("crashed"), "echo")
    user.run("release", "crashed")
    assert not is_refused(user.client("crashed"), "echo")


# The import. The way back comes last, since it takes away what the entries need.


@pytest.mark.parametrize("server", storing.IMPORTED)
def test_an_imported_entry_reaches_its_server_with_its_token_and_data(user, stored, server):
    entry, tool = stored.entries[server]
    client = user.start_entry(entry, stored.project)
    assert revealed(client, "os.environ['API_TOKEN']", tool) == storing.token_of(server)
    assert saved_by(client, tool) == server


def test_an_imported_remote_server_gets_its_token(user, stored):
    entry, _ = stored.entries["notes"]
    assert user.start_entry(entry, stored.project).value("tracker__echo")
    sent = stored.keyed.asked("tools/call")[-1].headers["authorization"]
    assert sent == f"Bearer {storing.token_of('tracker')}"


@pytest.mark.parametrize("server", ["mail", "lint"])
def test_eject_restores_a_file_byte_for_byte(user, stored, server):
    file = user.user / storing.IMPORTED[server][0]
    assert file.read_bytes() != stored.originals[file]
    user.run("eject", server)
    assert file.read_bytes() == stored.originals[file]


def test_undo_restores_every_file_byte_for_byte(user, stored):
    user.run("import", "--undo")
    assert {file: file.read_bytes() for file in stored.originals} == stored.originals
