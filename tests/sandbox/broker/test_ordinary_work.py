"""Ordinary programs do not notice the broker."""

import io
import json
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from tests.support.attempts import attempt

IDENTITY = "export GIT_{AUTHOR,COMMITTER}_NAME=A GIT_{AUTHOR,COMMITTER}_EMAIL=a@example.org"


def bash(commands):
    return ["/bin/bash", "-ec", f"exec 2>&1 </dev/null; {IDENTITY}\n{commands}"]


def inside(client, commands):
    """Return what the commands print. They must succeed."""
    code = f"import subprocess\nran = subprocess.run({bash(commands)}, stdout=-1, text=True)"
    status, output = attempt(client, f"{code}\nran.returncode, ran.stdout")
    assert status == 0, output
    return output


def outside(folder, commands):
    environment = {"PATH": "/usr/bin", "HOME": str(folder)}
    return subprocess.check_output(bash(commands), cwd=folder, env=environment, text=True)


@pytest.mark.parametrize("tree", ["main", "linked"])
def test_git(home, tree):
    top = home.folder("user/code")
    outside(
        top,
        "git init -qb trunk main; cd main; seq 9 > a; git add a; git commit -qm one;"
        "git remote add origin .; git fetch -q; git remote set-head origin trunk;"
        "git worktree add -q ../linked",
    )
    home.puppet(files={"write": [top / tree, top / "main/.git"]}, cwd=top / tree)
    output = inside(
        home.client(),
        """
        start=$(git branch --show-current)
        git checkout -qb topic/x; mkdir d; echo b > d/b; sed -i s/1/one/ a
        git add .; git commit -qm two; git checkout -q $start
        sed -i s/9/nine/ a; git commit -qam three; git merge -q --no-edit topic/x > /dev/null
        echo c >> a; git stash -q; git stash pop -q; git commit -qm four a
        git tag v1; git fetch -q; git gc -q; git status --short
        """,
    )
    assert output == ""
    assert outside(top / tree, "git fsck --no-dangling; git rev-list --count HEAD") == "5\n"
    assert "may not" not in home.log("p")


def test_npm_installs_and_reinstalls_a_package_with_an_editors_files(client, folder):
    names = "index.js", ".vscode/settings.json", ".env", "test/.npmrc"
    for version in "1.0.0", "2.0.0":
        manifest = json.dumps({"name": "thing", "version": version, "bin": "index.js"})
        with tarfile.open(folder / f"{version}.tgz", "w:gz") as archive:
            for name, text in (dict.fromkeys(names, version) | {"package.json": manifest}).items():
                member = tarfile.TarInfo(f"package/{name}")
                member.size = len(text)
                archive.addfile(member, io.BytesIO(text.encode()))
    (folder / "package.json").write_text("{}")
    install = "npm install --offline --no-audit --no-fund --no-update-notifier"
    package = folder / "node_modules/thing"
    inside(client, f"{install} ./1.0.0.tgz")
    outside(package, "mkdir .vscode; touch .vscode/settings.json")  # as the user's install does
    inside(client, f"{install} ./2.0.0.tgz")

    # A link could make the package a project, so npm has to go on without the protected name.
    assert not (package / ".vscode").exists()
    assert {(package / name).read_text() for name in names if ".vscode" not in name} == {"2.0.0"}
    assert {each.name for each in package.parent.iterdir()} == {
        ".bin",
        ".package-lock.json",
        "thing",
    }


def test_uv_installs_a_wheel_into_a_new_venv(client, folder):
    shutil.copy(Path(sys.executable).with_name("uv"), folder)
    with zipfile.ZipFile(folder / "thing-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("thing/__main__.py", "print('imported')")
        wheel.writestr("thing/.env", "")
        wheel.writestr(
            "thing-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: thing\nVersion: 1"
        )
        wheel.writestr("thing-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("thing-1.dist-info/RECORD", "thing/__main__.py,,\nthing/.env,,\n")
    install = "./uv pip install -q --offline --reinstall *.whl"
    commands = f"./uv venv -q -p /usr/bin/python3; {install}; {install}; .venv/bin/python -m thing"
    assert inside(client, commands) == "imported\n"


@pytest.mark.parametrize("file", ["app.db", "~/app.db"])
def test_two_connections_share_a_database_in_wal_mode(client, folder, file):
    code = f"""
import sqlite3
one, two = (sqlite3.connect(os.path.expanduser('{file}')) for _ in range(2))
one.executescript('pragma journal_mode=wal; create table t(a); insert into t values (7); vacuum')
rows = two.execute('select a from t').fetchall()
one.close(), two.close()
rows
"""
    assert attempt(client, code) == [[7]]


def test_a_compilers_output_runs(client, folder):
    (folder / "a.c").write_text('int puts(const char *); int main() { puts("ran"); }')
    assert inside(client, "cc -c a.c; cc a.o; ./a.out; cc a.o; ./a.out") == "ran\nran\n"


def test_a_watcher_sees_an_atomic_save_from_either_side(client, folder):
    watch = "sys.watch = libc.inotify_init()\nlibc.inotify_add_watch(sys.watch, b'.', 0x80)"
    assert attempt(client, f"import ctypes\nlibc = ctypes.CDLL(None)\n{watch}") == 1
    save = "echo 1 > .draft; sync .draft .; mv .draft"
    inside(client, f"{save} ours")
    outside(folder, f"{save} theirs")
    events = attempt(client, "os.read(sys.watch, 999).decode('latin1')")
    assert "ours" in events
    assert "theirs" in events


def test_a_pseudo_terminal_is_its_programs_own(client):
    code = """
import pty
child, master = pty.fork()
if not child:
    os.execv('/bin/sh', ['sh', '-c', 'echo a > /dev/tty; echo b > $(tty); echo c > /dev/stderr'])
os.wait()
os.read(master, 99).decode().split()
"""
    assert attempt(client, code) == ["a", "b", "c"]


@pytest.mark.parametrize("address", ["own", "/tmp/own", "~/own", "\\0own"])
def test_a_server_can_use_its_own_socket(client, folder, address):
    code = f"""
import socket
server, caller = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
server.bind(os.path.expanduser('{address}')), server.listen()
caller.connect(server.getsockname()), caller.send(b'hello')
server.accept()[0].recv(9).decode()
"""
    assert attempt(client, code) == "hello"


def test_copies_and_archives_keep_everything(client, folder):
    outside(
        folder,
        "mkdir -p a/d; echo x > a/d/f; ln a/d/f a/hard; ln -s d/f a/soft; mkfifo a/pipe;"
        "chmod 440 a/hard; chmod 750 a/d; touch -hd 2020-01-01 a/* a/d/f",
    )
    inside(client, "cp -a a b; mkdir c; tar cC a . | tar xpC c; cp -a a /tmp/a; cp -a /tmp/a d")
    listing = "find {} -mindepth 1 -printf '%P %M %n %T@ %l\\n' | sort"
    assert len({outside(folder, listing.format(name)) for name in "abcd"}) == 1


def test_a_shells_own_descriptors_work(client, folder):
    commands = "cat <(echo a); cat /dev/stdin <<< b; (echo c > /dev/stdout) > f; cat f"
    assert inside(client, commands) == "a\nb\nc\n"
