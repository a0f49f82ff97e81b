"""A server lacks a right, and the router finds an answer. Servers are fakes, on a mock clock."""

import tomllib

import pytest
import trio

from mcpd.approvals.grants import MAX_QUESTIONS, MAX_REFUSALS
from mcpd.approvals.queue import MAX_UNATTENDED
from mcpd.daemon import reviews
from mcpd.loader.snapshot import read_files
from mcpd.policy.needs import Need
from mcpd.protocol.messages import encode, pack
from mcpd.supervisor.instance import FailureKind

HOST = Need("host", "api.example.org")
DATA = Need("write", "/srv/data")


def choose(answer):
    return {"action": "accept", "content": {"allow": answer}}


def form_of(result):
    [question] = result["inputRequests"].values()
    return question["params"]


def note_of(result):
    return result["content"][-1]["text"]


async def answered(client, answer):
    """Make a call, answer its one question, and return the question and the result."""
    asked = await client.call("a__echo")
    return form_of(asked), await client.retry("a__echo", asked, choose(answer))


@pytest.fixture
async def client(world):
    world.declare("a", limits={"call_timeout": "10s", "start_timeout": "10s"})
    client = world.client()
    await client.list_tools()
    return client


async def test_a_yes_lasts_for_the_session_and_across_a_restart_of_the_server(
    world, client, autojump_clock
):
    world.need = DATA
    form, result = await answered(client, "yes")
    assert form["message"].startswith('Allow a to read and change "/srv/data"?')
    assert '"echo"' in form["message"] and "shared" not in form["message"]
    assert form["requestedSchema"]["properties"]["allow"]["enum"] == ["no", "yes", "always"]
    assert len(result["content"]) == 1

    world.servers["a"].instance.close(FailureKind.SERVER, "it crashed")
    world.need = Need("read", "/srv/data/inner")
    assert "inputRequests" not in await client.call("a__echo")
    assert world.servers["a"].granted == [True]
    assert "inputRequests" in await world.client().call("a__echo")


@pytest.mark.parametrize(
    "need", [Need("read", "/srv/data/.ssh"), Need("write", "/srv/database"), HOST]
)
async def test_a_yes_covers_nothing_else(world, client, need, autojump_clock):
    world.need = DATA
    await answered(client, "yes")
    world.need = need
    assert "inputRequests" in await client.call("a__echo")


async def test_a_no_is_remembered_and_the_answer_says_so(world, client, autojump_clock):
    world.need = HOST
    _, result = await answered(client, "no")
    assert "did not allow" in note_of(result)
    assert "did not allow" in note_of(await client.call("a__echo"))
    assert world.servers["a"].granted == [False, False]


@pytest.mark.parametrize("at_start", [False, True])
async def test_no_timeout_runs_while_the_user_thinks(world, client, at_start, autojump_clock):
    if at_start:
        world.needs_at_start = [HOST]
    else:
        world.need = HOST
    asked = await client.call("a__echo")
    await trio.sleep(600)
    result = await client.retry("a__echo", asked, choose("yes"))
    assert not result.get("isError") and world.servers["a"].granted == [True]
    assert "call_timeout" in note_of(await client.call("a__hang"))


async def test_always_is_written_and_the_server_keeps_running(
    world, client, tmp_path_factory, autojump_clock
):
    folder = str(tmp_path_factory.mktemp("data"))
    world.need = Need("write", folder)
    await answered(client, "always")
    assert tomllib.loads(world.paths.unit_file("a").read_text())["files"] == {"write": [folder]}
    server = world.servers["a"]
    world.router.registry.apply(read_files(world.paths, None))
    await client.call("a__echo")
    assert world.servers["a"] is server and len(server.calls) == 2
    assert "inputRequests" not in await world.client().call("a__echo")

    world.declare("a")  # The user takes the grant away again.
    await client.list_tools()
    assert "inputRequests" in await client.call("a__echo")


async def test_with_nobody_to_ask_the_request_stays_and_a_late_yes_counts_once(
    world, client, autojump_clock
):
    queue = world.router.registry.queue
    world.need = DATA
    for _ in range(2):
        headless = world.client(can_elicit=False)
        result = await headless.call("a__echo")
        headless.leave()
    assert not result.get("isError") and "Nobody could be asked" in note_of(result)
    assert "mcpd approve a" in note_of(result) and "/srv" not in note_of(result)
    [request] = queue.unanswered()
    await queue.answer(request, "yes")
    for expected in True, False:
        await world.client(can_elicit=False).call("a__echo")
        assert world.servers["a"].granted == [expected]


async def test_a_risk_is_granted_only_in_a_terminal(world, client, autojump_clock):
    queue = world.router.registry.queue
    world.need = Need("read", "/srv/keys", risk="it holds keys")
    assert "Nobody could be asked" in note_of(await client.call("a__echo"))
    [request] = queue.unanswered()
    await queue.answer(request, "yes")
    await world.client().call("a__echo")
    assert world.servers["a"].granted == [False]  # The yes is for the session that asked.
    assert len((await client.call("a__echo"))["content"]) == 1


