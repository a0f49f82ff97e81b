"""The broker's process: it takes sandboxes from its owner, and serves each in a thread.

The owner's socket is descriptor 0. For each sandbox it sends a seccomp listener and a channel.
On the channel it later sends the rules, and the broker answers and then reports refusals. It can
also resume a held call, and send wider rules. The thread
ends when the owner closes the channel, and the process when the owner has gone.
"""

import _thread
import contextlib
import errno
import marshal
import os
import resource
import select
import signal
import socket
import time
from collections.abc import Callable

from mcpd_sandbox.broker import calls, kernel, notices, turns
from mcpd_sandbox.broker.checks import Refusal
from mcpd_sandbox.broker.guard import Guard
from mcpd_sandbox.broker.notices import PASS_ON, Answer, Notice
from mcpd_sandbox.broker.reports import Held, Reports
from mcpd_sandbox.broker.rules import Rules

_MAX_MESSAGE = 4 << 20
_MAX_ORDER = 32 << 10
_MAX_BLOCKED = 64  # calls of one sandbox that wait for a pipe or a connection
_BLOCKED_INTERVAL = 200  # milliseconds between looks for blocked calls whose caller has gone
_STACK_SIZE = 256 << 10
_M_ARENA_MAX = -8
_INTERRUPT = signal.SIGUSR1


def main() -> None:
    owner = socket.socket(fileno=0)
    numbers = owner.recv(_MAX_MESSAGE)
    if not numbers:  # the owner has gone already
        return
    handlers = calls.handlers(marshal.loads(numbers))
    kernel.drop_capabilities()
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    signal.signal(_INTERRUPT, lambda *_: None)
    _thread.stack_size(_STACK_SIZE)
    if hasattr(kernel.libc, "mallopt"):  # glibc would give each thread a heap of its own
        kernel.libc.mallopt(_M_ARENA_MAX, 1)
    while True:
        message, descriptors, _, _ = socket.recv_fds(owner, 1, 2)
        if not message:
            os._exit(0)
        try:
            listener, channel = descriptors
            _thread.start_new_thread(_run, (listener, channel, handlers))
        except (ValueError, RuntimeError):  # out of descriptors or threads: only this one fails
            for descriptor in descriptors:
                os.close(descriptor)


def _run(listener: int, channel: int, handlers: dict[int, calls.Handler]) -> None:
    _Served(listener, socket.socket(fileno=channel), handlers).run()


class _Served:
    """One sandbox. It owns the listener and the channel."""

    def __init__(
        self, listener: int, channel: socket.socket, handlers: dict[int, calls.Handler]
    ) -> None:
        self._listener = listener
        self._channel = channel
        self._handlers = handlers
        self._guard: Guard | None = None  # until the rules come, only bubblewrap is running
        self._blocked: dict[Notice, int] = {}  # each with its thread
        self._lock = _thread.allocate_lock()  # keeps a thread from ending while it is signalled
        self._reports = Reports(channel)

    def run(self) -> None:
        try:
            kernel.checked(kernel.libc.unshare(kernel.CLONE_FS))  # for a umask of its own
            notices.hurry(self._listener)
            self._serve()
        finally:
            self._channel.close()
            while self._blocked:
                self._interrupt(everything=True)
                time.sleep(0.01)
            os.close(self._listener)
            if self._guard:
                self._guard.close()

    def _serve(self) -> None:
        poller = select.poll()
        poller.register(self._listener, select.POLLIN)
        poller.register(self._channel, select.POLLIN)
        while True:
            for descriptor, events in poller.poll(_BLOCKED_INTERVAL if self._blocked else None):
                if descriptor != self._listener:
                    if not self._take_order():
                        return
                elif events & select.POLLIN:
                    self._take_call()
                else:  # every process in the sandbox has ended
                    poller.unregister(self._listener)
            if self._blocked:
                self._interrupt(everything=False)

    def _take_order(self) -> bool:
        """Returns False if the owner has closed the channel instead."""
        with contextlib.suppress(ConnectionError):
            message, files, _, _ = socket.recv_fds(self._channel, _MAX_ORDER, 1)
            if files:
                with open(files[0], "rb") as file:
                    problem = self._enforce(*marshal.load(file))
                self._channel.send(marshal.dumps(("enforced", problem)))
            elif message:
                self._reports.resume(marshal.loads(message), self._answer)
            return bool(message)
        return False

    def _enforce(self, pid: int, fields: tuple[object, ...]) -> str:
        """Returns the reason, if it cannot."""
        rules = Rules._make(fields)
        try:
            if self._guard:
                self._guard = self._guard.widened(pid, rules)
            else:
                self._guard = Guard(pid, rules, self._reports.report)
        except OSError as error:
            return str(error)
        self._reports.holds = rules.asks
        return ""

    def _take_call(self) -> None:
        with contextlib.suppress(OSError):  # a signal has interrupted the caller
            self._answer(Notice(self._listener))

    def _answer(self, notice: Notice) -> None:
        try:
            self._answer_or_hold(notice)
        except Held as held:
            self._reports.hold(held.key, notice)

    def _answer_or_hold(self, notice: Notice) -> None:
        guard, handler = self._guard, self._handlers[notice.number]
        try:
            answer = _handle(handler, guard, notice) if guard else PASS_ON
            if callable(answer):
                self._start_blocking(notice, answer)
            else:
                notice.answer(answer)
        except Refusal as refusal:
            self._reports.report(_operation(handler, notice), refusal.path, refusal.reason)
            notice.fail(refusal.errno)
        except OSError as error:
            notice.fail(error.errno)
        except (ValueError, OverflowError):  # such as a length that Python cannot pass on
            notice.fail(errno.EINVAL)
        except (RuntimeError, MemoryError):  # no thread or no memory is left
            notice.fail(errno.ENOMEM)

    def _start_blocking(self, notice: Notice, rest: Callable[[], Answer]) -> None:
        if len(self._blocked) >= _MAX_BLOCKED:
            raise kernel.error(errno.EAGAIN)
        with self._lock:
            self._blocked[notice] = _thread.start_new_thread(self._finish, (notice, rest))

    def _finish(self, notice: Notice, rest: Callable[[], Answer]) -> None:
        try:
            answer = rest()
            assert not callable(answer)
            notice.answer(answer)
        except OSError as error:
            notice.fail(error.errno)
        finally:
            with self._lock:
                del self._blocked[notice]

    def _interrupt(self, *, everything: bool) -> None:
        """End the blocked calls whose caller has gone."""
        with self._lock:
            for notice, thread in self._blocked.items():
                if everything or not notice.is_waiting():
                    signal.pthread_kill(thread, _INTERRUPT)


def _handle(handler: calls.Handler, guard: Guard, notice: Notice) -> Answer:
    if handler.operation not in ("create", "link", "rename", "remove"):
        return handler(guard, notice)
    with turns.Turn(guard.policy.rules.write):
        return handler(guard, notice)


def _operation(handler: calls.Handler, notice: Notice) -> str:
    if handler.operation != "open":
        return handler.operation
    flags = handler.arguments(*notice.arguments)[2]
    assert isinstance(flags, int)
    return "write" if flags & (os.O_ACCMODE | os.O_CREAT | os.O_TRUNC) else "read"
