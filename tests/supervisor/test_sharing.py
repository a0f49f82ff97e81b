"""Who shares a process, and when there is none."""

import pytest

from tests.support import LEGACY, MODERN, eventually, failure_of, value_of

IN_WORKSPACE = {"files": {"write": ["${workspace}"]}, "cwd": "${workspace}"}


def starts(home, unit="p"):
    return home.log(unit).count("started as pid")


@pytest.mark.parametrize(
    ("share", "server", "processes"),
    [
        ("auto", LEGACY, 2),
        ("auto", MODERN, 2),
        ("all", LEGACY, 1),
        ("all", MODERN, 1),
        ("none", MODERN, 2),
    ],
)
def test_share_decides_how_many_processes_two_clients_get(home, share, server, processes):
    home.puppet(revision=server, share=share)
    clients = home.client(), home.client(revision=MODERN)
    assert len({client.value("p__pid") for client in clients}) == processes


@pytest.mark.parametrize("era", [LEGACY, MODERN])
def test_a_server_of_both_eras_is_opened_in_its_clients(home, era):
    home.puppet(options={"revisions": [LEGACY, MODERN]})
    home.client(revision=era).call("p__echo")
    assert [each["revision"] for each in home.status("p")["instances"]] == [era]


def test_a_server_that_is_kept_running_serves_one_client_only(home):
    home.puppet(revision=MODERN, start="always")
    first, second = home.client(revision=MODERN), home.client(revision=MODERN)
    used = {first.value("p__pid"), second.value("p__pid")}
    assert len(used) == 2
    earlier = set(home.pids("p"))
    first.close(), second.close()
    eventually(lambda: set(home.pids("p")) - earlier)
    assert len(home.client().value("p__received", method="tools/call")) == 1


def test_a_private_server_ends_with_its_client(home):
    home.puppet()
    client = home.client()
    client.call("p__echo")
    assert home.pids("p")
    client.close()
    eventually(lambda: not home.pids("p"))


def test_listing_costs_no_process_even_after_a_restart(home):
    for name in "ab":
        home.puppet(name)
    listed = home.client().names()
    assert {"a__echo", "b__echo"} <= set(listed)
    home.run("shutdown")

    assert home.client().names() == listed
    assert (starts(home, "a"), home.pids("a"), home.status("a")["state"]) == (1, [], "idle")


def test_racing_first_calls_start_one_process(home):
    home.puppet(share="all", options={"at_start": "import time; time.sleep(0.3)"})
    home.run("tools")
    home.run("shutdown")
    clients = [home.client() for _ in range(4)]
    calls = [(client, client.begin("p__pid")) for _ in range(10) for client in clients]
    assert len({value_of(client.result(ident)) for client, ident in calls}) == 1
    assert starts(home) == 2  # and one to be catalogued


def test_an_edit_brings_a_fresh_catalogue(home):
    home.puppet(tools={"pin": False})
    earlier = home.client()
    earlier.names()
    home.puppet(options={"tools": [{"name": "added"}]}, tools={"pin": False})
    assert "p__added" in home.client().names()
    earlier.expect("tools/list_changed")


def test_the_catalogue_is_checked_at_every_start(home):
    offer = "OPTIONS['tools'] = [{'name': name} for name in os.listdir()]"
    home.puppet(options={"at_start": offer}, tools={"pin": False})
    first = home.client()
    first.call("p__evaluate", code="open('later', 'w').close()")
    second = home.client()
    assert "p__later" not in second.names()
    second.call("p__echo")
    second.expect("tools/list_changed")
    assert "p__later" in home.client().names()


def test_a_slow_unit_misses_the_first_list_and_follows(home):
    gate = home.folder("gate")
    wait = f"import time\nwhile not os.listdir('{gate}'): time.sleep(0.02)"
    home.puppet("slow", options={"at_start": wait}, files={"read": [gate]}, protocol="legacy")
    home.puppet()
    assert home.client(revision=MODERN).handshake["supportedVersions"] == [MODERN]
    client = home.client()
    assert {name.partition("__")[0] for name in client.names()} == {"p"}
    (gate / "open").touch()
    client.expect("tools/list_changed")
    assert "slow__echo" in client.names()


def test_workspaces_share_neither_process_nor_home_nor_failure_budget(home):
    home.puppet(share="all", restart={"burst": 0}, **IN_WORKSPACE)
    one, two = home.folder("user/one"), home.folder("user/two")
    first, again, second = (
        home.client(cwd=one),
        home.client("--workspace", one),
        home.client(cwd=two),
    )

    assert first.value("p__pid") == again.value("p__pid") != second.value("p__pid")
    first.call("p__evaluate", code="open(os.environ['HOME'] + '/mine', 'w').close()")
    look = f"os.getcwd(), os.listdir(os.environ['HOME']), os.path.exists('{one}')"
    assert second.value("p__evaluate", code=look) == {"value": [str(two), ["two"], False]}
    first.call("p__crash")
    assert "quarantined" in failure_of(again.call("p__echo"))
    assert second.value("p__echo") == {}


def test_the_workspace_comes_from_a_clients_variable_or_roots(home):
    home.puppet(**IN_WORKSPACE)
    project = home.folder("user/project")
    by_variable = home.client(env=home.environment | {"CLAUDE_PROJECT_DIR": str(project)})
    assert by_variable.value("p__evaluate", code="os.getcwd()") == {"value": str(project)}

    by_roots = home.client(capabilities={"roots": {}})
    roots = {"roots": [{"uri": project.as_uri()}]}
    _, result = by_roots.converse("p__evaluate", roots, code="os.getcwd()")
    assert value_of(result) == {"value": str(project)}


def test_the_home_folder_and_those_above_are_never_a_workspace(home):
    home.puppet(**IN_WORKSPACE)
    for folder in home.user, home.root, "/":
        assert "--workspace" in failure_of(home.client(cwd=folder).call("p__echo"))
        assert "name a project" in home.run("connect", "--workspace", folder, status=1)


def test_an_instance_home_is_thrown_away(home):
    home.puppet(home="instance")
    home.client().call("p__evaluate", code="open('scrap', 'w').close()")
    assert home.client().value("p__evaluate", code="os.listdir()") == {"value": []}
    home.run("shutdown")
    assert not list(home.mcpd.rglob("scrap"))