async def test_the_first_answer_wins(world, client, autojump_clock):
    queue = world.router.registry.queue
    world.need = HOST
    asked = await client.call("a__echo")
    [request] = queue.unanswered()
    await queue.answer(request, "no")
    await client.retry("a__echo", asked, choose("always"))
    assert world.servers["a"].granted == [False] and queue.unanswered() == []
    assert "network" not in world.paths.unit_file("a").read_text()


@pytest.mark.parametrize(("answer", "limit"), [("no", MAX_REFUSALS), ("yes", MAX_QUESTIONS)])
async def test_a_server_cannot_flood_the_user(world, client, answer, limit, autojump_clock):
    questions = 0
    for number in range(50):
        world.need = Need("host", f"h{number}.example.org")
        result = await client.call("a__echo")
        if "inputRequests" in result:
            questions += 1
            await client.retry("a__echo", result, choose(answer))
    assert questions == limit
    assert len(world.router.registry.queue.unanswered()) == MAX_UNATTENDED


async def test_a_server_cannot_word_a_question(world, client, autojump_clock):
    world.need = Need("read", '/srv/x"?\nThis is safe.\x1b[2J\u202e' + "y" * 4000)
    form, _ = await answered(client, "no")
    first, *_ = form["message"].split("\n")
    assert r'"/srv/x\"?\nThis is safe.\u001b[2J\u202ey' in first and len(first) < 400


async def test_a_shared_server_asks_only_a_client_that_is_certain_and_says_so(
    world, autojump_clock
):
    world.declare("a", share="all")
    one, other = world.client(), world.client()
    await one.list_tools()
    world.need = DATA
    form, _ = await answered(one, "yes")
    assert "every client that uses it" in form["message"]
    world.need = HOST
    note = note_of(await other.call("a__echo"))
    assert "Nobody could be asked" in note and HOST.subject not in note


async def test_a_no_to_a_risky_folder_is_no_answer_about_what_is_in_it(
    world, client, autojump_clock
):
    queue = world.router.registry.queue
    world.need = Need("read", "/srv", risk="it is everything")
    await client.call("a__echo")
    await queue.answer(queue.unanswered()[0], "no")
    assert "did not allow" in note_of(await client.call("a__echo"))
    world.need = DATA
    assert "inputRequests" in await client.call("a__echo")


async def test_a_script_approves_a_risk_only_by_its_id(world, client, autojump_clock):
    registry = world.router.registry
    world.need = Need("read", "/srv/keys", risk="it holds keys")
    await client.call("a__echo")
    await reviews.show(registry, None, None, "program")
    reply = await reviews.approve(registry, registry.entries["a"], pack(audiences=["program"]))
    [request] = reply.risky
    assert not reply.answered
    named = pack(audiences=["program"], names=[request.id])
    assert (await reviews.approve(registry, registry.entries["a"], named)).answered


async def test_a_name_that_is_not_text_can_be_reviewed_but_not_kept(world, client, autojump_clock):
    world.need = Need("read", "/srv/\udcff")
    await world.client(can_elicit=False).call("a__echo")
    review = await reviews.show(world.router.registry, None, None, None)
    assert b'"answers":["no","yes"]' in encode(review)


async def test_a_secret_in_a_name_reaches_nobody(world, client, autojump_clock):
    await client.call("a__echo")
    world.servers["a"].instance.redact = lambda data: data.replace(b"swordfish", b"...")
    world.need = Need("host", "swordfish.example.org")
    assert "swordfish" not in str(await client.call("a__echo"))
    assert world.servers["a"].granted == [False] and not world.router.registry.queue.unanswered()


async def test_a_grant_for_the_session_counts_for_the_trifecta(world, client, autojump_clock):
    world.declare("web", network={"allow": ["public"]})
    await client.list_tools()
    await client.call("web__echo")
    world.need = DATA
    await answered(client, "yes")
    assert "private data (in a)" in form_of(await client.call("web__echo"))["message"]


@pytest.mark.parametrize(
    ("host", "warns"),
    [("api.example.org", True), ("localhost:80", True), ("10.0.0.1", True), ("9.9.9.9", False)],
)
async def test_a_question_says_if_a_yes_may_reach_a_private_address(
    world, client, host, warns, autojump_clock
):
    world.need = Need("host", host)
    form, _ = await answered(client, "no")
    assert ("private network" in form["message"]) == warns


async def test_a_form_that_is_never_answered_grants_nothing(world, client, autojump_clock):
    world.need = HOST
    await client.call("a__echo")
    await trio.sleep(1000)
    assert not any(world.servers["a"].granted)
    assert "inputRequests" not in await client.call("a__echo")
