"""List changes, subscriptions and log messages."""

import itertools

import pytest

from tests.support import ERAS, MODERN, PREFIX, eventually

pairings = pytest.mark.parametrize(("era", "server"), list(itertools.product(ERAS, ERAS)))
OFFERS = {"resources": [{"uri": f"x://{name}", "name": name} for name in ("one", "two")]}


def listen(host, **wanted):
    ident = host.send("subscriptions/listen", notifications=wanted)
    acknowledged = host.expect("subscriptions/acknowledged")["params"]
    assert acknowledged == {"notifications": wanted, "_meta": {PREFIX + "subscriptionId": ident}}
    return ident


def subscribe(host, uri):
    """Returns how to unsubscribe."""
    if host.revision == MODERN:
        ident = listen(host, resourceSubscriptions=[uri])
        return lambda: host.notify("cancelled", requestId=ident)
    host.request("resources/subscribe", uri=uri)
    return lambda: host.request("resources/unsubscribe", uri=uri)


@pairings
def test_a_list_change_reaches_every_host_that_shares_the_server(home, era, server):
    home.puppet(revision=server, share="all", tools={"pin": False})
    hosts = [home.host(revision=era) for _ in range(2)]
    for host in hosts:
        assert "p__fresh" not in host.names()
        if era == MODERN:
            listen(host, toolsListChanged=True)
    hosts[0].call("p__offer", kind="tools", items=[{"name": "fresh"}])
    for host in hosts:
        host.expect("tools/list_changed")
        assert host.value("p__fresh")["tool"] == "fresh"


def test_a_private_servers_list_change_stays_with_its_host(home):
    home.puppet(tools={"pin": False})
    one, other = home.host(), home.host()
    other.names()
    one.call("p__offer", kind="tools", items=[{"name": "logged_in"}])
    one.expect("tools/list_changed")
    assert "p__logged_in" in one.names()
    assert "p__logged_in" not in other.names()
    assert other.unprompted() == []


def test_a_modern_host_hears_only_what_it_listens_for(home):
    home.puppet()
    host = home.host(revision=MODERN)
    ident = listen(host, promptsListChanged=True)
    host.call("p__offer", kind="tools", items=[{"name": "fresh"}])
    host.call("p__offer", kind="prompts", items=[{"name": "fresh"}])
    assert host.expect("prompts/list_changed")["params"]["_meta"] == {
        PREFIX + "subscriptionId": ident
    }
    assert host.unprompted() == []


@pairings
def test_updates_fan_out_to_subscribers_until_the_last_leaves(home, era, server):
    home.puppet(revision=server, options=OFFERS, share="all")
    first, second, third = (home.host(revision=era) for _ in range(3))
    leave_first, leave_second = subscribe(first, "x://one"), subscribe(second, "x://one")
    subscribe(third, "x://two")

    assert third.value("p__touch", uri="x://one") == ["x://one", "x://two"]
    for host in first, second:
        assert host.expect("resources/updated")["params"]["uri"] == "x://one"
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
    host = home.host(revision=era)
    subscribe(host, "x://one")
    host.call("p__crash")
    assert host.value("p__touch", uri="x://one") == ["x://one"]
    assert host.expect("resources/updated")["params"]["uri"] == "x://one"


def test_an_open_listen_is_not_a_hang(home):
    home.puppet(revision=MODERN, options=OFFERS, limits={"call_timeout": "1s"})
    host = home.host(revision=MODERN)
    subscribe(host, "x://one")
    assert "call_timeout" in str(host.call("p__hold"))  # the listen has been open for longer
    assert host.value("p__touch", uri="x://one") == ["x://one"]
    host.expect("resources/updated")


def log(host, level, **meta):
    arguments = {"method": "message", "params": {"level": level, "data": f"at {level}"}}
    host.request("tools/call", name="p__notify", arguments=arguments, _meta=meta)


@pairings
def test_log_messages_respect_the_hosts_level(home, era, server):
    home.puppet(revision=server)
    host, meta = home.host(revision=era), {}
    if era == MODERN:
        log(host, "error")  # with no level, it wants none
        meta = {PREFIX + "logLevel": "warning"}
    else:
        host.request("logging/setLevel", level="warning")
    log(host, "info", **meta)
    log(host, "error", **meta)
    heard = [message["params"] for message in host.unprompted()]
    assert heard == [{"level": "error", "data": "at error", "logger": "p"}]
    assert "at info" in home.log("p")


@pytest.mark.parametrize("server", ERAS)
def test_a_log_line_of_uncertain_owner_reaches_no_host(home, server):
    home.puppet(revision=server, share="all")
    one, other = home.host(), home.host()
    other.call("p__echo")
    log(one, "error")
    assert one.unprompted() == other.unprompted() == []
    assert "at error" in home.log("p")
