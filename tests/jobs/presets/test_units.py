"""These tests add and call each preset that needs no account, as a user would."""

import functools
import http.server
import json
import subprocess
import threading

import pytest
import tomlkit

from mcpd.manage.drafting.presets import all_presets
from tests.jobs.presets.services import CALLS, HOSTED
from tests.support import text_of

THOUGHT = {"thought": "t", "thoughtNumber": 1, "totalThoughts": 1, "nextThoughtNeeded": False}
CALLED = {
    "everything": ("echo", {"message": "hi"}, "Echo: hi"),
    "sequential-thinking": ("sequentialthinking", THOUGHT, "thoughtHistoryLength"),
    "time": ("get_current_time", {"timezone": "Asia/Tokyo"}, "+09:00"),
}


@pytest.fixture
def page(home):
    folder = home.file("site/index.html", "<title>Local</title><h1>A page on loopback</h1>").parent
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"localhost:{server.server_port}"
        server.shutdown()


def confine_to(home, name, client, *arguments):
    file = home.mcpd / f"units/{name}.toml"
    unit = tomlkit.parse(file.read_text())
    assert unit["network"]["allow"] == ["public"]
    unit["network"]["allow"] = [client]
    unit["command"].extend(arguments)
    file.write_text(unit.as_string())


def test_every_preset_has_a_test():
    own = {name.split("_")[1] for name in globals() if name.startswith("test_")}
    assert all_presets().keys() <= {*CALLS, *HOSTED, *CALLED, *own, "notion", "postgres"}


@pytest.mark.parametrize("name", CALLED)
def test_a_unit_with_no_grants_answers(home, add, name):
    tool, arguments, expected = CALLED[name]
    add(name)
    assert expected in text_of(home.client(name).call(tool, **arguments))


def test_sequential_thinking_keeps_each_clients_thoughts_apart(home, add):
    add("sequential-thinking")
    first, second = (home.client("sequential-thinking") for _ in range(2))
    answers = (
        text_of(each.call("sequentialthinking", **THOUGHT)) for each in (first, first, second)
    )
    assert [json.loads(each)["thoughtHistoryLength"] for each in answers] == [1, 2, 1]


def test_filesystem_writes_in_the_folder_that_was_asked_for(home, add):
    notes = home.folder("user/notes")
    add("filesystem", stdin="~/notes\n")
    home.client("filesystem").call("write_file", path=f"{notes}/a.txt", content="written")
    assert (notes / "a.txt").read_text() == "written"


def test_git_reads_the_clients_project(home, add):
    project = home.file("user/project/new.txt").parent
    subprocess.run(["git", "init", "--quiet", project], check=True)
    add("git", "--yes")
    status = home.client("git", cwd=project).call("git_status", repo_path=str(project))
    assert "new.txt" in text_of(status)


def test_memory_outlasts_the_daemon(home, add):
    add("memory")
    entity = {"name": "Ada", "entityType": "person", "observations": []}
    home.client("memory").call("create_entities", entities=[entity])
    home.run("shutdown")
    assert "Ada" in text_of(home.client("memory").call("read_graph"))


def test_fetch_reads_a_page(home, add, page):
    add("fetch")
    confine_to(home, "fetch", page, "--allow-private-ips")
    assert "A page on loopback" in text_of(
        home.client("fetch").call("fetch", url=f"http://{page}/")
    )


def test_playwright_opens_a_page(home, add, page):
    add("playwright")
    confine_to(home, "playwright", page)
    client = home.client("playwright")
    assert "Local" in text_of(client.call("browser_navigate", url=f"http://{page}/"))


def test_playwright_saves_a_screenshot_under_a_grant(home, add):
    project = home.folder("user/project")
    add("playwright")
    home.run("allow", "playwright", "--write", project)
    client = home.client("playwright", cwd=project)
    client.call("browser_navigate", url="about:blank")
    said = client.call("browser_take_screenshot", filename=str(project / "page.png"))
    assert (project / "page.png").exists(), said
