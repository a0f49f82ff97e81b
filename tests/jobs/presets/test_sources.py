"""These tests install packages from a git repository, which is served on loopback."""

import functools
import http.server
import json
import subprocess
import threading

import pytest

from tests.support import PYTHON
from tests.support.registry import PUPPET

PROJECT = """
[project]
name = "server"
version = "1.0"
scripts = { serve = "server:main" }

[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
"""


@pytest.mark.parametrize("launcher", [["npx", "-y", "{}"], ["uvx", "--from", "{}", "serve"]])
def test_a_git_source_is_locked_to_a_commit_until_an_update(home, launcher):
    manifest = {"name": "server", "version": "1.0.0", "bin": {"serve": "serve"}}
    repository = home.file("site/server/package.json", json.dumps(manifest)).parent
    home.file("site/server/serve", f"#!{PYTHON}\n{PUPPET}").chmod(0o755)
    home.file("site/server/pyproject.toml", PROJECT)
    home.file("site/server/server.py", PUPPET.removesuffix("main()\n"))
    home.file("user/.gitconfig", "[user]\nname = Ada\nemail = ada@example.org\n")

    def commit():
        script = (
            "git init -q; git add .; git commit -q --allow-empty -m Work; git update-server-info"
        )
        command = ["sh", "-ec", f"{script}; git rev-parse --short=12 HEAD"]
        return subprocess.check_output(
            command, cwd=repository, env=home.environment, text=True
        ).strip()

    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=repository.parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        source, first = f"git+http://localhost:{site.server_port}/server/.git", commit()
        assert "evaluate" in home.run("add", "p", "--", *(word.format(source) for word in launcher))
        second = commit()
        said = home.run("update")
        site.shutdown()
    assert f"+{first} -> " in said and f"+{second}" in said
