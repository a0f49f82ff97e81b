"""The router with no daemon, no socket and no process. Servers are fakes, and the clock is mock."""

import gc
import weakref

import pytest
import trio

from mcpd.launcher.hints import Hint
from mcpd.router.questions.suspension import ANSWER_TIMEOUT
from mcpd.router.units import review
from mcpd.supervisor.instance import FailureKind
from tests.support import failure_of, text_of
from tests.support.in_process import (
    TOOLS,
    YES,
)


async def test_a_call_reaches_only_its_unit_under_the_tools_own_name(world, autojump_clock):
    world.declare("a")
    world.declare("b")
    assert text_of(await world.client().call("b__echo", arguments={"n": 1})) == '{"n": 1}'
    assert [call["name"] for call in world.servers["b"].calls] == ["echo"]
    assert "a" not in world.servers


async def test_calls_that_wait_for_a_start_keep_their_order(world, autojump_clock):
    world.declare("a")
    client = world.client()
    idents = [client.begin("tools/call", name="a__echo", arguments={"n": n}) for n in range(20)]
    await client.response(idents[-1])
    assert [call["arguments"]["n"] for call in world.servers["a"].calls] == list(range(20))


async def test_a_call_times_out_once_and_its_late_reply_is_dropped(world, autojump_clock):
    world.declare("a", limits={"call_timeout": "100s"})
    client = world.client()
    assert "call_timeout (100 s)" in failure_of(await client.call("a__hang"))
    assert 100 <= trio.current_time() < 102
    await trio.sleep(1)
    server = world.servers["a"]
    assert server.cancelled == [server.calls[0]["id"]]
    server.answer(server.calls[0]["id"], "late")
    assert len(client.responses) == 1 and not server.instance.exit_reason


async def test_a_crash_fails_the_open_call_and_does_not_repeat_it(world, autojump_clock):
    world.declare("a")
    client = world.client()
    ident = client.begin("tools/call", name="a__hang")
    await trio.sleep(1)
    world.servers["a"].instance.close(FailureKind.SERVER, "it crashed")
    assert "may have taken effect" in failure_of((await client.response(ident))["result"])
    await client.call("a__echo")
    assert [call["name"] for call in world.servers["a"].calls] == ["echo"]


async def test_a_rate_refuses_calls_until_its_period_has_passed(world, autojump_clock):
    world.declare("a", tools={"rate": "1/m"})
    client = world.client()
    assert text_of(await client.call("a__echo")) == "{}"
    assert "is limited to" in failure_of(await client.call("a__echo"))
    await trio.sleep(60)
    assert text_of(await client.call("a__echo")) == "{}"


async def test_a_call_is_sent_only_after_a_yes_and_under_the_rules_of_that_moment(
    world, autojump_clock
):
    world.declare("a", tools={"ask": ["echo"]})
    client = world.client()
    assert text_of(await client.retry("a__echo", await client.call("a__echo"), YES)) == "{}"
    asked = await client.call("a__echo")
    world.declare("a", tools={"deny": ["echo"]})
    assert "is not allowed" in failure_of(await client.retry("a__echo", asked, YES))
    assert len(world.servers["a"].calls) == 1


async def test_a_suspended_call_is_cancelled_if_its_client_does_not_come_back(
    world, autojump_clock
):
    world.declare("a")
    client = world.client()
    asked = await client.call("a__ask")
    server = world.servers["a"]
    await trio.sleep(ANSWER_TIMEOUT - 2)
    assert not server.cancelled
    await trio.sleep(4)
    assert server.cancelled == [server.calls[0]["id"]]
    ident = client.begin("tools/call", name="a__ask", requestState=asked["requestState"])
    assert "expired" in (await client.response(ident))["error"]["message"]


async def test_a_client_does_not_keep_retired_versions_of_a_unit_alive(world, autojump_clock):
    world.declare("a")
    client = world.client()
    await client.call("a__echo")
    first = weakref.ref(world.router.registry.entries["a"].backends[None])
    for version in "12":
        world.declare("a", env={"VERSION": version})
        await client.call("a__echo")
    await trio.sleep(10)
    gc.collect()
    assert first() is None


async def test_a_late_refused_host_is_not_named_to_another_client(world, autojump_clock):
    world.declare("a", share="all")
    first, second = world.client(), world.client()

    async def fail_with_refusal(client):
        ident = client.begin("tools/call", name="a__hang")
        await trio.sleep(1)
        server = world.servers["a"]
        server.instance.on_refused(Hint("a may not reach private.example."))
        server.answer(server.calls[-1]["id"], "failed", isError=True)
        return failure_of((await client.response(ident))["result"])

    assert "private.example" in await fail_with_refusal(first)
    told = await fail_with_refusal(second)
    assert "private.example" not in told and "mcpd status a" in told


async def test_each_unlisted_unit_has_a_code(world, autojump_clock):
    world.declare("off", enabled=False)
    world.declare("typo", memroy=1)
    world.declare("local", files={"read": ["${workspace}"]})
    meta = (await world.client().list_tools())["_meta"]
    codes = {"off": "disabled", "typo": "invalid-unit", "local": "needs-workspace"}
    assert meta["mcpd/unlistedCodes"] == codes
    assert meta["mcpd/unlisted"].keys() == codes.keys()


DAMAGE = {
    "bad byte in a text": lambda content: content.replace(b"A tool", b"A \xffool", 1),
    "bad byte in a name": lambda content: content.replace(b'"echo"', b'"\xffcho"', 1),
    "wrong key": lambda content: content.replace(b"inputSchema", b"inputSchemb", 1),
    "huge number": lambda content: content.replace(b'"A tool."', b"1e999", 1),
    "deep nesting": lambda content: content.replace(b'"A tool."', b"[" * 9999 + b"]" * 9999, 1),
    "cut short": lambda content: content[:100],
    "empty": lambda content: b"",
}


async def damage_after_use(world, damage, file_of):
    """Return the tools as they were listed before the damage."""
    world.declare("a")
    world.declare("b")
    tools = (await world.client().list_tools())["tools"]
    await world.restart()
    content = file_of().read_bytes()
    assert DAMAGE[damage](content) != content
    file_of().write_bytes(DAMAGE[damage](content))
    world.starts = 0
    return tools


@pytest.mark.parametrize("damage", DAMAGE)
async def test_a_damaged_cache_costs_one_start_of_that_unit(world, damage, autojump_clock):
    tools = await damage_after_use(
        world, damage, lambda: next(world.paths.catalogues("a").iterdir())
    )
    assert (await world.client().list_tools())["tools"] == tools
    assert world.starts == 1


@pytest.mark.parametrize("damage", DAMAGE)
async def test_damaged_pins_hold_only_that_unit(world, damage, autojump_clock):
    await damage_after_use(world, damage, lambda: world.paths.pins("a"))
    client = world.client()
    listed = [tool["name"] for tool in (await client.list_tools())["tools"]]
    assert listed == [f"b__{name}" for name in TOOLS]
    assert text_of(await client.call("b__echo")) == "{}"
    assert "is held" in failure_of(await client.call("a__echo"))

    entries = world.router.registry.entries
    owners = review.tool_owners(entries.values())
    assert len(review.pending(entries["a"], owners)) == len(TOOLS)
    assert "is damaged" in review.problem(entries["a"]).cause
    assert not review.pending(entries["b"], owners) and not review.problem(entries["b"])
