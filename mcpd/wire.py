"""Lean I/O on non-blocking descriptors, for the path that every call takes.

A trip through trio's scheduler costs twice what handling a message does. So one task watches
every wire through its own epoll set and calls their handlers directly, for as long as messages
keep coming and no other task wants to run. What handlers send leaves in one write per wire.
"""

import os
import select
import time
from collections.abc import Callable

import trio

_CHUNK = 1 << 16
_MAX_BUFFERS = 1024  # IOV_MAX
_LULL = 0.001  # how long the reactor waits for more traffic before it goes back to trio
_TURN = 0.005  # the longest that it keeps trio's timers and other descriptors waiting


class Wire:
    """One descriptor, which the caller owns. Leave the `with` block before closing it.

    Sending never blocks or fails: what the peer cannot take yet is queued, and once it has gone,
    dropped. Reading pauses while more than `throttle_at` bytes are queued.
    """

    def __init__(
        self,
        descriptor: int,
        handle: Callable[[bytes], None] | None = None,
        throttle_at: float = float("inf"),
    ) -> None:
        self.backlog = 0
        self._descriptor = descriptor
        self._handle = handle
        self._throttle_at = throttle_at
        self._queue: list[bytes | memoryview] = []
        self._writable = True
        self._events = 0
        self._ended = trio.Event()
        self._error: Exception | None = None
        self._reactor = _Reactor.current()

    def __enter__(self) -> "Wire":
        self._watch()
        return self

    def __exit__(self, *_: object) -> None:
        self._handle = None
        self.stop_writing()

    async def ended(self) -> None:
        """Wait for the end of the input. Raises whatever the handler raised."""
        await self._ended.wait()
        if self._error:
            raise self._error

    def send(self, data: bytes) -> None:
        if self._writable:
            self._queue.append(data)
            self.backlog += len(data)
            if len(self._queue) > 1:  # a flush is due already
                if self.backlog > self._throttle_at:
                    self._watch()
            elif self._reactor.unflushed is None:
                self.flush()
            else:
                self._reactor.unflushed.append(self)

    def flush(self) -> None:
        queue = self._queue
        try:
            while queue:
                written = os.writev(self._descriptor, queue[:_MAX_BUFFERS])
                self.backlog -= written
                if self.backlog:
                    self._discard(written)
                else:
                    queue.clear()
        except BlockingIOError:
            pass
        except OSError:
            self.stop_writing()
        if queue or self._events & select.EPOLLOUT:
            self._watch()

    def _discard(self, size: int) -> None:
        whole = 0
        while size >= len(self._queue[whole]):
            size -= len(self._queue[whole])
            whole += 1
        self._queue[: whole + 1] = [memoryview(self._queue[whole])[size:]]

    def stop_writing(self) -> None:
        self._writable, self.backlog = False, 0
        self._queue.clear()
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

    def on_event(self, events: int) -> None:
        if events != select.EPOLLIN and self._queue:
            self.flush()
        if events != select.EPOLLOUT and self._events & select.EPOLLIN:
            self.read()

    def _watch(self) -> None:
        reading = self._handle is not None and self.backlog <= self._throttle_at
        events = select.EPOLLIN * reading | select.EPOLLOUT * bool(self._queue)
        if events != self._events:
            self._reactor.watch(self._descriptor, self, events)
            self._events = events


class _Reactor:
    _running = trio.lowlevel.RunVar["_Reactor | None"]("reactor", None)

    def __init__(self) -> None:
        self.unflushed: list[Wire] | None = None  # a list while handlers run
        self._epoll = select.epoll()
        self._wires: dict[int, Wire] = {}

    @classmethod
    def current(cls) -> "_Reactor":
        reactor = cls._running.get()
        if reactor is None:
            cls._running.set(reactor := cls())
            trio.lowlevel.spawn_system_task(reactor._run)
        return reactor

    def watch(self, descriptor: int, wire: Wire, events: int) -> None:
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
        end = time.monotonic() + _TURN
        ready = self._epoll.poll(0)
        while ready:
            unflushed: list[Wire] = []
            self.unflushed = unflushed
            for descriptor, events in ready:
                if wire := self._wires.get(descriptor):
                    wire.on_event(events)
            self.unflushed = None
            for wire in unflushed:
                wire.flush()
            if trio.lowlevel.current_statistics().tasks_runnable or time.monotonic() > end:
                return
            ready = self._epoll.poll(_LULL, 64)
