"""Fast I/O on non-blocking descriptors, for the path that every call takes.

A trip through trio's scheduler costs more than handling a message does. So one task, the reactor,
watches all these descriptors with its own epoll set and calls their handlers directly. It goes on
for as long as messages keep coming and no other task wants to run. What the handlers send is
collected, so that one write carries several messages. A *round* handles every descriptor that is
ready once, and a *turn* is all the rounds between two returns to trio.

1. The caller owns the descriptor. It makes the descriptor non-blocking, and closes it only after
   leaving the `with` block. Otherwise the reactor could read another file with the same number.
2. A handler is a plain function and must not block, since every other descriptor waits for it.
3. If a handler raises, reading stops and `ended` raises the error in the owner's task. The reactor
   and the other descriptors go on.
4. `send` never blocks or raises, and keeps the order of the data. Inside a handler, the data is
   written by the end of the round. Anywhere else, it is written at once.
5. What the peer cannot take yet is queued, up to MAX_BACKLOG. Data for a peer that has gone is
   dropped.
6. The reactor returns to trio when a task wants to run, and after about _MAX_TURN at the latest.
7. Each `trio.run` has one reactor. It starts on first use, and trio ends it.
"""

import os
import select
import time
from collections.abc import Callable

import trio

MAX_BACKLOG = 256 << 20

_CHUNK = 1 << 16
_MAX_BUFFERS = 1024  # This is the kernel's IOV_MAX.
_MAX_EVENTS = 32
_BATCH = 16  # One write takes this many messages. With more, the peer would wait for too long.
_ROUNDS = 8  # After this many rounds, the reactor checks whether a task wants to run.
_MAX_TURN = 0.02  # trio's timers and other descriptors wait for at most this many seconds.
_IDLE_TIMEOUT = 0.001  # The reactor waits this long for more traffic before it returns to trio.
_SPIN_AFTER = 16  # After this many single messages back and forth, it polls for the next one.
_SPIN_TIMEOUT = 0.0002


class BufferedDescriptor:
    """A descriptor whose input goes to `handle`, and whose output is queued.

    Reading pauses while more than `throttle_at` bytes are queued. Past MAX_BACKLOG, the peer counts
    as gone, and `on_overflow` is called.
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
        self.backlog = 0  # This is the size of the queue, or 0 while the peer keeps up.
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
                size -= written
                if size:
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
        """Remove the first `size` bytes of the queue."""
        whole = 0
        while size >= len(self.queue[whole]):
            size -= len(self.queue[whole])
            whole += 1
        self.queue[: whole + 1] = [memoryview(self.queue[whole])[size:]]

    def _stop_writing(self) -> None:
        self._writable = False
        self.backlog = 0
        self.queue.clear()
        self._watch()

    def read(self) -> bool:
        """Pass one chunk to the handler, if one is waiting. Return whether one was."""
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
        except Exception as error:  # See rule 3.
            self._error = error
        self._handle = None
        self._ended.set()
        self._watch()
        return False

    def on_other_event(self) -> None:
        """Handle room to write, a hang-up or an error."""
        self.flush()
        if self._events & select.EPOLLIN:
            self.read()

    def _watch(self) -> None:
        """Ask the reactor for the events that matter now."""
        events = 0
        if self._handle is not None and self.backlog <= self._throttle_at:
            events |= select.EPOLLIN
        if self.backlog:
            events |= select.EPOLLOUT
        if events != self._events:
            self._reactor.watch(self._descriptor, self, events)
            self._events = events


class _Reactor:
    _running = trio.lowlevel.RunVar["_Reactor | None"]("reactor", None)

    def __init__(self) -> None:
        self.unflushed: list[BufferedDescriptor] | None = None  # It is None between rounds.
        self._epoll = select.epoll()
        self._watched: dict[int, BufferedDescriptor] = {}
        self._last_written: BufferedDescriptor | None = None
        self._alternations = 0  # This counts single messages that went back and forth.

    @classmethod
    def current(cls) -> "_Reactor":
        reactor = cls._running.get()
        if reactor is None:
            reactor = cls()
            cls._running.set(reactor)
            trio.lowlevel.spawn_system_task(reactor._run)
        return reactor

    def watch(self, descriptor: int, buffered: BufferedDescriptor, events: int) -> None:
        if self._watched.pop(descriptor, None):
            self._epoll.unregister(descriptor)
        if events:
            self._epoll.register(descriptor, events)
            self._watched[descriptor] = buffered

    async def _run(self) -> None:
        with self._epoll:
            while True:
                await trio.lowlevel.wait_readable(self._epoll)
                self._take_turn()

    def _take_turn(self) -> None:
        """Handle traffic until it pauses, a task wants to run, or the turn is over."""
        end = time.monotonic() + _MAX_TURN
        ready = self._epoll.poll(0, _MAX_EVENTS)
        while ready and time.monotonic() < end:
            for _ in range(_ROUNDS):
                self._run_round(ready)
                ready = self._epoll.poll(0, _MAX_EVENTS) or self._spin()
                if not ready:
                    break
            if trio.lowlevel.current_statistics().tasks_runnable:
                return
            ready = ready or self._epoll.poll(_IDLE_TIMEOUT, _MAX_EVENTS)

    def _run_round(self, ready: list[tuple[int, int]]) -> None:
        """Call the handler of each ready descriptor, then write what the handlers sent."""
        unflushed: list[BufferedDescriptor] = []
        self.unflushed = unflushed
        for descriptor, events in ready:
            buffered = self._watched.get(descriptor)
            if buffered:
                if events == select.EPOLLIN:
                    buffered.read()
                else:
                    buffered.on_other_event()
        self.unflushed = None
        for buffered in unflushed:
            if len(buffered.queue) == 1 and buffered is not self._last_written:
                self._alternations += 1
            else:
                self._alternations = 0
            self._last_written = buffered
            if buffered.queue:
                buffered.flush()

    def _spin(self) -> list[tuple[int, int]]:
        """Poll briefly. In a fast exchange, the next message comes sooner than a sleep ends."""
        if self._alternations > _SPIN_AFTER:
            end = time.monotonic() + _SPIN_TIMEOUT
            while time.monotonic() < end:
                os.sched_yield()  # The peer may be waiting for this core.
                ready = self._epoll.poll(0, _MAX_EVENTS)
                if ready:
                    return ready
            self._alternations = 0
        return []
