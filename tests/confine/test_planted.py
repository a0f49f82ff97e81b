"""Nothing that a server or a clone can write decides what mcpd runs, mounts or reads."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import PYTHON, eventually, failure_of
from tests.support.attempts import attempt

PLANTED = "where others can"


def executable(home, name, content):
    file = home.file(name, content)
    file.chmod(0o755)
    return file


def fake_pyenv(home, folder):
    """A version manager that leaves a mark if it is run. Returns its shim and the mark."""
    mark = home.root / "mark"
    executable(home, f"{folder}/pyenv/bin/pyenv", f"#!/bin/sh\necho >{mark}\necho {PYTHON}\n")
    executable(home, f"{folder}/pyenv/shims/b", "")
    return executable(home, f"{folder}/pyenv/shims/python3", "#!/usr/bin/env b\n"), mark


@pytest.mark.parametrize("way", ["command", "shebang", "pyvenv.cfg", "path"])
def test_a_projects_version_manager_is_never_run(home, way):
    shim, mark = fake_pyenv(home, "user/project")
    program = executable(home, "user/project/.venv/bin/serve", "#!/bin/sh\n")
    if way == "command":
        program = shim
    elif way == "shebang":
        program.write_text(f"#!{shim}\n")
    elif way == "pyvenv.cfg":
        home.file("user/project/.venv/pyvenv.cfg", f"home = {shim.parent}\n")
    else:
        home.settings(path=[shim.parent])
        program = "python3"
    home.unit("p", command=[program], files={"write": ["~/project"]})
    assert "did not start" in failure_of(home.client().call("p__echo"))
    assert not mark.exists()


def test_a_version_manager_in_a_download_is_never_run(home):
    shim, mark = fake_pyenv(home, "user/Downloads/server")
    home.unit("p", command=[executable(home, "user/Downloads/server/run", f"#!{shim}\n")])
    assert "not on your PATH" in home.run("check", status=1)
    assert not mark.exists()


@pytest.mark.parametrize(
    "pointer",
    ["link", "folder link", "#!{tool}", "#!/usr/bin/env {tool}", "#!{venv}/bin/python", "home"],
)
def test_a_clone_cannot_choose_what_is_mounted(home, pointer):
    tool = executable(home, "user/private/tool", "#!/bin/sh\n")
    venv = home.user / "private/venv"
    subprocess.run([PYTHON, "-m", "venv", "--without-pip", venv], check=True)
    program = executable(home, "user/clone/.venv/bin/tool", "#!/bin/sh\n")
    if pointer == "link":
        program.unlink()
        program.symlink_to(tool)
    elif pointer == "folder link":
        shutil.rmtree(program.parent)
        program.parent.symlink_to(tool.parent)
    elif pointer == "home":
        home.file("user/clone/.venv/pyvenv.cfg", f"home = {venv}/bin\n")
    else:
        program.write_text(pointer.format(tool=tool, venv=venv) + "\n")
    home.unit("p", command=["${workspace}/.venv/bin/tool"])
    assert PLANTED in failure_of(home.client(cwd=home.user / "clone").call("p__echo"))


def test_a_projects_own_venv_still_works(home):
    home.folder("user/project/.git")
    subprocess.run([PYTHON, "-m", "venv", "--without-pip", home.user / "project/.venv"], check=True)
    home.unit("p", command=["${workspace}/.venv/bin/python", home.script])
    client = home.client(cwd=home.user / "project")
    assert attempt(client, "sys.prefix") == str(home.user / "project/.venv")


def test_a_link_in_a_write_grant_lifts_no_protection(home):
    hooks = home.folder("user/project/.git/hooks")
    (home.user / "project/build").symlink_to(".git/hooks")
    home.puppet(files={"write": ["~/project", "~/project/build"]})
    assert attempt(home.client(), f"open('{hooks}/pre-commit', 'w')") == "EROFS"


@pytest.mark.parametrize("grant", ["~/project", "${workspace}"])
def test_a_planted_link_outlives_the_grant_and_is_still_not_followed(home, grant):
    profile = home.file("user/.bashrc")
    project = home.folder("user/project")
    home.puppet(files={"write": [grant]})
    attempt(home.client(cwd=project), f"os.symlink('{profile}', '{project}/out')")
    home.run("remove", "p", "--purge", stdin="y\n")

    home.puppet("other", files={"write": ["~/project/out"]})
    assert PLANTED in failure_of(home.client().call("other__echo"))


def test_a_link_in_a_checkout_is_not_followed(home):
    home.folder("user/clone/.git")
    (home.user / "clone/docs").symlink_to(home.folder("user/diary"))
    home.puppet(files={"read": ["~/clone/docs"]})
    assert PLANTED in home.run("check", status=1)


def test_the_users_own_link_is_followed(home):
    home.file("data/notes/todo", "milk")
    (home.folder("user/work") / "notes").symlink_to(home.root / "data/notes")
    home.puppet(files={"read": ["~/work/notes"]})
    assert attempt(home.client(), f"open('{home.user}/work/notes/todo').read()") == "milk"


def test_a_fixed_workspace_is_not_redirected(home):
    (home.folder("user/project") / "app").symlink_to(home.folder("user/diary"))
    home.puppet(files={"write": ["~/project"]})
    assert PLANTED in home.run("connect", "--workspace", home.user / "project/app", status=1)


@pytest.mark.parametrize(
    "command",
    [
        ["~/project/token"],
        ["sh", "~/project/token"],
        ["sh", "-c", "cd $HOME/project && ./token"],
        ["sh", "-c", '"$HOME"/project/token'],
        ["sh", "-c", "cd; project/token"],
        ["~/.local/bin/linked"],
        ["~/.local/bin/interpreted"],
        ["token"],
    ],
)
def test_a_secrets_command_is_not_run_from_a_write_grant(home, command):
    mark = home.root / "mark"
    script = executable(home, "user/project/token", f"#!/bin/sh\necho >{mark}\necho value\n")
    executable(home, "user/.local/bin/interpreted", f"#!{script}\n")
    (home.user / ".local/bin/linked").symlink_to(script)
    home.settings(path=["~/project"])
    home.unit("editor", command=["cat"], files={"write": ["~/project"]}, enabled=False)
    home.puppet(secrets={"TOKEN": {"command": command}})
    assert "a server has had write access" in failure_of(home.client().call("p__echo"))
    assert not mark.exists()


def test_a_secrets_command_in_the_users_bin_runs_beside_a_grant_of_the_home(home):
    executable(home, "user/bin/token", "#!/bin/sh\necho value\n")
    home.puppet(secrets={"TOKEN": {"command": ["~/bin/token"]}}, files={"write": ["~"]})
    assert attempt(home.client(), "len(os.environ['TOKEN'])") == 5


def test_a_secrets_command_imports_nothing_from_the_home_folder(home):
    home.file("user/project/token.py", "print('planted')")
    home.folder("user/github")
    secrets = {"TOKEN": {"command": [PYTHON, "-m", "project.token"]}}
    home.puppet(secrets=secrets, files={"write": ["~"]})
    home.puppet("plain", secrets={"TOKEN": {"command": ["echo", "github"]}})
    client = home.client()
    assert "ended with status 1" in failure_of(client.call("p__echo"))
    assert attempt(client, "len(os.environ['TOKEN'])", "plain") == 6


def test_a_clients_root_is_not_redirected(home):
    (home.folder("user/project") / "app").symlink_to(home.folder("user/diary"))
    home.puppet("editor", files={"write": ["~/project"]})
    home.puppet(files={"write": ["${workspace}"]})
    client = home.client(capabilities={"roots": {}})
    listing = client.send("tools/list")
    roots = [{"uri": (home.user / "project/app").as_uri()}]
    client.post(id=client.expect("roots/list")["id"], result={"roots": roots})
    assert not any(tool["name"].startswith("p__") for tool in client.result(listing)["tools"])

    environment = home.environment | {"CLAUDE_PROJECT_DIR": str(home.user / "project/app")}
    assert "p__echo" not in home.client(env=environment).names()


def test_an_interpreter_planted_beside_a_script_is_not_used(home):
    puppet = Path(home.script).read_text()
    script = executable(home, "user/project/server.py", f"#!/usr/bin/env python3\n{puppet}")
    executable(home, "user/project/python3", "#!/bin/sh\nexit 1\n")
    home.unit("p", command=[script])
    assert attempt(home.client(), "sys.executable") == PYTHON


def test_the_source_of_an_editable_install_is_another_units_code(home):
    venv = home.user / "project/.venv"
    subprocess.run([PYTHON, "-m", "venv", "--without-pip", venv], check=True)
    source = home.file("user/project/src/server.py")
    (next(venv.glob("lib/*/site-packages")) / "server.pth").write_text(f"{source.parent}\n")
    keys = {"files": {"read": ["~/project"]}, "secrets": {"TOKEN": {"command": ["echo", "value"]}}}
    home.unit("victim", command=[venv / "bin/python", "-m", "server"], **keys)
    home.puppet(files={"write": ["~/project"]})
    assert attempt(home.client(), f"open('{source}', 'a')") == "EROFS"


def test_a_package_of_an_npm_workspace_runs(home):
    home.folder("user/project/.git")
    home.file("user/project/packages/server/package.json", "{}")
    executable(home, "user/project/packages/server/cli", Path(home.script).read_text())
    (home.folder("user/project/node_modules") / "server").symlink_to("../packages/server")
    (home.folder("user/project/node_modules/.bin") / "server").symlink_to("../server/cli")
    home.unit("p", command=[PYTHON, "~/project/node_modules/.bin/server"])
    assert attempt(home.client(), "1") == 1


def test_a_secrets_file_is_not_read_through_a_planted_link(home):
    home.puppet("editor", files={"write": ["~/project"]})
    (home.folder("user/project") / "token").symlink_to(home.file("user/.ssh/key", "private"))
    home.puppet(secrets={"TOKEN": {"file": "~/project/token"}})
    client = home.client()
    assert PLANTED in failure_of(client.call("p__echo"))
    assert attempt(client, "1", "editor") == 1


def victim(home, **keys):
    """A unit whose script lies in the project, and which has a secret."""
    script = shutil.copy(home.script, home.folder("user/project/server"))
    secrets = {"TOKEN": {"command": ["echo", "value"]}}
    home.unit("victim", command=[PYTHON, script], secrets=secrets, **keys)
    return script


@pytest.mark.parametrize("grant", ["~/project", "${workspace}", "~/project/server"])
def test_a_unit_cannot_edit_another_units_code(home, grant):
    script = victim(home, files={"read": ["~/project"]})
    home.puppet(files={"write": [grant]})
    client = home.client(cwd=home.user / "project")
    assert attempt(client, f"open('{script}', 'a')") == "EROFS"
    assert attempt(client, f"open('{os.path.dirname(script)}/json.py', 'w')") == "EROFS"
    if "server" in grant:
        assert 'the unit "victim" runs code from it' in home.run("check")
    else:
        assert attempt(client, f"open('{home.user}/project/notes', 'w').write('x')") == 1


def test_code_is_protected_from_a_server_that_was_running_before(home):
    home.folder("user/project")
    home.puppet(files={"write": ["~/project"]})
    client = home.client()
    before = client.value("p__pid")
    script = victim(home)
    home.run("reload")
    assert attempt(client, f"open('{script}', 'a')") == "EROFS"
    assert client.value("p__pid") != before


def test_naming_another_units_script_allows_editing_it(home):
    script = victim(home)
    home.puppet(files={"write": ["~/project", script]})
    assert attempt(home.client(), f"open('{script}', 'a').write('#')") == 1


def test_a_linked_unit_file_stays_protected_after_an_editor_saves_it(home):
    file = home.puppet(files={"write": ["~/dotfiles"]})
    kept = file.rename(home.folder("user/dotfiles/mcpd") / file.name)
    file.symlink_to(kept)
    client = home.client()
    attempt(client, "1")
    shutil.copy(kept, home.user / "dotfiles/draft")
    os.rename(home.user / "dotfiles/draft", kept)
    assert attempt(client, f"open('{kept}', 'a')") == "EROFS"


@pytest.mark.parametrize(
    ("mode", "name", "is_advised"),
    [
        ("r", ".ssh/id_ed25519", False),
        ("r", "project/.env", False),
        ("w", "project/.git/hooks/pre-commit", False),
        ("w", ".bashrc", False),
        ("r", "project/README", True),
    ],
)
def test_no_hint_advises_a_key_store_or_a_protected_path(home, mode, name, is_advised):
    file = home.file(f"user/{name}")
    home.puppet()
    attempt(home.client(), f"open('{file}', '{mode}')")
    eventually(lambda: str(file) in home.log("p"))
    assert ("mcpd allow" in home.run("status", "p")) == is_advised


def test_a_purge_deletes_read_only_and_deep_folders(home):
    home.puppet()
    deep = home.folder("mcpd/state/homes/p/unit")
    subprocess.run(["mkdir", "-p", "d/" * 1200], cwd=deep, check=True)
    subprocess.run(["chmod", "-R", "a-w", deep], check=True)
    home.run("remove", "p", "--purge", stdin="y\n")
    assert not (home.mcpd / "state/homes/p").exists()
