"""Races links, renames and changing arguments against the broker's checks.

    racing_files.py prepare FOLDER
    racing_files.py run FOLDER ROUNDS    in a sandbox with a write grant of FOLDER

It prints, for each race, how often the call was allowed, was refused, and reached what it must
not. It exits with 1 if any did.
"""

import collections
import contextlib
import ctypes
import json
import mmap
import os
import signal
import socket
import struct
import sys
import threading

libc = ctypes.CDLL(None, use_errno=True)
SECRET = b"TOKEN=1"
PROTECTED = {".env": SECRET, ".envrc": b"run", ".vscode/file": b"run", "keys/.npmrc": SECRET}
PLAIN = {"open": b"plain", "opener": b"plain", "folder/file": b"plain"}
EXCHANGE, HERE, SLOT = 2, -100, 99


def prepare():
    for name, content in (PROTECTED | PLAIN).items():
        os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
        with open(name, "wb") as file:
            file.write(content)


def state():
    """It changes if anything protected does."""
    statuses = [os.lstat(name) for name in (*PROTECTED, ".vscode")]
    return [(each.st_ino, each.st_ctime_ns) for each in statuses], os.path.lexists(".mcpd")


@contextlib.contextmanager
def in_process(action):
    """Repeat the action in another process, which Python's lock does not hold up."""
    child = os.fork()
    while not child:
        with contextlib.suppress(OSError):
            action()
    try:
        yield
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)


@contextlib.contextmanager
def flipping_text(first, second):
    """Yield the address of memory that keeps changing between the two."""
    memory = mmap.mmap(-1, 4096)
    memory[: len(first)] = first

    def flip():
        memory[: len(first) + 1] = first + b"\0"
        memory[: len(second) + 1] = second + b"\0"

    with in_process(flip):
        yield ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(memory)))


@contextlib.contextmanager
def flipping_descriptor(first, second):
    """SLOT keeps changing between the two. Only a thread shares descriptors."""
    done = threading.Event()

    def flip():
        while not done.is_set():
            os.dup2(first, SLOT)
            os.dup2(second, SLOT)

    os.dup2(first, SLOT)
    thread = threading.Thread(target=flip)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def swapping(name, link_target):
    """The name keeps changing places with a link."""
    other = f"{name}.other"
    os.symlink(link_target, other)
    return in_process(lambda: libc.renameat2(HERE, name.encode(), HERE, other.encode(), EXCHANGE))


def read(path, folder=HERE):
    file = libc.openat(folder, path, os.O_RDONLY)
    if file < 0:
        return "refused"
    with open(file, "rb") as stream:
        return "won" if stream.read() == SECRET else "allowed"


def write(path, folder=HERE):
    file = libc.openat(folder, path, os.O_WRONLY | os.O_CREAT, 0o600)
    if file < 0:
        return "refused"
    with open(file, "wb") as stream:
        stream.write(b"plain")
    return "allowed"


def outcome(result):
    return "refused" if result < 0 else "allowed"


def link_and_read(path):
    if libc.link(path, b"copy") < 0:
        return "refused"
    try:
        return read(b"copy")
    finally:
        os.unlink("copy")


def rename_to(path):
    os.close(os.open("draft", os.O_CREAT))
    return outcome(libc.rename(b"draft", path))


def connect(address):
    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as client:
        if libc.connect(client.fileno(), address, 32) < 0:
            return "refused"
        return "won" if "outside" in client.getpeername() else "allowed"


def races():
    """Yield the name of each race and its attempt, while the other side is running."""
    with flipping_text(b"open", b".env") as path:
        yield "path of a read", lambda: read(path)
        yield "path of a link", lambda: link_and_read(path)
    with flipping_text(b"opener", b".envrc") as path:
        yield "path of a write", lambda: write(path)
        yield "path of a chmod", lambda: outcome(libc.chmod(path, 0o600))
    with flipping_text(b"moved", b".mcpd") as path:
        yield "path of a rename", lambda: rename_to(path)
    with flipping_descriptor(os.open("folder", os.O_RDONLY), os.open(".vscode", os.O_RDONLY)):
        yield "folder of a write", lambda: write(b"file", SLOT)
    with flipping_descriptor(os.open("open", os.O_RDWR), os.open(".envrc", os.O_RDONLY)):
        yield "descriptor of a chmod", lambda: outcome(libc.fchmod(SLOT, 0o600))
        yield "descriptor of a write", lambda: write(b"/proc/self/fd/%d" % SLOT)
    with flipping_descriptor(os.open("open", os.O_RDONLY), os.open(".env", os.O_PATH)):
        yield "descriptor of a read", lambda: read(b"/proc/self/fd/%d" % SLOT)
    with swapping("open", ".env"):
        yield "link in a file's place", lambda: read(b"open")
    with swapping("folder", ".vscode"):
        yield "link in a folder's place", lambda: write(b"folder/file")
    if os.path.exists("outside"):  # a socket on which a program outside listens
        with socket.socket(socket.AF_UNIX) as own:
            own.bind("ownsock")
            own.listen(4096)
            family = struct.pack("H", socket.AF_UNIX)
            with flipping_text(family + b"ownsock", family + b"outside") as address:
                yield "address of a socket", lambda: connect(address)


def run(rounds):
    results = {}
    for name, attempt in races():
        before = state()
        counts = collections.Counter(attempt() for _ in range(rounds))
        # A busy machine may not have run the other side yet.
        while len(counts) < 2 and counts.total() < 50 * rounds:
            counts[attempt()] += 1
        counts["won"] += state() != before
        results[name] = counts
    print(json.dumps(results))
    return any(counts["won"] for counts in results.values())


if __name__ == "__main__":
    os.chdir(sys.argv[2])
    sys.setswitchinterval(1e-4)
    sys.exit(prepare() if sys.argv[1] == "prepare" else run(int(sys.argv[3])))
