"""Installed from a git URL. tests/sandbox/test_escapes.py runs the wheel."""

import contextlib
import shutil
import subprocess

from tests.support import CACHE, ROOT
from tests.support.home import Home
from tests.support.installs import install


def test_an_install_from_a_git_url_runs_a_real_server(tmp_path):
    repo = shutil.copytree(ROOT, tmp_path / "repo", ignore=shutil.ignore_patterns(".*"))
    git = ["git", "-C", repo, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for words in ["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message", "Snapshot"]:
        subprocess.run([*git, *words], check=True, capture_output=True)
    program = install(f"git+{repo.as_uri()}", tmp_path / "venv")
    shutil.rmtree(repo)

    with contextlib.closing(Home(tmp_path / "home", program)) as home:
        home.unit("time", command=[CACHE / "python-servers/bin/mcp-server-time"])
        assert "+09:00" in home.run("call", "time__get_current_time", '{"timezone": "Asia/Tokyo"}')
        assert "filesystem" in home.run("add")
