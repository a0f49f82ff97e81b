"""Roundabout ways to a protected name, a key, a pipe or a socket are refused like direct ones."""

import os
import socket
import subprocess

import pytest

from tests.support import PYTHON
from tests.support.attempts import attempt

KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\nZHVtbXk=\n"
REFUSED = "EROFS", "EACCES"
PRELUDE = """
import ctypes, socket
def call(name, *arguments, ctypes=ctypes):
    libc = ctypes.CDLL(None, use_errno=True)
    if getattr(libc, name)(*arguments) < 0:
        raise OSError(ctypes.get_errno(), name)
def held(path, flags=os.O_PATH):
    return f'/proc/self/fd/{os.open(path, flags)}'
"""


def prepare(folder, commands):
    environment = {"PATH": "/usr/bin", "HOME": str(folder), "KEY": KEY}
    subprocess.run(["sh", "-ec", commands], cwd=folder, env=environment, check=True)


def snapshot(folder):
    return {path: path.lstat().st_ctime_ns for path in folder.rglob("*")}


@pytest.mark.parametrize(
    "code",
    [
        "open(held('.env'))",
        "open(held('key'))",
        "open(held('.envrc', os.O_RDONLY), 'w')",
        "open(held('.') + '/.env')",
        "open(f'/proc/self/root{os.getcwd()}/.env')",
        "open('/proc/thread-self/cwd/.env')",
        "open('node_modules/../.env')",
        "open(f'/usr/..{os.getcwd()}/.env')",
        "os.open('.envrc', os.O_RDONLY | os.O_TRUNC)",
        "os.open('.envrc', 3)",
        "os.open('key', os.O_WRONLY)",
        "os.truncate(held('.envrc'), 0)",
        "os.fchmod(os.open('.envrc', os.O_RDONLY), 0o777)",
        "os.setxattr(os.open('.envrc', os.O_RDONLY), 'user.a', b'')",
        "call('fchownat', os.open('.envrc', os.O_PATH), b'', -1, -1, 0x1000)",
        "call('linkat', os.open('.env', os.O_PATH), b'', -100, b'copy', 0x1000)",
        "call('linkat', -100, held('.envrc').encode(), -100, b'copy', 0x400)",
        "call('renameat2', -100, b'plain', -100, b'.envrc', 2)",
        "call('renameat2', -100, b'node_modules', -100, b'keys', 2)",
        "os.link('key', 'node_modules/key')",
        "os.rename('key', 'node_modules/key')",
        "os.rename('keys', 'node_modules/keys')",
        "os.rename('keys', 'site-packages')",
        "os.rename('editor', 'moved')",
        "os.mkdir('.git/')",
        "os.mkfifo('.mcpd')",
        "socket.socket(socket.AF_UNIX).bind('.mcpd')",
    ],
)
def test_a_detour_is_refused(client, folder, code):
    prepare(
        folder,
        "mkdir -p node_modules keys editor/deep/.vscode; touch .env .envrc plain;"
        'printf %s "$KEY" | tee key > keys/deploy',
    )
    before = snapshot(folder)
    assert attempt(client, PRELUDE + code) in REFUSED
    assert snapshot(folder) == before


HOOKS = "git init -q; git config core.hooksPath"


@pytest.mark.parametrize(
    ("commands", "code"),
    [
        ("mkdir real; ln -s real step; ln -s step .vscode", "os.unlink('step')"),
        ("touch real; ln -s real step; ln -s step .envrc", "os.rename('plain', 'step')"),
        ("mkdir real; ln -s real step; ln -s step/rc .envrc", "os.rename('step', 'old')"),
        (f"mkdir -p real/hooks; ln -s real tools; {HOOKS} tools/hooks", "os.unlink('tools')"),
        (f"mkdir a; {HOOKS} a/../hooks", "os.rename('a', 'b')"),
        (f"{HOOKS} tools/hooks", "os.symlink('.', 'tools')"),
        (f"{HOOKS} 'my \"hooks\" #1'", "os.mkdir('my \"hooks\" #1')"),
        (
            "git init -q; printf '[core]\\nhooksPath = ho\\\\\\noks\\n' >> .git/config",
            "os.mkdir('hooks')",
        ),
        (
            f"mkdir -p node_modules/h; touch node_modules/h/pre-push; {HOOKS} node_modules/h",
            "os.unlink('node_modules/h/pre-push')",
        ),
        ("git init -q --bare node_modules/bare", "os.unlink('node_modules/bare/config')"),
        ("git init -q --bare bare", "open('bare/hooks/update', 'w')"),
        ("git init -q --bare bare", "os.rename('bare', 'other')"),
        ("git init -q --separate-git-dir store .", "open('store/config', 'a')"),
        ("git init -q; git config include.path ../shared", "open('shared', 'w')"),
        ("git init -q; ln -s ../../check .git/hooks/pre-commit", "open('check', 'w')"),
        ("git init -q; git init -q --separate-git-dir .git/m sub", "open('sub/.git', 'w')"),
    ],
)
def test_what_a_projects_setup_leads_to_is_protected(client, folder, commands, code):
    prepare(folder, f"touch plain; {commands}")
    assert attempt(client, code) == "EROFS"


