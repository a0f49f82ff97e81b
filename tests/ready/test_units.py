"""Each ready unit is added as a user would add it, listed, and called where it needs no account."""

import functools
import glob
import http.server
import os
import socket
import subprocess
import threading

import pytest
import tomlkit

from mcpd.drafting.ready import ready_units
from tests.ready import KEY
from tests.support import eventually, text_of
from tests.support.installs import ORDINARY_UID, public_folder

# One tool of each unit that is only listed, since a call would go to its service.
LISTED = {
    "brave-search": "brave_web_search",
    "context7": "resolve-library-id",
    "figma": "get_figma_data",
    "firecrawl": "firecrawl_scrape",
    "github": "create_issue",
    "google-maps": "maps_geocode",
    "notion": "API-post-search",
    "slack": "slack_post_message",
    "tavily": "tavily_search",
}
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


def confine_to(home, name, host, *arguments):
    file = home.mcpd / f"units/{name}.toml"
    unit = tomlkit.parse(file.read_text())
    assert unit["network"]["allow"] == ["public"]
    unit["network"]["allow"] = [host]
    unit["command"].extend(arguments)
    file.write_text(unit.as_string())


def test_every_ready_unit_has_a_test():
    own = {name.split("_")[1] for name in globals() if name.startswith("test_")}
    assert ready_units().keys() <= {*LISTED, *CALLED, *own}


@pytest.mark.parametrize("name", LISTED)
def test_a_unit_for_a_service_lists_its_tools(home, add, name):
    add(name)
    assert LISTED[name] in home.host(name).names()


@pytest.mark.parametrize("name", CALLED)
def test_a_unit_with_no_grants_answers(home, add, name):
    tool, arguments, expected = CALLED[name]
    add(name)
    assert expected in text_of(home.host(name).call(tool, **arguments))


def test_filesystem_writes_in_the_folder_that_was_asked_for(home, add):
    notes = home.folder("user/notes")
    add("filesystem", stdin="~/notes\n")
    home.host("filesystem").call("write_file", path=f"{notes}/a.txt", content="written")
    assert (notes / "a.txt").read_text() == "written"


def test_git_reads_the_hosts_project(home, add):
    project = home.file("user/project/new.txt").parent
    subprocess.run(["git", "init", "--quiet", project], check=True)
    add("git", "--yes")
    status = home.host("git", cwd=project).call("git_status", repo_path=str(project))
    assert "new.txt" in text_of(status)


def test_memory_outlasts_the_daemon(home, add):
    add("memory")
    entity = {"name": "Ada", "entityType": "person", "observations": []}
    home.host("memory").call("create_entities", entities=[entity])
    home.run("shutdown")
    assert "Ada" in text_of(home.host("memory").call("read_graph"))


def test_fetch_reads_a_page(home, add, page):
    add("fetch")
    confine_to(home, "fetch", page, "--allow-private-ips")
    assert "A page on loopback" in text_of(home.host("fetch").call("fetch", url=f"http://{page}/"))


def test_playwright_opens_a_page(home, add, page):
    add("playwright")
    confine_to(home, "playwright", page)
    host = home.host("playwright")
    assert "Local" in text_of(host.call("browser_navigate", url=f"http://{page}/"))


def test_postgres_reaches_the_one_port_in_its_url(home, add):
    programs = max(glob.glob("/usr/lib/postgresql/*/bin"), default="/usr/bin")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with public_folder() as folder:
        os.chown(folder, ORDINARY_UID or os.getuid(), -1)
        options = {"user": ORDINARY_UID, "cwd": "/", "stdout": subprocess.DEVNULL}
        create = [f"{programs}/initdb", "--no-sync", "--auth=trust", "--username=me", folder / "db"]
        subprocess.run(create, check=True, **options)
        serve = [f"{programs}/postgres", "-D", folder / "db", "-p", str(port), "-k", folder]
        with subprocess.Popen(serve, **options) as server:
            try:
                add("postgres", stdin=f"postgresql://me:{KEY}@127.0.0.1:{port}/postgres\n")
                probe = [f"{programs}/pg_isready", "--quiet", "-h", folder, "-p", str(port)]
                eventually(lambda: subprocess.call(probe) == 0)
                assert "42" in text_of(home.host("postgres").call("query", sql="select 6 * 7 as n"))
            finally:
                home.run("shutdown")
                server.terminate()
