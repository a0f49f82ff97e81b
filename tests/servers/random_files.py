"""Makes seeded random file operations in a folder, and prints each outcome and the final tree.

    random_files.py prepare FOLDER
    random_files.py run FOLDER SEED COUNT [STEP...]

Run it in a sandbox first. Then run it in a plain folder, with the numbers of the steps whose
outcome was "refused", which it leaves out. Both runs must print the same lines.
"""

import ctypes
import errno
import os
import random
import socket
import stat
import struct
import sys

libc = ctypes.CDLL(None, use_errno=True)
PROTECTED = {"keep/.envrc": "run", "keep/.vscode/tasks.json": "{}", "keep/.env": "TOKEN=1"}
GUARDED = {"keep", ".envrc", ".vscode", ".env", ".git"}
NAMES = [*"aaaabbbbcccd", "keep", ".", "..", ".git", "n\udcff \n", "x" * 256]
HERE, NO_FOLLOW, REMOVE_FOLDER, FOLLOW = -100, 0x100, 0x200, 0x400
# The owner can always list and enter a folder, since the broker looks paths up from the top.
MODES = 0o500, 0o700, 0o755, 0o777, 0o777, 0o1777, 0o2750
OPEN_FLAGS = os.O_CREAT, os.O_CREAT, os.O_EXCL, os.O_TRUNC, os.O_APPEND, os.O_NOFOLLOW, os.O_PATH
# The C library no longer makes these calls, which only x86-64 has.
OLD_CALLS = {"open": 2, "stat": 4, "lstat": 6, "utime": 132, "mknod": 133, "utimes": 235}
STEPS_IN_ROUND = 250


def call(name, *arguments):
    words = [os.fsencode(each) if isinstance(each, str) else each for each in arguments]
    if name in OLD_CALLS and os.uname().machine == "x86_64":
        result = libc.syscall(OLD_CALLS[name], *words)
    else:
        result = getattr(libc, name)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), name)
    return result


def facts(status):
    size = status.st_size if stat.S_ISREG(status.st_mode) else None
    return oct(status.st_mode), status.st_nlink, size


