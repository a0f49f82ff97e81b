"""These tests use all presets together. They run last, so the packages are installed by then."""

import json
import subprocess
import tomllib
from pathlib import Path

import pytest

from mcpd.manage.drafting.presets import all_presets
from tests.jobs.presets import KEY
from tests.support import text_of

QUERIES = tomllib.loads(Path(__file__).with_name("queries.toml").read_text())


@pytest.fixture
def connect(home, add, add_archived):
    """A hosted server cannot be reached, so its archived predecessor gives the definitions."""
    project = home.folder("user/project")
    subprocess.run(["git", "init", "--quiet", project], check=True)
    answers = {"filesystem": f"{project}\n", "postgres": f"postgresql://me:{KEY}@127.0.0.1/db\n"}
    for name in all_presets():
        if all_presets()[name].package is None:
            add_archived(name)
        else:
            add(name, *(["--yes"] if name == "git" else []), stdin=answers.get(name))
    return lambda *view: home.client(*view, "--workspace", project)


@pytest.mark.timeout(900)  # Run alone, it installs every package.
def test_definitions_are_steady_and_search_mode_finds_them(home, connect):
    """This test makes two checks, because adding every unit takes longer than either."""
    check_a_second_start(home, connect)
    check_search_mode(home, connect)


def check_a_second_start(home, connect):
    """Unlike `mcpd add`, these clients declare no capability, so tools may be absent."""
    first = dict(definitions(home))
    assert {unit for unit, *_ in first} == all_presets().keys()
    home.run("shutdown")
    # These clients are one session, so the trifecta guard would stop a later unit with `public`.
    for name in sorted(all_presets(), key=lambda name: '"public"' not in all_presets()[name].text):
        # Only the server can say that it has no such prompt, so this starts it.
        connect(name).error("prompts/get", name="absent")
    assert all(unit["instances"] for unit in home.status()["units"])
    assert [key for key, now in definitions(home) if now != first.get(key)] == []
    assert [unit for unit in json.loads(home.run("review", "--json")) if unit["items"]] == []


def definitions(home):
    """Read the catalogues, which have the servers' own words, whatever clients are shown."""
    for file in home.mcpd.glob("cache/catalogues/*/*.json"):
        unit = file.parent.name
        for listing in json.loads(file.read_text())["variants"].values():
            yield (unit, "instructions"), listing["greeting"]["instructions"]
            for kind in "tools", "prompts":
                for name, definition in listing["lists"].get(kind, {}).items():
                    yield (unit, kind, name), definition


def check_search_mode(home, connect):
    with (home.mcpd / "mcpd.toml").open("a") as settings:
        settings.write(f'[profiles.all]\nunits = {list(all_presets())}\nmode = "search"\n')
    home.run("reload")
    whole, searching = connect(), connect("--profile", "all")
    tools, few = (client.request("tools/list")["tools"] for client in (whole, searching))
    print(f"{len(tools)} tools in {size(tools)} bytes, or {len(few)} in {size(few)}")
    print(f"instructions: {size(searching.handshake['instructions'])} bytes")

    assert len(tools) >= 150 and size(few) <= 0.05 * size(tools)
    assert {*QUERIES["first"].values(), *QUERIES["fresh"].values()} <= {t["name"] for t in tools}
    assert share_found(searching, QUERIES["first"]) >= 0.9
    # This is only reported: a minimum would invite tuning.
    share_found(searching, QUERIES["fresh"])


def size(value):
    return len(json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode())


def share_found(client, queries):
    missed = {
        query: meant
        for query, meant in queries.items()
        if f"\n{meant}:" not in "\n" + text_of(client.call("search_tools", query=query, limit=5))
    }
    print(f"{len(queries) - len(missed)} of {len(queries)} found; missed: {missed}")
    return 1 - len(missed) / len(queries)
