"""These tests cover [network] allow, with real programs."""

import shutil
import socket
import subprocess

import pytest

from tests.jobs.network import mocks
from tests.jobs.network.clients import curl, evaluate, failing_call, with_libraries
from tests.support import CACHE, SERVERS, failure_of, text_of

PAGE = "<title>Mock</title>hello"
NO_SUCH_HOST, REFUSED = 6, 7  # These are curl's exit statuses.


@pytest.fixture(scope="module")
def go_program(tmp_path_factory):
    program = tmp_path_factory.mktemp("go") / "fetch"
    environment = {"CGO_ENABLED": "0", "GOCACHE": CACHE / "go", "GOPATH": CACHE / "go"}
    build = [shutil.which("go"), "build", "-o", program, SERVERS / "fetch.go"]
    subprocess.run(build, check=True, env=environment)
    return program


@pytest.mark.parametrize("is_bound", [False, True], ids=["end to end", "TLS ended by mcpd"])
def test_real_clients_need_no_proxy_variables(home, web, go_program, is_bound):
    url, node = "https://api.example.org", shutil.which("node")
    secrets = {"TOKEN": {"command": ["echo", "k3y-0123456789"], "hosts": ["api.example.org"]}}
    with_libraries(
        home,
        network={"allow": ["api.example.org"]},
        files={"read": [go_program, node]},
        secrets=secrets if is_bound else {},
    )
    client = home.client()

    def run(*command):
        return evaluate(client, f"import subprocess\nsubprocess.check_output({command}, text=True)")

    assert not [name for name in evaluate(client, "[*os.environ]") if "proxy" in name.lower()]
    assert curl(client, url) == curl(client, "--http1.0", "http://api.example.org") == PAGE
    assert evaluate(client, f"import httpx\nhttpx.get('{url}').text") == PAGE
    assert run(node, "-e", f"fetch('{url}').then(r => r.text()).then(console.log)") == PAGE + "\n"
    assert run(str(go_program), url) == PAGE
    assert "refs/heads/trunk" in run("git", "ls-remote", f"{url}/repo.git")


@pytest.mark.parametrize("name", ["localhost", "db.example.org"])
def test_a_postgresql_driver_connects(home, name):
    with_libraries(home, network={"allow": [f"{name}:5432"]})
    code = f"import psycopg\npsycopg.connect('host={name} user=u').info.server_version"
    with mocks.serving(5432, mocks.Postgres):
        assert evaluate(home.client(), code) == 160004


def test_a_client_may_speak_first_and_a_client_may_close_its_half(home):
    home.puppet(network={"allow": ["db.example.org:2222"]})
    code = """
import socket
stream = (link := socket.create_connection(('db.example.org', 2222))).makefile()
greeting = stream.readline(); link.sendall(b'bye'); link.shutdown(socket.SHUT_WR)
greeting + stream.read()"""
    with mocks.serving(2222, mocks.Greeter):
        assert evaluate(home.client(), code) == "welcome\nBYE"


@pytest.mark.parametrize(
    ("entry", "reached", "refused"),
    [
        (
            "api.example.org",
            "api.example.org",
            ["other.example.org", "api.example.org:8080", mocks.PUBLIC],
        ),
        (
            "*.example.org:8080-8081",
            "six.example.org:8081",
            ["example.org:8080", "api.example.org"],
        ),
        (f"{mocks.PRIVATE}:8080", f"{mocks.PRIVATE}:8080", [mocks.PRIVATE, f"{mocks.PUBLIC}:8080"]),
        (f"[{mocks.PUBLIC_V6}]:8080", f"[{mocks.PUBLIC_V6}]:8080", ["[::1]:8080"]),
        ("localhost:8080", "127.0.0.1:8080", ["localhost:8081", "localhost"]),
        ("private.example.org", "private.example.org", ["loop.example.org"]),
    ],
)
def test_an_entry_allows_what_it_names_and_no_more(home, web, entry, reached, refused):
    home.puppet(network={"allow": [entry]})
    client = home.client()
    for place in refused:
        assert curl(client, f"http://{place}") in (NO_SUCH_HOST, REFUSED), place
    assert web.requests == []
    assert curl(client, f"http://{reached}") == PAGE


@pytest.mark.parametrize("entry", ["public", "*.example.org"])
def test_only_an_exact_entry_reaches_an_address_that_is_not_public(home, web, entry):
    home.puppet(network={"allow": [entry]})
    client = home.client()
    names = [f"{n}.example.org" for n in ("private", "link", "loop", "loop6", "mapped", "own")]
    for place in (
        *names,
        mocks.PRIVATE,
        mocks.LINK_LOCAL,
        mocks.OWN,
        "localhost",
        "[::1]",
        "0.0.0.0",
    ):
        assert isinstance(curl(client, f"http://{place}"), int), place
    assert web.requests == []
    assert (
        curl(client, "https://api.example.org") == curl(client, "https://six.example.org") == PAGE
    )
    assert (curl(client, f"http://{mocks.PUBLIC}") == PAGE) == (entry == "public")


def test_a_name_that_a_stranger_could_own_does_not_lead_to_a_link_local_address(home, web):
    home.puppet(network={"allow": ["link.example.org", mocks.LINK_LOCAL]})
    client = home.client()

    assert isinstance(curl(client, "http://link.example.org"), int)
    assert web.requests == []
    assert curl(client, f"http://{mocks.LINK_LOCAL}") == PAGE


def test_mcpds_own_port_is_never_reachable(home):
    home.settings(http={"listen": "127.0.0.1:8931", "auth": "same-user"})
    names = "localhost", "loop.example.org", "mapped.example.org", "0.0.0.0"
    home.puppet(network={"allow": [f"{name}:8931" for name in names]})
    client = home.client()
    for name in names:
        assert isinstance(curl(client, f"http://{name}:8931/mcp"), int)
    assert "no grant reaches that port" in home.run("status", "p")


