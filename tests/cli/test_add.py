"""add and remove."""

import subprocess
import tomllib

from tests.support import CACHE, PYTHON, eventually, failure_of, text_of


def unit(home, name):
    return tomllib.loads((home.mcpd / f"units/{name}.toml").read_text())


def test_add_grants_what_the_command_names_and_remove_keeps_the_data(home):
    notes = home.file("user/notes/a.txt", "hello").parent
    said = home.run("add", "p", "-e", "NOTES=./notes", "--", PYTHON, home.script, "{}", stdin="y\n")

    assert unit(home, "p")["files"] == {"read": [home.script], "write": [str(notes)]}
    assert f"Writes: {notes}" in said and "Reaches: no network" in said and "evaluate" in said
    home.client("p").value("evaluate", code="open('/mcpd/home/kept', 'w').write('x')")
    assert "exists" in home.run("add", "p", "--", "true", status=1)

    home.run("remove", "p")
    assert home.status()["units"] == [] and (home.mcpd / "state/homes/p/unit/kept").exists()
    home.run("remove", "--purge", "p")
    assert not (home.mcpd / "state/homes/p").exists()


def test_a_server_that_does_not_start_is_not_added(home):
    said = home.run("add", "p", "-e", "KEY=k", "--", PYTHON, "-c", "exit('bad')", status=1)

    assert "p was not added" in said and "bad" in said
    assert home.status()["units"] == [] and "KEY" not in home.run("secret", "list")
    assert 'did you mean "github"' in home.run("add", "githib", status=1)
    assert "needs TAVILY_API_KEY" in home.run("add", "tavily", status=1)


def test_a_dev_unit_follows_its_source(home):
    script = home.file("user/draft/server.py", (home.root / "servers/puppet.py").read_text())
    home.run("add", "p", "--dev", "--", "python3", "server.py", "{}", cwd=script.parent)
    client = home.client("p")
    assert client.value("evaluate", code="1") == {"value": 1}

    script.write_text(script.read_text().replace("evaluate", "compute"))
    eventually(lambda: "compute" in str(client.request("tools/list")))
    assert client.value("compute", code="1") == {"value": 1}


def test_the_git_unit_commits_in_a_linked_worktree_only_if_it_may(home):
    def git(*words, cwd=home.user):
        return subprocess.check_output(["git", *words], cwd=cwd, env=home.environment, text=True)

    home.file("user/.gitconfig", "[user]\nname = Ada\nemail = ada@example.org\n")
    main, linked, forged = (home.user / name for name in ("main", "linked", "forged"))
    git("init", "--quiet", main)
    git("commit", "--quiet", "--allow-empty", "--message=First", cwd=main)
    git("worktree", "add", "--quiet", linked, cwd=main)
    home.file("user/linked/new.txt", "new")
    home.file("user/forged/.git", (linked / ".git").read_text())
    server = (CACHE / "python-servers/bin/mcp-server-git").resolve()
    home.run("add", "reader", "--", server, stdin="n\n")
    home.run("add", "writer", "--", server, stdin="y\n")
    client, at = home.client(cwd=linked), {"repo_path": str(linked)}

    assert "First" in text_of(client.call("reader__git_log", **at))
    assert "reader__git_commit" not in str(client.request("tools/list"))
    client.call("writer__git_add", files=["new.txt"], **at)
    client.call("writer__git_commit", message="Second", **at)
    assert git("log", "-1", "--format=%an %ae %s", cwd=linked) == "Ada ada@example.org Second\n"
    assert failure_of(home.client(cwd=forged).call("reader__git_log", repo_path=str(forged)))
