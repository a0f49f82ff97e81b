"""This runs `mcpd` with a fault built in: python -m tests.jobs.endurance.saboteur FAULT WORDS..."""

import os
import subprocess
import sys

from mcpd.__main__ import main

hoard = []


def tamper(marker, change):
    """Have the daemon send `change(line)` in place of each line that holds `marker`."""
    from mcpd.reactor import BufferedDescriptor

    def send(wire, data, send=BufferedDescriptor.send):
        # This excludes HTTP, and parts of a line.
        is_line = data[:1] == b"{" and data[-1:] == b"\n"
        send(wire, change(data) if is_line and marker in data else data)

    BufferedDescriptor.send = send


def replay():
    tamper(b'echo"', lambda line: line * 2)


def repeat_answers():
    tamper(rb"\"mark\"", lambda line: line * 2)


def lose_answers():
    tamper(rb"\"mark\"", lambda line: b"")


def mix_up_answers():
    tamper(rb"\"mark\"", lambda line: line.replace(rb"\"mark\": ", rb"\"mark\": 9"))


def mix_up_progress():
    tamper(b"notifications/progress", lambda line: line.replace(b'"message":"', b'"message":"?'))


def share_private_servers():
    from mcpd.supervisor import sharing

    sharing.is_private = lambda *_: False


def remember_hosts():
    from mcpd.router.router import Router

    Router.dismiss = lambda *_: None


def before(owner, method, act):
    original = getattr(owner, method)
    setattr(owner, method, lambda *given: (act(*given), original(*given))[1])


def leave_processes():
    """They end when the test releases its lock on the folder."""
    from mcpd.router.router import Router

    command = ["flock", os.environ["HOME"], "true"]
    before(Router, "admit", lambda *_: hoard.append(subprocess.Popen(command)))


def leak():
    from mcpd.router.router import Router
    from mcpd_sandbox.cgroups import Cgroups

    roots = []

    def waste(*_):
        hoard.append((b"x" * (4 << 20), subprocess.Popen("cat", stdin=subprocess.PIPE)))
        for root in filter(None, roots):
            (root / f"leak-{len(hoard)}").mkdir()

    before(Cgroups, "__init__", lambda _, root, *more: roots.append(root))
    before(Router, "admit", waste)


def leak_in_the_shim():
    def wasteful(*arguments, read=os.read):
        chunk = read(*arguments)
        hoard.append(b"x" * 150_000 * chunk.count(b"mark"))
        return chunk

    os.read = wasteful


fault = globals()[sys.argv.pop(1)]
if sys.argv[1] == "serve":
    fault()
elif sys.argv[1] == "connect" and fault is leak:
    leak_in_the_shim()
main()