def test_a_lookup_of_an_unlisted_name_does_not_leave_the_machine(home):
    home.puppet(network={"allow": ["listed.example.net"]})
    client = home.client()
    with socket.socket(type=socket.SOCK_DGRAM) as resolver:
        resolver.bind(("127.0.0.1", 53))
        assert curl(client, "http://stolen-data.example.net") == REFUSED
        curl(client, "http://listed.example.net")
        assert b"listed" in resolver.recv(512)  # This is the first thing that it received.


def test_another_name_in_sni_or_host_is_refused(home, web):
    home.puppet(network={"allow": ["api.example.org"]})
    client, smuggled = home.client(), ("--connect-to", "other.example.org::api.example.org:")
    for words in [
        (*smuggled, "https://other.example.org"),
        (*smuggled, "http://other.example.org"),
        ("--request-target", "http://other.example.org/", "http://api.example.org"),
    ]:
        assert isinstance(curl(client, *words), int)
    assert web.requests == []

    second = "--next", "--header", "Host: other.example.org", "http://api.example.org"
    assert isinstance(curl(client, "http://api.example.org", *second), int)
    assert len(web.requests) == 1
    assert "named another host" in home.log("p")


def test_a_server_can_still_listen_on_its_own_loopback(home, web):
    home.puppet(network={"allow": ["*.example.org:8080"]})
    client = home.client()
    assert curl(client, "http://api.example.org:8080") == PAGE
    code = """
import socket
own = socket.create_server(('127.0.0.1', 8080))
socket.create_connection(('localhost', 8080)).send(b'mine')
own.accept()[0].recv(9).decode()"""
    assert evaluate(client, code) == "mine"


def test_the_users_proxy_and_authority_are_honoured(home, site):
    home.environment |= {
        "https_proxy": "http://me:pass@127.0.0.1:3128",
        "no_proxy": "other.example.org",
        "NODE_EXTRA_CA_CERTS": str(site.authority),
    }
    home.puppet(network={"allow": ["api.example.org", "*.example.org"]})
    home.run("check")  # Only the user's shell counts, and not the client's variables.
    client = home.client(env={key: home.environment[key] for key in ("HOME", "MCPD_HOME")})
    with mocks.serving(3128, mocks.Proxy, heads=(heads := [])):
        for name in "api", "other", "db":
            assert curl(client, f"https://{name}.example.org") == PAGE
        assert isinstance(curl(client, "https://private.example.org"), int)
    assert [head.split()[1] for head in heads] == ["api.example.org:443", f"{mocks.PUBLIC}:443"]
    assert "Basic bWU6cGFzcw==" in heads[0]


def test_a_refusal_names_the_command_that_allows_it_with_no_restart(home, web):
    unit = home.puppet()
    unit.write_text("# Keep me.\n" + unit.read_text())
    client = home.client()
    process = client.value("p__pid")

    for url, entry in [
        ("http://api.example.org", "api.example.org"),
        ("http://api.example.org:8080", "api.example.org:8080"),
        ("http://localhost:8081", "localhost:8081"),
    ]:
        command = f"mcpd allow p --host {entry}"
        assert f"`{command}`" in failure_of(failing_call(client, url))
        assert command in home.run("status", "p") and command in home.log("p")
        home.run(*command.split()[1:])
        assert curl(client, url) == PAGE
    assert client.value("p__pid") == process
    assert unit.read_text().startswith("# Keep me.\n")


def test_a_narrowed_grant_ends_open_connections(home):
    home.puppet(network={"allow": ["db.example.org:2222"]})
    client = home.client()
    with mocks.serving(2222, mocks.Greeter):
        code = "import socket\nheld.append(socket.create_connection(('db.example.org', 2222)))"
        assert evaluate(client, code + "\nheld[0].recv(99).decode()") == "welcome\n"
        home.puppet()
        home.run("reload")
        assert evaluate(client, "held[0].recv(99).decode()") == "ECONNRESET"


def test_one_client_is_not_told_what_anothers_call_tried_to_reach(home, web):
    home.puppet(share="all", network={"allow": ["api.example.org"]})
    one, other = home.client(), home.client()
    waiting = other.begin("p__hold")
    other.call("p__echo")
    curl(one, "http://secret-plan.example.net")
    one.call("p__evaluate", code="answer(held.pop(), content=[], isError=True)")
    said = failure_of(other.result(waiting))
    assert "was refused" in said and "secret-plan" not in said


def test_the_real_fetch_server_with_public_is_refused_a_loopback_page(home, web):
    command = [CACHE / "python-servers/bin/mcp-server-fetch", "--ignore-robots-txt"]
    command.append("--allow-private-ips")  # The refusal is then mcpd's, and not its own.
    home.unit("fetch", command=command, network={"allow": ["public"]})
    client = home.client()
    for url in "http://localhost/", "http://127.0.0.1:8080/", "http://loop.example.org/":
        assert "mcpd: " in failure_of(client.call("fetch__fetch", url=url, raw=True))
    assert web.requests == []
    assert PAGE in text_of(client.call("fetch__fetch", url="https://api.example.org/", raw=True))


def test_shell_is_the_same_sandbox(home, web):
    home.puppet(network={"allow": ["api.example.org"]})
    home.client().call("p__evaluate", code="open('left', 'w').write('by the server ')")
    script = f"cat left; curl -s https://api.example.org; curl -s other.example.org; ls {home.mcpd}"
    said = home.run("shell", "p", "--", "sh", "-c", script, status=2)
    assert said.startswith(f"by the server {PAGE}")
    assert "mcpd allow p --host other.example.org" in said and "No such file" in said
