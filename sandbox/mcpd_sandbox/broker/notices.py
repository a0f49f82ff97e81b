"""A system call that waits for the broker's answer, and the thread that made it.

seccomp_unotify(2) describes the mechanism.
"""

import contextlib
import ctypes
import errno
import fcntl
import os
import struct
from collections.abc import Callable
from typing import NamedTuple

from mcpd_sandbox.broker import kernel
from mcpd_sandbox.broker.kernel import libc

_RECEIVE = 0xC0502100
_SEND = 0xC0182101
_IS_VALID = 0x40082102
_ADD_DESCRIPTOR = 0x40182103
_SET_FLAGS = 0x40082104
_CONTINUE = 1
_ADD_AND_SEND = 2
_WAKE_ON_THIS_CPU = 1

_NOTICE = struct.Struct("QI4xi12x6Q")
_ANSWER = struct.Struct("QqiI")
_DESCRIPTOR = struct.Struct("QIIII")
_VECTOR = struct.Struct("PN")
_PAGE = 4096  # no page is smaller, and it is also the longest path
_SHORT_TEXT = 256  # most paths are shorter, and copying a whole page would double a read's time
_ShortText = ctypes.c_char * _SHORT_TEXT
_ONE, _NONE = ctypes.c_ulong(1), ctypes.c_ulong(0)


class Opened(NamedTuple):
    """A descriptor that the notice holds, and the flags of the caller's open."""

    descriptor: int
    flags: int


# Lets the kernel do the call. It reads the arguments again, and they may have changed by then.
PASS_ON: None = None
# A number is the call's result. A function may block, and so gets a thread of its own.
Answer = int | Opened | Callable[[], "Answer"] | None


def hurry(listener: int) -> None:
    """Linux 6.6 can switch straight between the caller and the broker, which halves the wait."""
    with contextlib.suppress(OSError):
        fcntl.ioctl(listener, _SET_FLAGS, _WAKE_ON_THIS_CPU)


class Notice:
    """Construction takes the next call from the listener. It gets exactly one answer.

    Every method raises OSError once the caller has gone.
    """

    def __init__(self, listener: int) -> None:
        received = fcntl.ioctl(listener, _RECEIVE, bytes(_NOTICE.size))
        self._id, self.thread, self.number, *self.arguments = _NOTICE.unpack(received)
        self._listener = listener
        self._held: list[int] = []

    def hold(self, descriptor: int) -> int:
        """Have the descriptor closed with this notice."""
        self._held.append(descriptor)
        return descriptor

    def release(self, descriptor: int) -> None:
        """Close a descriptor that it holds, ahead of the others."""
        self._held.remove(descriptor)
        os.close(descriptor)

    def close(self) -> None:
        while self._held:
            os.close(self._held.pop())

    def confirm(self) -> None:
        """The thread's number may have gone to another, which voids all that was read of it."""
        fcntl.ioctl(self._listener, _IS_VALID, struct.pack("Q", self._id))

    def is_waiting(self) -> bool:
        try:
            self.confirm()
        except OSError:
            return False
        return True

    def read(self, address: int, size: int) -> bytes:
        buffer = ctypes.create_string_buffer(size)
        self._transfer(libc.process_vm_readv, buffer, address, size)
        return buffer.raw

    def read_text(self, address: int) -> str:
        """A path, or the text of a link."""
        buffer = _ShortText()
        size = min(_SHORT_TEXT, _PAGE - address % _PAGE)
        self._transfer(libc.process_vm_readv, buffer, address, size)
        text = buffer.value
        return os.fsdecode(text) if len(text) < size else self._read_long_text(address)

    def _read_long_text(self, address: int) -> str:
        text, end, _ = self.read(address, _PAGE - address % _PAGE).partition(b"\0")
        if not end:
            rest, end, _ = self.read(address + len(text), _PAGE).partition(b"\0")
            text += rest
        if not end or len(text) >= _PAGE:
            raise kernel.error(errno.ENAMETOOLONG)
        return os.fsdecode(text)

    def write(self, address: int, buffer: ctypes.Array[ctypes.c_char]) -> None:
        self.confirm()
        self._transfer(libc.process_vm_writev, buffer, address, len(buffer))

    def _transfer(
        self,
        function: "ctypes._NamedFuncPointer",
        ours: ctypes.Array[ctypes.c_char],
        theirs: int,
        size: int,
    ) -> None:
        vectors = _VECTOR.pack(ctypes.addressof(ours), size), _VECTOR.pack(theirs, size)
        if kernel.checked(function(self.thread, vectors[0], _ONE, vectors[1], _ONE, _NONE)) < size:
            raise kernel.error(errno.EFAULT)

    def status(self, name: str) -> bytes:
        """The last word of one line of the thread's /proc status."""
        file = self.hold(os.open(f"/proc/{self.thread}/status", os.O_RDONLY))
        text = os.read(file, 1 << 16)
        self.release(file)
        words = text.partition(f"\n{name}:".encode())[2].partition(b"\n")[0].split()
        if not words:  # a thread that has been killed loses some of its lines
            raise kernel.error(errno.ESRCH)
        return words[-1]

    def path_of(self, descriptor: int) -> str:
        """Where one of the caller's descriptors, or its working folder, lies."""
        link = "cwd" if descriptor == kernel.AT_FDCWD else f"fd/{descriptor}"
        try:
            return os.readlink(f"/proc/{self.thread}/{link}")
        except FileNotFoundError:
            raise kernel.error(errno.EBADF) from None

    def take(self, descriptor: int) -> int:
        """A copy of one of the caller's descriptors, which the caller cannot swap."""
        process = self.hold(kernel.syscall(kernel.PIDFD_OPEN, int(self.status("Tgid")), 0))
        self.confirm()
        return self.hold(kernel.syscall(kernel.PIDFD_GETFD, process, descriptor, 0))

    def adopt_umask(self) -> None:
        """For the next file that this thread of the broker creates."""
        os.umask(int(self.status("Umask"), 8))

    def answer(self, answer: int | Opened | None) -> None:
        if answer is None:
            self._send(0, 0, _CONTINUE)
        elif isinstance(answer, Opened):
            self._give(answer)
        else:
            self._send(answer, 0, 0)

    def fail(self, number: int | None) -> None:
        """It does nothing if the caller has gone."""
        with contextlib.suppress(OSError):
            self._send(0, -(number or errno.EIO), 0)

    def _send(self, result: int, error: int, flags: int) -> None:
        # First, since a file cannot be run while anyone has it open for writing.
        self.close()
        fcntl.ioctl(self._listener, _SEND, _ANSWER.pack(self._id, result, error, flags))

    def _give(self, opened: Opened) -> None:
        is_read_only = opened.flags & os.O_ACCMODE == os.O_RDONLY
        how = _ADD_AND_SEND if is_read_only else 0
        request = _DESCRIPTOR.pack(self._id, how, opened.descriptor, 0, opened.flags & os.O_CLOEXEC)
        number = fcntl.ioctl(self._listener, _ADD_DESCRIPTOR, bytearray(request))
        if is_read_only:
            self.close()
        else:
            self._send(number, 0, 0)
