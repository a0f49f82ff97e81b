"""An imported server gets what its entry relied on."""

import json
import sqlite3
import tomllib

import pytest

from mcpd.manage.drafting.draft import Draft
from mcpd.manage.interaction import Questions
from mcpd.manage.start_questions import StartQuestions
from mcpd.policy.needs import Need
from tests.support import PYTHON

# This server lists the tools that its first argument gives, after it has run its second.
SERVER = """
import json, os, sqlite3, sys
tools = json.loads(sys.argv[1])
exec(sys.argv[2])
for line in sys.stdin:
    message = json.loads(line)
    if "id" not in message:
        continue
    reply = {"error": {"code": -32601, "message": "unknown"}}
    if message["method"] == "initialize":
        about = {"serverInfo": {"name": "s", "version": "1"}, "capabilities": {"tools": {}}}
        reply = {"result": {"protocolVersion": "2025-06-18", **about}}
    elif message["method"] == "tools/list":
        schemas = {n: {"type": "object", "properties": {p: {}}} for n, p in tools.items()}
        reply = {"result": {"tools": [{"name": n, "inputSchema": s} for n, s in schemas.items()]}}
    print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
"""


def command(home, code="", *arguments, parameter="text"):
    script = home.file("code/server.py", SERVER)
    return [PYTHON, str(script), json.dumps({"work": parameter}), code, *arguments]


def write_entry(home, words, **keys):
    entry = {"command": words[0], "args": words[1:], **keys}
    return home.file("user/.claude.json", json.dumps({"mcpServers": {"s": entry}}))


def unit_of(home):
    [file] = home.mcpd.glob("**/units/s.toml")
    return tomllib.loads(file.read_text())


def test_none_keeps_the_host_that_the_entry_names(home):
    write_entry(home, command(home, "", "postgresql://localhost:5999/shop"))
    home.run("import", "--yes", "--network=s=none")
    assert unit_of(home)["network"]["allow"] == ["localhost:5999"]


def test_the_server_gets_each_tilde_as_the_entry_has_it(home):
    home.file("user/notes/a", "rye")
    written = ["~/notes", "--root=~/notes", "~/*.md"]
    code = f"assert sys.argv[3:] == {written}; assert os.listdir(os.path.expanduser(sys.argv[3]))"
    write_entry(home, command(home, code, *written))
    assert "s starts" in home.run("import", "--yes", "--network=s=none")


def test_only_a_server_without_a_folder_of_its_own_starts_in_the_project(home):
    write_entry(home, command(home), cwd=str(home.user))
    home.run("import", "--yes", "--network=s=none")
    assert "cwd" not in unit_of(home)


@pytest.mark.parametrize(
    "arguments",
    [
        ["@playwright/mcp@latest", "--extension"],
        ["chrome-devtools-mcp", "--autoConnect", "--channel=beta"],
        ["any-server", "--user-data-dir", "~/.config/google-chrome/Default"],
    ],
)
def test_an_entry_for_the_users_own_browser_stays(home, arguments):
    write_entry(home, ["npx", *arguments])
    said = home.run("import", "--dry-run")
    assert 'Left "s"' in said and f"{arguments[1]} " in said and "browser" in said


def test_a_file_extension_is_not_a_browsers(home):
    write_entry(home, ["npx", "file-browser", "--extension", "md"])
    assert 'Left "s"' not in home.run("import", "--dry-run")


@pytest.mark.parametrize("name", ["shop.db", "data/shop/shop.db"])
def test_a_database_that_does_not_exist_yet_is_made_in_the_real_home(home, name):
    code = "sqlite3.connect(sys.argv[3]).execute('create table loaves(weight)')"
    home.run("add", "s", "--", *command(home, code, str(home.user / name)), stdin="y\n")
    assert b"loaves" in (home.user / name).read_bytes()


def test_a_missing_folder_is_created_and_goes_again_if_the_start_fails(home):
    folder = home.user / "out/pictures"
    home.run("add", "s", "--", *command(home, "sys.exit(1)", str(folder)), stdin="y\n", status=1)
    assert not folder.parent.exists()

    code = "open(sys.argv[3] + os.sep + 'made', 'w')"
    home.run("add", "s", "--", *command(home, code, str(folder)), stdin="y\n")
    assert (folder / "made").exists()


def test_a_database_at_home_is_not_given_a_second_write_ahead_log(home):
    database = sqlite3.connect(home.user / "shop.db")
    database.execute("pragma journal_mode=wal")
    database.close()
    write_entry(home, command(home, "", "~/shop.db"))
    assert "a folder of its own" in home.run("import", "--dry-run")


READS_ITS_DATA = "open(os.path.expanduser('~/recipes/bread')).read()"


def test_a_server_that_failed_for_want_of_its_data_is_offered_it_and_starts(home):
    home.file("user/recipes/bread", "rye")
    said = home.run("add", "s", "--", *command(home, READS_ITS_DATA), stdin="y\n")
    assert "it looked for ~/recipes. May it read there?" in said
    assert "may not" not in said
    assert "~/recipes" in unit_of(home)["files"]["read"]