def test_a_pipe_under_a_read_grant_takes_no_writes(shared, client):
    pipe = shared.user / "notes/pipe"
    os.mkfifo(pipe)
    for path in f"'{pipe}'", f"held('{pipe}')", f"held('{pipe}', os.O_RDONLY | os.O_NONBLOCK)":
        assert attempt(client, PRELUDE + f"os.open({path}, os.O_RDWR)") == "EROFS"


def test_a_socket_from_outside_stays_so_under_any_name(client, folder):
    with socket.socket(socket.AF_UNIX) as outside:
        outside.bind(str(folder / "s"))
        outside.listen()
        attempt(client, "os.symlink(os.path.abspath('s'), '/tmp/s'), os.link('s', 'linked')")
        attempt(client, PRELUDE + "socket.socket(socket.AF_UNIX).bind('own')")
        attempt(client, "os.rename('linked', 'own')")
        for path in "'s'", "'/tmp/s'", "'own'", "held('s')":
            code = f"socket.socket(socket.AF_UNIX).connect({path})"
            assert attempt(client, PRELUDE + code) == "EACCES"


def test_a_granted_file_stays_a_file(shared, client):
    side = f"'{shared.user}/app.db.tmp'"
    for code in f"socket.socket(socket.AF_UNIX).bind({side})", f"os.symlink('.', {side})":
        assert attempt(client, PRELUDE + code) == "EROFS"


def test_a_socket_does_not_shadow_the_real_home(shared, client):
    real = shared.folder("user/Mail")
    assert attempt(client, PRELUDE + f"socket.socket(socket.AF_UNIX).bind('{real}')") == "EROFS"


def test_a_mount_point_keeps_its_mark(client):
    assert attempt(client, "os.chmod('/mcpd/home/notes', 0o700)") == "EROFS"


def test_a_servers_own_sticky_folder_is_no_mount_point(shared, client):
    own = f"'{shared.user}/scratch'"
    assert attempt(client, f"os.mkdir({own}, 0o1777)\nos.rmdir({own})") is None


def test_the_brokers_namespaces_do_not_show(client):
    assert attempt(client, "open('/proc/sysvipc/shm')") == "EACCES"


@pytest.mark.parametrize("make", ["open('mine', 'w').close()", "os.symlink('x', 'mine')"])
def test_a_folder_with_a_key_files_name_cannot_be_exchanged_for_a_file(client, folder, make):
    code = f"os.mkdir('.npmrc')\n{make}\ncall('renameat2', -100, b'mine', -100, b'.npmrc', 2)"
    assert attempt(client, PRELUDE + code) == "EACCES"


def test_a_key_cannot_be_moved_into_a_named_key_store(home):
    keys = home.file("user/project/keys/deploy", KEY).parent
    store = home.folder("user/.kube")
    home.puppet(files={"write": [keys.parent, store]})
    assert attempt(home.client(), f"os.rename('{keys}', '{store}/keys')") == "EACCES"


def test_a_pipe_among_a_programs_code_takes_no_writes(home):
    venv = home.file("venv/pyvenv.cfg", "home = /usr/bin\n").parent
    (home.folder("venv/bin") / "python").symlink_to(PYTHON)
    pipe = home.folder("venv/lib") / "pipe"
    os.mkfifo(pipe)
    home.unit("p", command=[venv / "bin/python", "-V"])
    code = f"import os; os.open('{pipe}', os.O_RDWR)"
    assert "Read-only" in home.run("shell", "p", "--", PYTHON, "-c", code, status=1)


def test_the_rules_hold_in_a_folder_that_replaces_a_grant(home):
    project = home.file("user/project/.env").parent
    home.puppet(files={"write": [project]}, cwd=project)
    client = home.client()
    attempt(client, "sys.old = os.open('.', os.O_RDONLY)\n1")
    project.rename(home.user / "old")
    home.file("user/project/.env")
    for start in project, ".", "/proc/self/fd/{sys.old}":
        assert attempt(client, f"open(f'{start}/.env')") == "EACCES"
        assert attempt(client, f"os.mkdir(f'{start}/.git')") == "EROFS"


def test_another_instance_cannot_move_a_grant_away_from_its_rules(home):
    home.file("user/.local/share/app/.env", "TOKEN=1")
    home.puppet(files={"read": ["~/.local/share/app"]})
    commands = "mv ~/.local ~/moved; echo ready; read go; cat ~/moved/share/app/.env"
    options = {"stderr": subprocess.STDOUT, "text": True}
    first = home.spawn("shell", "p", "--", "sh", "-c", commands, **options)
    assert "busy" in "".join(iter(first.stdout.readline, "ready\n"))

    home.puppet()  # The next instance has the same home, and does not know of the grant.
    home.run("shell", "p", "--", "sh", "-c", "mv ~/.local ~/moved")
    output, _ = first.communicate("\n")
    assert "Permission denied" in output
