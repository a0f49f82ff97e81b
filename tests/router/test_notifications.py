"""List changes, subscriptions and log messages."""

import itertools

import pytest

from tests.support import ERAS, MODERN, PREFIX, eventually

pairings = pytest.mark.parametrize(("era", "server"), list(itertools.product(ERAS, ERAS)))
OFFERS = {"resources": [{"uri": f"x://{name}", "name": name} for name in ("one", "two")]}


def listen(client, **wanted):
    ident = client.send("subscriptions/listen", notifications=wanted)
    acknowledged = client.expect("subscriptions/acknowledged")["params"]
    assert acknowledged == {"notifications": wanted, "_meta": {PREFIX + "subscriptionId": ident}}
    return ident


def subscribe(client, uri):
    """Returns how to unsubscribe."""
    if client.revision == MODERN:
        ident = listen(client, resourceSubscriptions=[uri])
        return lambda: client.notify("cancelled", requestId=ident)
    client.request("resources/subscribe", uri=uri)
    return lambda: client.request("resources/unsubscribe", uri=uri)


@pairings
def test_a_list_change_reaches_every_client_that_shares_the_server(home, era, server):
    home.puppet(revision=server, share="all", tools={"pin": False})
    clients = [home.client(revision=era) for _ in range(2)]
    for client in clients:
        assert "p__fresh" not in client.names()
        if era == MODERN:
            listen(client, toolsListChanged=True)
    clients[0].call("p__offer", kind="tools", items=[{"name": "fresh"}])
    for client in clients:
        client.expect("tools/list_changed")
        assert client.value("p__fresh")["tool"] == "fresh"


def test_a_private_servers_list_change_stays_with_its_client(home):
    home.puppet(tools={"pin": False})
    one, other = home.client(), home.client()
    other.names()
    one.call("p__offer", kind="tools", items=[{"name": "logged_in"}])
    one.expect("tools/list_changed")
    assert "p__logged_in" in one.names()
    assert "p__logged_in" not in other.names()
    assert other.unprompted() == []


def test_a_modern_client_hears_only_what_it_listens_for(home):
    home.puppet()
    client = home.client(revision=MODERN)
    ident = listen(client, promptsListChanged=True)
    client.call("p__offer", kind="tools", items=[{"name": "fresh"}])
    client.call("p__offer", kind="prompts", items=[{"name": "fresh"}])
    assert client.expect("prompts/list_changed")["params"]["_meta"] == {
        PREFIX + "subscriptionId": ident
    }
    assert client.unprompted() == []


@pairings
def test_updates_fan_out_to_subscribers_until_the_last_leaves(home, era, server):
    home.puppet(revision=server, options=OFFERS, share="all")
    first, second, third = (home.client(revision=era) for _ in range(3))
    leave_first, leave_second = subscribe(first, "x://one"), subscribe(second, "x://one")
    subscribe(third, "x://two")

    assert third.value("p__touch", uri="x://one") == ["x://one", "x://two"]
    for client in first, second:
        assert client.expect("resources/updated")["params"]["uri"] == "x://one"
    leave_first()
    assert first.unprompted() == []
    third.call("p__touch", uri="x://one")
    second.expect("resources/updated")
    assert first.unprompted() == second.unprompted() == third.unprompted() == []
    leave_second()
    eventually(lambda: third.value("p__touch", uri="x://none") == ["x://two"])


@pairings
def test_subscriptions_are_established_again_after_a_crash(home, era, server):
    home.puppet(revision=server, options=OFFERS)
    client = home.client(revision=era)
    subscribe(client, "x://one")
    client.call("p__crash")
    assert client.value("p__touch", uri="x://one") == ["x://one"]
    assert client.expect("resources/updated")["params"]["uri"] == "x://one"


def test_an_open_listen_is_not_a_hang(home):
    home.puppet(revision=MODERN, options=OFFERS, limits={"call_timeout": "1s"})
    client = home.client(revision=MODERN)
    subscribe(client, "x://one")
    assert "call_timeout" in str(client.call("p__hold"))  # the listen has been open for longer
    assert client.value("p__touch", uri="x://one") == ["x://one"]
    client.expect("resources/updated")


def log(client, level, **meta):
    arguments = {"method": "message", "params": {"level": level, "data": f"at {level}"}}
    client.request("tools/call", name="p__notify", arguments=arguments, _meta=meta)


@pairings
def test_log_messages_respect_the_clients_level(home, era, server):
    home.puppet(revision=server)
    client, meta = home.client(revision=era), {}
    if era == MODERN:
        log(client, "error")  # with no level, it wants none
        meta = {PREFIX + "logLevel": "warning"}
    else:
        client.request("logging/setLevel", level="warning")
    log(client, "info", **meta)
    log(client, "error", **meta)
    heard = [message["params"] for message in client.unprompted()]
    assert heard == [{"level": "error", "data": "at error", "logger": "p"}]
    assert "at info" in home.log("p")


@pytest.mark.parametrize("server", ERAS)
def test_a_log_line_of_uncertain_owner_reaches_no_client(home, server):
    home.puppet(revision=server, share="all")
    one, other = home.client(), home.client()
    other.call("p__echo")
    log(one, "error")
    assert one.unprompted() == other.unprompted() == []
    assert "at error" in home.log("p")