class Step:
    """One operation, with all of its arguments drawn beforehand."""

    def __init__(self, draw, root):
        self.root = root
        self.name = draw.choice(OPERATIONS)
        self.p, self.q = self._path(draw), self._path(draw)
        self.mode, self.umask = draw.choice(MODES), draw.choice((0, 0o022, 0o027, 0o077))
        self.flags = draw.randrange(3) | os.O_NONBLOCK
        for flag in draw.sample(OPEN_FLAGS, draw.randrange(4)):
            self.flags |= flag
        if not self.flags & os.O_CREAT and draw.random() < 0.2:
            self.flags |= os.O_DIRECTORY
        self.variant, self.number = draw.randrange(2), draw.randrange(4)

    def _path(self, draw):
        if draw.random() < 0.06:
            return draw.choice([*PROTECTED, "keep/.vscode", "keep/.vscode/a", ""])
        names = draw.choices(NAMES, k=draw.choice((1, 1, 1, 1, 2, 2, 3)))
        start = draw.choice(("", "", "", "./", f"{self.root}/", "/proc/self/cwd/"))
        return (
            start + draw.choice(("/", "/", "//")).join(names) + draw.choice([""] * 8 + ["/", "/."])
        )

    def places(self):
        for path in self.p, self.q:
            folder, name = os.path.split(path.rstrip("/"))
            yield os.path.realpath(path)
            yield os.path.normpath(os.path.join(os.path.realpath(folder), name))

    def stays_inside(self):
        return all(place.startswith(f"{self.root}/") for place in self.places())

    def is_guarded(self):
        names = {name for path in (*self.places(), self.p, self.q) for name in path.split("/")}
        return not GUARDED.isdisjoint(names)

    def has_several_faults(self):
        """A call with two paths may then report any of them."""
        if self.name not in ("do_rename", "do_link"):
            return False
        folder = os.path.dirname(self.q.rstrip("/")) or "."
        is_odd = self.q.rstrip("/").endswith(".") or not (self.q and os.path.isdir(folder))
        return is_odd and (not os.path.lexists(self.p) or self.p.rstrip("/").endswith("."))

    def do_open(self, at):
        if self.variant:
            file = call("openat", at, self.p, self.flags, self.mode)
        else:
            file = call("open", self.p, self.flags, self.mode)
        try:
            if stat.S_ISREG(os.fstat(file).st_mode):
                return os.write(file, b"text") if self.flags & 3 else os.read(file, 99)
            return facts(os.fstat(file))
        finally:
            os.close(file)

    def do_creat(self, at):
        if not os.path.exists(self.p) or not stat.S_ISFIFO(os.stat(self.p).st_mode):
            os.close(call("creat", self.p, self.mode))

    def do_mkdir(self, at):
        os.mkdir(self.p, self.mode, dir_fd=at if self.variant else None)

    def do_mknod(self, at):
        mode = self.mode | (stat.S_IFIFO if self.number else stat.S_IFREG)
        call("mknodat", at, self.p, mode, 0) if self.variant else call("mknod", self.p, mode, 0)

    def do_bind(self, at):
        with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
            path = os.fsencode(self.p.removeprefix(f"{self.root}/"))
            if 0 < len(path) < 100:
                server.bind(path)
                server.listen()
                client.connect(path)

    def do_symlink(self, at):
        os.symlink(self.q, self.p, dir_fd=at if self.variant else None)

    def do_link(self, at):
        if self.variant:
            return call("linkat", at, self.p, HERE, self.q, (0, 0, FOLLOW, 1)[self.number])
        return call("link", self.p, self.q)

    def do_rename(self, at):
        if self.variant:
            return call("renameat2", at, self.p, HERE, self.q, self.number)
        return os.rename(self.p, self.q, dst_dir_fd=at if self.number else None)

    def do_remove(self, at):
        if self.variant:
            return call("unlinkat", at, self.p, REMOVE_FOLDER if self.number < 2 else 0)
        return call("rmdir" if self.number < 2 else "unlink", self.p)

    def do_stat(self, at):
        if self.variant:
            return facts(os.stat(self.p, dir_fd=at, follow_symlinks=self.number < 2))
        buffer = ctypes.create_string_buffer(256)
        if self.number < 2:
            call(("stat", "lstat")[self.number], self.p, buffer)
            return buffer.raw[24:28]
        call("statx", at, self.p, NO_FOLLOW * (self.number - 2), 0x7FF, buffer)
        return buffer.raw[28:30]

    def do_access(self, at):
        mode = (os.F_OK, os.R_OK, os.W_OK, os.X_OK)[self.number]
        if self.variant:
            return call("faccessat", at, self.p, mode, NO_FOLLOW)
        return call("access", self.p, mode)

    def do_readlink(self, at):
        buffer = ctypes.create_string_buffer(2)
        if self.variant:
            return os.readlink(self.p, dir_fd=at).replace(self.root, "")
        return call("readlink", self.p, buffer, self.number - 1 if self.number else 0)

    def do_chdir(self, at):
        os.chdir(self.p)
        try:
            return sorted(os.listdir()), os.getcwd().removeprefix(self.root)
        finally:
            os.chdir(self.root)

    def do_watch(self, at):
        watcher = call("inotify_init")
        try:
            return call("inotify_add_watch", watcher, self.p, 0x100)
        finally:
            os.close(watcher)

    def do_chmod(self, at):
        os.chmod(self.p, self.mode, dir_fd=at if self.variant else None)

    def do_chown(self, at):
        folder = at if self.variant else None
        os.chown(self.p, os.getuid(), -1, dir_fd=folder, follow_symlinks=self.number < 2)

    def do_truncate(self, at):
        os.truncate(self.p, self.number)

    def do_times(self, at):
        if self.variant:
            os.utime(self.p, ns=(5, 7), dir_fd=at, follow_symlinks=self.number < 2)
            return os.stat(self.p, follow_symlinks=self.number < 2).st_mtime_ns
        call("utime" if self.number < 2 else "utimes", self.p, struct.pack("4q", 1, 2, 3, 4))
        return os.stat(self.p).st_mtime_ns

    def do_attribute(self, at):
        if self.variant:
            return os.setxattr(self.p, "user.a", b"1", follow_symlinks=self.number < 2)
        return os.removexattr(self.p, "user.a", follow_symlinks=self.number < 2)

    def do_by_descriptor(self, at):
        file = os.open(self.p, self.flags & (os.O_ACCMODE | os.O_NONBLOCK | os.O_PATH))
        try:
            if self.variant:
                os.close(os.open(f"/proc/self/fd/{file}", os.O_RDWR | os.O_NONBLOCK))
            elif self.number == 0:
                os.fchmod(file, self.mode)
            elif self.number == 1:
                os.fchown(file, -1, os.getgid())
            elif self.number == 2:
                os.utime(file, (1, 2))
            else:
                os.setxattr(file, "user.a", b"2")
        finally:
            os.close(file)

    def outcome(self, at):
        os.umask(self.umask)
        try:
            return repr(getattr(self, self.name)(at))
        except OSError as error:
            if error.errno in (errno.EROFS, errno.EACCES, errno.ENOTEMPTY) and self.is_guarded():
                return "refused"
            return "failed" if self.has_several_faults() else errno.errorcode[error.errno]


OPERATIONS = [name for name in vars(Step) if name.startswith("do_")]
OPERATIONS += ["do_open", "do_mkdir", "do_symlink", "do_rename", "do_remove"] * 2


def print_tree(root):
    for folder, folders, files in os.walk("."):
        folders.sort()
        for name in sorted(folders + files):
            path = f"{folder}/{name}"
            text = os.readlink(path).replace(root, "") if os.path.islink(path) else ""
            names = os.listxattr(path, follow_symlinks=False)
            print("tree", ascii((path, facts(os.lstat(path)), text, names)))


def prepare(top):
    for number in range(20):
        for name, text in PROTECTED.items():
            os.makedirs(os.path.dirname(f"{top}/{number}/{name}"), exist_ok=True)
            with open(f"{top}/{number}/{name}", "w") as file:
                file.write(text)


def run(top, seed, count, left_out):
    # Root would otherwise pass permission checks that fail in a sandbox.
    call("capset", struct.pack("Ii", 0x20080522, 0), bytes(24))
    draw = random.Random(seed)
    for first in range(0, count, STEPS_IN_ROUND):  # a folder soon fills with dead ends
        root = f"{top}/{first // STEPS_IN_ROUND}"
        os.chdir(root)
        at = os.open(".", os.O_RDONLY)
        for number in range(first, first + STEPS_IN_ROUND):
            step = Step(draw, root)
            if step.stays_inside():
                outcome = "refused" if number in left_out else step.outcome(at)
                paths = (
                    path.replace(root, "ROOT").replace("x" * 256, "LONG")
                    for path in (step.p, step.q)
                )
                words = step.name, *paths, oct(step.flags), step.variant, step.number
                print(number, ascii(words), ascii(outcome))
        print_tree(root)


if __name__ == "__main__":
    folder = os.path.realpath(sys.argv[2])
    if sys.argv[1] == "prepare":
        prepare(folder)
    else:
        run(folder, int(sys.argv[3]), int(sys.argv[4]), set(map(int, sys.argv[5:])))
