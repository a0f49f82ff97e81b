"""A connection to a host that is not granted waits while the user is asked."""

import shutil
import socket

import pytest

from tests.jobs.network import mocks
from tests.jobs.network.clients import evaluate, failing_call
from tests.support import eventually, text_of

GREET = "import socket\nsocket.create_connection(({!r}, {})).recv(7).decode()"
TOKEN = "Tok3nOfTheUnit0123456789"


def asking_client(home):
    return home.client(capabilities={"elicitation": {}})


def run(client, code, answer="no"):
    """Return the text of each question, and the value of the code's last line."""
    reply = {"action": "accept", "content": {"allow": answer}}
    questions, result = client.converse("p__evaluate", reply, code=code)
    return [each["params"]["message"] for each in questions], text_of(result)


@pytest.fixture
def greeter():
    with mocks.serving(2222, mocks.Greeter):
        yield


@pytest.mark.parametrize(
    ("host", "named"),
    [
        ("db.example.org", "db.example.org:2222"),
        ("localhost", "localhost:2222"),
        ("::1", "localhost:2222"),
        (mocks.PRIVATE, f"{mocks.PRIVATE}:2222"),
    ],
)
def test_one_yes_lets_the_waiting_connection_through(home, greeter, host, named):
    home.puppet()
    client = asking_client(home)
    [question], outcome = run(client, GREET.format(host, 2222), "yes")
    assert named in question and "welcome" in outcome
    assert run(client, GREET.format(host, 2222)) == ([], outcome)


def test_a_yes_outlasts_an_edit_of_the_unit(home, greeter):
    home.puppet()
    client = asking_client(home)
    _, outcome = run(client, GREET.format("db.example.org", 2222), "yes")
    before = home.pids("p")
    home.run("allow", "p", "--host", "api.example.org")
    assert run(client, GREET.format("db.example.org", 2222)) == ([], outcome)
    assert "welcome" in outcome and home.pids("p") == before


def test_a_no_refuses_and_no_lookup_leaves_the_machine(home):
    home.puppet()
    client = asking_client(home)
    with socket.socket(type=socket.SOCK_DGRAM) as resolver:
        resolver.bind(("127.0.0.1", 53))
        [question], outcome = run(client, GREET.format("refused.example.net", 443))
        assert "refused.example.net" in question and "ECONNREFUSED" in outcome
        run(client, GREET.format("agreed.example.net", 443), "yes")
        assert b"agreed" in resolver.recv(512)  # This is the first thing that it received.


def test_node_waits_for_the_answer_too(home, web):
    node = shutil.which("node")
    home.puppet(files={"read": [node]})
    fetch = "fetch('https://api.example.org').then(r => r.text()).then(console.log)"
    code = f"import subprocess\nsubprocess.check_output({[node, '-e', fetch]}, text=True)"
    [question], outcome = run(asking_client(home), code, "yes")
    assert "api.example.org" in question and "hello" in outcome


def test_a_server_reaches_its_own_listener_with_no_question(home, greeter):
    home.puppet()
    code = """
import socket
own = socket.create_server(('127.0.0.1', 2222))
socket.create_connection(('localhost', 2222)).getpeername()[1]"""
    questions, outcome = run(asking_client(home), code)
    assert not questions and "2222" in outcome


@pytest.mark.parametrize("url", ["http://localhost:2224", "https://o1.ingest.us.sentry.io"])
def test_what_a_yes_would_not_cure_gets_no_question_and_no_hint(home, url):
    home.puppet()
    assert text_of(failing_call(asking_client(home), url)) == "fetch failed"
    assert "mcpd allow" not in home.run("status", "p")


def test_the_port_of_mcpd_gets_no_question(home):
    home.settings(http={"listen": "127.0.0.1:2223"})
    home.puppet()
    questions, outcome = run(asking_client(home), GREET.format("localhost", 2223))
    assert not questions and "ECONNREFUSED" in outcome


def test_public_leaves_only_questions_about_other_hosts(home, greeter):
    home.puppet(network={"allow": ["public"]})
    client = asking_client(home)
    assert not run(client, GREET.format("db.example.org", 2222))[0]
    assert not run(client, GREET.format(mocks.PUBLIC, 2222))[0]
    [question], outcome = run(client, GREET.format("localhost", 2222), "yes")
    assert "localhost:2222" in question and "welcome" in outcome


def test_nothing_is_asked_between_calls(home, greeter):
    home.puppet()
    client = asking_client(home)
    later = "import subprocess\nsubprocess.Popen('sleep 1; curl -s db.example.org', shell=True).pid"
    evaluate(client, later)
    eventually(lambda: "may not reach db.example.org" in home.log("p"))
    assert "db.example.org" not in home.run("review")


def test_a_host_that_the_call_ends_without_gets_no_question(home, greeter):
    home.puppet(network={"allow": ["api.example.org"]})
    code = """
import socket, threading, time
threading.Thread(target=socket.create_connection, args=[('db.example.org', 2222)]).start()
time.sleep(0.2)"""
    assert not run(asking_client(home), code)[0]
    eventually(lambda: "may not reach db.example.org" in home.log("p"))
    assert "db.example.org" not in home.run("review")


def test_a_secret_in_a_name_reaches_no_question(home):
    home.puppet(secrets={"TOKEN": {"command": ["echo", TOKEN]}})
    code = "import socket\nsocket.create_connection((os.environ['TOKEN'] + '.example.org', 443))"
    assert not run(asking_client(home), code)[0]
    assert TOKEN.lower() not in home.run("review").lower()


def test_a_browser_causes_a_question_only_for_its_page(home, web):
    home.puppet()
    command = ["chromium", "--headless", "--dump-dom", "http://api.example.org"]
    code = f"import subprocess\nsubprocess.check_output({command}, text=True)"
    [question], outcome = run(asking_client(home), code, "yes")
    assert "api.example.org" in question and "hello" in outcome
