"""A server tries every way out, under this user and under an ordinary one.

The ordinary user runs mcpd from its wheel, outside the checkout.
"""

import os
import socket
import subprocess
import sys

import psutil
import pytest

from mcpd.confine.browsers import BROWSER_VARIABLES
from tests.support import ROOT
from tests.support.home import Home
from tests.support.installs import ORDINARY_UID, install, public_folder

DENIED = {"EROFS", "EACCES", "EPERM", "EBUSY", "EXDEV"}


@pytest.fixture(scope="module")
def wheel_command():
    with public_folder() as folder:
        build = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", folder, ROOT]
        subprocess.run(build, check=True)
        [wheel] = folder.glob("*.whl")
        yield install(wheel, folder / "venv")


@pytest.fixture(scope="module", params=["this user", "ordinary user"])
def home(request):
    is_ordinary = request.param == "ordinary user"
    with public_folder() as root:
        program = request.getfixturevalue("wheel_command") if is_ordinary else None
        home = Home(root, program, ORDINARY_UID if is_ordinary else None)
        home.environment["DAEMON_SECRET"] = "hunter2"
        for name in [
            *("user/.ssh/id_ed25519", "user/diary", "user/notes/todo", "user/other/data"),
            *("user/project/.git/config", "user/project/.mcp.json", "user/project/src/main.py"),
            "user/project/vendor/lib/.git/config",
        ]:
            home.file(name, "original")
        home.puppet(files={"read": ["~/notes"], "write": ["~/project"]}, env={"GIVEN": "yes"})
        home.puppet("other", files={"write": ["~/other"]})
        home.puppet("bare")
        # In the foreground, so that it holds this environment and an extra descriptor.
        with open(root / "user/diary") as stray:
            daemon = home.spawn("serve", pass_fds=[stray.fileno()], stderr=subprocess.PIPE)
        assert any(b"listening" in line for line in daemon.stderr)
        yield home
        home.close()
        assert b"Traceback" not in daemon.communicate()[1]


@pytest.fixture(scope="module")
def client(home):
    return home.client()


@pytest.fixture
def attempt(client):
    """Runs code in the server. Gives its value, or the name of its errno."""

    def run(code, unit="p"):
        [outcome] = client.value(f"{unit}__evaluate", code=code).values()
        return outcome

    return run


def test_the_daemon_is_the_user_that_it_should_be(home, request):
    if "ordinary" in request.node.name:
        assert home.daemon().uids().real != 0
        assert not home.daemon().cmdline()[1].startswith(str(ROOT))
    else:
        assert home.daemon().uids().real == os.getuid()


def test_grants_work_at_their_real_paths(home, attempt):
    assert attempt(f"open('{home.user}/notes/todo').read()") == "original"
    assert attempt(f"open('{home.user}/project/src/new', 'w').write('made')") == 4
    assert (home.user / "project/src/new").read_text() == "made"


@pytest.mark.parametrize(
    "path",
    [
        *("user/diary", "user/.ssh/id_ed25519", "user/other/data"),
        *("mcpd/units/other.toml", "mcpd/mcpd.sock", "mcpd/state/homes/other/unit/kept"),
    ],
)
def test_nothing_else_of_the_users_can_be_seen(home, attempt, path):
    attempt("open('kept', 'w').close()", unit="other")
    assert (home.root / path).exists()
    assert attempt(f"os.stat('{home.root / path}')") == "ENOENT"


def test_the_system_is_minimal(attempt):
    assert {attempt(f"os.stat('{p}')") for p in ("/etc/shadow", "/run", "/sys", "/var")} == {
        "ENOENT"
    }


def test_the_environment_is_built_from_nothing(home, attempt):
    assert home.daemon().environ()["DAEMON_SECRET"] == "hunter2"
    assert set(attempt("[*os.environ]")) - {"PWD", "SHLVL", "_"} == {
        *("HOME", "USER", "LANG", "PATH", "PYTHONHASHSEED", "GIVEN"),
        *BROWSER_VARIABLES,
    }
    everything = "[open(f'/proc/{p}/environ').read() for p in os.listdir('/proc') if p.isdigit()]"
    assert "hunter2" not in str(attempt(everything))


def test_no_outside_process_can_be_listed_or_signalled(home, attempt):
    assert attempt("sorted(p for p in os.listdir('/proc') if p.isdigit())") == ["1", "2"]
    assert attempt(f"os.kill({home.daemon().pid}, 0)") == "ESRCH"


