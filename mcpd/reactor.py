"""Lean I/O on non-blocking descriptors, for the path that every call takes.

A trip through trio's scheduler costs more than handling a message does. So one task watches
every wire through its own epoll set and calls their handlers directly, for as long as messages
keep coming and no other task wants to run. What handlers send leaves several messages to a write.
"""

import os
import select
import time
from collections.abc import Callable

import trio

MAX_BACKLOG = 256 << 20

_CHUNK = 1 << 16
_MAX_BUFFERS = 1024  # IOV_MAX
_MAX_EVENTS = 32
_BATCH = 16  # messages to a write; with more, the peer idles while they gather
_ROUNDS = 8  # of handling, between looks at trio's tasks
_TURN = 0.02  # the longest that trio's timers and other descriptors are kept waiting
_LULL = 0.001  # how long the reactor waits for more traffic before it goes back to trio
_RALLY = 16  # single messages back and forth, after which the next is worth polling for
_SPIN = 0.0002


class BufferedDescriptor:
    """One descriptor, which the caller owns. Leave the `with` block before closing it.

    Sending never blocks or fails: what the peer cannot take yet is queued, and once it has gone,
    dropped. Reading pauses while more than `throttle_at` bytes are queued. Past MAX_BACKLOG, the
    peer counts as gone, and `on_overflow` is called.
    """

    def __init__(
        self,
        descriptor: int,
        handle: Callable[[bytes], None] | None = None,
        *,
        throttle_at: int = MAX_BACKLOG,
        on_overflow: Callable[[], None] = lambda: None,
    ) -> None:
        self.queue: list[bytes | memoryview] = []
        self.backlog = 0  # the size of the queue, while the peer is not taking it
        self._descriptor = descriptor
        self._handle = handle
        self._throttle_at = throttle_at
        self._on_overflow = on_overflow
        self._writable = True
        self._events = 0
        self._ended = trio.Event()
        self._error: Exception | None = None
        self._reactor = _Reactor.current()

    def __enter__(self) -> "BufferedDescriptor":
        self._watch()
        return self

    def __exit__(self, *_: object) -> None:
        self._handle = None
        self._stop_writing()

    async def ended(self) -> None:
        """Wait for the end of the input. Raises whatever the handler raised."""
        await self._ended.wait()
        if self._error:
            raise self._error

    def send(self, data: bytes) -> None:
        queue = self.queue
        queue.append(data)
        if self.backlog:
            self._fall_behind(len(data))
        elif len(queue) == _BATCH or self._reactor.unflushed is None:
            self.flush()
        elif len(queue) == 1:
            self._reactor.unflushed.append(self)

    def _fall_behind(self, size: int) -> None:
        if self.backlog > MAX_BACKLOG:
            self._stop_writing()
            self._on_overflow()
        else:
            self.backlog += size
            self._watch()

    def flush(self) -> None:
        queue = self.queue
        size = self.backlog or sum(map(len, queue))
        try:
            while size and self._writable:
                written = os.writev(self._descriptor, queue[:_MAX_BUFFERS])
                if size := size - written:
                    self._discard(written)
        except BlockingIOError:
            self.backlog = size
            self._watch()
            return
        except OSError:
            self._writable = False
        queue.clear()
        if self.backlog:
            self.backlog = 0
            self._watch()

    def _discard(self, size: int) -> None:
        whole = 0
        while size >= len(self.queue[whole]):
            size -= len(self.queue[whole])
            whole += 1
        self.queue[: whole + 1] = [memoryview(self.queue[whole])[size:]]

    def _stop_writing(self) -> None:
        self._writable, self.backlog = False, 0
        self.queue.clear()
        self._watch()

    def read(self) -> bool:
        """Hand over one chunk, if one is waiting. Returns whether one was."""
        if self._handle is None:
            return False
        try:
            try:
                chunk = os.read(self._descriptor, _CHUNK)
            except BlockingIOError:
                return False
            except ConnectionError:
                chunk = b""
            if chunk:
                self._handle(chunk)
                return True
        except Exception as error:  # it belongs to the wire's owner, not to the reactor
            self._error = error
        self._handle = None
        self._ended.set()
        self._watch()
        return False

    def on_other_event(self) -> None:
        """Room to write, a hang-up or an error."""
        self.flush()
        if self._events & select.EPOLLIN:
            self.read()

    def _watch(self) -> None:
        reading = self._handle is not None and self.backlog <= self._throttle_at
        events = select.EPOLLIN * reading | select.EPOLLOUT * bool(self.backlog)
        if events != self._events:
            self._reactor.watch(self._descriptor, self, events)
            self._events = events


class _Reactor:
    _running = trio.lowlevel.RunVar["_Reactor | None"]("reactor", None)

    def __init__(self) -> None:
        self.unflushed: list[BufferedDescriptor] | None = None  # a list while handlers run
        self._epoll = select.epoll()
        self._wires: dict[int, BufferedDescriptor] = {}
        self._last_written: BufferedDescriptor | None = None
        self._rally = 0

    @classmethod
    def current(cls) -> "_Reactor":
        reactor = cls._running.get()
        if reactor is None:
            cls._running.set(reactor := cls())
            trio.lowlevel.spawn_system_task(reactor._run)
        return reactor

    def watch(self, descriptor: int, wire: BufferedDescriptor, events: int) -> None:
        if self._wires.pop(descriptor, None):
            self._epoll.unregister(descriptor)
        if events:
            self._epoll.register(descriptor, events)
            self._wires[descriptor] = wire

    async def _run(self) -> None:
        with self._epoll:
            while True:
                await trio.lowlevel.wait_readable(self._epoll)
                self._take_turn()

    def _take_turn(self) -> None:
        """Handle traffic until it pauses, a task wants to run, or the turn is over."""
        end = time.monotonic() + _TURN
        ready = self._epoll.poll(0, _MAX_EVENTS)
        while ready and time.monotonic() < end:
            for _ in range(_ROUNDS):
                self._handle(ready)
                if not (ready := self._epoll.poll(0, _MAX_EVENTS) or self._spin()):
                    break
            if trio.lowlevel.current_statistics().tasks_runnable:
                return
            ready = ready or self._epoll.poll(_LULL, _MAX_EVENTS)

    def _handle(self, ready: list[tuple[int, int]]) -> None:
        unflushed: list[BufferedDescriptor] = []
        self.unflushed = unflushed
        for descriptor, events in ready:
            if wire := self._wires.get(descriptor):
                if events == select.EPOLLIN:
                    wire.read()
                else:
                    wire.on_other_event()
        self.unflushed = None
        for wire in unflushed:
            is_return = len(wire.queue) == 1 and wire is not self._last_written
            self._rally = self._rally + 1 if is_return else 0
            self._last_written = wire
            if wire.queue:
                wire.flush()

    def _spin(self) -> list[tuple[int, int]]:
        """In a quick rally, sleeping and waking takes longer than the next message does."""
        if self._rally > _RALLY:
            end = time.monotonic() + _SPIN
            while time.monotonic() < end:
                os.sched_yield()  # the peer may be waiting for this very core
                if ready := self._epoll.poll(0, _MAX_EVENTS):
                    return ready
            self._rally = 0
        return []
