"""The audit log, as `mcpd audit` shows it and as it lies on disk."""

import json
import time

import pytest
import trio

from mcpd.audit import segments
from mcpd.audit.reader import AuditReader
from mcpd.audit.records import CallRecord
from mcpd.audit.writer import AuditLog
from tests.support import ERAS, eventually
from tests.support.audit import audit, calls

TOKEN = "tok-9f8e7d6c5b4a3F2E1D0C"


@pytest.mark.parametrize("revision", ERAS)
def test_every_outcome_is_recorded_without_the_arguments(home, revision):
    project = home.folder("project")
    home.puppet(tools={"deny": ["pid"]})
    home.puppet("off", enabled=False)
    client = home.client("--workspace", project, revision=revision)
    client.call("p__echo", text="private words")
    client.call("p__reply", result={"content": [], "isError": True})
    client.call("p__pid")
    client.notify("cancelled", requestId=client.begin("p__hold"))
    client.call("p__crash")
    client.call("off__echo")

    found = calls(home)
    assert [(each["unit"], each["tool"], each["outcome"]) for each in found] == [
        ("p", "echo", "ok"),
        ("p", "reply", "error"),
        ("p", "pid", "refused"),
        ("p", "hold", "cancelled"),
        ("p", "crash", "failed"),
        ("off", "echo", "failed"),
    ]
    first = found[0]
    assert first["workspace"] == str(project) and first["duration_ms"] > 0
    assert first["sent"] == len('{"text":"private words"}') < first["received"]
    assert revision != ERAS[0] or first["host"] == "test-client"
    assert not any(b"private words" in f.read_bytes() for f in home.mcpd.glob("state/audit/*/*"))
    assert len(audit(home, "p", "--tool", "e*", "--outcome", "ok", "--since", "1h")) == 1
    assert not audit(home, "--since", "2999-01-01")
    states = [each["outcome"] for each in audit(home, "p", "--topic", "state")]
    assert {"started", "failed"} <= set(states)


def test_arguments_are_kept_on_request_and_never_hold_a_secret(home):
    home.puppet(audit={"arguments": True}, secrets={"TOKEN": {}})
    home.run("secret", "set", "p", "TOKEN", stdin=TOKEN)
    client = home.client()
    client.call("p__echo", text=f"use {TOKEN}")
    client.call("p__echo", text="\x1b[2J\nforged" + "x" * 20_000)
    short, long = calls(home)
    assert short["arguments"] == {"text": "use [redacted]"}
    assert long["arguments"].endswith("x…") and len(long["arguments"]) < 17_000
    assert [(e["outcome"], e["detail"]) for e in audit(home, "--topic", "secret")] == [
        ("given", "TOKEN")
    ]
    text = home.run("audit", "--topic", "call")
    assert text.count("\n") == 2 and "\x1b" not in text


def test_a_call_that_is_open_when_the_daemon_is_killed_is_on_record(home):
    home.puppet()
    client, daemon = home.client(), home.daemon()
    client.call("p__echo")
    client.begin("p__hold")
    eventually(lambda: audit(home, "--outcome", "open", "--tool", "hold"))
    home.kill(daemon)
    found = audit(home, "--topic", "call")
    assert [(each["tool"], each["outcome"]) for each in found] == [("echo", "ok"), ("hold", "open")]


def test_following_prints_new_records(home):
    home.puppet()
    client = home.client()
    client.call("p__pid")
    follower = home.spawn("audit", "-f", "--json", "--outcome", "ok")
    try:
        assert json.loads(follower.stdout.readline())["tool"] == "pid"
        client.call("p__echo")
        assert json.loads(follower.stdout.readline())["tool"] == "echo"
    finally:
        follower.kill()
        follower.communicate()


def new_record(tool="t"):
    return CallRecord(time.time(), "client", None, "u", "tools/call", tool, 0)


def stored(folder):
    return AuditReader(folder, None, lambda record: True).latest(None)


async def test_a_record_is_on_disk_within_a_quarter_second(tmp_path, nursery, autojump_clock):
    audit_log = AuditLog(tmp_path / "u", "u", nursery.start_soon)
    audit_log.event("state", "started", "")
    await trio.sleep(0.01)
    audit_log.begin(record := new_record())
    await trio.sleep(0.25)
    assert [each.outcome for each in stored(tmp_path)] == ["started", "open"]
    audit_log.end(record, "ok")
    await trio.sleep(0.25)
    assert [each.outcome for each in stored(tmp_path)] == ["started", "ok"]


async def test_the_log_is_bounded_and_survives_a_cut_line(
    tmp_path, nursery, autojump_clock, monkeypatch
):
    monkeypatch.setattr(segments, "SIZE", 10_000)

    async def record(*tools):
        audit_log = AuditLog(tmp_path / "u", "u", nursery.start_soon)
        for tool in tools:
            audit_log.begin(call := new_record(tool))
            audit_log.end(call, "ok")
        await trio.sleep(1)

    await record(*map(str, range(20_000)))
    files = sorted((tmp_path / "u").iterdir())
    assert len(files) <= 16 and files[-1].stat().st_mode & 0o077 == 0
    with files[-1].open("ab") as file:
        file.write(b'{"time":1')
    await record("after")
    assert [each.tool for each in stored(tmp_path)[-2:]] == ["19999", "after"]


async def test_following_from_no_lines_shows_only_new_records(tmp_path, nursery, autojump_clock):
    audit_log = AuditLog(tmp_path / "u", "u", nursery.start_soon)
    reader = AuditReader(tmp_path, None, lambda record: True)
    audit_log.event("state", "old", "")
    audit_log.flush()
    assert reader.latest(0) == []
    audit_log.event("state", "new", "")
    audit_log.flush()
    assert [each.outcome for each in reader.news()] == ["new"]