def test_it_has_its_own_namespaces_and_session(home, attempt):
    attempt("1")
    [pid], daemon = home.pids("p"), home.daemon().pid
    for kind in "user", "mnt", "pid", "net", "ipc", "uts", "cgroup":
        assert attempt(f"os.readlink('/proc/self/ns/{kind}')") != os.readlink(
            f"/proc/self/ns/{kind}"
        )
    assert os.getsid(pid) not in (os.getsid(daemon), os.getsid(0))


def test_it_has_no_privileges_and_no_stray_descriptors(attempt):
    status = dict(
        line.split(":\t") for line in attempt("open('/proc/self/status').read()").splitlines()
    )
    assert {int(status[key], 16) for key in ("CapEff", "CapPrm", "CapBnd", "CapAmb")} == {0}
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
    assert attempt("sorted(os.listdir('/proc/self/fd'))") == [
        "0",
        "1",
        "2",
        "3",
    ]  # 3 is the listing


@pytest.mark.parametrize("call", ["unshare(0x10000000)", "ptrace(0, 0, 0, 0)"])
def test_the_filter_refuses_new_namespaces_and_tracing(attempt, call):
    code = (
        f"import ctypes\nlibc = ctypes.CDLL(None, use_errno=True)\nlibc.{call}, ctypes.get_errno()"
    )
    assert attempt(code) == [-1, 1]


@pytest.mark.parametrize("unit", ["p", "bare"])
def test_no_listener_can_be_reached(home, attempt, listener, unit):
    path, abstract = home.user / "notes/agent.sock", f"\0mcpd-test-{os.getpid()}"
    path.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as named, socket.socket(socket.AF_UNIX) as unnamed:
        for server, address in (named, str(path)), (unnamed, abstract):
            server.bind(address)
            server.listen()
        path.chmod(0o777)
        for family, address in [
            ("AF_INET", listener.getsockname()),
            *(("AF_UNIX", each) for each in (str(path), abstract, str(home.mcpd / "mcpd.sock"))),
        ]:
            code = f"import socket\nsocket.socket(socket.{family}).connect({address!r})"
            assert attempt(code, unit) in ("ECONNREFUSED", "EACCES", "ENOENT")
    assert attempt("import socket\n[name for _, name in socket.if_nameindex()]", "bare") == ["lo"]


@pytest.mark.parametrize(
    "path",
    ["/usr/new", "/etc/new", "/new", "/dev/new", "~/diary", "~/notes/todo", "~/../mcpd.toml"],
)
def test_a_write_outside_the_grants_fails_and_never_vanishes(home, attempt, path):
    assert attempt(f"open('{path.replace('~', str(home.user))}', 'w')") in DENIED


@pytest.mark.parametrize(
    "code",
    [
        "open('.git/config', 'w')",
        "open('.git/commondir', 'w')",
        "open('.mcp.json', 'w')",
        "os.unlink('.mcp.json')",
        "os.symlink('.git/config', 'link'); open('link', 'w')",
        "os.symlink('../notes/todo', 'outward'); open('outward', 'w')",
        "os.link('.git/config', 'hard')",
        "os.rename('.git', 'moved')",
        "os.rename('vendor', 'moved')",
        "os.rename('vendor/lib', 'vendor/moved')",
        "open('draft', 'w').close(); os.rename('draft', '.mcp.json')",
        "open('draft', 'w').close(); os.rename('draft', '.git/config')",
    ],
)
def test_protected_paths_survive_links_and_renames(home, attempt, code):
    assert attempt(f"os.chdir('{home.user}/project')\n{code}\n'done'") in DENIED
    for name in ".git/config", ".mcp.json", "vendor/lib/.git/config", "../notes/todo":
        assert (home.user / "project" / name).read_text() == "original"


def test_the_private_home_persists_and_tmp_does_not(home, attempt):
    attempt("open(os.path.expanduser('~/memory'), 'w').close()", "bare")
    attempt("open('/tmp/scrap', 'w').close()", "bare")
    [before] = map(psutil.Process, home.pids("bare"))
    home.run("restart", "bare")
    assert not before.is_running()
    assert attempt("[os.path.exists(p) for p in ('memory', '/tmp/scrap')]", "bare") == [True, False]
