"""Tasks of 2025-11-25, and the Tasks extension."""

import pytest

from tests.support import LEGACY, MODERN, PREFIX, eventually, value_of

EXTENSION = {"extensions": {PREFIX + "tasks": {}}}


def offer_tasks(home, name, era, support="optional", **options):
    if era == MODERN:
        options["capabilities"] = EXTENSION
    else:
        options["capabilities"] = {"tasks": {"cancel": {}, "requests": {"tools": {"call": {}}}}}
        options["tools"] = [{"name": "begin_task", "execution": {"taskSupport": support}}]
    home.puppet(name, era, options, share="all")


def client_with_tasks(home, era):
    return home.client(revision=era, capabilities=EXTENSION if era == MODERN else {})


def begin_task(client, unit):
    if client.revision == MODERN:
        return client.call(f"{unit}__begin_task")["taskId"]
    return client.request("tools/call", name=f"{unit}__begin_task", task={})["task"]["taskId"]


@pytest.mark.parametrize("era", [LEGACY, MODERN])
def test_tasks_reach_their_instance_and_only_their_owner_sees_them(home, era):
    for unit in "ab":
        offer_tasks(home, unit, era)
    owner, other = client_with_tasks(home, era), client_with_tasks(home, era)
    idents = {unit: begin_task(owner, unit) for unit in "ab"}  # each server calls it task-1

    for unit, ident in idents.items():
        state = owner.request("tasks/get", taskId=ident)
        assert (state["taskId"], state["statusMessage"]) == (ident, unit)
        for method in "tasks/get", "tasks/cancel":
            assert other.error(method, taskId=ident)["code"] == -32602
        assert owner.request("tasks/cancel", taskId=ident)["status"] == "cancelled"
    if era == LEGACY:
        collected = owner.request("tasks/result", taskId=idents["b"])
        assert value_of(collected) == {"server": "b", "task": "task-1"}
        assert [task["taskId"] for task in owner.request("tasks/list")["tasks"]] == [
            *idents.values()
        ]
        assert other.request("tasks/list")["tasks"] == []


def test_the_extension_must_be_declared(home):
    offer_tasks(home, "p", MODERN)
    client = client_with_tasks(home, MODERN)
    ident = begin_task(client, "p")
    assert client.handshake["capabilities"]["extensions"] == EXTENSION["extensions"]
    client.request("tasks/update", taskId=ident, inputResponses={})
    client.capabilities = {}
    assert client.error("tasks/get", taskId=ident)["code"] == -32021


def test_news_of_a_task_goes_to_its_owner(home):
    offer_tasks(home, "p", LEGACY)
    owner, other = home.client(), home.client()
    ident = begin_task(owner, "p")
    other.call("p__notify", method="tasks/status", params={"taskId": "task-1", "status": "failed"})
    assert owner.expect("tasks/status")["params"] == {"taskId": ident, "status": "failed"}
    assert other.unprompted() == []


def test_a_tool_that_needs_a_task_works_for_a_client_without_them(home):
    offer_tasks(home, "p", LEGACY, support="required")
    assert home.client(revision=MODERN).value("p__begin_task") == {"server": "p", "task": "task-1"}


def test_a_server_with_a_live_task_outlasts_its_client(home):
    tools = [{"name": "begin_task", "execution": {"taskSupport": "optional"}}]
    finish = (
        "import threading; threading.Timer(3, OPTIONS.update, [{'status': 'completed'}]).start()"
    )
    home.puppet(options={"tools": tools, "status": "working"})
    client = home.client()
    begin_task(client, "p")
    client.call("p__evaluate", code=f"{finish}\n1")
    client.close()
    assert eventually(lambda: home.status()["daemon"]["hosts"] == 0) and home.pids("p")
    eventually(lambda: not home.pids("p"))
