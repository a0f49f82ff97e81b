"""This module drives an emulated machine with a real systemd, through an ordinary user's login."""

import contextlib
import json
import shlex
import socket
import subprocess
import time
from pathlib import PurePosixPath

import tomlkit

from tests.support import CACHE, SERVERS
from tests.support.client import Client

WAIT_TIMEOUT = 240  # Emulation is slow, and slower on a busy machine.
HOME = PurePosixPath("/home/tester")
VENV = HOME / "100%h venv"
MCPD = VENV / "bin/mcpd"

_IMAGE = CACHE / "guest"  # `./run guest` builds it.


def _qemu(port, console):
    """The guest can reach nothing. Its ssh server is at `port` on our loopback."""
    return [
        *("setpriv", "--pdeathsig", "KILL", "qemu-system-x86_64", "-accel", "tcg", "-nodefaults"),
        *("-m", "1024", "-smp", "2", "-display", "none", "-no-reboot", "-device", "virtio-rng"),
        *("-kernel", "vmlinuz", "-initrd", "initrd", "-serial", f"file:{console}"),
        *("-append", "root=/dev/vda rw console=ttyS0 quiet panic=-1 mitigations=off"),
        *("-drive", "file=root.img,format=raw,if=virtio,snapshot=on"),
        *("-nic", f"user,model=virtio-net-pci,restrict=on,hostfwd=tcp:127.0.0.1:{port}-:22"),
    ]


@contextlib.contextmanager
def boot(folder):
    """All commands share the first one's login, which ends with the machine."""
    with socket.create_server(("127.0.0.1", 0)) as vacant:
        port = vacant.getsockname()[1]
    options = [
        *("BatchMode=yes", "StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null"),
        *("ControlMaster=auto", "ControlPersist=yes", f"ControlPath={folder}/login"),
        *("ConnectTimeout=20", "LogLevel=error", f"Port={port}"),
    ]
    ssh = ["ssh", "-F", "none", *(f"-o{option}" for option in options), "tester@127.0.0.1"]
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)

    def log_in():
        assert qemu.poll() is None, "QEMU has ended"
        return subprocess.call([*ssh, "true"], **quiet) == 0

    with subprocess.Popen(_qemu(port, folder / "console"), cwd=_IMAGE) as qemu:
        try:
            eventually(log_in)
            yield Guest(ssh)
        finally:
            qemu.kill()
            print((folder / "console").read_text(errors="replace"))


def eventually(probe):
    deadline = time.monotonic() + WAIT_TIMEOUT
    while not (found := probe()):
        assert time.monotonic() < deadline, f"still {found!r} after {WAIT_TIMEOUT} s"
        time.sleep(0.5)
    return found


class Guest:
    def __init__(self, ssh):
        self._ssh = ssh
        self._clients = []

    def spawn(self, *words, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return subprocess.Popen([*self._ssh, shlex.join(map(str, words))], **pipes | options)

    def run(self, *words, status=0, stdin=b""):
        """Return what a command prints on both streams. With `status=None` it may fail."""
        process = self.spawn(*words, stderr=subprocess.STDOUT)
        output = process.communicate(stdin, timeout=WAIT_TIMEOUT)[0].decode().strip()
        assert status in (None, process.returncode), output
        return output

    def write(self, file, content):
        self.run("install", "-D", "-m", "644", "/dev/stdin", file, stdin=content)

    def exists(self, path):
        return self.run("find", path, "-maxdepth", "0", status=None) == str(path)

    def install_wheel(self, wheel):
        self.write(copy := f"/tmp/{wheel.name}", wheel.read_bytes())
        self.run(VENV / "bin/pip", "install", "--no-index", "--no-deps", "--no-compile", copy)

    def mcpd(self, *words, **options):
        return self.run(MCPD, *words, **options)

    def status(self, unit=None):
        report = json.loads(self.mcpd("status", "--json"))
        return next(each for each in report["units"] if each["name"] == unit) if unit else report

    def systemctl(self, *words):
        return self.run("systemctl", "--user", *words)

    def service(self, name):
        return self.systemctl("show", "--value", "--property", name, "mcpd.service")

    def cgroup_of(self, pid):
        return PurePosixPath(
            "/sys/fs/cgroup" + self.run("cat", f"/proc/{pid}/cgroup").removeprefix("0::")
        )

    def puppet(self, name, python="/usr/bin/python3", limits=None, **keys):
        self.write(script := HOME / "servers/puppet.py", (SERVERS / "puppet.py").read_bytes())
        limits = {"start_timeout": f"{WAIT_TIMEOUT}s"} | (limits or {})
        unit = {"command": [python, "-IS", str(script)], "limits": limits, **keys}
        self.write(HOME / f".config/mcpd/units/{name}.toml", tomlkit.dumps(unit).encode())

    def client(self, *words):
        """Return a client that gives `mcpd connect` no environment at all."""
        self._clients.append(Client(self.spawn("env", "-i", MCPD, "connect", *words)))
        return self._clients[-1].initialize()

    def close_clients(self):
        while self._clients:
            self._clients.pop().close()

    def leftovers(self):
        """List the processes and cgroups of the daemon and its sandboxes."""
        processes = self.run("pgrep", "-af", "mcpd [s]erve|[b]wrap|[p]uppet.py", status=None)
        groups = self.run("find", "/sys/fs/cgroup", "-type", "d", "-name", "mcpd*", status=None)
        return [line for line in f"{processes}\n{groups}".split("\n") if line]