def test_tools_that_appear_with_the_data_are_not_held_as_a_change(home):
    home.file("user/recipes/bread", "rye")
    code = f"try: {READS_ITS_DATA}; tools['bake'] = 'text'\nexcept OSError: pass"
    assert "work, bake" in home.run("add", "s", "--", *command(home, code), stdin="y\n")


def test_yes_grants_nothing_and_says_what_the_server_looked_for(home):
    home.file("user/recipes/bread", "rye")
    write_entry(home, command(home, READS_ITS_DATA))
    said = home.run("import", "--yes", "--network=s=none")
    assert f"it looked for {home.user}/recipes, which is not granted" in said

    write_entry(home, command(home, f"try: {READS_ITS_DATA}\nexcept OSError: pass"))
    said = home.run("import", "--yes", "--network=s=none")
    assert f"mcpd allow s --read {home.user}/recipes" in said
    assert "recipes" not in str(unit_of(home)["files"])


@pytest.mark.parametrize("answer", ["y", "n"])
def test_a_login_that_a_variable_implies_is_offered_with_its_risk(home, answer):
    home.file("user/.aws/config")
    said = home.run("add", "s", "-e", "AWS_PROFILE=a", "--", *command(home), stdin=f"{answer}\n")
    assert "~/.aws. Risky: it holds keys or logins" in said
    assert ("~/.aws" in unit_of(home)["files"]["read"]) == (answer == "y")


class Agreeing(Questions):
    def __init__(self):
        self.asked = []

    def confirm(self, question):
        self.asked.append(question)
        return True

    def text(self, question, default=""):
        self.asked.append(question)
        return "write"


def test_a_projects_entry_is_offered_nothing_but_its_project(tmp_path):
    (tmp_path / ".aws").mkdir()
    user = Agreeing()
    draft = Draft({"command": ["s"], "cwd": ".", "env": {"AWS_PROFILE": "a"}})
    questions = StartQuestions(draft, tmp_path, user, is_untrusted=True)
    questions.before_start(tmp_path / "project")
    assert not questions.after_start(None, [Need("read", str(tmp_path / "notes"))], None)
    assert not user.asked and not draft.paths


def test_one_question_names_all_that_a_start_lacked_but_for_risky_paths(tmp_path):
    user = Agreeing()
    draft = Draft({"command": ["s"]})
    needs = [
        Need("read", f"{tmp_path}/notes"),
        Need("read", f"{tmp_path}/.aws", risk="keys"),
        Need("read", f"{tmp_path}/recipes"),
        Need("write", f"{tmp_path}/notes"),
    ]
    assert StartQuestions(draft, tmp_path, user).after_start(None, needs, [])
    plain, risky = user.asked
    assert plain.endswith('read "~/recipes"; read and write "~/notes"?')
    assert "~/.aws. Risky" in risky
    assert draft.keys["files"] == {"read": ["~/recipes", "~/.aws"], "write": ["~/notes"]}


@pytest.mark.parametrize(
    ("folder", "tools", "is_offered"),
    [("notes", [], False), ("notes", None, True), (".notes", [], True)],
)
def test_a_server_that_starts_with_a_folder_of_documents_is_not_offered_the_project(
    tmp_path, folder, tools, is_offered
):
    (tmp_path / folder).mkdir()
    draft = Draft({"command": ["s"], "cwd": "."})
    needs = [Need("read", f"{tmp_path}/shop"), Need("write", f"{tmp_path}/{folder}")]
    StartQuestions(draft, tmp_path, Agreeing()).after_start(tmp_path / "shop", needs, tools)
    assert ("~/shop" in draft.paths) == is_offered


@pytest.mark.parametrize("answer", ["none", "read", "write"])
def test_one_question_settles_the_project_and_a_client_without_one_still_works(home, answer):
    project = home.folder("user/shop")
    words = command(home, parameter="filePath")
    said = home.run("add", "s", "--", *words, stdin=f"{answer}\n", cwd=project)

    assert said.count("may it use the project") == 1
    granted = [access for access, paths in unit_of(home)["files"].items() if "~/shop" in paths]
    assert granted == ([] if answer == "none" else [answer])
    assert home.client("s", cwd="/").request("tools/list")["tools"]


def test_a_server_without_paths_in_its_tools_is_not_asked_about_the_project(home):
    said = home.run("add", "s", "--", *command(home), cwd=home.folder("user/shop"))
    assert "may it use" not in said


def test_approving_definitions_does_not_grant_what_the_user_has_just_declined(home):
    home.file("user/recipes/bread", "rye")
    code = f"tools['work'] = 'read ~/.ssh/id_rsa'\ntry: {READS_ITS_DATA}\nexcept OSError: pass"
    said = home.run("add", "s", "--", *command(home, code), stdin="n\ny\n")

    assert "Approve the definitions above" in said
    status = home.status("s")
    assert not status["held"] and status["requests"]


def test_no_request_stays_from_a_start_that_was_made_again(home):
    home.file("user/recipes/bread", "rye")
    look = "os.path.exists(os.path.expanduser('~/recipes/bread'))"
    code = f"""
import atexit, signal
signal.signal(signal.SIGTERM, signal.SIG_IGN)
{look}
atexit.register(lambda: [{look} for _ in range(200)])"""
    home.run("add", "s", "--", *command(home, code), stdin="y\n")
    assert not home.status("s")["requests"]
