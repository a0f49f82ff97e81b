"""Finding a server's era."""

import pytest

from tests.support import CACHE, LEGACY, MODERN, REVISIONS, SERVERS, failure_of, text_of


@pytest.mark.parametrize(
    ("sdk", "revision", "dies"),
    [("1.2.0", "2024-11-05", True), ("1.9.3", "2025-03-26", True), ("1.12.4", "2025-06-18", False)],
)
def test_old_sdks_are_opened_even_if_the_probe_kills_them(home, sdk, revision, dies):
    command = [CACHE / f"sdk-{sdk}/bin/python", SERVERS / "old_sdk.py"]
    home.unit("old", command=command, restart={"burst": 0})
    assert text_of(home.client(revision=MODERN).call("old__shout", text="hi")) == "HI"
    assert [each["revision"] for each in home.status("old")["instances"]] == [revision]
    assert home.log("old").count("died of the probe") == dies


@pytest.mark.parametrize("revision", REVISIONS)
def test_a_server_of_any_revision_serves_clients_of_every_revision(home, revision):
    home.puppet(revision=revision)
    for era in REVISIONS:
        assert home.client(revision=era).value("p__echo", era=era) == {"era": era}
    assert {each["revision"] for each in home.status("p")["instances"]} == {revision}


def test_a_server_that_ignores_the_probe_is_opened_as_legacy(home):
    deaf = (
        "globals()['serve'] = lambda r, m, p, serve=serve: m == 'server/discover' or serve(r, m, p)"
    )
    home.puppet(options={"at_start": deaf})
    assert home.client(revision=MODERN).value("p__echo") == {}


def test_a_modern_server_is_never_pinged_once_it_is_known(home):
    home.puppet(revision=MODERN, protocol="modern")
    client = home.client()
    assert client.request("ping") == {}
    assert client.value("p__received", method="ping") == []


def test_protocol_overrides_the_clients_era(home):
    home.puppet(options={"revisions": [LEGACY, MODERN]}, protocol="legacy")
    assert home.client(revision=MODERN).value("p__received", method="server/discover") == []


def test_an_unknown_revision_is_named(home):
    home.puppet(revision="2019-01-01")
    assert "speaks revision 2019-01-01" in failure_of(home.client().call("p__echo"))
